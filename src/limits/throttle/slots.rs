//! The throttle's limit on requests in flight, for servers that count those and not a rate.
//!
//! Such a server refuses only a request that takes the number in flight to a new peak, and always
//! at the same level. A rate limit can look like that for a moment, so a limit starts as a guess.
//! Now and then it is raised: if the extra request is refused the limit is proven, and if not it
//! grows until it is gone.

/// Accepted requests before a limit is tested, for a guess and for a proven limit.
const TEST_GUESS_AFTER: usize = 4;
const TEST_PROVEN_AFTER: usize = 48;
/// A test that is refused with a hint holds everyone, so tests come this many hints apart.
const HINTS_BETWEEN_TESTS: f64 = 16.0;
/// Raises, each twice the last, after which the limit is dropped.
const MAX_RAISES: u32 = 4;
/// Of every so many in flight, one may be on the network and hold no slot on the server.
const BLURRED: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Slots {
    in_flight: usize,
    /// What was learnt. A test goes above it.
    limit: Option<usize>,
    proven: bool,
    raises: u32,
    /// Accepted with the limit reached, since the last refusal.
    accepted: usize,
    test_at: f64,
    last_sent: f64,
    /// Of the last request that was accepted.
    latency: f64,
    /// The most in flight since the last refusal, or the level of that refusal.
    peak: usize,
    /// The level of the last refusal, if it came at the peak.
    suspect: Option<usize>,
    refusals: usize,
    /// Counts refusals, but not those of requests that were already in flight at the one before.
    episode: u32,
}

/// How things stood when a request was sent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    others: usize,
    new_peak: bool,
    refusals: usize,
    episode: u32,
}

impl Slots {
    pub(super) fn new(limit: Option<usize>) -> Self {
        Self { limit, proven: limit.is_some(), ..Self::default() }
    }

    fn allowed(&self) -> usize {
        self.limit.map_or(usize::MAX, |limit| limit.saturating_add((1 << self.raises) - 1))
    }

    pub(super) fn has_room(&self) -> bool {
        self.in_flight < self.allowed()
    }

    /// How long a test must wait, so that it is not refused for coming in a burst.
    pub(super) fn test_delay(&self, now: f64) -> f64 {
        match self.limit {
            Some(limit) if self.in_flight == limit && limit < BLURRED => {
                self.last_sent + self.latency / (limit as f64 + 2.0) - now
            }
            _ => 0.0,
        }
    }

    pub(super) fn occupy(&mut self, now: f64) -> Mark {
        let Self { in_flight: others, refusals, episode, peak, .. } = *self;
        self.in_flight += 1;
        self.last_sent = now;
        self.peak = peak.max(self.in_flight);
        Mark { others, new_peak: others >= peak, refusals, episode }
    }

    pub(super) fn vacate(&mut self) {
        self.in_flight -= 1;
    }

    pub(super) fn accepted(&mut self, mark: Mark, latency: f64, now: f64) {
        self.latency = latency;
        if mark.episode != self.episode || mark.others + 1 < self.allowed() {
            return;
        }
        self.accepted += 1;
        let enough = if self.proven { TEST_PROVEN_AFTER } else { TEST_GUESS_AFTER };
        if self.raises > 0 || (self.accepted >= enough && now >= self.test_at) {
            self.raises += 1;
        }
        if self.raises > MAX_RAISES {
            (self.limit, self.proven, self.raises) = (None, false, 0);
        }
    }

    /// Takes note of a refusal, and says whether a proven limit accounts for it.
    pub(super) fn refused(&mut self, mark: Mark, hint: f64, now: f64) -> bool {
        // Those that have been refused since were in flight, but held no slot on the server.
        let level = mark.others.saturating_sub(self.refusals.wrapping_sub(mark.refusals));
        self.refusals = self.refusals.wrapping_add(1);
        if mark.episode != self.episode {
            return self.proven;
        }

        let is_at = |&cap: &usize| match cap / BLURRED {
            0 => level == cap && mark.new_peak,
            blur => level.abs_diff(cap) <= blur + 1 && self.peak <= level + blur + 2,
        };
        let at_limit = self.limit.filter(is_at);
        self.proven = at_limit.is_some() && (self.proven || self.raises > 0);
        // Where each refusal costs a hold, one is enough for a guess.
        let guess =
            level > 0 && (self.suspect.filter(is_at).is_some() || (mark.new_peak && hint > 0.0));
        self.limit = match at_limit {
            Some(limit) if self.proven => Some(level.min(limit)),
            _ => guess.then_some(level),
        };
        self.suspect = Some(level).filter(is_at);
        self.test_at = if self.proven { now + HINTS_BETWEEN_TESTS * hint } else { now };
        (self.peak, self.raises, self.accepted) = (level, 0, 0);
        self.episode = self.episode.wrapping_add(1);
        self.proven
    }
}
