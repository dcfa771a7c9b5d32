//! What the server has shown of one account's limits: those that it announces, and the one that its
//! refusals teach.

use super::announced::{Announced, Reading};
use super::demand::{Cost, Demand, Priority, Unit};
use super::pace::{Learnt, Pace, Refusal, TIMER_SLACK, Turn};

/// Refusals of one call that count against everyone. More say that the fault is the call's own.
const COUNTED_REFUSALS: u32 = 2;
/// The share of each limit that background calls leave while there are normal ones.
const HEADROOM: f64 = 0.05;
/// Seconds for which a normal call, a large request or an announcement is remembered.
pub(super) const MEMORY: f64 = 60.0;
/// The most announced limits that are kept for a key.
const MAX_ANNOUNCED: usize = 8;

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "redis", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Account {
    /// When the counts began. A dispatch from other counts is not compared with them.
    created_at: f64,
    /// All that has been sent.
    pub(super) spent: Cost,
    pub(super) last_normal_at: f64,
    pub(super) pace: Pace,
    pub(super) announced: Vec<Announced>,
}

/// How things stood when a request was sent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Dispatch {
    created_at: f64,
    pub(super) sent_at: f64,
    turn: Turn,
    spent: Cost,
}

/// How a request was answered.
#[derive(Clone, Debug)]
pub(super) struct Answer {
    pub(super) demand: Demand,
    pub(super) dispatch: Dispatch,
    pub(super) at: f64,
    pub(super) readings: Vec<Reading>,
    /// The usual time of a call that is accepted.
    pub(super) latency: f64,
    /// For a refusal: its hint in seconds, and the earlier calls that were still in flight.
    pub(super) refusal: Option<(Option<f64>, usize)>,
}

/// What a throttle makes of a refusal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RefusalCause {
    /// The limit that everyone shares. The call goes first once the cooldown is over.
    Limit,
    /// This call, or chance. It backs off by itself.
    Call,
    /// The request is larger than the whole limit.
    NeverFits,
}

impl Account {
    pub(super) fn new(start: Learnt, now: f64) -> Self {
        Self {
            created_at: now,
            last_normal_at: now - MEMORY,
            pace: Pace::new(start, now),
            ..Self::default()
        }
    }

    /// Forgets what has expired. Call it before asking anything about `now`.
    pub(super) fn advance(&mut self, start: Learnt, now: f64) {
        if self.pace.is_stale(now) {
            self.pace = Pace::new(start, now);
        }
        self.announced.retain(|limit| !limit.is_stale(now, MEMORY));
        for limit in &mut self.announced {
            limit.advance(self.spent, now);
        }
    }

    /// Whether all that is known of it has expired.
    pub(super) fn is_stale(&self, now: f64) -> bool {
        self.pace.is_stale(now) && self.announced.iter().all(|limit| limit.is_stale(now, MEMORY))
    }

    /// Since when it has had no turn.
    pub(super) fn idle_since(&self) -> f64 {
        self.created_at.max(self.pace.last_sent_at)
    }

    /// When the learnt limit allows a request.
    pub(super) fn next_turn(&self, priority: Priority, now: f64) -> f64 {
        // A normal call does not wait for a turn that would otherwise go to background work.
        let borrows = priority == Priority::Normal && self.pace.last_sent_at > self.last_normal_at;
        self.pace.earliest(priority, borrows, now)
    }

    /// When the announced limits have room for a request.
    pub(super) fn announced_room(&self, cost: Cost, priority: Priority, now: f64) -> f64 {
        let (headroom, last_sent) =
            (headroom(priority, self.last_normal_at, now), self.pace.last_sent_at);
        let times =
            self.announced.iter().map(|it| it.earliest(cost, headroom, self.spent, last_sent, now));
        times.fold(f64::MIN, f64::max)
    }

    /// `cost` as the server's readings have corrected it. Without any, it is the estimate.
    pub(super) fn charge(&self, cost: Cost, unit: Unit) -> f64 {
        let read = self.announced.iter().find(|limit| limit.unit == unit && unit != Unit::Requests);
        cost.of(unit) * read.map_or(1.0, |limit| limit.scale.max(1.0))
    }

    pub(super) fn send(&mut self, cost: Cost, priority: Priority, now: f64) -> Dispatch {
        self.spent = self.spent.zip(cost, |a, b| a + b);
        if priority == Priority::Normal {
            self.last_normal_at = now;
        }
        Dispatch {
            created_at: self.created_at,
            sent_at: now,
            turn: self.pace.send(now),
            spent: self.spent,
        }
    }

    /// Learns from an answer, and says what caused it if it is a refusal.
    pub(super) fn answered(&mut self, answer: &Answer) -> Option<RefusalCause> {
        let Answer { demand, dispatch, at: now, .. } = *answer;
        let is_current = dispatch.created_at == self.created_at;
        // Whether a limit that this answer announces lacks room for the request, and has all its room.
        let (mut exhausted, mut never_fits) = (false, false);
        for reading in answer.readings.iter().filter(|_| is_current) {
            if self.announced.len() < MAX_ANNOUNCED
                && self.announced.iter().all(|limit| limit.name != reading.name)
            {
                self.announced.push(Announced::new(reading));
            }
            let Some(limit) = self.announced.iter_mut().find(|limit| limit.name == reading.name)
            else {
                continue;
            };
            limit.read(reading, dispatch.sent_at, dispatch.spent, answer.refusal.is_some(), now);
            exhausted |= reading.remaining < limit.charge(demand.cost);
            never_fits |= reading.limit.is_some_and(|whole| {
                matches!(reading.unit, Unit::Tokens | Unit::InputTokens)
                    && demand.cost.of(reading.unit) > whole
                    && reading.remaining >= (1.0 - HEADROOM) * whole
            });
        }

        let (hint, level) = answer.refusal?;
        // The refused call is back in the queue by the time that the cooldown ends.
        let hint = hint.map(|hint| hint + TIMER_SLACK);
        let is_own = demand.refusals > COUNTED_REFUSALS
            && (hint.is_some() || !self.pace.is_blocked(dispatch.turn));
        if never_fits || exhausted || !is_current {
            self.pace.discount(dispatch.turn);
            if !never_fits && !is_own {
                self.pace.cool_down(demand.priority, now + hint.unwrap_or(0.0));
            }
            return Some(if never_fits {
                RefusalCause::NeverFits
            } else if is_own {
                RefusalCause::Call
            } else {
                RefusalCause::Limit
            });
        }
        let average = self.spent.of(Unit::Tokens) / self.spent.requests;
        let refusal = Refusal {
            sent_at: dispatch.sent_at,
            turn: dispatch.turn,
            is_own,
            priority: demand.priority,
            shares_with_normal: headroom(demand.priority, self.last_normal_at, now) > 0.0,
            hint,
            weight: (demand.cost.of(Unit::Tokens) / average).max(1.0),
            level: level as f64,
            latency: answer.latency,
        };
        Some(if self.pace.refused(refusal, now) { RefusalCause::Limit } else { RefusalCause::Call })
    }
}

/// The share of a limit that a call leaves to others, if it last had a normal call at `last_normal_at`.
pub(super) fn headroom(priority: Priority, last_normal_at: f64, now: f64) -> f64 {
    if priority == Priority::Background && now < last_normal_at + MEMORY { HEADROOM } else { 0.0 }
}

#[cfg(test)]
mod tests;
