//! When each caller's turn comes. A plain value on a clock of seconds, so that it can be shared.
//!
//! Callers draw numbered turns, and the number that is due rises at the rate of the current cycle.
//! So a cut or a hold takes effect at once, also for those who are already waiting.

use super::cycle::{Cycle, Measure};
use super::noise::Noise;

/// What has been learnt is forgotten after this long unused.
pub(super) const FORGET_AFTER: f64 = 300.0;
/// Turns that are due at once while nothing is known.
const FIRST_BURST: f64 = 6.0;
/// Turns may fall due this much ahead, to make up for timers that fire late.
const SLACK: f64 = 0.002;
/// After this long with nobody waiting, what went before says nothing of the limit.
const LULL: f64 = 2.0;
/// The longest hold that comes without a hint.
const MAX_BLIND_HOLD: f64 = 60.0;

/// Turns that have been drawn and not yet used.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Turns {
    pace: u64,
    next: u64,
    end: u64,
}

impl Turns {
    pub(super) fn take(&mut self) -> Self {
        self.next += 1;
        Self { next: self.next - 1, end: self.next, ..*self }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Wait {
    pub(super) total: f64,
    /// The part of it that is a hold.
    pub(super) hold: f64,
    /// The time between turns, or zero while that may still shrink fast.
    pub(super) interval: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Refusal {
    pub(super) turn: Turns,
    pub(super) hint: f64,
    pub(super) latency: f64,
    /// False if the number in flight accounts for it.
    pub(super) too_fast: bool,
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "redis", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Pace {
    /// Tells this pace's turns from those of one that it has replaced.
    id: u64,
    clock: f64,
    drawn: u64,
    due: f64,
    hold_until: f64,
    /// When turns start to fall due again. The one that is due already may go before that.
    resume_at: f64,
    pressed_at: f64,
    cycle: Cycle,
    /// The last turn that had gone at the latest cut.
    cut_turn: u64,
    /// When the measuring of this cycle began, and the last turn before that.
    opened: (f64, u64),
    /// Of the cycle before.
    measure: Measure,
    noise: Noise,
}

impl Pace {
    pub(super) fn new(rate: Option<f64>, now: f64) -> Self {
        Self {
            id: fastrand::u64(1..),
            clock: now,
            drawn: 0,
            due: if rate.is_some() { 1.0 } else { FIRST_BURST },
            hold_until: now,
            resume_at: now,
            pressed_at: now,
            cycle: rate.map_or(Cycle::ramp(None), Cycle::known),
            cut_turn: 0,
            opened: (now, 0),
            measure: Measure::default(),
            noise: Noise::default(),
        }
    }

    pub(super) fn rate(&self) -> f64 {
        self.cycle.rate()
    }

    pub(super) fn interval(&self) -> f64 {
        if self.cycle.is_settled() { self.rate().recip() } else { 0.0 }
    }

    pub(super) fn hold(&self, now: f64) -> f64 {
        (self.hold_until - now).max(0.0)
    }

    pub(super) fn is_current(&self, now: f64) -> bool {
        now < self.clock.max(self.resume_at) + FORGET_AFTER
    }

    /// Whether a value from outside can be computed with, and will let callers through.
    #[cfg(feature = "redis")]
    pub(super) fn is_sane(&self, now: f64) -> bool {
        self.drawn.max(self.cut_turn) < 1 << 48
            && (self.drawn as f64 - self.due).abs() < 1e6
            && self.clock < now + 60.0
            && self.hold_until.max(self.resume_at) < now + 86_400.0
            && self.rate().is_finite()
    }

    /// The last turn that has gone.
    fn gone(&self) -> u64 {
        ((self.due + 1e-6) as u64).min(self.drawn)
    }

    fn advance(&mut self, now: f64) {
        let from = self.clock.max(self.resume_at);
        self.clock = self.clock.max(now);
        if now <= from {
            return;
        }
        let (rate, drawn) = (self.rate(), self.drawn as f64);
        if drawn > self.due {
            if from > self.pressed_at.max(self.resume_at) + LULL {
                self.opened = (from, self.gone());
            }
            let pressed = (now - from).min((drawn - self.due) / rate + SLACK / 2.0);
            self.cycle.press(pressed);
            self.pressed_at = from + pressed;
        }
        self.due = (self.due + (now - from) * rate).min(drawn + 1.0 + rate * SLACK).max(self.due);
    }

    /// How long until the next of `turns`. With none left, it first draws `count` more.
    pub(super) fn wait(&mut self, turns: &mut Turns, count: u64, now: f64) -> Wait {
        self.advance(now);
        if turns.pace != self.id || turns.next == turns.end {
            *turns = Turns { pace: self.id, next: self.drawn + 1, end: self.drawn + 1 + count };
            self.drawn += count;
        }
        let total = match turns.next > self.gone() {
            true => {
                (self.resume_at - now).max(0.0) + self.cycle.time_for(turns.next as f64 - self.due)
            }
            false => self.hold(now),
        };
        Wait { total, hold: self.hold(now), interval: self.interval() }
    }

    pub(super) fn refused(&mut self, refusal: Refusal, now: f64) {
        if refusal.turn.pace != self.id {
            return;
        }
        self.advance(now);
        self.hold_for(refusal.hint, 0.0, now);
        if !refusal.too_fast || self.noise.forgives(self.gone(), now) {
            self.cycle = Cycle::ramp(Some(self.rate()));
            return;
        }
        if refusal.turn.next > self.cut_turn {
            self.cut(refusal, now);
        } else {
            // It was in flight at the last cut, which counted it as accepted.
            self.measure.accepted = (self.measure.accepted - 1.0).max(0.0);
        }
        self.opened = (self.hold_until, self.cut_turn);
        self.cycle =
            Cycle::after(&self.measure, self.hold_until, refusal.latency, self.noise.floor());
    }

    fn cut(&mut self, refusal: Refusal, now: f64) {
        let (rate, hint) = (self.rate(), refusal.hint);
        // Refusals come back fast, so what has gone is taken as accepted until one does.
        let accepted = self.gone().saturating_sub(self.opened.1.saturating_add(1)) as f64;
        let still_closed = self.cut_turn > 0 && refusal.turn.next == self.cut_turn + 1;
        if still_closed {
            self.measure.accepted += accepted;
            self.measure.hint = hint;
        } else {
            let (opened, ramped) = (self.opened.0, self.cycle.is_ramping());
            self.measure =
                Measure { accepted, opened, closed: now, hint, refused_rate: rate, ramped };
        }
        // A window that gives no hint is tried ever more rarely, and by one request at a time.
        let blind = ((now - self.measure.closed) / 2.0).max(rate.recip()).min(MAX_BLIND_HOLD);
        let alone = if still_closed { 1.2 * refusal.latency } else { 0.0 };
        self.hold_for(if hint > 0.0 { hint } else { blind }, alone, now);
        self.cut_turn = self.gone();
        self.due = self.cut_turn as f64 + 1.0;
    }

    /// Holds everyone for `time`, and all but the first for `alone` more.
    fn hold_for(&mut self, time: f64, alone: f64, now: f64) {
        self.hold_until = self.hold_until.max(now + time);
        self.resume_at = self.resume_at.max(self.hold_until + alone);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiter_far_back_does_not_sleep_through_a_rise() {
        let mut pace = Pace::new(None, 0.0);
        pace.wait(&mut Turns::default(), 160, 0.0);
        let mut last = Turns::default();
        let told = pace.wait(&mut last, 1, 0.0).total;
        let mut ticks = (1..9000).map(|millis| f64::from(millis) / 1000.0);
        let due = ticks.find(|&now| pace.wait(&mut last, 1, now).total == 0.0).unwrap();
        assert!((0.9 * due..=due).contains(&told), "told {told}, due at {due}");
    }
}
