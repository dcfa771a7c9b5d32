//! One key's queue, as callers enter and leave it.

use super::account::{Answer, RefusalCause};
use super::allowance::Config;
use super::announced::Reading;
use super::configured::MAX_DELAY;
use super::demand::{Demand, Patience, Priority};
use super::race::Race;
use super::snapshot::{self, Outline};
use super::state::State;
use super::ticket::{Entry, Stage, Status, Ticket};
use crate::core::{sync::lock, time::FOREVER};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;

pub(crate) struct Lane {
    pub(super) key: String,
    /// What events and metrics call it. Unlike the key, it is never a secret.
    pub(super) label: String,
    pub(super) state: Mutex<State>,
    /// Wakes the lane's tasks.
    pub(super) changed: Notify,
    #[cfg(feature = "metrics")]
    pub(super) gauges: super::gauges::Gauges,
    #[cfg(feature = "redis")]
    pub(super) shared: Option<super::redis::Shared>,
}

/// Counts a call that is waiting out an outage among a lane's waiters, until it is dropped.
pub(crate) struct Parked(Arc<Lane>, Priority);

impl Drop for Parked {
    fn drop(&mut self) {
        lock(&self.0.state).parked[self.1 as usize] -= 1;
    }
}

impl Lane {
    pub(super) fn new(key: &str, label: String, config: &Config) -> Self {
        Self {
            key: key.chars().take(256).collect(),
            #[cfg(feature = "metrics")]
            gauges: super::gauges::Gauges::new(&label),
            label,
            state: Mutex::new(State::new(config, 0.0)),
            changed: Notify::new(),
            #[cfg(feature = "redis")]
            shared: None,
        }
    }

    pub(crate) fn park(self: Arc<Self>, demand: &Demand) -> Parked {
        lock(&self.state).parked[demand.priority as usize] += 1;
        Parked(self, demand.priority)
    }

    /// Takes on new limits. Its waiters must queue again if accounts are `joining` in one lane.
    pub(super) fn reconfigure(&self, config: &Config, joining: bool) {
        let mut state = lock(&self.state);
        state.allowance.reconfigure(config, self.is_shared());
        if joining {
            for entry in std::mem::take(&mut state.calls.queue).entries() {
                entry.set(Status::Displaced);
            }
        }
        self.changed.notify_waiters();
    }

    /// Brings the lane's gauges up to date.
    pub(super) fn record_gauges(&self) {
        #[cfg(feature = "metrics")]
        {
            // A recorder is the user's code, so it runs outside the lock.
            let snapshot = snapshot::take(self, &lock(&self.state), None);
            self.gauges.record(&snapshot);
        }
    }

    pub(super) fn is_shared(&self) -> bool {
        #[cfg(feature = "redis")]
        return self.shared.is_some();
        #[cfg(not(feature = "redis"))]
        false
    }

    pub(crate) fn enter(
        self: Arc<Self>,
        demand: Demand,
        patience: Patience,
        race: Option<Arc<Race>>,
        now: Instant,
    ) -> Ticket {
        let mut state = lock(&self.state);
        let now = state.time(now);
        let span = patience.deadline.map(|deadline| (now, state.time(deadline)));
        let entry = Entry::new(demand, patience, span, race);
        if !(state.calls.queue.is_empty() && state.grant_at_once(&entry, now)) {
            self.join_queue(&mut state, &entry, now);
        }
        drop(state);
        Ticket { lane: self, entry }
    }

    fn join_queue(&self, state: &mut State, entry: &Arc<Entry>, now: f64) {
        let account = entry.demand.account;
        let ahead = state.calls.queue.ahead_of(&entry.demand);
        state.allowance.account(account, now);
        if state.is_hopeless(entry, ahead, now) {
            return state.turn_away(entry, ahead, now);
        }
        state.calls.queue.insert(entry);
        if ahead.requests == 0.0 {
            state.grant_alone(now);
            self.changed.notify_waiters();
        }
        let is_undecided = state.must_agree || state.in_slow_start.contains(&account);
        if entry.race.is_some() && is_undecided && matches!(entry.status(), Status::Waiting) {
            entry.set(Status::Arrived);
            state.arrivals.push(entry.clone());
        }
    }

    /// Until when a call can wait, if it has a deadline.
    pub(super) fn cutoff(&self, entry: &Entry) -> Option<Instant> {
        entry.patience.deadline?;
        let state = lock(&self.state);
        Some(state.instant(entry.cutoff(state.calls.latency)))
    }

    /// Turns a call away that has waited as long as it can.
    pub(super) fn give_up(&self, entry: &Arc<Entry>) {
        let mut state = lock(&self.state);
        if matches!(entry.status(), Status::Arrived | Status::Waiting) {
            let now = state.now();
            state.turn_away(entry, Default::default(), now);
        }
    }

