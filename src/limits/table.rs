//! State kept for each origin or key, in bounded memory.

use http::header::HOST;
use http::request::Parts;
use lru::LruCache;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

/// Beyond this many keys, the one that was used longest ago is forgotten.
const MAX_KEYS: usize = 4096;

pub(crate) type KeyFn = Arc<dyn Fn(&Parts) -> String + Send + Sync>;

/// The user's key for a request, or else its origin without any credentials.
pub(crate) fn key(custom: Option<&KeyFn>, request: &Parts) -> String {
    if let Some(custom) = custom {
        return custom(request);
    }
    let uri = &request.uri;
    let scheme = uri.scheme_str().unwrap_or("http");
    let host = uri.host().or_else(|| request.headers.get(HOST)?.to_str().ok()).unwrap_or_default();
    let port = uri.port();
    let port =
        port.as_ref().map_or(if scheme == "https" { "443" } else { "80" }, |port| port.as_str());
    let mut origin = [scheme, "://", host, ":", port].concat();
    origin.make_ascii_lowercase();
    origin
}

/// Holds only a keyed hash of each key, so a key's length and its secrets do not matter.
pub(crate) struct Table<V> {
    entries: LruCache<u64, V>,
    hasher: RandomState,
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        // `LruCache::new` would allocate for all its keys at once.
        Self { entries: LruCache::unbounded(), hasher: RandomState::new() }
    }
}

impl<V> Table<V> {
    pub(crate) fn id(&self, key: &str) -> u64 {
        self.hasher.hash_one(key)
    }

    pub(crate) fn get(&mut self, id: u64) -> Option<&mut V> {
        self.entries.get_mut(&id)
    }

    pub(crate) fn entry(&mut self, id: u64, new: impl FnOnce() -> V) -> &mut V {
        if self.entries.len() >= MAX_KEYS && !self.entries.contains(&id) {
            self.entries.pop_lru();
        }
        self.entries.get_or_insert_mut(id, new)
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.entries.iter().map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_keys_leave_only_the_recent_ones() {
        let mut table = Table::default();
        for id in 0..1_000_000 {
            table.entry(id, || id);
            table.entry(0, || unreachable!("a key in use is kept"));
        }
        assert_eq!(table.values().count(), MAX_KEYS);
    }

    #[test]
    fn an_origin_is_normalised_and_holds_no_credentials() {
        let origin = |uri| key(None, &http::Request::get(uri).body(()).unwrap().into_parts().0);
        assert_eq!(origin("https://me:secret@API.example/a?b"), "https://api.example:443");
        assert_eq!(origin("https://api.example:443"), "https://api.example:443");
        assert_eq!(origin("http://api.example:81"), "http://api.example:81");
    }
}
