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
