//! The calls that are waiting or in flight for one key, and which of them are admitted next.

use super::account::{Account, Answer, Dispatch, headroom};
use super::allowance::{Allowance, Config};
use super::demand::{Position, Priority};
use super::race::{Claim, Race};
use super::ticket::{Entry, Status};
use crate::core::sync::lock;
use crate::core::time::{FOREVER, seconds};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::iter;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::RangeInclusive;
use std::sync::Arc;
use tokio::time::Instant;

pub(super) struct State {
    pub(super) allowance: Allowance,
    /// An instant, and what the allowance's clock read then.
    pub(super) clock: (Instant, f64),
    pub(super) queue: BTreeMap<Position, Arc<Entry>>,
    /// By account, and then in the order in which they were admitted.
    pub(super) in_flight: BTreeMap<(u64, u64), Arc<Entry>>,
    /// Entries that are marked as arrived, until a plan finds that a limit leaves no room.
    pub(super) arrivals: Vec<Arc<Entry>>,
    /// The accounts that only their first slow start held back, as of the latest plan.
    pub(super) in_slow_start: Vec<u64>,
    /// Answers that other processes have not been told of.
    pub(super) unshared: Vec<Answer>,
    last_number: u64,
    /// A moving average of the seconds that accepted calls take.
    pub(super) latency: f64,
    pub(super) swept: Instant,
    pub(super) running: bool,
}

/// The tickets that are due, and when to look again.
pub(super) struct Plan {
    pub(super) grants: Vec<(Arc<Entry>, Dispatch, Claim)>,
    pub(super) next: f64,
    in_slow_start: Vec<u64>,
}

fn positions_of(account: u64) -> RangeInclusive<Position> {
    (account, Priority::Normal, 0)..=(account, Priority::Background, u64::MAX)
}

