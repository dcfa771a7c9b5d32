//! Recognises *noise*: refusals that slowing down does not reduce.
//!
//! Noise is spread evenly, whereas a real limit goes on refusing once it is reached. Page's CUSUM
//! test tells them apart: refusals are tolerated until they exceed a share of the requests by more
//! than chance would. Only isolated refusals are tolerated at first. If the rate collapses all the
//! same, a larger share is tolerated, and the cuts are undone as a test.

/// The share that isolated refusals stay under: one in any three requests.
const ISOLATED: f64 = 1.0 / 3.0;
/// Cuts in a row below the best accepted rate that start a test,
const PATIENCE: f64 = 4.0;
/// once they have divided it by this. Clients that share a real limit often halve each other's rate.
const COLLAPSE: f64 = 4.0;
/// How much more the server must accept during a test, for the limit not to be real.
const GAIN: f64 = 1.3;
/// Seconds for which a test tolerates its share.
const TOLERATE_FOR: f64 = 300.0;

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "redis", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Noise {
    /// Whether isolated refusals are tolerated.
    suspected: bool,
    /// The requests that this episode had accepted by its latest refusal.
    accepted: f64,
    /// Recent refusals beyond the tolerated share.
    excess: f64,
    /// The best rate that has been accepted, and the cuts in a row that have come below it.
    best: f64,
    cuts: f64,
    /// Requests and refusals over those cuts.
    sent: f64,
    refused: f64,
    /// The best accepted rate before the test that is running, or zero.
    before_test: f64,
    /// The share of requests that a test tolerates, and until when.
    share: f64,
    until: f64,
}

/// A refusal in the current episode.
#[derive(Clone, Copy, Debug)]
pub(super) struct Evidence {
    /// The requests that the episode had accepted before it.
    pub(super) accepted: f64,
    /// Whether the learnt limit should have had room for it.
    pub(super) is_unexpected: bool,
    /// Whether its call has been refused so often that it cannot end the episode.
    pub(super) is_own: bool,
    /// The calls in a round, which measures what a needless cut would cost.
    pub(super) round_calls: f64,
}

impl Noise {
    /// Counts a refusal, and says whether it is tolerated.
    pub(super) fn tolerates(&mut self, evidence: Evidence, now: f64) -> bool {
        let Evidence { accepted, is_unexpected, is_own, round_calls } = evidence;
        if is_unexpected {
            self.suspected |= accepted > 0.0 && !is_own;
        } else if self.accepted == 0.0 {
            // Nothing was refused until the limit was reached.
            self.suspected = false;
        }
        let requests = (accepted - self.accepted).max(0.0) + 1.0;
        self.accepted = self.accepted.max(accepted);
        (self.sent, self.refused) = (self.sent + requests, self.refused + 1.0);

        // The odds that chance gives an excess fall exponentially with it, so the threshold for at
        // most about one needless cut a round grows with the logarithm of the round.
        let (share, threshold) = if now < self.until {
            (self.share, round_calls.ln() / (1.0 - self.share))
        } else {
            (ISOLATED, if self.suspected { round_calls.log10() } else { 0.0 })
        };
        let excess = (self.excess - share * requests).max(0.0) + 1.0;
        self.excess = excess.min(threshold);
        let is_tolerated = excess <= threshold;
        if !is_tolerated && !is_own {
            // The episode ends. If it had nothing accepted, the server is out.
            self.suspected &= accepted > 0.0;
            (self.accepted, self.excess) = (0.0, 0.0);
        }
        is_tolerated
    }

    /// Counts a cut, which followed these rates. Gives the rate to go back to if a test begins.
    pub(super) fn cut(&mut self, accepted: f64, refused: f64, now: f64) -> Option<f64> {
        if accepted < GAIN * std::mem::take(&mut self.before_test) {
            (self.until, self.best) = (now, 0.0);
        }
        self.best = self.best.max(accepted);
        self.cuts += 1.0;
        if refused >= self.best {
            (self.cuts, self.sent, self.refused) = (0.0, 0.0, 0.0);
        }
        if self.cuts < PATIENCE || refused > self.best / COLLAPSE {
            return None;
        }
        // Generous to chance, but low enough that a real limit soon exceeds it.
        let share = (self.refused / self.sent).min(0.9);
        self.share = (3.0 * share).min(0.25 + 0.75 * share);
        (self.before_test, self.until) = (self.best, now + TOLERATE_FOR);
        Some(std::mem::take(&mut self.best))
    }
}

#[cfg(test)]
mod tests;