    /// Says whether a granted call may still be sent `now`, and if so counts it as sent.
    pub(super) fn confirm(self: &Arc<Self>, entry: &Entry, now: Instant) -> bool {
        let Status::Granted { at, dispatch, .. } = entry.status() else { return false };
        let delay = (now - at).as_secs_f64() + (dispatch.sent_at - dispatch.charged_at);
        let is_allowed = delay <= MAX_DELAY || {
            let mut state = lock(&self.state);
            let now = state.time(now);
            state.allowance.postpone(&dispatch, now)
        };
        entry.reach(Stage::Sent);
        self.report(entry.demand.account, false);
        is_allowed
    }

    pub(super) fn count_again(&self, number: u64, entry: &Arc<Entry>) {
        lock(&self.state).calls.in_flight.insert((entry.demand.account, number), entry.clone());
    }

    pub(super) fn leave(&self, entry: &Arc<Entry>) {
        let mut state = lock(&self.state);
        if let Status::Granted { number, dispatch, stage, .. } = entry.status() {
            state.calls.in_flight.remove(&(entry.demand.account, number));
            let now = state.now();
            match stage {
                Stage::Unsent => state.allowance.take_back(&dispatch, now),
                Stage::Sent => {}
                Stage::Accepted => average(&mut state.calls.duration, now - dispatch.sent_at),
            }
        } else {
            state.calls.queue.remove(entry);
        }
        if !state.tasks.is_empty() {
            self.changed.notify_waiters();
        }
    }

    /// `refusal` holds the hint of a refusal, if this is one.
    pub(super) fn answered(
        self: &Arc<Self>,
        entry: &Entry,
        readings: Vec<Reading>,
        refusal: Option<Option<Duration>>,
        now: Instant,
    ) -> Option<RefusalCause> {
        let mut state = lock(&self.state);
        let Status::Granted { number, dispatch, .. } = entry.status() else { return None };
        let (demand, now) = (entry.demand, state.time(now));
        if refusal.is_none() {
            average(&mut state.calls.latency, now - dispatch.sent_at);
            entry.reach(Stage::Accepted);
        }
        // One process cannot tell how many calls all of them have in flight.
        let earlier = (demand.account, 0)..(demand.account, number);
        let level =
            || if self.is_shared() { 0 } else { state.calls.in_flight.range(earlier).count() };
        let refusal = refusal.map(|hint| (hint.map(|it| it.min(FOREVER).as_secs_f64()), level()));
        let latency = state.calls.latency.max(state.calls.duration);
        let is_urgent = entry.patience.deadline.is_some();
        let lag = if state.must_agree { super::HORIZON } else { 0.0 };
        let answer =
            Answer { demand, dispatch, at: now, readings, latency, lag, is_urgent, refusal };
        let account = state.allowance.accounts.get_mut(&demand.account)?;
        let before = Outline::of(account, now);
        let cause = account.answered(&answer);
        let has_changed = before != Outline::of(account, now);
        if !state.tasks.is_empty()
            && (has_changed || cause.is_some() || !answer.readings.is_empty())
        {
            self.changed.notify_waiters();
        }
        let change = has_changed.then(|| {
            state.turn_away_hopeless(demand.account, now);
            snapshot::take(self, &state, Some(demand.account))
        });
        // While there is a task, it keeps the gauges up to date.
        let has_task = !state.tasks.is_empty();
        drop(state);
        if let Some(change) = change {
            snapshot::log_change(&self.label, &change);
            if !has_task {
                self.record_gauges();
            }
        }
        if cause.is_some() || has_changed || !answer.readings.is_empty() {
            self.report(demand.account, has_changed && (cause.is_some() || dispatch.is_test));
        }
        cause
    }

    /// Sees to it that other processes hear of an account's requests, and of what it has learnt if that `is_new`.
    #[cfg_attr(not(feature = "redis"), expect(unused_variables))]
    fn report(self: &Arc<Self>, account: u64, is_new: bool) {
        #[cfg(feature = "redis")]
        if let Some(shared) = &self.shared {
            shared.note(account, is_new);
            self.keep_running();
            self.changed.notify_waiters();
        }
    }
}

/// Adds a sample to a moving average.
fn average(mean: &mut f64, seconds: f64) {
    *mean += (seconds.max(0.0) - *mean) / if *mean == 0.0 { 1.0 } else { 16.0 };
}

#[cfg(test)]
#[tokio::test(start_paused = true)]
async fn the_latency_is_a_moving_average_of_accepted_calls() {
    let lane = Arc::new(Lane::new("", String::new(), &Config::default()));
    for (seconds, refusal, average) in [(2, None, 2.0), (18, None, 3.0), (1, Some(None), 3.0)] {
        let demand = Demand::new(0.0, 0.0, super::Priority::Normal);
        let ticket = lane.clone().enter(demand, Patience::UNLIMITED, None, Instant::now());
        tokio::time::advance(Duration::from_secs(seconds)).await;
        lane.answered(&ticket.entry, Vec::new(), refusal, Instant::now());
        assert_eq!(lock(&lane.state).calls.latency, average);
    }
}
