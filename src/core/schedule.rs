//! When the next attempt is, if there is one.

use crate::core::attempts::StopReason;
use crate::core::time::FOREVER;
use crate::layers::policy::Settings;
use std::time::Duration;

/// However the policy is set, a retry loop yields to the runtime and lets time pass.
const MIN_PAUSE: Duration = Duration::from_millis(1);

/// A call's place among its slots. A slot is an attempt, or a retry that the quota skipped.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Schedule {
    used: u32,
    pauses: u32,
}

/// Where a call stands when a slot has come to nothing.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Setback {
    pub(crate) hint: Option<Duration>,
    pub(crate) starting_up: bool,
    pub(crate) elapsed: Duration,
    pub(crate) time_left: Option<Duration>,
}

impl Schedule {
    /// Whether the attempt that begins now is the last, however it ends.
    pub(crate) fn is_last(&self, settings: &Settings, elapsed: Duration) -> bool {
        self.used >= settings.max_attempts - 1 && elapsed >= settings.startup_wait
    }

    /// The pause before the next slot. `chance` is uniform in `0.0..1.0`.
    pub(crate) fn next(
        &mut self,
        settings: &Settings,
        setback: Setback,
        chance: f64,
    ) -> Result<Duration, StopReason> {
        let free = setback.starting_up && setback.elapsed < settings.startup_wait;
        self.used = self.used.saturating_add((!free).into());
        if self.used >= settings.max_attempts {
            return Err(StopReason::AttemptsUsedUp);
        }

        let time_left = setback.time_left.unwrap_or(Duration::MAX);
        let pause = match setback.hint {
            Some(hint) if hint <= settings.max_hint && hint < FOREVER => {
                // The jitter leaves at least half of the remaining time for the attempt.
                let room = time_left.saturating_sub(hint) / 2;
                hint + settings.backoff.spread(hint, chance).min(room)
            }
            Some(_) if !settings.ignore_long_hints => return Err(StopReason::HintTooLong),
            _ => settings.backoff.pause(self.pauses, chance),
        };
        self.pauses = self.pauses.saturating_add(1);
        Some(pause.max(MIN_PAUSE)).filter(|&pause| pause < time_left).ok_or(StopReason::Deadline)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pause(hint: u64, time_left: u64) -> Result<u128, StopReason> {
        let setback = Setback {
            hint: Some(Duration::from_millis(hint)),
            starting_up: false,
            elapsed: Duration::ZERO,
            time_left: Some(Duration::from_millis(time_left)),
        };
        Schedule::default().next(&Settings::default(), setback, 1.0).map(|pause| pause.as_millis())
    }

    #[test]
    fn jitter_on_a_hint_stops_short_of_the_deadline() {
        assert_eq!(pause(4000, 99_000), Ok(5000));
        assert_eq!(pause(4000, 4100), Ok(4050));
        assert_eq!(pause(4000, 4000), Err(StopReason::Deadline));
    }

    #[test]
    fn the_ceiling_itself_is_obeyed() {
        assert_eq!(pause(60_000, 99_000), Ok(61_000));
        assert_eq!(pause(60_001, 99_000), Err(StopReason::HintTooLong));
    }
}
