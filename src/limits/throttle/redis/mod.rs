//! An allowance that processes share through Redis or Valkey.
//!
//! The server keeps counters, which a script adds to as long as they stay under the ceilings that a
//! process has worked out. So processes never conflict, and one round trip takes as many turns as are due.
//! A call that nothing limits is sent at once, and reported afterwards.
//!
//! The `store` carries each `message`. A lane's state becomes a `question`, and each account keeps a `ledger`.

mod ledger;
mod message;
mod question;
mod store;

pub(super) use ledger::Ledger;
pub(super) use store::Store;

use super::allowance::Allowance;
use super::configured::Configured;
use super::demand::Demand;
use super::{HORIZON, lane::Lane, state::State};
use crate::core::{sync::lock, time::seconds};
use message::{Question, Reply};
use question::{Asked, View};
use sha2::{Digest, Sha256};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use store::Failed;
use tokio::time::Instant;

/// The time between exchanges while calls are being sent, and the most while any are waiting or in flight.
const REPORT_INTERVAL: Duration = Duration::from_millis(100);
const REFRESH_INTERVAL: Duration = Duration::from_millis(500);
/// After this long, an exchange is taken to be stuck on a runtime that is not being driven.
const ABANDONED_AFTER: Duration = Duration::from_millis(1500);
/// Seconds by which the lane's clock may differ from the server's, beyond the time of a round trip.
const MAX_SKEW: f64 = 0.005;

pub(super) struct Shared {
    store: Arc<Store>,
    key: String,
    /// Names this process in the record.
    process: String,
    /// Locked after the lane's state.
    session: Mutex<Session>,
}

#[derive(Default)]
struct Session {
    view: View,
    /// The exchange that is under way, and when it began.
    pending: Option<(Instant, Asked)>,
    /// When the latest exchange began, and the calls in flight that it reported.
    asked_at: Option<Instant>,
    in_flight: usize,
    /// Whether that exchange was denied a request, so that the next must wait for the others.
    was_denied: bool,
    round_trip: f64,
    processes: usize,
    is_corrupt: bool,
}

/// Makes a new lane share its allowance, if there is a store.
pub(super) fn share(
    mut lane: Lane,
    store: Option<&Arc<Store>>,
    (key, account): (&str, u64),
) -> Lane {
    let Some(store) = store.cloned() else { return lane };
    // A user's key may be an API key.
    let digest = Sha256::digest(format!("{key} {account}"))
        .first_chunk()
        .copied()
        .map_or(0, u128::from_be_bytes);
    let process = format!("{:x}", RandomState::new().hash_one(0));
    let key = format!("{}{{{digest:032x}}}", store.prefix);
    lane.shared = Some(Shared { store, key, process, session: Mutex::default() });
    {
        let state = &mut *lock(&lane.state);
        let unix = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        (state.clock.1, state.must_agree) = (unix.as_secs_f64(), true);
        state.allowance.unreported.clone_from(&state.allowance.configured);
    }
    lane
}

/// Whether what the other processes send could keep a call from going.
pub(super) fn is_limited(allowance: &mut Allowance, demand: &Demand, now: f64) -> bool {
    !allowance.configured.is_empty()
        || allowance.max_in_flight.is_some()
        || allowance.account(demand.account, now).is_limited(demand, now)
}

impl Shared {
    /// Notes that an account has something to report, and whether that includes what it has learnt.
    pub(super) fn note(&self, account: u64, is_new: bool) {
        *lock(&self.session).view.news.entry(account).or_default() |= is_new;
    }

    pub(super) fn has_news(&self) -> bool {
        !lock(&self.session).view.news.is_empty()
    }

    /// Makes an exchange with the server if one is due. Gives the time of the next, if any is needed.
    pub(super) async fn exchange(&self, lane: &Lane) -> Option<Instant> {
        let began = Instant::now();
        let (question, keys) = match self.begin(&mut lock(&lane.state), began) {
            Ok(asking) => asking,
            Err(next) => return next,
        };
        let reply = self.store.ask(&keys, &question).await;
        let (state, session) = (&mut *lock(&lane.state), &mut *lock(&self.session));
        let Some((_, asked)) = session.pending.take_if(|(at, _)| *at == began) else {
            return Some(began);
        };
        match reply
            .and_then(|it| (it.records.len() == keys.len()).then_some(it).ok_or(Failed::Corrupt))
        {
            Ok(reply) => session.settle(state, asked, reply, began),
            // The records are replaced once, and an error after that is the server's.
            Err(Failed::Corrupt) if !std::mem::replace(&mut session.is_corrupt, true) => {
                session.view.keep_unreported(state, asked);
                session.asked_at = None;
            }
            Err(failed) => {
                if matches!(failed, Failed::Corrupt) {
                    self.store.disconnect("Script");
                }
                session.view.keep_unreported(state, asked);
                session.go_on_alone(state);
                return Some(Instant::now() + REPORT_INTERVAL);
            }
        }
        Some(began)
    }

