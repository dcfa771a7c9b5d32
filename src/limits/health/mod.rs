//! The health of a group of endpoints, for one model.
//!
//! Each endpoint has a `breaker` and a `load`, and so has each account that is in trouble there. An
//! attempt is `in_flight` until its response body ends, and reports what it shows.

mod breaker;
mod in_flight;
mod load;

pub(crate) use breaker::{Condition, Ejection, Fault};
pub(crate) use in_flight::{Evidence, History, InFlight, Lesson};

use super::table::Table;
use crate::core::sync::lock;
use breaker::Breaker;
use load::Load;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::{Notify, futures::OwnedNotified};
use tokio::time::Instant;

/// The health of a group for each key, such as a model.
#[derive(Default)]
pub(crate) struct Groups(Mutex<Table<Arc<Health>>>);

impl Groups {
    pub(crate) fn get(&self, key: impl std::hash::Hash, endpoints: usize) -> Arc<Health> {
        let new = || {
            let servers = (0..endpoints).map(|_| Server::default()).collect();
            let state = State {
                servers,
                accounts: Table::default(),
                accepts: Table::default(),
                has_answered: false,
            };
            Arc::new(Health { state: Mutex::new(state), changed: Arc::default() })
        };
        let mut groups = lock(&self.0);
        let id = groups.id(key);
        groups.entry(id, new).clone()
    }
}

pub(crate) struct Health {
    state: Mutex<State>,
    /// Told when an endpoint is ejected or restored, and when a probe ends.
    changed: Arc<Notify>,
}

struct State {
    servers: Vec<Server>,
    /// Only those that are in trouble, by endpoint and account.
    accounts: Table<Breaker>,
    /// Whether an endpoint last accepted or denied the credentials of an account.
    accepts: Table<bool>,
    has_answered: bool,
}

#[derive(Default)]
struct Server {
    breaker: Breaker,
    load: Load,
}

/// Gives the digest of the account that a call uses at an endpoint. It is asked only when needed.
pub(crate) type Accounts<'a> = &'a dyn Fn(usize) -> u64;

/// How one endpoint stands for one call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Status {
    pub(crate) condition: Condition,
    /// The share of its recent requests that have failed.
    pub(crate) failures: f64,
    /// Whether the latest of them has.
    pub(crate) has_just_failed: bool,
    /// What it costs to send it one more request, as a multiple of the best case.
    pub(crate) cost: f64,
}

impl Status {
    pub(crate) const UNKNOWN: Self =
        Self { condition: Condition::Healthy, failures: 0.0, has_just_failed: false, cost: 1.0 };

    pub(crate) fn ejection(&self) -> Option<Ejection> {
        match self.condition {
            Condition::Ejected(ejection) => Some(ejection),
            Condition::Healthy | Condition::Cooldown(_) => None,
        }
    }
}

impl State {
    /// The usual seconds of the fastest endpoint.
    fn fastest(&self) -> Option<f64> {
        self.servers.iter().filter_map(|server| server.load.latency).reduce(f64::min)
    }

    fn account(&mut self, index: usize, accounts: Accounts<'_>) -> Option<(u64, &mut Breaker)> {
        let id = (!self.accounts.is_empty()).then(|| self.accounts.id((index, accounts(index))))?;
        Some((id, self.accounts.get(id)?))
    }
}

impl Health {
    /// How each endpoint stands for a call that would wait this long for an answer.
    pub(crate) fn statuses(
        &self,
        accounts: Accounts<'_>,
        patience: Duration,
        now: Instant,
    ) -> Vec<Status> {
        let state = &mut *lock(&self.state);
        let (fastest, count) = (state.fastest(), state.servers.len());
        let status = |index: usize| {
            let Server { ref breaker, load } = state.servers[index];
            let (of_server, (failures, cost)) =
                (breaker.condition(patience, now), load.rate(fastest, now));
            let of_account =
                state.account(index, accounts).map(|(_, it)| it.condition(patience, now));
            let condition = match (of_server, of_account) {
                (Condition::Ejected(_), _) | (_, None | Some(Condition::Healthy)) => of_server,
                // One account's trouble is no outage.
                (_, Some(Condition::Ejected(it))) => {
                    Condition::Ejected(Ejection { is_down: false, ..it })
                }
                (_, Some(cooldown)) => cooldown,
            };
            Status { condition, failures, has_just_failed: load.has_just_failed, cost }
        };
        (0..count).map(status).collect()
    }

    /// Whether an endpoint accepts an account's credentials, if it has said.
    pub(crate) fn accepts(&self, index: usize, account: u64) -> Option<bool> {
        let accepts = &mut lock(&self.state).accepts;
        accepts.get(accepts.id((index, account))).copied()
    }

    pub(crate) fn set_accepts(&self, index: usize, account: u64, is_accepted: bool) {
        let mut state = lock(&self.state);
        let id = state.accepts.id((index, account));
        let was_accepted = std::mem::replace(state.accepts.entry(id, || !is_accepted), is_accepted);
        drop(state);
        if was_accepted != is_accepted {
            self.changed.notify_waiters();
        }
    }

    /// Whether any of the endpoints has ever sent a response, even a failed one.
    pub(crate) fn has_answered(&self) -> bool {
        lock(&self.state).has_answered
    }

    /// Completes at the next change that could alter a waiting call's choice.
    pub(crate) fn changed(&self) -> OwnedNotified {
        self.changed.clone().notified_owned()
    }
}

#[cfg(test)]
mod tests;
