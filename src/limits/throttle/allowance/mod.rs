//! Everything that is known of one key's limits. It is a plain value on a clock of seconds, so the
//! same code serves one process and the record that processes share.

use super::announced::{Announced, Reading};
use super::configured::{Configured, Quantity};
use super::demand::{Cost, Demand, Priority, Unit};
use super::pace::{Learnt, Pace, Refusal, TIMER_SLACK, Turn};

/// Refusals of one call that count against everyone. More say that the fault is the call's own.
const COUNTED_REFUSALS: u32 = 2;
/// The share of each limit that background calls leave while there are normal ones.
pub(super) const HEADROOM: f64 = 0.05;
/// Seconds for which a normal call, a large request or an announcement is remembered.
pub(super) const MEMORY: f64 = 60.0;
/// The most announced limits that are kept for a key.
const MAX_ANNOUNCED: usize = 8;

/// What a throttle's setters set.
#[derive(Clone, Debug, Default)]
pub(super) struct Config {
    pub(super) start: Learnt,
    pub(super) limits: Vec<Quantity>,
    pub(super) max_in_flight: Option<usize>,
}

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "redis", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Allowance {
    /// When the counts began. Marks from other counts are not compared with them.
    created_at: f64,
    /// All that has been sent.
    pub(super) spent: Cost,
    last_normal_at: f64,
    /// A request that is waiting in some process, and until when others leave room for it.
    largest: Cost,
    largest_until: f64,
    pub(super) pace: Pace,
    pub(super) announced: Vec<Announced>,
    pub(super) configured: Vec<Configured>,
}

/// How things stood when a request was sent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    created_at: f64,
    pub(super) sent_at: f64,
    turn: Turn,
    spent: Cost,
}

/// How a request was answered.
#[derive(Clone, Debug)]
pub(super) struct Answer {
    pub(super) demand: Demand,
    pub(super) mark: Mark,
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

impl Allowance {
    pub(super) fn new(config: &Config, now: f64) -> Self {
        Self {
            created_at: now,
            last_normal_at: now - MEMORY,
            pace: Pace::new(config.start, now),
            ..Self::default()
        }
    }

    /// Forgets what has expired. Call it before asking anything about `now`.
    pub(super) fn advance(&mut self, config: &Config, now: f64) {
        if self.pace.is_stale(now) {
            self.pace = Pace::new(config.start, now);
        }
        self.announced.retain(|limit| !limit.is_stale(now, MEMORY));
        self.announced.iter_mut().for_each(|limit| limit.advance(self.spent, now));
        // Another process may have been given other limits, which hold while it uses them.
        self.configured
            .retain(|limit| config.limits.contains(&limit.of) || limit.last_expiry() > now);
        for &of in &config.limits {
            if self.configured.iter().all(|limit| limit.of != of) {
                self.configured.push(Configured::new(of));
            }
        }
    }

    /// Whether a call of this priority leaves part of each limit to others.
    pub(super) fn yields(&self, priority: Priority, now: f64) -> bool {
        priority == Priority::Background && now < self.last_normal_at + MEMORY
    }

    /// Has smaller requests wait for as much room as `cost` needs, since processes share no queue
    /// that would keep them from starving it. Says whether that is a change.
    #[cfg(feature = "redis")]
    pub(super) fn make_room_for(&mut self, cost: Cost, now: f64) -> bool {
        let grows = cost.of(Unit::Tokens)
            > if now < self.largest_until { self.largest.of(Unit::Tokens) } else { 0.0 };
        if grows {
            (self.largest, self.largest_until) = (cost, now + MEMORY);
        }
        grows
    }

    /// When the last cooldown or configured limit has run its course.
    #[cfg(feature = "redis")]
    pub(super) fn last_expiry(&self) -> f64 {
        self.configured
            .iter()
            .map(Configured::last_expiry)
            .fold(self.pace.cooldown_until[1], f64::max)
    }

    /// When a request may be sent.
    pub(super) fn earliest(&self, cost: Cost, priority: Priority, now: f64) -> f64 {
        // A normal call does not wait for a turn that would otherwise go to background work.
        let borrows = priority == Priority::Normal && self.pace.last_sent_at > self.last_normal_at;
        self.pace.earliest(priority, borrows, now).max(self.earliest_stated(cost, priority, now))
    }

    /// Whether a request that can go `at` that time waits only for the first slow start.
    pub(super) fn is_in_slow_start(
        &self,
        cost: Cost,
        priority: Priority,
        at: f64,
        now: f64,
    ) -> bool {
        self.pace.is_in_slow_start(priority, now) && self.earliest_stated(cost, priority, now) < at
    }

    /// When the announced and configured limits have room for a request.
    fn earliest_stated(&self, cost: Cost, priority: Priority, now: f64) -> f64 {
        let headroom = if self.yields(priority, now) { HEADROOM } else { 0.0 };
        let yields_room = priority == Priority::Background && now < self.largest_until;
        let cost = if yields_room { cost.zip(self.largest, f64::max) } else { cost };
        let announced = self
            .announced
            .iter()
            .map(|limit| limit.earliest(cost, headroom, self.spent, self.pace.last_sent_at, now));
        let configured = self
            .configured
            .iter()
            .map(|limit| limit.earliest(self.charge(cost, limit.of.unit), headroom, now));
        announced.chain(configured).fold(f64::MIN, f64::max)
    }

    /// `cost` as the server's readings have corrected it. Without any, it is the estimate.
    fn charge(&self, cost: Cost, unit: Unit) -> f64 {
        let read = self.announced.iter().find(|limit| limit.unit == unit && unit != Unit::Requests);
        cost.of(unit) * read.map_or(1.0, |limit| limit.scale.max(1.0))
    }

    pub(super) fn send(&mut self, cost: Cost, priority: Priority, now: f64) -> Mark {
        for index in 0..self.configured.len() {
            let amount = self.charge(cost, self.configured[index].of.unit);
            self.configured[index].spend(amount, now);
        }
        self.spent = self.spent.zip(cost, |a, b| a + b);
        if priority == Priority::Normal {
            self.last_normal_at = now;
        }
        Mark {
            created_at: self.created_at,
            sent_at: now,
            turn: self.pace.send(now),
            spent: self.spent,
        }
    }

    /// Learns from an answer, and says what caused it if it is a refusal.
    pub(super) fn answered(&mut self, answer: &Answer) -> Option<RefusalCause> {
        let Answer { demand, mark, at: now, .. } = *answer;
        let is_current = mark.created_at == self.created_at;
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
            limit.read(reading, mark.sent_at, mark.spent, answer.refusal.is_some(), now);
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
            && (hint.is_some() || !self.pace.is_blocked(mark.turn));
        if never_fits || exhausted || !is_current {
            self.pace.discount(mark.turn);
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
            sent_at: mark.sent_at,
            turn: mark.turn,
            is_own,
            priority: demand.priority,
            shares_with_normal: self.yields(demand.priority, now),
            hint,
            weight: (demand.cost.of(Unit::Tokens) / average).max(1.0),
            level: level as f64,
            latency: answer.latency,
        };
        Some(if self.pace.refused(refusal, now) { RefusalCause::Limit } else { RefusalCause::Call })
    }
}

#[cfg(test)]
mod tests;
