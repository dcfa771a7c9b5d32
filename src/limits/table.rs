//! State kept for each origin or key, in bounded memory.

use lru::LruCache;
use std::hash::{BuildHasher, Hash, RandomState};

/// Holds only a keyed hash of each key, so a key's length and its secrets do not matter. Beyond
/// `MAX_KEYS`, the key that was used longest ago is forgotten.
pub(crate) struct Table<V, const MAX_KEYS: usize = 4096> {
    entries: LruCache<u64, V>,
    hasher: RandomState,
}

impl<V, const MAX_KEYS: usize> Default for Table<V, MAX_KEYS> {
    fn default() -> Self {
        // `LruCache::new` would allocate for all its keys at once.
        Self { entries: LruCache::unbounded(), hasher: RandomState::new() }
    }
}

impl<V, const MAX_KEYS: usize> Table<V, MAX_KEYS> {
    pub(crate) fn id(&self, key: impl Hash) -> u64 {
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

    pub(crate) fn remove(&mut self, id: u64) -> Option<V> {
        self.entries.pop(&id)
    }

    /// Takes out the keys that were used longest ago, for as long as they are stale or there is no room.
    pub(crate) fn make_room(&mut self, is_stale: impl Fn(&V) -> bool) -> Vec<V> {
        let mut taken = Vec::new();
        while self.entries.len() >= MAX_KEYS
            || self.entries.peek_lru().is_some_and(|it| is_stale(it.1))
        {
            taken.extend(self.entries.pop_lru().map(|(_, value)| value));
        }
        taken
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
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
        let mut table = Table::<_>::default();
        for id in 0..1_000_000 {
            table.entry(id, || id);
            table.entry(0, || unreachable!("a key in use is kept"));
        }
        assert_eq!(table.values().count(), 4096);
    }
}
