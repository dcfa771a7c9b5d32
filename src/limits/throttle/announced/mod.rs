//! A limit that the server announces, and how much of it is left by now.

use super::claims::DISTRUST;
use super::demand::{Cost, Unit};
use std::borrow::Cow;

/// The share of a bucket that is left unused, for errors in estimates and for other clients. A
/// bucket refills all the same, so this costs time only once.
const RESERVE: f64 = 0.05;
/// The longest that the reserve may take to refill, in seconds, so that it costs no more than that.
const RESERVE_SECONDS: f64 = 3.0;
/// Limits that differ by this factor are plainly not the same.
const DIFFERENT: f64 = 1.5;
/// How much more than its estimate a request in tokens may turn out to cost.
const ESTIMATE_MARGIN: f64 = 1.3;
/// The most that one measurement can raise the scale by, since other processes' counts come late.
const MAX_STEP: f64 = 4.0;
/// Seconds between requests that are sent for a fresh reading, when the refill is unknown.
const READING_INTERVAL: f64 = 1.0;

/// What one response says of one limit.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Reading {
    pub(crate) name: Cow<'static, str>,
    /// A digest of what the server calls this limit, where several share a name.
    pub(crate) scope: u64,
    pub(crate) unit: Unit,
    pub(crate) limit: Option<f64>,
    pub(crate) remaining: f64,
    pub(crate) reset: Option<Reset>,
    /// The seconds that the limit is for.
    pub(crate) period: Option<f64>,
    /// Whether it refills steadily until the reset, and not all at once then.
    pub(crate) is_bucket: bool,
}

/// Seconds until a limit is whole again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reset {
    AfterRequest(f64),
    /// From a timestamp, so it may be negative.
    AfterResponse(f64),
}

#[derive(Clone, Debug)]
#[cfg_attr(feature = "redis", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Announced {
    pub(super) name: Cow<'static, str>,
    scope: u64,
    pub(super) unit: Unit,
    pub(super) limit: f64,
    /// The seconds that the limit is for, or zero if that is unknown.
    pub(super) period: f64,
    /// When a window ends. `None` for a bucket.
    window_end: Option<f64>,
    latest: Point,
    /// What the server charges for each unit that we count. Other clients' use raises it.
    pub(super) scale: f64,
    /// Where the measurement of `scale` began.
    anchor: Point,
    /// The longest reset that `period` has been worked out from. A longer one is more exact.
    longest_reset: f64,
    /// All that had been sent when a window was last assumed to begin anew.
    refilled_after: f64,
    /// When the limit last changed to a plainly different one.
    changed_at: f64,
    /// Until when it holds no call, because its readings have proved wrong.
    ignored_until: f64,
}

/// How things stood just after a request was sent.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "redis", derive(serde::Serialize, serde::Deserialize))]
struct Point {
    at: f64,
    remaining: f64,
    /// All that had been sent by then, by our count.
    spent: f64,
}

impl Announced {
    pub(super) fn new(reading: &Reading) -> Self {
        let (name, unit) = (reading.name.clone(), reading.unit);
        let (latest, anchor) = (
            Point { at: f64::MIN, ..Point::default() },
            Point { at: f64::MIN, ..Point::default() },
        );
        Self {
            name,
            scope: reading.scope,
            unit,
            limit: 0.0,
            period: 0.0,
            window_end: None,
            latest,
            // Most replies are far shorter than they may be.
            scale: if unit == Unit::OutputTokens { 0.0 } else { 1.0 },
            anchor,
            longest_reset: 0.0,
            refilled_after: f64::MIN,
            changed_at: f64::MIN,
            ignored_until: f64::MIN,
        }
    }

    /// Takes on the reading from a request that was sent at `at`, when `spent` had been sent in all.
    pub(super) fn read(
        &mut self,
        reading: &Reading,
        at: f64,
        spent: Cost,
        refused: bool,
        now: f64,
    ) {
        let point = Point { at, remaining: reading.remaining, spent: spent.of(self.unit) };
        if self.is_mixed_with(reading, now) || (refused && self.has_not_refilled(point)) {
            self.ignore(now);
        }
        if (point.at, point.spent) < (self.latest.at, self.latest.spent) {
            return;
        }
        let limit = reading.limit.unwrap_or(self.limit.max(reading.remaining + 1.0));
        let reset = reading.reset.map(|reset| match reset {
            Reset::AfterRequest(seconds) => seconds,
            Reset::AfterResponse(seconds) => now + seconds - at,
        });
        let (reset, used) = (reset.unwrap_or(0.0).max(0.0), limit - reading.remaining);
        if reset >= self.longest_reset / 2.0 && reset > 0.0 && used > 0.0 {
            self.longest_reset = reset.max(self.longest_reset);
            self.period = if reading.is_bucket { reset * limit / used } else { self.longest_reset };
        }
        (self.limit, self.period) = (limit, reading.period.unwrap_or(self.period));
        // Resets are rounded up, so the earliest end that a window has been given is the nearest.
        let same_window =
            self.window_end.filter(|&end| at < end && point.remaining <= self.latest.remaining);
        self.window_end =
            (!reading.is_bucket).then(|| same_window.map_or(at + reset, |end| end.min(at + reset)));

        let counted = point.spent - self.anchor.spent;
        let refilled = if reading.is_bucket { self.refill() * (at - self.anchor.at) } else { 0.0 };
        let charged = self.anchor.remaining + refilled - point.remaining;
        // A refused request was counted and not charged.
        if refused || !(reading.is_bucket || same_window.is_some()) || self.anchor.at == f64::MIN {
            self.anchor = point;
        } else if counted > 0.0 && charged.max(counted * self.scale) >= 2.0 * RESERVE * limit {
            // What flows into a full bucket is lost, and is not a charge.
            let most = if used < RESERVE * limit {
                self.scale.min(1.0)
            } else {
                MAX_STEP * self.scale.max(1.0)
            };
            self.scale = (self.scale + (charged / counted).clamp(0.0, most)) / 2.0;
            self.anchor = point;
        }
        self.latest = point;
    }

