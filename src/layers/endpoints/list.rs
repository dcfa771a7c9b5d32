//! One version of a list, which stays the same until it is replaced by the next.

use super::{Endpoint, Endpoints, conversations::Conversations};
use crate::limits::{health::Groups, table::Table};
use crate::protocol::{observe, origin::origin_of};
use http::Uri;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use tokio::time::Instant;

const MAX_ENDPOINTS: usize = 256;

pub(crate) struct List {
    /// The `live` endpoints, and then those that have gone but that requests may still be addressed to.
    pub(crate) all: Arc<[Endpoint]>,
    pub(crate) live: usize,
    /// Each endpoint's identity, what a throttle keeps its limits by, and the digest of its own headers.
    pub(crate) ids: Vec<u64>,
    pub(crate) keys: Vec<String>,
    pub(crate) accounts: Vec<u64>,
    /// The endpoints that the first version had.
    first: Arc<[Endpoint]>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) is_balanced: bool,
    pub(super) shares_credentials: bool,
    is_replaced: AtomicBool,
}

/// What all the versions of a list learn together.
#[derive(Default)]
pub(crate) struct Shared {
    /// For each model that requests name.
    pub(crate) health: Groups,
    pub(crate) conversations: Conversations,
    /// The latest targets of redirects: the endpoint of each, unless its URL names that, and its time.
    pub(super) redirects: Mutex<Table<(Option<u64>, Instant)>>,
    has_warned: AtomicBool,
}

impl Shared {
    pub(super) fn warn(&self, endpoint: &Endpoint, why: &'static str) {
        if !self.has_warned.swap(true, Relaxed) {
            observe::unused(&endpoint.base, why);
        }
    }
}

/// The identity of the endpoint that sent a response. As a request extension, it keeps the request there.
#[derive(Clone)]
pub(crate) struct ServedBy(pub(crate) Arc<Shared>, pub(crate) u64);

impl List {
    pub(super) fn new(all: Arc<[Endpoint]>, is_balanced: bool) -> Result<Self, String> {
        if !(1..=MAX_ENDPOINTS).contains(&all.len()) {
            return Err(format!(
                "a list must have from 1 to {MAX_ENDPOINTS} endpoints, not {}",
                all.len()
            ));
        }
        let names = Vec::from_iter(all.iter().filter_map(|endpoint| endpoint.name.as_ref()));
        if let Some(name) =
            (1..names.len()).find_map(|n| names[..n].contains(&names[n]).then_some(names[n]))
        {
            return Err(format!("two endpoints are named {name:?}"));
        }
        Ok(Self::of(all, is_balanced, false))
    }

    fn of(all: Arc<[Endpoint]>, is_balanced: bool, shares_credentials: bool) -> Self {
        let identities = Vec::from_iter(all.iter().map(Endpoint::identity));
        let accounts = Vec::from_iter(all.iter().map(Endpoint::account));
        // Only endpoints that differ in nothing else are told apart by their keys.
        let has_twin = |id: &u64| identities.iter().filter(|&other| other == id).count() > 1;
        let ids = identities
            .iter()
            .zip(&accounts)
            .map(|(id, key)| if has_twin(id) { id ^ key } else { *id });
        let ids = Vec::from_iter(ids);
        // A key is the same in every process, and is just the origin if that is enough to tell it apart.
        let keys = all.iter().zip(&ids).map(|(endpoint, id)| match &endpoint.name {
            Some(name) => name.to_string(),
            None if is_shared(&endpoint.origin, &all) => format!("{}#{id:016x}", endpoint.origin),
            None => endpoint.origin.clone(),
        });
        Self {
            keys: keys.collect(),
            live: all.len(),
            first: all.clone(),
            shared: Arc::default(),
            is_replaced: AtomicBool::new(false),
            all,
            ids,
            accounts,
            is_balanced,
            shares_credentials,
        }
    }

    pub(super) fn sharing_credentials(&self) -> Self {
        Self::of(self.all[..self.live].into(), self.is_balanced, true)
    }

