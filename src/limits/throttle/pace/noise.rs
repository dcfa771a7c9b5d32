//! Recognises refusals that slowing down does not reduce.
//!
//! A real limit does not keep refusing below a rate that it has accepted. When a server does,
//! that share of refusals is tolerated for a while, and the cuts are undone as a test.

/// Cuts in a row below the best accepted rate that start a test.
const PATIENCE: f64 = 4.0;
/// A test risks refusals. Above this share of them, it waits until the rate has been halved.
const SMALL_SHARE: f64 = 0.02;
/// How much more the server must accept during a test, for the limit not to be real.
const GAIN: f64 = 1.3;
/// Refusals beyond the tolerated share that count again. Chance alone rarely gives so many.
const MAX_EXCESS: f64 = 6.0;
/// Seconds for which a share is tolerated.
const TOLERATE_FOR: f64 = 300.0;

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "redis", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Noise {
    /// The best rate that has been accepted, and the cuts in a row that have come below it.
    best: f64,
    cuts: f64,
    /// Requests and refusals over those cuts.
    sent: f64,
    refused: f64,
    /// The best accepted rate before the test that is running, or zero.
    before_test: f64,
    /// The share of requests that may be refused, until when, and the refusals beyond it.
    share: f64,
    until: f64,
    excess: f64,
}

impl Noise {
    pub(super) fn send(&mut self) {
        self.sent += 1.0;
        self.excess = (self.excess - self.share).max(0.0);
    }

    /// Counts a refusal, and says whether it is within the tolerated share.
    pub(super) fn tolerates(&mut self, now: f64) -> bool {
        self.refused += 1.0;
        self.excess += 1.0;
        now < self.until && self.excess * (1.0 - self.share) <= MAX_EXCESS
    }

    /// Counts a cut, which followed these rates. Gives the rate to go back to if a test begins.
    pub(super) fn cut(&mut self, accepted: f64, refused: f64, now: f64) -> Option<f64> {
        if accepted < GAIN * std::mem::take(&mut self.before_test) {
            (self.until, self.best) = (now, 0.0);
        }
        (self.best, self.excess) = (self.best.max(accepted), 0.0);
        self.cuts += 1.0;
        if refused >= self.best {
            (self.cuts, self.sent, self.refused) = (0.0, 0.0, 0.0);
        }
        let share = (self.refused / self.sent).min(0.9);
        if self.cuts < PATIENCE || (share > SMALL_SHARE && refused > self.best / 2.0) {
            return None;
        }
        // Generous to chance, but low enough that a real limit soon exceeds it.
        self.share = (3.0 * share).min(0.25 + 0.75 * share);
        (self.before_test, self.until) = (self.best, now + TOLERATE_FOR);
        Some(std::mem::take(&mut self.best))
    }
}

#[cfg(test)]
mod tests {
    use super::super::super::rounded;
    use super::*;

    /// After 100 a second were accepted, makes a cut from each rate, with `calls` before each.
    fn after_cuts(calls: usize, rates: &[f64]) -> (Noise, Option<f64>) {
        let mut noise = Noise::default();
        let mut restored = noise.cut(100.0, 120.0, 10.0);
        for &rate in rates {
            (0..calls).for_each(|_| noise.send());
            assert!(!noise.tolerates(10.0) && restored.is_none());
            restored = noise.cut(0.9 * rate, rate, 10.0);
        }
        (noise, restored)
    }

    #[test]
    fn a_test_begins_after_four_cuts_and_needs_a_halved_rate_if_refusals_are_common() {
        for (calls, rates, share) in [
            (100, &[90.0; 3][..], None),
            (100, &[90.0; 4], Some(0.03)),
            (100, &[90.0, 90.0, 100.0, 90.0, 90.0], None),
            (50, &[90.0; 4], Some(0.06)),
            (10, &[51.0; 9], None),
            (10, &[50.0; 4], Some(0.3)),
            (2, &[50.0; 4], Some(0.625)),
            (1, &[50.0; 4], Some(0.925)),
        ] {
            let (noise, restored) = after_cuts(calls, rates);
            let found = restored.map(|rate| (rate, rounded(noise.share)));
            assert_eq!(found, share.map(|share| (100.0, share)), "{calls} {rates:?}");
        }
    }

    #[test]
    fn a_share_is_tolerated_until_it_expires_or_the_test_shows_no_gain() {
        let in_a_row =
            |noise: &mut Noise, now| (0..99).take_while(|_| noise.tolerates(now)).count();
        // What the next cut finds accepted, the time, and the refusals in a row that are tolerated.
        for (accepted, now, expected) in
            [(None, 309.0, 8), (None, 310.0, 0), (Some(131.0), 20.0, 8), (Some(129.0), 20.0, 0)]
        {
            let (mut noise, _) = after_cuts(10, &[50.0; 4]);
            accepted.map(|accepted| noise.cut(accepted, 200.0, now));
            assert_eq!(in_a_row(&mut noise, now), expected, "{accepted:?} {now}");
        }
        let (mut noise, _) = after_cuts(10, &[50.0; 4]);
        in_a_row(&mut noise, 20.0);
        (0..10).for_each(|_| noise.send());
        assert_eq!(in_a_row(&mut noise, 20.0), 2);
    }
}
