//! The throttle's rate, from one refusal to the next. Times are in seconds.
//!
//! At two refusals the server's allowance is equally spent, so what it accepted between them is its
//! rate, be it kept by a bucket or by a window. A cycle starts a little under that rate and creeps
//! upward until the next refusal. If none comes the limit has risen, and the rate starts to double.
//!
//! The numbers were fitted on servers like the listed ones of `benches/outcomes`. Check a change on
//! those that it draws at random, which have had no part in the fitting.

use std::f64::consts::LN_2;

const MIN_RATE: f64 = 1.0 / 60.0;
const MAX_RATE: f64 = 1e7;

/// With nothing known: the first rate, and the time in which it doubles.
const FIRST_RATE: f64 = 64.0;
const RAMP_DOUBLING: f64 = 0.12;
/// Few limits are above this rate, so the search goes ever faster from there.
const HIGH_RATE: f64 = 4000.0;

/// Where a cycle starts, as a share of the estimate. A hint makes a refusal dearer.
const START: f64 = 0.97;
const START_AFTER_HINT: f64 = 0.92;
/// The share that the rate creeps up by in one period, and the periods until it starts to double.
const CREEP: f64 = 0.06;
const CREEP_PERIODS: f64 = 2.8;

/// A period is long enough for this many calls, hints, and round trips of a refusal.
const PERIOD_CALLS: f64 = 80.0;
const PERIOD_HINTS: f64 = 12.0;
const PERIOD_ROUND_TRIPS: f64 = 35.0;
/// But an estimate is trusted for only so many times as long as it was measured for.
const TRUST: f64 = 3.2;

/// What the server did between two refusals.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "redis", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Measure {
    pub(super) accepted: f64,
    /// When the hold of the first refusal ended, and when the second came.
    pub(super) opened: f64,
    pub(super) closed: f64,
    pub(super) hint: f64,
    pub(super) refused_rate: f64,
    /// Whether the rate had been doubling, so that most of the cycle was spent far below it.
    pub(super) ramped: bool,
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(feature = "redis", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Cycle {
    start: f64,
    /// Zero while nothing is known.
    period: f64,
    doubling: f64,
    /// For how long callers have been kept waiting. The rate rises only while they are.
    pressed: f64,
}

impl Cycle {
    /// A search for the limit, from `rate` or the first rate upward.
    pub(super) fn ramp(rate: Option<f64>) -> Self {
        Self {
            start: rate.map_or(FIRST_RATE, |rate| rate.max(1.0)),
            period: 0.0,
            doubling: RAMP_DOUBLING,
            pressed: 0.0,
        }
    }

    pub(super) fn known(rate: f64) -> Self {
        let rate = rate.clamp(MIN_RATE, MAX_RATE);
        Self::around(rate, START, (PERIOD_CALLS / rate).max(10.0), 0.0)
    }

    /// The cycle that follows `measure`, when a hold ends at `reopens`.
    pub(super) fn after(measure: &Measure, reopens: f64, round_trip: f64, floor: f64) -> Self {
        let span = (reopens - measure.opened).max(1e-3);
        let (rate, hint) = (estimate(measure, span).max(floor), measure.hint);
        // Slow clients probe a little sooner, or they would lose a shared limit to fast ones.
        let calls = PERIOD_CALLS * (rate / 30.0).min(1.0).powf(0.2);
        let wanted = (calls / rate).max(PERIOD_HINTS * hint).max(PERIOD_ROUND_TRIPS * round_trip);
        let measured_for = (span - hint).max(0.0) + hint.min(1.0);
        let period = wanted.min((TRUST * measured_for).max(6.0 / rate));
        Self::around(rate, if hint > 0.0 { START_AFTER_HINT } else { START }, period, hint)
    }

    fn around(rate: f64, start: f64, period: f64, hint: f64) -> Self {
        let doubling = (1.5 * PERIOD_CALLS / rate).max(hint).max(0.4).min(1.3 * period);
        Self { start: rate * start, period, doubling, pressed: 0.0 }
    }

    pub(super) fn rate(&self) -> f64 {
        let creeping = self.pressed.min(CREEP_PERIODS * self.period);
        let crept = if self.period > 0.0 { CREEP * creeping / self.period } else { 0.0 };
        let rate = self.start * (1.0 + crept) * ((self.pressed - creeping) / self.doubling).exp2();
        rate.clamp(MIN_RATE, MAX_RATE)
    }

    /// A time by which `turns` more may have fallen due. Further back in a shared queue it is the
    /// soonest that they could, or those who slept through a rise would all wake late, in a burst.
    pub(super) fn time_for(&self, turns: f64) -> f64 {
        let steady = turns / self.rate();
        if turns <= 1.0 {
            steady
        } else {
            self.doubling * (steady * LN_2 / self.doubling).ln_1p() / LN_2
        }
    }

    /// Callers have been kept waiting for `time` more.
    pub(super) fn press(&mut self, time: f64) {
        let haste =
            if self.period == 0.0 { (self.rate() / HIGH_RATE).clamp(1.0, 16.0) } else { 1.0 };
        self.pressed += time * haste;
    }

    pub(super) fn is_ramping(&self) -> bool {
        self.period == 0.0 || self.rate() > 1.5 * self.start
    }

    /// Whether the rate rests on enough calls to tell a waiter that it will be too late.
    pub(super) fn is_settled(&self) -> bool {
        self.period * self.start >= 16.0 && self.pressed <= CREEP_PERIODS * self.period
    }
}

/// The server's rate, at best guess.
fn estimate(measure: &Measure, span: f64) -> f64 {
    let Measure { accepted, hint, refused_rate, ramped, .. } = *measure;
    // The server's allowance may overflow during a hold. The longer the cycle has lasted beside its
    // hold, the less the hold counts, and the nearer the refused rate was to the limit.
    let active = (span - hint).max(0.0);
    let lasted = active / (active + 0.6 * hint).max(1e-9);
    let mut rate = accepted.max(0.5) / (span - hint * lasted).max(1e-3);
    if ramped || hint > 0.0 {
        // The average is then too low, as the refused rate is too high: go between them.
        let share = if ramped { 0.7 } else { 0.7 + 0.27 * lasted };
        rate = rate.max((share * refused_rate).min(1.75 * (rate * refused_rate).sqrt()));
    }
    // A few calls say little, so they only pull on a plain cut.
    let weight = (accepted / (accepted + 4.5)).max(1.0 / 3.0);
    (rate.powf(weight) * (0.77 * refused_rate).powf(1.0 - weight)).min(refused_rate).max(MIN_RATE)
}
