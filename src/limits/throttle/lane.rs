//! One key's queue.
//!
//! While anyone is waiting, a task of the lane's own hands out the permits. So no caller depends on
//! another's future being polled.

use super::allowance::{Allowance, Answer, Config, HEADROOM, Mark, RefusalCause};
use super::announced::Reading;
use super::demand::{Demand, Priority};
use super::permit::{Permit, Race, Status, Ticket};
use super::snapshot;
use crate::core::time::{FOREVER, seconds};
use crate::core::{alarm, sync::lock};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::task::Wake;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::Instant;

/// How long a caller that is not being polled keeps its permit.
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

pub(super) struct State {
    pub(super) allowance: Allowance,
    /// An instant, and what the allowance's clock read then.
    pub(super) clock: (Instant, f64),
    pub(super) queue: BTreeMap<(Priority, u64), Arc<Ticket>>,
    pub(super) in_flight: BTreeMap<u64, Arc<Ticket>>,
    /// Answers that other processes have not been told of.
    pub(super) unshared: Vec<Answer>,
    last_number: u64,
    /// A moving average of the seconds that accepted calls take.
    latency: f64,
    swept: Instant,
    running: bool,
}

/// The permits that are due, and when to look again.
pub(super) struct Plan {
    pub(super) grants: Vec<(Arc<Ticket>, Mark)>,
    pub(super) next: f64,
}

impl State {
    pub(super) fn now(&self) -> f64 {
        self.clock.1 + self.clock.0.elapsed().as_secs_f64()
    }

    fn instant(&self, time: f64) -> Instant {
        self.clock.0 + seconds(time - self.clock.1).min(FOREVER)
    }

    /// Spends `allowance` on the waiters whose turn comes by `horizon`, with `elsewhere` calls in
    /// flight in other processes.
    pub(super) fn plan(
        &self,
        allowance: &mut Allowance,
        config: &Config,
        elsewhere: usize,
        now: f64,
        horizon: f64,
    ) -> Plan {
        let mut plan = Plan { grants: Vec::new(), next: f64::MAX };
        allowance.advance(config, now);
        for ticket in self.queue.values() {
            let Demand { cost, priority, .. } = ticket.demand;
            let (own, learnt) = (
                self.in_flight.len() + plan.grants.len(),
                allowance.pace.limit(now, 0.0).in_flight,
            );
            let headroom = if allowance.yields(priority, now) { HEADROOM } else { 0.0 };
            let is_full =
                |calls: usize, cap: f64| calls as f64 >= (cap * (1.0 - headroom)).floor().max(1.0);
            if learnt.is_some_and(|cap| is_full(own, cap))
                || config.max_in_flight.is_some_and(|cap| is_full(own + elsewhere, cap as f64))
            {
                break;
            }
            let at = allowance.earliest(cost, priority, now).max(now);
            if at > horizon {
                plan.next = at;
                break;
            }
            if ticket.claim() {
                plan.grants.push((ticket.clone(), allowance.send(cost, priority, at)));
            }
        }
        plan
    }

    pub(super) fn grant(&mut self, plan: Plan) -> Instant {
        for (ticket, mark) in plan.grants {
            // It may have left while the plan was being agreed with other processes.
            if self.remove_waiting(&ticket) {
                self.last_number += 1;
                self.in_flight.insert(self.last_number, ticket.clone());
                ticket.set(Status::Granted {
                    at: self.instant(mark.sent_at),
                    number: self.last_number,
                    mark,
                });
            }
        }
        self.instant(plan.next)
    }

    /// Grants what this process's own allowance has room for, and says when to look again.
    fn grant_alone(&mut self, config: &Config) -> Instant {
        let (now, mut allowance) = (self.now(), std::mem::take(&mut self.allowance));
        let plan = self.plan(&mut allowance, config, 0, now, now + 1e-6);
        self.allowance = allowance;
        self.grant(plan)
    }

    fn remove_waiting(&mut self, ticket: &Arc<Ticket>) -> bool {
        let key = (ticket.demand.priority, ticket.demand.place);
        self.queue.get(&key).is_some_and(|waiting| Arc::ptr_eq(waiting, ticket))
            && self.queue.remove(&key).is_some()
    }

    /// Whether `ticket`, with `ahead` others before it, is sure to miss its deadline.
    fn is_too_late(&self, ticket: &Ticket, ahead: impl FnOnce() -> usize) -> bool {
        ticket.deadline.is_some_and(|deadline| {
            let (pace, now) = (&self.allowance.pace, self.now());
            let end = now + (deadline - Instant::now()).as_secs_f64();
            let ahead = ahead() as f64 / ticket.race.as_ref().map_or(1.0, |race| race.lanes as f64);
            let queueing = pace.limit(end, ahead).rate.map_or(0.0, |rate| ahead / rate);
            now.max(pace.cooldown_until[ticket.demand.priority as usize]) + queueing >= end
        })
    }

