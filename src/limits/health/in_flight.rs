//! One attempt at one endpoint, from its admission until its response body ends.

use super::breaker::{Breaker, Ejection, Fault};
use super::{Accounts, Health, Place};
use crate::core::{attempts::Cause, error::ErrorKind, sync::lock};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

pub(crate) struct InFlight {
    health: Arc<Health>,
    place: Place,
    probe: Option<Probe>,
}

struct Probe {
    began: Instant,
    /// The account that is being probed, unless it is the server.
    account: Option<u64>,
}

/// What an attempt has shown, and about whom.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Evidence {
    /// The server works. Its response is whole, or its body is still to come.
    Success {
        sent: Instant,
        is_whole: bool,
    },
    /// The rest of that body has come, or the caller has had enough of it.
    BodyEnded {
        sent: Instant,
    },
    /// An answer such as a 404, which shows that the server is up, but not how fast it works.
    Answer {
        sent: Instant,
        is_suspect: bool,
    },
    /// The attempt was given up for a hedge that was faster.
    Overtaken {
        sent: Instant,
    },
    Server(Fault),
    /// The account was turned away, with this fault if that is worth keeping.
    Account(Option<Fault>),
}

/// What a call has met before this attempt.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct History {
    pub(crate) has_failed: bool,
    /// When it last failed at this endpoint.
    pub(crate) failed_here: Option<Instant>,
    /// When it first failed, or last did so alone. A slow server's successes lag behind its latest failure.
    pub(crate) failing_since: Option<Instant>,
    /// Whether it has failed again although others have succeeded meanwhile.
    pub(crate) has_failed_alone: bool,
}

/// What follows from a report.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Lesson {
    /// Whether the endpoint is now ejected, if that has changed.
    pub(crate) is_ejected: Option<bool>,
    /// Whether the call failed again, although a request that was sent after it began to fail has succeeded.
    pub(crate) failed_alone: bool,
}

impl InFlight {
    /// Counts an attempt in an endpoint's load.
    pub(crate) fn begin(health: &Arc<Health>, place: Place) -> Self {
        lock(&health.state).server(place.1).load.in_flight += 1;
        Self { health: health.clone(), place, probe: None }
    }

    /// Counts a call as having passed the other endpoints by.
    pub(crate) fn pass_others(&self, ids: &[u64], accounts: Accounts<'_>) {
        let state = &mut *lock(&self.health.state);
        for other in ids.iter().copied().enumerate().filter(|other| other.1 != self.place.1) {
            state.server(other.1).breaker.pass();
            if let Some((_, account)) = state.account(other, accounts) {
                account.pass();
            }
        }
    }

    /// Counts an attempt as the probe of an endpoint, unless another call has been quicker.
    pub(crate) fn probe(
        health: &Arc<Health>,
        place: Place,
        seen: &Ejection,
        accounts: Accounts<'_>,
        now: Instant,
    ) -> Option<Self> {
        let state = &mut *lock(&health.state);
        let mut account = None;
        if !state.server(place.1).breaker.begin_probe(seen, now) {
            let (id, breaker) = state.account(place, accounts)?;
            account = Some(breaker.begin_probe(seen, now).then_some(id)?);
        }
        state.server(place.1).load.in_flight += 1;
        Some(Self { health: health.clone(), place, probe: Some(Probe { began: now, account }) })
    }

    pub(crate) fn is_probe(&self) -> bool {
        self.probe.is_some()
    }

