//! Which of a lane's waiting calls are admitted next.

use super::account::{Dispatch, headroom};
use super::allowance::{Allowance, Earliest};
use super::demand::Priority;
use super::queue::Queue;
use super::race::Win;
use super::ticket::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Calls {
    pub(super) queue: Queue,
    /// By account, and then in the order in which they were admitted.
    pub(super) in_flight: BTreeMap<(u64, u64), Arc<Entry>>,
    /// Moving averages of the seconds that accepted calls take to be answered, and to end.
    pub(super) latency: f64,
    pub(super) duration: f64,
}

/// The calls that are due, and when to look again.
pub(super) struct Plan {
    pub(super) grants: Vec<(Arc<Entry>, Dispatch, Win)>,
    /// Those that have no time left to finish.
    pub(super) late: Vec<Arc<Entry>>,
    pub(super) next: f64,
    /// The accounts that only their first slow start holds back.
    pub(super) in_slow_start: Vec<u64>,
}

pub(super) enum Room {
    At(Earliest),
    /// The account has as many calls in flight as it may, or is not for this plan to decide.
    AccountFull,
    LaneFull,
}

/// What a plan may grant.
pub(super) trait Scope {
    /// The latest time for which a call may be admitted, or `None` if this plan must leave it.
    fn horizon(&mut self, allowance: &mut Allowance, entry: &Entry, now: f64) -> Option<f64>;

    /// Takes note of a call that has been admitted.
    fn granted(&mut self, _: &mut Allowance, _: &Entry, _: &Dispatch) {}
}

/// The share of a limit on calls in flight that a call may use.
pub(super) fn usable(cap: f64, headroom: f64) -> usize {
    (cap * (1.0 - headroom)).floor().max(1.0) as usize
}

impl Calls {
    /// When there is room for a call, if `more` calls are in flight than this process counts, and `more_own`
    /// of those are its account's.
    pub(super) fn room(
        &self,
        allowance: &mut Allowance,
        entry: &Entry,
        (more, more_own): (usize, usize),
        now: f64,
    ) -> Room {
        let (id, priority) = (entry.demand.account, entry.demand.priority);
        if let Some(cap) = allowance.max_in_flight
            && self.in_flight.len() + more
                >= usable(
                    cap as f64 / allowance.shares,
                    headroom(priority, allowance.last_normal_at, now),
                )
        {
            return Room::LaneFull;
        }
        let earliest = allowance.earliest(&entry.demand, entry.latest(self.latency, now), now);
        let account = &allowance.accounts[&id];
        if let Some(cap) = account.pace.limit(now, 0.0).in_flight
            && self.in_flight.range((id, 0)..=(id, u64::MAX)).count() + more_own
                >= usable(cap, headroom(priority, account.last_normal_at, now))
        {
            return Room::AccountFull;
        }
        Room::At(earliest)
    }

    /// Spends `allowance` on the waiters whose turn has come. An account that has no room holds up no other.
    pub(super) fn plan(&self, allowance: &mut Allowance, scope: &mut dyn Scope, now: f64) -> Plan {
        let mut plan = Plan {
            grants: Vec::new(),
            late: Vec::new(),
            next: f64::MAX,
            in_slow_start: Vec::new(),
        };
        // An account's grants in this plan, or `None` once it has no room.
        let mut granted = BTreeMap::<u64, Option<usize>>::new();
        for priority in Priority::ALL {
            let mut first_turns = self.queue.lines(priority).map(|(id, line)| (id, line.iter()));
            let mut later_turns = VecDeque::new();
            while let Some((id, mut line)) = first_turns.next().or_else(|| later_turns.pop_front())
            {
                let (Some(entry), Some(own)) =
                    (line.next(), granted.get(&id).copied().unwrap_or(Some(0)))
                else {
                    continue;
                };
                if entry.cutoff(self.latency) < now {
                    plan.late.push(entry.clone());
                    later_turns.push_front((id, line));
                    continue;
                }
                granted.insert(id, None);
                let Some(horizon) = scope.horizon(allowance, entry, now) else { continue };
                let earliest = match self.room(allowance, entry, (plan.grants.len(), own), now) {
                    Room::At(earliest) => earliest,
                    Room::AccountFull => continue,
                    Room::LaneFull => return plan,
                };
                if earliest.at() > horizon {
                    plan.next = plan.next.min(earliest.at() - (horizon - now));
                    plan.in_slow_start.extend(earliest.is_in_slow_start.then_some(id));
                    // A call that waits only for a shared limit keeps its turn, or smaller ones would starve it.
                    if earliest.own <= horizon {
                        return plan;
                    }
                    continue;
                }
                let win = Win::new(entry.race.as_ref());
                granted.insert(id, Some(own + usize::from(win.is_some())));
                if let Some(win) = win {
                    let dispatch = allowance.send(&entry.demand, earliest);
                    scope.granted(allowance, entry, &dispatch);
                    plan.grants.push((entry.clone(), dispatch, win));
                }
                later_turns.push_back((id, line));
            }
        }
        plan
    }
}
