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
