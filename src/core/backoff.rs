//! The delay before each retry.

use crate::core::time::{FOREVER, seconds};
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) initial: Duration,
    pub(crate) factor: f64,
    /// The maximum that the user has set.
    pub(crate) max: Option<Duration>,
    /// The maximum otherwise, unless `initial` is longer.
    pub(crate) default_max: Duration,
    pub(crate) jitter: f64,
}

impl Backoff {
    pub(crate) const DEFAULT: Self = Self {
        initial: Duration::from_millis(500),
        factor: 2.0,
        max: None,
        default_max: Duration::from_secs(8),
        jitter: 0.25,
    };

    /// The delay that follows `earlier` others. `random` is uniform in `0.0..1.0`.
    pub(crate) fn delay(&self, earlier: u32, random: f64) -> Duration {
        let grown = seconds(self.initial.as_secs_f64() * self.factor.powf(earlier.into()));
        // Jitter comes after the cap, so that callers who have reached it stay apart.
        let max = self.max.unwrap_or(self.default_max.max(self.initial));
        grown.min(max).min(FOREVER).mul_f64(1.0 - self.jitter * random)
    }

    /// What is added to a server's hint, so that those who got the same one return apart.
    pub(crate) fn spread(&self, hint: Duration, random: f64) -> Duration {
        hint.mul_f64(self.jitter.min(0.25)).min(Duration::from_secs(1)).mul_f64(random)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEFAULT: Backoff = Backoff::DEFAULT;

    #[test]
    fn doubles_up_to_the_cap_and_stays_there() {
        let delays =
            [0, 1, 2, 3, 4, 5, 10_000, u32::MAX].map(|n| DEFAULT.delay(n, 0.0).as_millis());
        assert_eq!(delays, [500, 1000, 2000, 4000, 8000, 8000, 8000, 8000]);
    }

    #[test]
    fn jitter_takes_off_its_share_also_at_the_cap() {
        assert_eq!(DEFAULT.delay(0, 1.0).as_millis(), 375);
        assert_eq!(DEFAULT.delay(99, 1.0).as_millis(), 6000);
        assert_eq!(Backoff { jitter: 1.0, ..DEFAULT }.delay(0, 1.0), Duration::ZERO);
    }

    #[test]
    fn extreme_settings_saturate() {
        let huge = Backoff {
            initial: Duration::MAX,
            factor: f64::INFINITY,
            max: Some(Duration::MAX),
            ..DEFAULT
        };
        assert_eq!(huge.delay(u32::MAX, 0.0), FOREVER);
        assert_eq!(Backoff { initial: Duration::ZERO, ..huge }.delay(9, 0.0), Duration::ZERO);
    }

    #[test]
    fn spread_is_at_most_a_quarter_and_a_second() {
        let full = Backoff { jitter: 1.0, ..DEFAULT };
        assert_eq!(full.spread(Duration::from_secs(2), 1.0).as_millis(), 500);
        assert_eq!(full.spread(Duration::from_secs(50), 1.0).as_millis(), 1000);
        assert_eq!(full.spread(Duration::from_secs(50), 0.5).as_millis(), 500);
    }
}