impl State {
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self {
            allowance: Allowance::new(0.0),
            clock: (now, 0.0),
            queue: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            arrivals: Vec::new(),
            in_slow_start: Vec::new(),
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
    /// flight in other processes. Accounts take turns, and one that has no room holds up no other.
    pub(super) fn plan(
        &self,
        allowance: &mut Allowance,
        config: &Config,
        elsewhere: usize,
        now: f64,
        horizon: f64,
    ) -> Plan {
        let mut plan = Plan { grants: Vec::new(), next: f64::MAX, in_slow_start: Vec::new() };
        allowance.advance(config, now);
        let is_full = |calls: usize, cap: f64, headroom: f64| {
            calls as f64 >= (cap * (1.0 - headroom)).floor().max(1.0)
        };
        // Each account's first waiter, by priority, its grants in this plan, and its latest turn.
        let mut turns = BinaryHeap::from_iter(self.first_waiters().map(|&position| {
            let idle_since = allowance.accounts.get(&position.0).map_or(0.0, Account::idle_since);
            Reverse((position.1, 0, idle_since.to_bits(), position.2, position))
        }));
        while let Some(Reverse((priority, granted, idle_since, _, position))) = turns.pop() {
            let (id, entry) = (position.0, &self.queue[&position]);
            let calls = self.in_flight.len() + plan.grants.len() + elsewhere;
            let shared_headroom = headroom(priority, allowance.last_normal_at, now);
            if config.max_in_flight.is_some_and(|cap| is_full(calls, cap as f64, shared_headroom)) {
                break;
            }
            let earliest = allowance.earliest(&entry.demand, config, now);
            let account = &allowance.accounts[&id];
            if account.pace.limit(now, 0.0).in_flight.is_some_and(|cap| {
                let calls = self.in_flight.range((id, 0)..=(id, u64::MAX)).count() + granted;
                is_full(calls, cap, headroom(priority, account.last_normal_at, now))
            }) {
                continue;
            }
            let at = earliest.own.max(earliest.shared);
            if at > horizon {
                plan.next = plan.next.min(at);
                plan.in_slow_start.extend(earliest.is_in_slow_start.then_some(id));
                // A call that waits only for a shared limit keeps its turn, or smaller ones would starve it.
                if earliest.own <= horizon {
                    break;
                }
                continue;
            }
            let claim = Claim::new(entry.race.as_ref());
            let granted = granted + usize::from(claim.is_some());
            if let Some(claim) = claim {
                plan.grants.push((entry.clone(), allowance.send(&entry.demand, at), claim));
            }
            if let Some((&next, _)) = self.queue.range((Excluded(position), Unbounded)).next()
                && next.0 == id
            {
                turns.push(Reverse((next.1, granted, idle_since, next.2, next)));
            }
        }
        plan
    }

    /// The position of the first waiter of each account.
    fn first_waiters(&self) -> impl Iterator<Item = &Position> {
        iter::successors(self.queue.keys().next(), |&&(account, ..)| {
            let later = (Excluded(*positions_of(account).end()), Unbounded);
            Some(self.queue.range(later).next()?.0)
        })
    }

    /// How many of its own account's waiters come before `position`.
    pub(super) fn ahead_of(&self, position: Position) -> usize {
        let (first, last) = (self.queue.keys().next(), self.queue.keys().next_back());
        if first.is_some_and(|first| first.0 == position.0) && last < Some(&position) {
            return self.queue.len();
        }
        self.queue.range(*positions_of(position.0).start()..position).count()
    }

    pub(super) fn grant(&mut self, plan: Plan) -> Instant {
        for (entry, dispatch, claim) in plan.grants {
            // It may have left while the plan was being agreed with other processes.
            if self.remove_waiting(&entry) {
                claim.keep();
                self.last_number += 1;
                self.in_flight.insert((entry.demand.account, self.last_number), entry.clone());
                entry.set(Status::Granted {
                    at: self.instant(dispatch.sent_at),
                    number: self.last_number,
                    dispatch,
                });
            }
        }
        self.in_slow_start = plan.in_slow_start;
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
        let mut undecided = 0..count;
        self.arrivals.retain(|entry| {
            if undecided.next().is_none() || self.in_slow_start.contains(&entry.demand.account) {
                return true;
            }
            if matches!(lock(&entry.status).0, Status::Arrived) {
                entry.set(Status::Waiting);
            }
            false
        });
    }

    pub(super) fn remove_waiting(&mut self, entry: &Arc<Entry>) -> bool {
        let key = entry.demand.position();
        self.queue.get(&key).is_some_and(|waiting| Arc::ptr_eq(waiting, entry))
            && self.queue.remove(&key).is_some()
    }

    /// Whether `entry`, with `ahead` others before it, is sure to miss its deadline.
    pub(super) fn is_too_late(&self, entry: &Entry, ahead: impl FnOnce() -> usize) -> bool {
        let account = self.allowance.accounts.get(&entry.demand.account);
        entry.deadline.zip(account).is_some_and(|(deadline, account)| {
            let (pace, now) = (&account.pace, self.now());
            let end = now + (deadline - Instant::now()).as_secs_f64();
            let ahead = ahead() as f64 / entry.race.as_ref().map_or(1.0, |race| race.lanes as f64);
            let queueing = pace.limit(end, ahead).rate.map_or(0.0, |rate| ahead / rate);
            now.max(pace.cooldown_until[entry.demand.priority as usize]) + queueing >= end
        })
    }

    /// Turns away the waiters that cannot be admitted in time.
    pub(super) fn turn_away(&mut self) {
        let of_account = |first: &Position| self.queue.range(positions_of(first.0)).enumerate();
        let waiting = self.first_waiters().flat_map(of_account).map(|(ahead, (_, it))| (ahead, it));
        let late = Vec::from_iter(
            waiting
                .filter(|(ahead, entry)| {
                    !entry.race.as_deref().is_some_and(Race::is_claimed)
                        && self.is_too_late(entry, || *ahead)
                })
                .map(|(_, entry)| entry.clone()),
        );
        for entry in late {
            self.remove_waiting(&entry);
            entry.set(Status::TooLate);
        }
    }
}
