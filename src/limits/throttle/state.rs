//! The calls that are waiting or in flight for one key, and which of them are admitted next.

use super::allowance::{Allowance, Answer, Config, HEADROOM, Mark};
use super::demand::{Demand, Priority};
use super::permit::{Status, Ticket};
use super::race::{Claim, Race};
use crate::core::sync::lock;
use crate::core::time::{FOREVER, seconds};
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::time::Instant;

pub(super) struct State {
    pub(super) allowance: Allowance,
    /// An instant, and what the allowance's clock read then.
    pub(super) clock: (Instant, f64),
    pub(super) queue: BTreeMap<(Priority, u64), Arc<Ticket>>,
    pub(super) in_flight: BTreeMap<u64, Arc<Ticket>>,
    /// Tickets that are marked as arrived, until a plan finds that a limit leaves no room.
    pub(super) arrivals: Vec<Arc<Ticket>>,
    /// As of the latest plan.
    pub(super) is_in_slow_start: bool,
    /// Answers that other processes have not been told of.
    pub(super) unshared: Vec<Answer>,
    last_number: u64,
    /// A moving average of the seconds that accepted calls take.
    pub(super) latency: f64,
    pub(super) swept: Instant,
    pub(super) running: bool,
}

/// The permits that are due, and when to look again.
pub(super) struct Plan {
    pub(super) grants: Vec<(Arc<Ticket>, Mark, Claim)>,
    pub(super) next: f64,
    /// Whether the other waiters are held back only by the first slow start. That soon passes, and
    /// is no sign that the server is full.
    is_in_slow_start: bool,
}

impl State {
    pub(super) fn new(config: &Config) -> Self {
        let now = Instant::now();
        Self {
            allowance: Allowance::new(config, 0.0),
            clock: (now, 0.0),
            queue: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            arrivals: Vec::new(),
            is_in_slow_start: false,
            unshared: Vec::new(),
            last_number: 0,
            latency: 0.0,
            swept: now,
            running: false,
        }
    }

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
        let mut plan = Plan { grants: Vec::new(), next: f64::MAX, is_in_slow_start: false };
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
                plan.is_in_slow_start = allowance.is_in_slow_start(cost, priority, at, now);
                break;
            }
            if let Some(claim) = Claim::new(ticket.race.as_ref()) {
                plan.grants.push((ticket.clone(), allowance.send(cost, priority, at), claim));
            }
        }
        plan
    }

    pub(super) fn grant(&mut self, plan: Plan) -> Instant {
        for (ticket, mark, claim) in plan.grants {
            // It may have left while the plan was being agreed with other processes.
            if self.remove_waiting(&ticket) {
                claim.keep();
                self.last_number += 1;
                self.in_flight.insert(self.last_number, ticket.clone());
                ticket.set(Status::Granted {
                    at: self.instant(mark.sent_at),
                    number: self.last_number,
                    mark,
                });
            }
        }
        self.is_in_slow_start = plan.is_in_slow_start;
        self.instant(plan.next)
    }

    /// Grants what this process's own allowance has room for, and says when to look again.
    pub(super) fn grant_alone(&mut self, config: &Config) -> Instant {
        let (now, mut allowance) = (self.now(), std::mem::take(&mut self.allowance));
        let plan = self.plan(&mut allowance, config, 0, now, now + 1e-6);
        self.allowance = allowance;
        self.grant(plan)
    }

    /// Tells the first `count` arrivals, unless a plan has settled them, that there is no room yet.
    pub(super) fn leave_waiting(&mut self, count: usize) {
        for ticket in self.arrivals.drain(..count) {
            if matches!(lock(&ticket.status).0, Status::Arrived) {
                ticket.set(Status::Waiting);
            }
        }
    }

    pub(super) fn remove_waiting(&mut self, ticket: &Arc<Ticket>) -> bool {
        let key = (ticket.demand.priority, ticket.demand.place);
        self.queue.get(&key).is_some_and(|waiting| Arc::ptr_eq(waiting, ticket))
            && self.queue.remove(&key).is_some()
    }

    /// Whether `ticket`, with `ahead` others before it, is sure to miss its deadline.
    pub(super) fn is_too_late(&self, ticket: &Ticket, ahead: impl FnOnce() -> usize) -> bool {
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
                    !ticket.race.as_deref().is_some_and(Race::is_claimed)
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
