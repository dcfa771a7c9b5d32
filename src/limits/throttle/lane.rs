//! One key's queue, as callers enter and leave it.
//!
//! While anyone is waiting, a task of the lane's own hands out the tickets. So no caller depends on
//! another's future being polled.

use super::account::{Answer, RefusalCause};
use super::allowance::Config;
use super::announced::Reading;
use super::demand::Demand;
use super::race::Race;
use super::snapshot::{self, Outline};
use super::state::State;
use super::ticket::{Entry, Status, Ticket};
use crate::core::time::FOREVER;
use crate::core::{alarm, sync::lock};
use std::sync::{Arc, Mutex};
use std::task::Wake;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;

/// How long a caller that is not being polled keeps its ticket.
pub(super) const POLL_GRACE: Duration = Duration::from_secs(1);

pub(super) struct Lane {
    pub(super) key: String,
    /// What events and metrics call it. Unlike the key, it is never a secret.
    pub(super) label: String,
    pub(super) config: Arc<Config>,
    pub(super) state: Mutex<State>,
    changed: Notify,
    #[cfg(feature = "redis")]
    pub(super) shared: Option<super::redis::Shared>,
}

impl Lane {
    pub(super) fn new(key: &str, label: String, config: Arc<Config>) -> Self {
        Self {
            key: key.chars().take(256).collect(),
            label,
            state: Mutex::new(State::new()),
            config,
            changed: Notify::new(),
            #[cfg(feature = "redis")]
            shared: None,
        }
    }

    #[cfg(feature = "redis")]
    pub(super) fn sharing(self, shared: Option<super::redis::Shared>) -> Self {
        Self { shared, ..self }
    }

    fn is_shared(&self) -> bool {
        #[cfg(feature = "redis")]
        return self.shared.is_some();
        #[cfg(not(feature = "redis"))]
        false
    }

    pub(super) fn enter(
        self: &Arc<Self>,
        demand: Demand,
        deadline: Option<Instant>,
        race: Option<Arc<Race>>,
    ) -> Ticket {
        let mut state = lock(&self.state);
        let key = demand.position();
        let entry = Entry::new(demand, deadline, race);
        let ahead = || state.ahead_of(key);
        if state.is_too_late(&entry, ahead) {
            entry.set(Status::TooLate);
        } else {
            state.queue.insert(key, entry.clone());
            if !self.is_shared() {
                state.grant_alone(&self.config);
            }
            let is_undecided = self.is_shared() || state.in_slow_start.contains(&demand.account);
            if entry.race.is_some() && is_undecided && state.queue.contains_key(&key) {
                entry.set(Status::Arrived);
                state.arrivals.push(entry.clone());
            }
        }
        if !state.queue.is_empty() {
            self.changed.notify_one();
        }
        Ticket { lane: self.clone(), entry }
    }

    pub(super) fn count_again(&self, number: u64, entry: &Arc<Entry>) {
        lock(&self.state).in_flight.insert((entry.demand.account, number), entry.clone());
    }

    pub(super) fn leave(&self, entry: &Arc<Entry>) {
        let mut state = lock(&self.state);
        let status = lock(&entry.status).0;
        match status {
            Status::Granted { number, .. } => {
                drop(state.in_flight.remove(&(entry.demand.account, number)))
            }
            _ => drop(state.remove_waiting(entry)),
        }
        if state.running {
            self.changed.notify_one();
        }
    }