    /// Whether a reading shows that several limits share this name. One change can be a new quota.
    fn is_mixed_with(&mut self, reading: &Reading, now: f64) -> bool {
        let differs = |new: f64| new.max(self.limit) > DIFFERENT * new.min(self.limit);
        let has_changed = self.limit > 0.0 && reading.limit.is_some_and(differs);
        std::mem::replace(&mut self.scope, reading.scope) != reading.scope
            || (has_changed && now < std::mem::replace(&mut self.changed_at, now) + DISTRUST)
    }

    /// Whether a window ran out so soon that its reset cannot have refilled all of it.
    fn has_not_refilled(&self, refused: Point) -> bool {
        let sent = refused.spent - self.refilled_after;
        refused.remaining < 1.0 && sent > 0.0 && sent <= (self.limit + 1.0) / 2.0
    }

    /// Whether the server itself has said that it would refuse a request that was sent `at` that time.
    pub(super) fn ruled_out(&self, at: f64) -> bool {
        let Point { remaining, at: read_at, .. } = self.latest;
        let refilled = if self.window_end.is_some() { 0.0 } else { self.refill() * (at - read_at) };
        read_at <= at && remaining + refilled < 1.0
    }

    pub(super) fn ignore(&mut self, now: f64) {
        self.ignored_until = now + DISTRUST;
    }

    pub(super) fn is_trusted(&self, now: f64) -> bool {
        now >= self.ignored_until
    }

    /// When the request that it was last read from was sent.
    #[cfg(feature = "redis")]
    pub(super) fn read_at(&self) -> f64 {
        self.latest.at
    }

    /// The same limit, for counts that are higher by `offset`.
    #[cfg(feature = "redis")]
    pub(super) fn shifted(mut self, offset: Cost) -> Self {
        for spent in [&mut self.latest.spent, &mut self.anchor.spent, &mut self.refilled_after] {
            *spent += offset.of(self.unit);
        }
        self
    }

    fn refill(&self) -> f64 {
        if self.period > 0.0 { self.limit / self.period } else { 0.0 }
    }

    /// Whether the reading is too old to say anything.
    pub(super) fn is_stale(&self, now: f64, keep: f64) -> bool {
        now > self.window_end.unwrap_or(self.latest.at).max(self.latest.at)
            + self.period.min(keep)
            + keep
    }

    /// Brings the count up to `now`: a window that has ended begins anew, and a bucket holds no
    /// more than its limit. Nor does it owe more, however large the estimates have been.
    pub(super) fn advance(&mut self, spent: Cost, now: f64) {
        if self.window_end.is_some_and(|end| now >= end) {
            let end = self
                .window_end
                .map(|end| end + self.period * (((now - end) / self.period).floor() + 1.0));
            self.window_end =
                Some(end.filter(|end| end.is_finite()).unwrap_or(now + READING_INTERVAL));
            self.latest = Point { at: now, remaining: self.limit, spent: spent.of(self.unit) };
            (self.anchor.at, self.refilled_after) = (f64::MIN, self.latest.spent);
        }
        let remaining = self.remaining(spent, now);
        self.latest.remaining += remaining.clamp(-self.limit, self.limit) - remaining;
    }

    pub(super) fn remaining(&self, spent: Cost, now: f64) -> f64 {
        let refilled =
            if self.window_end.is_some() { 0.0 } else { self.refill() * (now - self.latest.at) };
        self.latest.remaining + refilled
            - self.scale * (spent.of(self.unit) - self.latest.spent).max(0.0)
    }

    /// The most that a request of `cost` is expected to be charged.
    pub(super) fn charge(&self, cost: Cost) -> f64 {
        match self.unit {
            Unit::Requests => 1.0,
            unit => cost.of(unit) * self.scale * ESTIMATE_MARGIN,
        }
    }

    /// What a request must leave unused, if it leaves the share `headroom` to others.
    pub(super) fn reserve(&self, headroom: f64) -> f64 {
        let own = match self.window_end {
            Some(_) => 0.0,
            None => RESERVE.min(RESERVE_SECONDS / self.period),
        };
        (headroom + own) * self.limit
    }

    /// When there is room for `cost`, with the share `headroom` of the limit left over.
    pub(super) fn earliest(
        &self,
        cost: Cost,
        headroom: f64,
        spent: Cost,
        last_sent: f64,
        now: f64,
    ) -> f64 {
        let needed = (self.charge(cost) + self.reserve(headroom)).min(self.limit);
        let missing = needed - self.remaining(spent, now);
        match self.window_end {
            _ if missing <= 1e-6 => now,
            Some(end) => end,
            None if self.period > 0.0 => now + missing / self.refill(),
            None => last_sent + READING_INTERVAL,
        }
    }
}

#[cfg(test)]
mod tests;
