//! The retry decision: try again after this long, or stop for this reason.

use super::attempts::StopReason;
use super::backoff::Backoff;
use super::time::FOREVER;
use std::time::Duration;

/// However the rules are set, a retry loop yields to the runtime and lets time pass.
const MIN_DELAY: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    pub(crate) max_attempts: u32,
    /// Whether a failover uses an attempt. It does once the user has set `max_attempts`.
    pub(crate) counts_failovers: bool,
    pub(crate) startup_wait: Duration,
    pub(crate) outage_wait: Duration,
    pub(crate) backoff: Backoff,
    pub(crate) max_hint: Duration,
    pub(crate) ignore_long_hints: bool,
}

impl Rules {
    pub(crate) const DEFAULT: Self = Self {
        max_attempts: 3,
        counts_failovers: false,
        startup_wait: Duration::ZERO,
        outage_wait: Duration::ZERO,
        backoff: Backoff::DEFAULT,
        max_hint: Duration::from_secs(60),
        ignore_long_hints: false,
    };
}

/// How much of its rules a call has used up.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Schedule {
    /// Failed attempts, and retries that the quota skipped.
    used: u32,
    delays: u32,
    failovers: u32,
}

/// The terms on which a failure is retried.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Terms {
    /// How long the server asked us to wait.
    pub(crate) hint: Option<Duration>,
    /// Whether the failure uses up no attempt, because the call is waiting for its server.
    pub(crate) is_free: bool,
    /// Whether a queue will space the retries out, so that a hint needs no jitter.
    pub(crate) is_queued: bool,
}

impl Schedule {
    /// Whether an attempt that begins `elapsed` into the call leaves no retry, however it ends.
    #[inline]
    pub(crate) fn is_last(&self, rules: &Rules, elapsed: Duration) -> bool {
        self.used >= rules.max_attempts - 1
            && elapsed >= rules.startup_wait
            && rules.outage_wait.is_zero()
    }

    pub(crate) fn has_retry(&self, rules: &Rules) -> bool {
        self.used < rules.max_attempts
    }

    /// Whether the call may go on to an endpoint that it has not tried, without using a retry.
    ///
    /// Of the failovers that are `capped`, there are no more than retries, so that a request that harms
    /// servers does not reach all of a long list.
    pub(crate) fn has_failover(&self, rules: &Rules, capped: bool) -> bool {
        (!capped || self.failovers < rules.max_attempts - 1)
            && (!rules.counts_failovers || self.has_retry(rules))
    }

    /// Counts a failover, and gives back what the failure before it used. So the retries remain for
    /// a failure that the endpoints share.
    pub(crate) fn fail_over(&mut self, rules: &Rules, capped: bool) {
        self.used = self.used.saturating_sub((!rules.counts_failovers).into());
        self.delays = self.delays.saturating_sub(1);
        self.failovers += u32::from(capped);
    }

    /// Counts an endpoint that will not serve the call. That uses up no attempt, unless the user has
    /// set their number.
    pub(crate) fn passed_over(self, rules: &Rules) -> Self {
        Self { used: self.used.saturating_add(rules.counts_failovers.into()), ..self }
    }

    /// The next delay if there is no hint. `random` is from 0 (no jitter) to 1 (the most).
    pub(crate) fn backoff(&self, rules: &Rules, random: f64) -> Duration {
        rules.backoff.delay(self.delays, random).max(MIN_DELAY)
    }

    /// Counts a failure, and gives the delay before its retry. `random` is uniform in `0.0..1.0`.
    pub(crate) fn next(
        &mut self,
        rules: &Rules,
        terms: Terms,
        time_left: Duration,
        random: f64,
    ) -> Result<Duration, StopReason> {
        let backoff = self.backoff(rules, random);
        self.used = self.used.saturating_add((!terms.is_free).into());
        self.delays = self.delays.saturating_add(1);
        if !self.has_retry(rules) {
            return Err(StopReason::AttemptsUsedUp);
        }
        let delay = match terms.hint {
            Some(hint) if hint <= rules.max_hint && hint < FOREVER => {
                // The jitter leaves at least half of the remaining time for the attempt.
                let room = if terms.is_queued {
                    Duration::ZERO
                } else {
                    time_left.saturating_sub(hint) / 2
                };
                (hint + rules.backoff.spread(hint, random).min(room)).max(MIN_DELAY)
            }
            Some(_) if !rules.ignore_long_hints => return Err(StopReason::HintTooLong),
            _ => backoff,
        };
        if delay < time_left { Ok(delay) } else { Err(StopReason::Deadline) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delay(hint: u64, time_left: u64) -> Result<u128, StopReason> {
        let [hint, time_left] = [hint, time_left].map(Duration::from_millis);
        let terms = Terms { hint: Some(hint), ..Terms::default() };
        let delay = Schedule::default().next(&Rules::DEFAULT, terms, time_left, 1.0);
        delay.map(|delay| delay.as_millis())
    }

    #[test]
    fn jitter_on_a_hint_stops_short_of_the_deadline() {
        assert_eq!(delay(4000, 99_000), Ok(5000));
        assert_eq!(delay(4000, 4100), Ok(4050));
        assert_eq!(delay(4000, 4000), Err(StopReason::Deadline));
    }

    #[test]
    fn the_ceiling_itself_is_obeyed() {
        assert_eq!(delay(60_000, 99_000), Ok(61_000));
        assert_eq!(delay(60_001, 99_000), Err(StopReason::HintTooLong));
    }
}
