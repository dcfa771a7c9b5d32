//! What the server has shown of one account's limits: those that it announces, and the one that its
//! refusals teach.

mod answer;

pub(super) use answer::Answer;
pub(crate) use answer::RefusalCause;

use super::announced::Announced;
use super::claims::Claims;
use super::demand::{Cost, Demand, Patience, Priority, Unit};
use super::pace::{Learnt, Pace, Turn};

/// The share of each limit that background calls leave while there are normal ones.
const HEADROOM: f64 = 0.05;
/// Seconds for which a normal call or an announcement is remembered.
pub(super) const MEMORY: f64 = 60.0;
/// The most announced limits that are kept for an account.
pub(super) const MAX_ANNOUNCED: usize = 8;

#[derive(Clone, Debug, Default)]
pub(super) struct Account {
    /// When the counts began. A dispatch from other counts is not compared with them.
    created_at: f64,
    /// All that has been sent.
    pub(super) spent: Cost,
    pub(super) last_normal_at: f64,
    pub(super) pace: Pace,
    pub(super) claims: Claims,
    pub(super) announced: Vec<Announced>,
    /// Since when every request has been refused.
    refused_since: Option<f64>,
    #[cfg(feature = "redis")]
    pub(super) ledger: super::redis::Ledger,
}

/// How things stood when a request was sent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dispatch {
    created_at: f64,
    pub(super) sent_at: f64,
    turn: Turn,
    spent: Cost,
    pub(super) is_test: bool,
    /// What the configured limits have counted for it, and for which time.
    pub(super) charge: Cost,
    pub(super) charged_at: f64,
}

#[cfg(feature = "redis")]
impl Dispatch {
    /// The same, with what the configured limits have counted for an earlier plan of it.
    pub(super) fn charged_as(self, planned: &Self) -> Self {
        Self { charge: planned.charge, charged_at: planned.charged_at, ..self }
    }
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
            (self.pace, self.refused_since) = (Pace::new(start, now), None);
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

    /// The announced limits that may hold calls.
    pub(super) fn trusted(&self, now: f64) -> impl Iterator<Item = &Announced> {
        self.announced.iter().filter(move |limit| limit.is_trusted(now))
    }

    /// When the learnt limit allows a request.
    pub(super) fn next_turn(&self, priority: Priority, now: f64) -> f64 {
        // A normal call does not wait for a turn that would otherwise go to background work.
        let borrows = priority == Priority::Normal && self.pace.last_sent_at > self.last_normal_at;
        self.pace.earliest(borrows, now)
    }

    /// Until when the cooldown and the announced limits hold a request, once others have taken `ahead`.
    pub(super) fn claimed(&self, demand: &Demand, ahead: Cost, now: f64) -> f64 {
        let (headroom, last_sent) =
            (headroom(demand.priority, self.last_normal_at, now), self.pace.last_sent_at);
        let spent = self.spent.plus(ahead);
        let times =
            self.trusted(now).map(|it| it.earliest(demand.cost, headroom, spent, last_sent, now));
        times.fold(self.pace.cooldown_until[demand.priority as usize], f64::max)
    }

    /// The time before which a call surely cannot go, with `ahead` before it, as far as can be told by `end`.
    /// A claim that no refusal has confirmed is not sure, and nor is a limit that is due for a trial.
    pub(super) fn not_before(&self, demand: &Demand, ahead: Cost, end: f64, now: f64) -> f64 {
        let rate = self.pace.sure_rate(end, ahead.requests);
        let queueing = rate.map_or(0.0, |rate| ahead.requests / rate);
        let claimed = self.claimed(demand, ahead, now);
        let is_test = ahead.requests == 0.0 && self.claims.earliest(claimed, end, now) <= now;
        if is_test || !self.claims.is_confirmed(now) {
            return now + queueing;
        }
        claimed.max(now.max(self.pace.cooldown_until[demand.priority as usize]) + queueing)
    }

    /// Whether the server has asked for a longer wait than a call with this patience accepts, or has
    /// refused everything for longer.
    pub(super) fn exhausts(&self, patience: &Patience, demand: &Demand, now: f64) -> bool {
        let Some(since) = self.refused_since else { return false };
        let until = self.claimed(demand, Cost::default(), now);
        let is_too_long =
            self.claims.is_confirmed(now) && until - now > patience.max_hint.as_secs_f64();
        (is_too_long || now - since > patience.outage.as_secs_f64())
            && self.claims.earliest(until, f64::MAX, now) > now
    }

    /// `cost` as the server's readings have corrected it. Without any, it is the estimate.
    pub(super) fn charge(&self, cost: Cost) -> Cost {
        let read = self.announced.iter().find(|limit| limit.unit == Unit::Tokens);
        Cost { requests: cost.requests, ..cost.times(read.map_or(1.0, |it| it.scale.max(1.0))) }
    }

    pub(super) fn send(&mut self, demand: &Demand, is_test: bool, now: f64) -> Dispatch {
        self.spent = self.spent.plus(demand.cost);
        if demand.priority == Priority::Normal {
            self.last_normal_at = now;
        }
        if is_test {
            self.claims.send_test(now);
        }
        Dispatch {
            created_at: self.created_at,
            sent_at: now,
            turn: self.pace.send(now),
            spent: self.spent,
            is_test,
            charge: self.charge(demand.cost),
            charged_at: now,
        }
    }
}

/// The share of a limit that a call leaves to others, if it last had a normal call at `last_normal_at`.
pub(super) fn headroom(priority: Priority, last_normal_at: f64, now: f64) -> f64 {
    if priority == Priority::Background && now < last_normal_at + MEMORY { HEADROOM } else { 0.0 }
}

#[cfg(test)]
mod tests;