    /// Turns away the waiters that cannot be admitted in time.
    pub(super) fn turn_away(&mut self) {
        let waiting = self.queue.values().enumerate();
        let late = Vec::from_iter(
            waiting
                .filter(|(ahead, ticket)| {
                    !ticket.race.as_deref().is_some_and(Race::is_won)
                        && self.is_too_late(ticket, || *ahead)
                })
                .map(|(_, ticket)| ticket.clone()),
        );
        for ticket in late {
            self.remove_waiting(&ticket);
            ticket.set(Status::TooLate);
        }
    }
}

impl Lane {
    pub(super) fn new(key: &str, label: String, config: Arc<Config>) -> Self {
        let now = Instant::now();
        let state = State {
            allowance: Allowance::new(&config, 0.0),
            clock: (now, 0.0),
            queue: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            unshared: Vec::new(),
            last_number: 0,
            latency: 0.0,
            swept: now,
            running: false,
        };
        Self {
            key: key.chars().take(256).collect(),
            label,
            config,
            state: Mutex::new(state),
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
    ) -> Permit {
        let mut state = lock(&self.state);
        let key = (demand.priority, demand.place);
        let ticket = Ticket::new(demand, deadline, race);
        let is_last = state.queue.last_key_value().is_none_or(|(last, _)| *last < key);
        let ahead = || if is_last { state.queue.len() } else { state.queue.range(..key).count() };
        if state.is_too_late(&ticket, ahead) {
            ticket.set(Status::TooLate);
        } else {
            state.queue.insert(key, ticket.clone());
            if !self.is_shared() {
                state.grant_alone(&self.config);
            }
        }
        if !state.queue.is_empty() {
            self.changed.notify_one();
        }
        Permit { lane: self.clone(), ticket }
    }

    pub(super) fn count_again(&self, number: u64, ticket: &Arc<Ticket>) {
        lock(&self.state).in_flight.insert(number, ticket.clone());
    }

    pub(super) fn leave(&self, ticket: &Arc<Ticket>) {
        let mut state = lock(&self.state);
        let status = lock(&ticket.status).0;
        match status {
            Status::Granted { number, .. } => drop(state.in_flight.remove(&number)),
            _ => drop(state.remove_waiting(ticket)),
        }
        if state.running {
            self.changed.notify_one();
        }
    }

    /// `refusal` holds the hint of a refusal, if this is one.
    pub(super) fn answered(
        self: &Arc<Self>,
        ticket: &Ticket,
        demand: Demand,
        readings: Vec<Reading>,
        refusal: Option<Option<Duration>>,
    ) -> Option<RefusalCause> {
        let mut state = lock(&self.state);
        let Status::Granted { number, mark, .. } = lock(&ticket.status).0 else { return None };
        if refusal.is_none() {
            let latency = state.now() - mark.sent_at;
            state.latency +=
                (latency - state.latency) / if state.latency == 0.0 { 1.0 } else { 16.0 };
        }
        if refusal.is_none() && readings.is_empty() {
            return None;
        }
        // One process cannot tell how many calls all of them have in flight.
        let level = || if self.is_shared() { 0 } else { state.in_flight.range(..number).count() };
        let refusal =
            refusal.map(|hint| (hint.map(|hint| hint.min(FOREVER).as_secs_f64()), level()));
        let answer =
            Answer { demand, mark, at: state.now(), readings, latency: state.latency, refusal };
        let before = snapshot::Outline::of(&state.allowance);
        let cause = state.allowance.answered(&answer);
        if before != snapshot::Outline::of(&state.allowance) {
            state.turn_away();
            snapshot::log_change(self, &state);
        }
        if self.is_shared() {
            // Any one reading will do, so when Redis lags the oldest answers go.
            state.unshared.push(answer);
            let surplus = state.unshared.len().saturating_sub(256);
            state.unshared.drain(..surplus);
            drop(state);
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
            #[cfg(feature = "redis")]
            let (agreed, holds_lease) = match &lane.shared {
                Some(shared) => (shared.agree(&lane).await, shared.holds_lease()),
                None => (None, false),
            };
            #[cfg(not(feature = "redis"))]
            let (agreed, holds_lease) = (None, false);
            let next = {
                let mut state = lock(&lane.state);
                if state.swept.elapsed() >= POLL_GRACE / 2 {
                    state.swept = Instant::now();
                    state.in_flight.retain(|_, ticket| ticket.survives_sweep());
                    snapshot::record_gauges(&lane, &state);
                }
                let next = agreed.unwrap_or_else(|| {
                    state.unshared.clear();
                    state.grant_alone(&lane.config)
                });
                if state.queue.is_empty() && state.unshared.is_empty() && !holds_lease {
                    snapshot::record_gauges(&lane, &state);
                    (state.running, self.0) = (false, None);
                    return;
                }
                next.min(state.swept + POLL_GRACE / 2)
            };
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
        let demand = Demand::new(0.0, 0.0, Priority::Normal);
        let permit = lane.enter(demand, None, None);
        tokio::time::advance(Duration::from_secs(seconds)).await;
        lane.answered(&permit.ticket, demand, Vec::new(), refusal);
        assert_eq!(lock(&lane.state).latency, average);
    }
}