    pub(crate) fn report(
        &self,
        evidence: Evidence,
        history: History,
        accounts: Accounts<'_>,
        now: Instant,
    ) -> Lesson {
        let lesson = match evidence {
            Evidence::Success { sent, is_whole } => {
                self.record(false, Some(now - sent), now);
                self.answered(sent, is_whole, Some(accounts), now)
            }
            Evidence::BodyEnded { sent } => self.answered(sent, true, None, now),
            Evidence::Answer { sent, is_suspect } => {
                self.record(is_suspect, None, now);
                self.answered(sent, false, Some(accounts), now)
            }
            Evidence::Overtaken { sent } => {
                self.record(false, Some(now - sent), now);
                Lesson::default()
            }
            Evidence::Server(fault) => self.server_failed(fault, history),
            Evidence::Account(fault) => {
                let state = &mut *lock(&self.health.state);
                state.has_answered = true;
                state.server(self.place.1).breaker.turned_away();
                let Some(fault) = fault else { return Lesson::default() };
                let id = state.accounts.id((self.place.1, accounts(self.place.0)));
                let lesson = failed(state.accounts.entry(id, Breaker::default), fault, history);
                Lesson { failed_alone: false, ..lesson }
            }
        };
        if lesson.is_ejected.is_some() {
            self.health.changed.notify_waiters();
        }
        lesson
    }

    fn record(&self, failed: bool, took: Option<Duration>, now: Instant) {
        let state = &mut *lock(&self.health.state);
        let fastest = state.fastest();
        state.server(self.place.1).load.record(failed, took, fastest, now);
    }

    fn answered(
        &self,
        sent: Instant,
        is_whole: bool,
        accounts: Option<Accounts<'_>>,
        now: Instant,
    ) -> Lesson {
        let state = &mut *lock(&self.health.state);
        state.has_answered = true;
        let mut is_restored = state.server(self.place.1).breaker.answered(sent, is_whole);
        if let Some((id, account)) =
            accounts.and_then(|accounts| state.account(self.place, accounts))
        {
            is_restored |= account.answered(sent, true);
            if account.is_clear(now) {
                state.accounts.remove(id);
            }
        }
        Lesson { is_ejected: is_restored.then_some(false), failed_alone: false }
    }

    fn server_failed(&self, fault: Fault, history: History) -> Lesson {
        let mut state = lock(&self.health.state);
        state.has_answered |= !matches!(fault.failure.cause, Cause::Error(_));
        let server = state.server(self.place.1);
        // A caller that allowed less time than the server usually needs has shown nothing.
        if server.load.latency > Some(fault.patience.as_secs_f64()) && !fault.is_in_body {
            return Lesson::default();
        }
        let lesson = failed(&mut server.breaker, fault, history);
        drop(state);
        let is_out_of_time = fault.failure.cause == Cause::Error(ErrorKind::DeadlineExceeded);
        if history.failed_here.is_none() && !history.has_failed_alone && !is_out_of_time {
            self.record(true, None, fault.at);
        }
        lesson
    }
}

/// Tells a breaker of a failure. Each call counts once in a streak, and not at all once it has failed
/// alone. A failure to connect always counts, because it cannot be the request's doing.
fn failed(breaker: &mut Breaker, fault: Fault, history: History) -> Lesson {
    let is_connect = fault.failure.cause == Cause::Error(ErrorKind::Connect);
    let failed_alone =
        !is_connect && history.failed_here.is_some() && breaker.proven > history.failing_since;
    let is_fresh = !failed_alone
        && !history.has_failed_alone
        && !history.failed_here.is_some_and(|at| breaker.has_counted(at));
    // A hint that a call meets after other failures may be about that call alone.
    if let Some(hint) = fault.failure.hint.filter(|_| !history.has_failed) {
        breaker.cool_down(hint, fault.at);
    }
    Lesson {
        is_ejected: breaker.failed(fault, is_connect || is_fresh).then_some(true),
        failed_alone,
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let mut state = lock(&self.health.state);
        state.server(self.place.1).load.in_flight -= 1;
        let Some(Probe { began, account }) = self.probe else { return };
        let breaker = match account {
            Some(id) => state.accounts.get(id),
            None => Some(&mut state.server(self.place.1).breaker),
        };
        if let Some(breaker) = breaker {
            breaker.end_probe(began, Instant::now());
        }
        drop(state);
        self.health.changed.notify_waiters();
    }
}
