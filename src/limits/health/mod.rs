//! The health of a group of endpoints, for one model.
//!
//! Each endpoint has a `breaker` and a `load`, and so has each account that is in trouble there. An
//! attempt is `in_flight` until its response body ends, and reports what it shows.

mod breaker;
mod in_flight;
mod load;
mod report;

pub(crate) use breaker::{Condition, Ejection, Fault};
pub(crate) use in_flight::{Evidence, History, InFlight, Lesson};
pub(crate) use report::Waiting;

use super::table::Table;
use crate::core::sync::lock;
use breaker::Breaker;
use load::Load;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::{Notify, futures::OwnedNotified};
use tokio::time::Instant;

/// The health of a group for each key, such as a model.
#[derive(Default)]
pub(crate) struct Groups(Mutex<Table<Arc<Health>>>);

impl Groups {
    pub(crate) fn get(&self, key: impl std::hash::Hash) -> Arc<Health> {
        let mut groups = lock(&self.0);
        let id = groups.id(key);
        groups.entry(id, Arc::default).clone()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Health>> {
        lock(&self.0).values().cloned().collect()
    }
}

#[derive(Default)]
pub(crate) struct Health {
    state: Mutex<State>,
    /// Told when an endpoint is ejected or restored, and when a probe ends.
    changed: Arc<Notify>,
}

#[derive(Default)]
struct State {
    /// By the identity of each endpoint.
    servers: BTreeMap<u64, Server>,
    /// Only those that are in trouble, by endpoint and account.
    accounts: Table<Breaker>,
    /// Whether an endpoint last accepted or denied the credentials of an account.
    accepts: Table<bool>,
    has_answered: bool,
    /// The calls that are waiting out an outage, and when that was last logged.
    waiting: usize,
    logged: Option<Instant>,
}

#[derive(Default)]
struct Server {
    breaker: Breaker,
    load: Load,
}

/// Gives the digest of the account that a call uses at the endpoint with this index in its list. It is asked
/// only when needed.
pub(crate) type Accounts<'a> = &'a dyn Fn(usize) -> u64;

/// An endpoint's index in a call's list, and its identity, which outlasts that list.
pub(crate) type Place = (usize, u64);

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
    pub(crate) in_flight: usize,
}

impl Status {
    pub(crate) const UNKNOWN: Self = Self {
        condition: Condition::Healthy,
        failures: 0.0,
        has_just_failed: false,
        cost: 1.0,
        in_flight: 0,
    };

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
        self.servers.values().filter_map(|server| server.load.latency).reduce(f64::min)
    }

    fn server(&mut self, id: u64) -> &mut Server {
        self.servers.entry(id).or_default()
    }

    fn account(
        &mut self,
        (index, id): Place,
        accounts: Accounts<'_>,
    ) -> Option<(u64, &mut Breaker)> {
        let id = (!self.accounts.is_empty()).then(|| self.accounts.id((id, accounts(index))))?;
        Some((id, self.accounts.get(id)?))
    }
}

impl Health {
    /// How each endpoint stands for a call that would wait this long for an answer.
    pub(crate) fn statuses(
        &self,
        ids: &[u64],
        accounts: Accounts<'_>,
        patience: Duration,
        now: Instant,
    ) -> Vec<Status> {
        let state = &mut *lock(&self.state);
        let fastest = state.fastest();
        let status = |place: Place| {
            let Server { ref breaker, load } = *state.server(place.1);
            let (of_server, (failures, cost)) =
                (breaker.condition(patience, now), load.rate(fastest, now));
            let of_account =
                state.account(place, accounts).map(|(_, it)| it.condition(patience, now));
            let condition = match (of_server, of_account) {
                (Condition::Ejected(_), _) | (_, None | Some(Condition::Healthy)) => of_server,
                // One account's trouble is no outage.
                (_, Some(Condition::Ejected(it))) => {
                    Condition::Ejected(Ejection { is_down: false, ..it })
                }
                (_, Some(cooldown)) => cooldown,
            };
            Status {
                condition,
                failures,
                has_just_failed: load.has_just_failed,
                cost,
                in_flight: load.in_flight,
            }
        };
        ids.iter().copied().enumerate().map(status).collect()
    }

    /// Whether an endpoint accepts an account's credentials, if it has said.
    pub(crate) fn accepts(&self, endpoint: u64, account: u64) -> Option<bool> {
        let accepts = &mut lock(&self.state).accepts;
        accepts.get(accepts.id((endpoint, account))).copied()
    }

    pub(crate) fn set_accepts(&self, endpoint: u64, account: u64, is_accepted: bool) {
        let mut state = lock(&self.state);
        let id = state.accepts.id((endpoint, account));
        let was_accepted = std::mem::replace(state.accepts.entry(id, || !is_accepted), is_accepted);
        drop(state);
        if was_accepted != is_accepted {
            self.changed.notify_waiters();
        }
    }

    /// Forgets the endpoints that are not among these, and has the waiting calls choose again.
    pub(crate) fn keep_only(&self, ids: &[u64]) {
        lock(&self.state)
            .servers
            .retain(|id, server| ids.contains(id) || server.load.in_flight > 0);
        self.changed.notify_waiters();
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
