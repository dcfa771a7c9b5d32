//! Refusals that have nothing to do with our rate, as from a server that others have overloaded.
//!
//! Taken for a limit, each would cut the rate a little, without end. They give themselves away:
//! slowing down gets less done, and no smaller a share is refused. From then on about that share is
//! forgiven, until refusals come faster than that, which is a real limit again.

/// Refusals to a stretch, and how many times the rate must fall in vain.
const STRETCH: u32 = 10;
const STRIKES: u32 = 2;
/// A greater share refused is a limit that has not been got under yet.
const MAX_SHARE: f64 = 0.5;
/// The greatest share that is forgiven, so that a real limit always shows through.
const MAX_FORGIVEN: f64 = 0.6;
/// The most forgiveness that can be saved up, in refusals.
const MAX_SAVED: f64 = 16.0;

#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "redis", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Noise {
    /// Requests sent before this stretch, or before the last refusal that was forgiven.
    sent_before: u64,
    since: f64,
    refusals: u32,
    /// Of the stretch that later ones are held against: requests a second, and the share refused.
    rate: f64,
    share: f64,
    strikes: u32,
    saved: f64,
    floor: f64,
}

impl Noise {
    /// The least that a cut may leave. Most of the last stretch was accepted, so one more stretch
    /// at this rate costs little, and it keeps noise from stalling everything before it is seen.
    pub(super) fn floor(&self) -> f64 {
        self.floor
    }

    /// Takes note of a refusal, with `sent` requests sent so far, and says whether it is noise.
    pub(super) fn forgives(&mut self, sent: u64, now: f64) -> bool {
        let requests = sent.saturating_sub(self.sent_before).max(1) as f64;
        if self.strikes >= STRIKES {
            self.saved =
                (self.saved + (2.5 * self.share).min(MAX_FORGIVEN) * requests).min(MAX_SAVED) - 1.0;
            self.sent_before = sent;
            if self.saved < 0.0 {
                *self = Self { sent_before: sent, since: now, ..Self::default() };
            }
            return self.strikes >= STRIKES;
        }
        self.refusals = self.refusals.saturating_add(1);
        if self.refusals >= STRETCH {
            let (rate, share) =
                (requests / (now - self.since).max(1e-3), f64::from(STRETCH) / requests);
            self.floor = if share < MAX_SHARE { 0.4 * rate } else { 0.0 };
            let refused_alike = (0.4 * self.share.min(MAX_SHARE)..MAX_SHARE).contains(&share);
            if !refused_alike || rate > self.rate {
                (self.rate, self.share, self.strikes) = (rate, share, 0);
            } else if rate < 0.7 * self.rate {
                (self.rate, self.share, self.strikes) =
                    (rate, share.max(self.share), self.strikes + 1);
            }
            (self.sent_before, self.since, self.refusals, self.saved) =
                (sent, now, 0, MAX_SAVED / 2.0);
        }
        self.strikes >= STRIKES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refusals_that_survive_slowing_down_are_forgiven_until_all_are_refused() {
        let (mut noise, mut now) = (Noise::default(), 0.0);
        // Four in every nine are refused, ever more slowly.
        let forgiven = (1..=60).map(|refusal| {
            now += 1.07_f64.powi(refusal);
            noise.forgives(refusal as u64 * 9 / 4, now)
        });
        let forgiven = Vec::from_iter(forgiven);
        assert!(!forgiven[..29].contains(&true) && !forgiven[29..].contains(&false));
        assert!((136..180).any(|sent| !noise.forgives(sent, now)));
    }
}
