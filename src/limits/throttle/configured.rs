//! A limit that the user has set: a sliding window, so that it holds over any stretch of its period.

use super::demand::Unit;
use std::collections::VecDeque;

/// The most entries in a log. Requests that are closer together than this divides the period share one.
const SLICES: f64 = 128.0;

#[derive(Clone, Copy, Debug, PartialEq)]
#[cfg_attr(feature = "redis", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Quantity {
    pub(super) unit: Unit,
    pub(super) limit: f64,
    /// In seconds.
    pub(super) period: f64,
}

#[derive(Clone, Debug)]
#[cfg_attr(feature = "redis", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Configured {
    pub(super) of: Quantity,
    /// When each entry stops counting, and its amount. Oldest first.
    log: VecDeque<(f64, f64)>,
}

impl Configured {
    pub(super) fn new(of: Quantity) -> Self {
        Self { of, log: VecDeque::new() }
    }

    pub(super) fn used(&self, now: f64) -> f64 {
        self.log.iter().filter(|&&(until, _)| until > now).map(|(_, amount)| amount).sum()
    }

    /// When there is room for `amount`, with the share `headroom` of the limit left over. More than
    /// the limit goes when nothing else counts.
    pub(super) fn earliest(&self, amount: f64, headroom: f64, now: f64) -> f64 {
        let mut room = self.of.limit - (self.of.limit * headroom).floor() - amount;
        let blocking = self.log.iter().rev().find(|(_, amount)| {
            room -= amount;
            room < 0.0
        });
        blocking.map_or(now, |&(until, _)| until)
    }

    pub(super) fn spend(&mut self, amount: f64, now: f64) {
        self.log.retain(|&(until, _)| until > now);
        let until = now + self.of.period;
        match self.log.back_mut() {
            Some(last) if last.0 >= until => last.1 += amount,
            _ => self.log.push_back((until + self.of.period / SLICES, amount)),
        }
    }

    pub(super) fn last_expiry(&self) -> f64 {
        self.log.back().map_or(f64::MIN, |&(until, _)| until)
    }
}

#[test]
fn there_is_room_once_enough_has_left_the_window() {
    let mut limit = Configured::new(Quantity { unit: Unit::Tokens, limit: 100.0, period: 128.0 });
    for (amount, at) in [(60.0, 0.0), (10.0, 0.5), (20.0, 10.0)] {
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
    limit.spend(1.0, 129.0);
    assert_eq!((limit.log.len(), limit.last_expiry()), (2, 258.0));
}