    /// `refusal` holds the hint of a refusal, if this is one.
    pub(super) fn answered(
        self: &Arc<Self>,
        entry: &Entry,
        demand: Demand,
        readings: Vec<Reading>,
        refusal: Option<Option<Duration>>,
    ) -> Option<RefusalCause> {
        let mut state = lock(&self.state);
        let Status::Granted { number, dispatch, .. } = lock(&entry.status).0 else { return None };
        if refusal.is_none() {
            let latency = state.now() - dispatch.sent_at;
            state.latency +=
                (latency - state.latency) / if state.latency == 0.0 { 1.0 } else { 16.0 };
        }
        if refusal.is_none() && readings.is_empty() {
            return None;
        }
        // One process cannot tell how many calls all of them have in flight.
        let earlier = (demand.account, 0)..(demand.account, number);
        let level = || if self.is_shared() { 0 } else { state.in_flight.range(earlier).count() };
        let refusal =
            refusal.map(|hint| (hint.map(|hint| hint.min(FOREVER).as_secs_f64()), level()));
        let answer =
            Answer { demand, dispatch, at: state.now(), readings, latency: state.latency, refusal };
        let before = Outline::of(&state.allowance, demand.account);
        let cause = state.allowance.answered(&answer, &self.config);
        let change = (before != Outline::of(&state.allowance, demand.account)).then(|| {
            state.turn_away();
            snapshot::take(self, &state)
        });
        if self.is_shared() {
            // Any one reading will do, so when Redis lags the oldest answers go.
            state.unshared.push(answer);
            let surplus = state.unshared.len().saturating_sub(256);
            state.unshared.drain(..surplus);
        }
        drop(state);
        if let Some(change) = change {
            snapshot::log_change(&self.label, &change);
        }
        if self.is_shared() {
            self.keep_running();
        }
        self.changed.notify_one();
        cause
    }

    /// Starts the lane's task, unless it is running.
    pub(super) fn keep_running(self: &Arc<Self>) {
        if !std::mem::replace(&mut lock(&self.state).running, true) {
            tokio::spawn(Running(Some(self.clone())).run());
        }
    }
}

/// The lane's task. If its runtime shuts down first, the waiters start another on theirs.
struct Running(Option<Arc<Lane>>);

impl Running {
    async fn run(mut self) {
        let lane = self.0.clone().expect("set until this ends");
        loop {
            // Those that arrive while Redis is being asked are not in this plan.
            let arrivals = lock(&lane.state).arrivals.len();
            #[cfg(feature = "redis")]
            let (agreed, holds_lease) = match &lane.shared {
                Some(shared) => (shared.agree(&lane).await, shared.holds_lease()),
                None => (None, false),
            };
            #[cfg(not(feature = "redis"))]
            let (agreed, holds_lease) = (None, false);
            let (next, gauges) = {
                let mut state = lock(&lane.state);
                let sweeps = state.swept.elapsed() >= POLL_GRACE / 2;
                if sweeps {
                    state.swept = Instant::now();
                    state.in_flight.retain(|_, entry| entry.survives_sweep());
                }
                let next = agreed.unwrap_or_else(|| {
                    state.unshared.clear();
                    state.grant_alone(&lane.config)
                });
                state.leave_waiting(arrivals);
                let is_done = state.queue.is_empty() && state.unshared.is_empty() && !holds_lease;
                if is_done {
                    state.arrivals.clear();
                    (state.running, self.0) = (false, None);
                }
                let has_gauges = cfg!(feature = "metrics") && (sweeps || is_done);
                let next = (!is_done).then(|| next.min(state.swept + POLL_GRACE / 2));
                (next, has_gauges.then(|| snapshot::take(&lane, &state)))
            };
            // A recorder is the user's code, so it runs outside the lock.
            if let Some(gauges) = gauges {
                snapshot::record_gauges(&lane.label, &gauges);
            }
            let Some(next) = next else { return };
            alarm::within(Some(next), lane.changed.notified()).await;
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let Some(lane) = self.0.take() else { return };
        let mut state = lock(&lane.state);
        state.running = false;
        state.queue.values().for_each(Wake::wake_by_ref);
    }
}

#[cfg(test)]
#[tokio::test(start_paused = true)]
async fn the_latency_is_a_moving_average_of_accepted_calls() {
    let lane = Arc::new(Lane::new("", String::new(), Arc::default()));
    for (seconds, refusal, average) in [(2, None, 2.0), (18, None, 3.0), (1, Some(None), 3.0)] {
        let demand = Demand::new(0.0, 0.0, super::Priority::Normal);
        let ticket = lane.enter(demand, None, None);
        tokio::time::advance(Duration::from_secs(seconds)).await;
        lane.answered(&ticket.entry, demand, Vec::new(), refusal);
        assert_eq!(lock(&lane.state).latency, average);
    }
}
