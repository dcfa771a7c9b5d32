//! One lane's calls and allowance, and how calls move from its queue into flight or are turned away.

use super::account::Dispatch;
use super::allowance::{Allowance, Config};
use super::demand::Cost;
use super::plan::{Calls, Room, Scope};
use super::race::{Race, Win};
use super::ticket::{Entry, Stage, Status};
use crate::core::sync::lock;
use crate::core::time::{FOREVER, seconds};
use std::sync::Arc;
use tokio::{runtime, time::Instant};

/// Seconds by which a turn may be ahead and still be due, for the errors of floating point.
const EPSILON: f64 = 1e-6;

pub(super) struct State {
    pub(super) allowance: Allowance,
    pub(super) calls: Calls,
    /// An instant, and what the allowance's clock read then.
    pub(super) clock: (Instant, f64),
    /// Whether other processes must agree to a call that any limit could hold.
    pub(super) must_agree: bool,
    /// Entries that are marked as arrived, until a plan finds that a limit leaves no room.
    pub(super) arrivals: Vec<Arc<Entry>>,
    /// The accounts that only their first slow start held back, as of the latest plan.
    pub(super) in_slow_start: Vec<u64>,
    /// The calls of each priority that are waiting out an outage, and so are not in the queue.
    pub(super) parked: [usize; 2],
    last_number: u64,
    pub(super) swept: Instant,
    /// The runtimes that have a task for this lane.
    pub(super) tasks: Vec<runtime::Id>,
}

/// What this process may grant by itself.
struct Alone {
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    must_agree: bool,
}

impl Scope for Alone {
    #[cfg_attr(not(feature = "redis"), expect(unused_variables))]
    fn horizon(&mut self, allowance: &mut Allowance, entry: &Entry, now: f64) -> Option<f64> {
        #[cfg(feature = "redis")]
        if self.must_agree && super::redis::is_limited(allowance, &entry.demand, now) {
            return None;
        }
        Some(now + EPSILON)
    }
}

impl State {
    pub(super) fn new(config: &Config, time: f64) -> Self {
        let now = Instant::now();
        Self {
            allowance: Allowance::new(config, time),
            calls: Calls::default(),
            clock: (now, time),
            must_agree: false,
            arrivals: Vec::new(),
            in_slow_start: Vec::new(),
            parked: [0; 2],
            last_number: 0,
            swept: now,
            tasks: Vec::new(),
        }
    }

    pub(super) fn now(&self) -> f64 {
        self.time(Instant::now())
    }

    pub(super) fn time(&self, instant: Instant) -> f64 {
        self.clock.1 + (instant - self.clock.0).as_secs_f64()
    }

    pub(super) fn instant(&self, time: f64) -> Instant {
        self.clock.0 + seconds(time - self.clock.1).min(FOREVER)
    }

    /// Admits a call that nobody is ahead of, if there is room for it now.
    pub(super) fn grant_at_once(&mut self, entry: &Arc<Entry>, now: f64) -> bool {
        let mut scope = Alone { must_agree: self.must_agree };
        if let Some(horizon) = scope.horizon(&mut self.allowance, entry, now)
            && let Room::At(earliest) = self.calls.room(&mut self.allowance, entry, (0, 0), now)
            && earliest.at() <= horizon
            && let Some(win) = Win::new(entry.race.as_ref())
        {
            let dispatch = self.allowance.send(&entry.demand, earliest);
            self.grant(entry, dispatch, win);
            return true;
        }
        false
    }

    /// Grants what this process may by itself, and says when to look again.
    pub(super) fn grant_alone(&mut self, now: f64) -> f64 {
        let mut scope = Alone { must_agree: self.must_agree };
        let plan = self.calls.plan(&mut self.allowance, &mut scope, now);
        for entry in plan.late {
            self.turn_away(&entry, Cost::default(), now);
        }
        for (entry, dispatch, win) in plan.grants {
            self.calls.queue.remove(&entry);
            self.grant(&entry, dispatch, win);
        }
        self.in_slow_start = plan.in_slow_start;
        plan.next + EPSILON
    }

    pub(super) fn grant(&mut self, entry: &Arc<Entry>, dispatch: Dispatch, win: Win) {
        win.keep();
        self.last_number += 1;
        self.calls.queue.end_turn(&entry.demand);
        self.calls.in_flight.insert((entry.demand.account, self.last_number), entry.clone());
        let at = self.instant(dispatch.sent_at);
        entry.set(Status::Granted { at, number: self.last_number, dispatch, stage: Stage::Unsent });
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

    /// Whether it is clear that `entry`, with `ahead` before it, cannot wait for its turn.
    pub(super) fn is_hopeless(&self, entry: &Entry, ahead: Cost, now: f64) -> bool {
        let (demand, lanes) = (&entry.demand, entry.race.as_ref().map_or(1, |race| race.lanes));
        let (ahead, end) = (ahead.times(1.0 / lanes as f64), entry.cutoff(self.calls.latency));
        let account = self.allowance.accounts.get(&demand.account);
        account.is_some_and(|account| account.exhausts(&entry.patience, demand, now))
            || (entry.patience.deadline.is_some()
                && self.allowance.not_before(demand, ahead, end, now) > end.max(now))
    }

    /// Turns a call away, and tells it how long it would have had to wait with `ahead` before it.
    pub(super) fn turn_away(&mut self, entry: &Arc<Entry>, ahead: Cost, now: f64) {
        let claimed =
            self.allowance.account(entry.demand.account, now).claimed(&entry.demand, ahead, now);
        let until = self.allowance.not_before(&entry.demand, ahead, now, now).max(claimed);
        self.calls.queue.note_too_late(entry);
        self.calls.queue.remove(entry);
        entry.set(Status::TurnedAway(seconds(until - now).min(FOREVER)));
    }

    /// Turns away those of an account's waiters that cannot wait for their turns.
    pub(super) fn turn_away_hopeless(&mut self, account: u64, now: f64) {
        let mut hopeless = Vec::new();
        for line in self.calls.queue.of_account(account) {
            let mut ahead = Cost::default();
            for entry in line.iter() {
                if !entry.race.as_deref().is_some_and(Race::is_won)
                    && self.is_hopeless(entry, ahead, now)
                {
                    hopeless.push((entry.clone(), ahead));
                } else if !line.is_overloaded {
                    ahead = ahead.plus(entry.demand.cost);
                }
            }
        }
        for (entry, ahead) in hopeless {
            self.turn_away(&entry, ahead, now);
        }
    }
}