    /// The question of an exchange that is due, and the keys of its records. Otherwise the time of the next.
    fn begin(
        &self,
        state: &mut State,
        now: Instant,
    ) -> Result<(Question, Vec<String>), Option<Instant>> {
        let (session, time) = (&mut *lock(&self.session), state.time(now));
        if let Some((_, abandoned)) =
            session.pending.take_if(|(at, _)| now >= *at + ABANDONED_AFTER)
        {
            session.view.keep_unreported(state, abandoned);
        }
        if session.pending.is_some() {
            return Err(Some(now + REPORT_INTERVAL));
        }
        let due = session.next_exchange(state, now).ok_or(None)?;
        if due > now {
            return Err(Some(due));
        }
        // While it is alone, the lane only reports. Its calls go by its share until that has succeeded.
        let then = if state.must_agree { time + session.round_trip } else { time };
        let (mut question, mut asked) = session.view.ask(state, &self.process, time, then);
        if !state.must_agree {
            question.requests.clear();
            asked.plan.grants.clear();
        }
        question.replace = session.is_corrupt;
        let accounts = asked.accounts.iter().map(|account| format!("{}:{account:x}", self.key));
        let keys = [self.key.clone()].into_iter().chain(accounts).collect();
        (session.asked_at, session.in_flight) = (Some(now), question.in_flight);
        session.pending = Some((now, asked));
        Ok((question, keys))
    }
}

impl Session {
    /// When the next exchange is due, unless there is nothing to ask or to report.
    fn next_exchange(&mut self, state: &mut State, now: Instant) -> Option<Instant> {
        let (time, in_flight) = (state.time(now), state.calls.in_flight.len());
        let has_debt =
            state.allowance.unreported.iter().any(|limit| limit.log.iter().any(|it| it.0 > time));
        let has_freed = state.allowance.max_in_flight.is_some() && in_flight < self.in_flight;
        let has_report = has_debt || !self.view.news.is_empty();
        if !has_report && !has_freed && in_flight == 0 && state.calls.queue.is_empty() {
            return None;
        }
        let Some(last) = self.asked_at else { return Some(now) };
        if !state.must_agree {
            // What was sent alone is reported for as long as it counts.
            self.view.news.clear();
            return (has_debt || in_flight > 0 || !state.calls.queue.is_empty() || has_report)
                .then_some(last + REFRESH_INTERVAL);
        }
        if has_freed || self.view.news.values().any(|&is_new| is_new) {
            return Some(now);
        }
        let report = last + if has_report { REPORT_INTERVAL } else { REFRESH_INTERVAL };
        let then = time + self.round_trip;
        let turn = self.view.next_turn(state, then) - self.round_trip;
        let mut turn = state.instant(turn);
        if self.was_denied {
            // At random, so that every process gets its share of what comes free.
            turn = turn.max(last + seconds(HORIZON * self.view.jitter));
        }
        Some(report.min(turn))
    }

    fn settle(&mut self, state: &mut State, asked: Asked, reply: Reply, began: Instant) {
        let took = began.elapsed();
        let skew = reply.now - state.time(began + took / 2);
        if skew.abs() > MAX_SKEW + took.as_secs_f64() / 2.0 {
            state.shift_clock(skew);
        }
        self.round_trip += (took.as_secs_f64().min(HORIZON) - self.round_trip) / 4.0;
        (self.processes, self.is_corrupt) = (reply.processes, false);
        state.must_agree = true;
        state.share_with(1.0);
        self.in_flight += reply.granted;
        self.was_denied =
            reply.granted < asked.plan.grants.len() && reply.granted == 0 && asked.was_known;
        let now = state.now();
        self.view.settle(state, asked, reply, now);
    }

    /// Keeps this process to its share of each limit.
    fn go_on_alone(&mut self, state: &mut State) {
        if std::mem::replace(&mut state.must_agree, false) {
            state.share_with(self.processes.max(1) as f64);
        }
    }
}

impl State {
    /// Keeps to one of so many equal shares of each limit.
    fn share_with(&mut self, shares: f64) {
        let (now, earlier) = (self.now(), std::mem::replace(&mut self.allowance.shares, shares));
        if earlier != shares {
            for account in self.allowance.accounts.values_mut() {
                account.pace.scale(earlier / shares, now);
            }
        }
    }

    /// Sets the clock by the server's. What an account knows is dropped, unless the change is small.
    fn shift_clock(&mut self, skew: f64) {
        self.clock.1 += skew;
        if skew.abs() > 1.0 {
            self.allowance.accounts.clear();
            for limit in &mut self.allowance.unreported {
                let earlier = std::mem::replace(limit, Configured::new(limit.of));
                earlier
                    .log
                    .into_iter()
                    .for_each(|(expiry, amount)| limit.add(amount, expiry + skew));
            }
        }
    }
}