    /// The version that follows this one, with the endpoints of `new`.
    pub(super) fn followed_by(&self, new: &Self) -> Self {
        let mut next =
            Self::of(new.all[..new.live].into(), new.is_balanced, new.shares_credentials);
        for index in 0..next.live {
            let (identity, account) = (next.all[index].identity(), next.accounts[index]);
            let is_same = |&old: &usize| {
                self.all[old].identity() == identity && self.accounts[old] == account
            };
            let old = (0..self.live).find(is_same).or_else(|| self.index_of(next.ids[index]));
            if let Some(old) = old.filter(|&old| old < self.live) {
                (next.ids[index], next.keys[index]) = (self.ids[old], self.keys[old].clone());
            }
        }
        // A waiting call may be addressed to any endpoint of this version.
        let mut all = next.all.to_vec();
        let former = self.all[..self.live].iter().zip(self.ids.iter().copied());
        for (gone, id) in former.chain(self.first.iter().map(|it| (it, it.identity()))) {
            if all.iter().all(|it| (&it.origin, it.path()) != (&gone.origin, gone.path())) {
                all.push(gone.bare());
                next.ids.push(if next.ids.contains(&id) { !id } else { id });
                next.keys.push(gone.origin.clone());
                next.accounts.push(0);
            }
        }
        Self { all: all.into(), first: self.first.clone(), shared: self.shared.clone(), ..next }
    }

    /// Sends the calls that are waiting on this version to the `next`.
    pub(super) fn retire(&self, next: &Self) {
        self.is_replaced.store(true, Relaxed);
        for health in self.shared.health.all() {
            health.keep_only(&next.ids[..next.live]);
        }
    }

    pub(crate) fn is_replaced(&self) -> bool {
        self.is_replaced.load(Relaxed)
    }

    pub(crate) fn index_of(&self, id: u64) -> Option<usize> {
        self.ids.iter().position(|&other| other == id)
    }

    /// A base URL that every version answers to.
    #[cfg(feature = "tonic")]
    pub(crate) fn first_base(&self) -> &Uri {
        &self.first[0].base
    }

    /// The list that `uri` belongs to, and the endpoint with the longest base that it is under. Of
    /// equal bases, the last list's first wins.
    pub(crate) fn find(lists: &[Endpoints], uri: &Uri) -> Option<(Arc<Self>, usize)> {
        let origin = (!lists.is_empty()).then(|| origin_of(uri))?;
        let in_list = |list: &Endpoints| {
            let list = list.current();
            let is_under = |&index: &usize| {
                list.all[index].origin == origin && list.all[index].rest(uri.path()).is_some()
            };
            let home = (0..list.all.len())
                .rev()
                .filter(is_under)
                .max_by_key(|&index| list.all[index].path().len())?;
            Some((list, home))
        };
        lists.iter().filter_map(in_list).max_by_key(|(list, home)| list.all[*home].path().len())
    }

    /// Whether an endpoint is sent the credentials of a request that is addressed to `home`, and has
    /// no key of its own.
    pub(crate) fn uses_callers_account(&self, home: usize, index: usize) -> bool {
        self.keeps_credentials(home, index) && !self.all[index].has_key()
    }

    pub(super) fn keeps_credentials(&self, home: usize, index: usize) -> bool {
        self.shares_credentials || self.all[index].origin == self.all[home].origin
    }

    pub(crate) fn has_models(&self) -> bool {
        self.all.iter().any(|endpoint| endpoint.model.is_some())
    }

    /// Says why a call cannot use this list, the first time that happens.
    pub(crate) fn warn(&self, index: usize, why: &'static str) {
        self.shared.warn(&self.all[index], why);
    }

    /// What events and metrics call an endpoint.
    pub(crate) fn label(&self, index: usize) -> String {
        match &self.all[index] {
            Endpoint { name: Some(name), .. } => name.to_string(),
            Endpoint { origin, .. } if is_shared(origin, &self.all) => format!("{origin}#{index}"),
            Endpoint { origin, .. } => origin.clone(),
        }
    }
}

fn is_shared(origin: &str, all: &[Endpoint]) -> bool {
    all.iter().filter(|endpoint| endpoint.origin == origin).count() > 1
}
