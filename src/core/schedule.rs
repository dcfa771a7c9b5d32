//! The retry decision: try again after this long, or stop for this reason.

use super::attempts::StopReason;
use super::backoff::Backoff;
use super::failure::Failure;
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

impl Schedule {
    /// Whether an attempt that begins `elapsed` into the call is the last, however it ends.
    #[inline]
    pub(crate) fn is_last(&self, rules: &Rules, elapsed: Duration) -> bool {
        self.used >= rules.max_attempts - 1
            && elapsed >= rules.startup_wait
            && rules.outage_wait.is_zero()
    }

    /// Uses up an attempt on a failure that is not transient, if another would be left.
    pub(crate) fn try_spend(&mut self, rules: &Rules) -> bool {
        let has_room = self.used < rules.max_attempts - 1;
        self.used += u32::from(has_room);
        self.delays = self.delays.saturating_add(1);
        has_room
    }

    /// Counts a failover, if one is left, and gives back what the failure has used since `before`.
    /// So the retries remain for a failure that the endpoints share.
    ///
    /// There are no more failovers than retries, so that a request that harms servers does not reach
    /// all of a long list.
    pub(crate) fn try_fail_over(&mut self, before: Self, rules: &Rules) -> bool {
        let has_room = self.failovers < rules.max_attempts - 1;
        if has_room {
            let used = if rules.counts_failovers { self.used } else { before.used };
            *self = Self { used, failovers: self.failovers + 1, ..before };
        }
        has_room
    }

    /// The next delay if there is no hint. `random` is from 0 (no jitter) to 1 (the most).
    pub(crate) fn backoff(&self, rules: &Rules, random: f64) -> Duration {
        rules.backoff.delay(self.delays, random)
    }

    /// The delay between `failure` and the next attempt. `random` is uniform in `0.0..1.0`.
    pub(crate) fn next(
        &mut self,
        rules: &Rules,
        failure: &Failure,
        elapsed: Duration,
        time_left: Duration,
        random: f64,
    ) -> Result<Duration, StopReason> {
        if !failure.transient {
            return Err(StopReason::NotTransient);
        }
        let free = failure.waited_out || (failure.starting_up && elapsed < rules.startup_wait);
        self.used = self.used.saturating_add((!free).into());
        if self.used >= rules.max_attempts {
            return Err(StopReason::AttemptsUsedUp);
        }
        let delay = match failure.hint {
            Some(hint) if hint <= rules.max_hint && hint < FOREVER => {
                // The jitter leaves at least half of the remaining time for the attempt.
                let room = if failure.queued {
                    Duration::ZERO
                } else {
                    time_left.saturating_sub(hint) / 2
                };
                hint + rules.backoff.spread(hint, random).min(room)
            }
            Some(_) if !rules.ignore_long_hints => return Err(StopReason::HintTooLong),
            _ => self.backoff(rules, random),
        };
        self.delays = self.delays.saturating_add(1);
        Some(delay.max(MIN_DELAY)).filter(|&delay| delay < time_left).ok_or(StopReason::Deadline)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::core::{attempts::Cause, failure::Reach};

    fn delay(hint: u64, time_left: u64) -> Result<u128, StopReason> {
        let [hint, time_left] = [hint, time_left].map(Duration::from_millis);
        let failure =
            Failure { hint: Some(hint), ..Failure::new(Cause::Grpc(8), true, Reach::Refused) };
        let delay =
            Schedule::default().next(&Rules::DEFAULT, &failure, Duration::ZERO, time_left, 1.0);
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
