//! A limit that the user has set: a sliding window, so that it holds over any stretch of its period.

use super::demand::Unit;
use std::collections::VecDeque;

/// The most entries in a log. Requests that fall in one such slice of the period share one.
const SLICES: f64 = 128.0;
/// Seconds by which a request may be sent later than it was counted.
pub(super) const MAX_DELAY: f64 = 0.001;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Quantity {
    pub(super) unit: Unit,
    pub(super) limit: f64,
    /// In seconds.
    pub(super) period: f64,
}

#[derive(Clone, Debug)]
pub(super) struct Configured {
    pub(super) of: Quantity,
    /// When each entry stops counting, and its amount. Oldest first.
    pub(super) log: VecDeque<(f64, f64)>,
}

impl Configured {
    pub(super) fn new(of: Quantity) -> Self {
        Self { of, log: VecDeque::new() }
    }

    pub(super) fn used(&self, now: f64) -> f64 {
        self.log.iter().filter(|&&(until, _)| until > now).map(|(_, amount)| amount).sum()
    }

    /// The limit, less the share `headroom` of it.
    pub(super) fn usable(&self, headroom: f64) -> f64 {
        self.of.limit - (self.of.limit * headroom).floor()
    }

    /// When there is room for `amount`. More than the limit goes when nothing else counts.
    pub(super) fn earliest(&self, amount: f64, headroom: f64, now: f64) -> f64 {
        let mut room = self.usable(headroom) - amount;
        let blocking = self.log.iter().rev().find(|&&(_, amount)| {
            room -= amount;
            room < 0.0 && amount > 0.0
        });
        blocking.map_or(now, |&(until, _)| until.max(now))
    }

    /// The earliest that there can be room for `amount`, after others have taken `ahead`.
    pub(super) fn earliest_after(&self, ahead: f64, amount: f64, now: f64) -> f64 {
        let total = ahead + amount.min(self.of.limit);
        let periods = ((total / self.of.limit).ceil() - 1.0).max(0.0);
        self.earliest(total - periods * self.of.limit, 0.0, now) + periods * self.of.period
    }

    /// When a request that is sent `at` that time stops counting.
    pub(super) fn expiry(&self, at: f64) -> f64 {
        let slice = self.of.period / SLICES;
        ((at + MAX_DELAY + self.of.period) / slice).ceil() * slice
    }

    /// Counts `amount` as sent `at` that time. A negative amount takes that back.
    pub(super) fn spend(&mut self, amount: f64, at: f64) {
        self.add(amount, self.expiry(at));
    }

    pub(super) fn add(&mut self, amount: f64, until: f64) {
        let same = self.of.period / SLICES / 2.0;
        let place = self.log.partition_point(|entry| entry.0 < until - same);
        match self.log.get_mut(place) {
            Some(entry) if entry.0 <= until + same => {
                *entry = (entry.0.max(until), entry.1 + amount)
            }
            _ => self.log.insert(place, (until, amount)),
        }
    }

    /// Forgets what no longer counts.
    pub(super) fn advance(&mut self, now: f64) {
        while self.log.front().is_some_and(|&(until, _)| until <= now) {
            self.log.pop_front();
        }
    }
}

#[test]
fn there_is_room_once_enough_has_left_the_window() {
    let mut limit = Configured::new(Quantity { unit: Unit::Tokens, limit: 100.0, period: 128.0 });
    for (amount, at) in [(60.0, 0.0), (25.0, 10.0), (10.0, 0.5), (-5.0, 10.0)] {
        limit.spend(amount, at);
    }
    assert_eq!(limit.log, [(129.0, 70.0), (139.0, 20.0)]);
    assert_eq!([20.0, 129.0, 139.0].map(|now| limit.used(now)), [90.0, 20.0, 0.0]);
    for (amount, headroom, at) in [
        (10.0, 0.0, 20.0),
        (11.0, 0.0, 129.0),
        (5.0, 0.05, 20.0),
        (6.0, 0.05, 129.0),
        (80.0, 0.0, 129.0),
        (81.0, 0.0, 139.0),
        (500.0, 0.0, 139.0),
    ] {
        assert_eq!(limit.earliest(amount, headroom, 20.0), at, "{amount}");
    }
    for (ahead, at) in [(9.0, 20.0), (10.0, 129.0), (99.0, 139.0), (100.0, 148.0), (250.0, 385.0)] {
        assert_eq!(limit.earliest_after(ahead, 1.0, 20.0), at, "{ahead}");
    }
    limit.advance(129.0);
    assert_eq!(limit.log, [(139.0, 20.0)]);
}
