//! What is usual for one key, and how many hedges it has earned.

use std::time::Duration;

/// Latencies kept.
const WINDOW: usize = 256;
/// Latencies between two reckonings of the threshold, and before the first.
const STEP: usize = 16;
/// Reads that earn one hedge.
const READS_PER_HEDGE: u32 = 21;
/// The most hedges that can be saved up.
const MAX_SAVED: u32 = 10;

#[derive(Default)]
pub(super) struct History {
    /// A ring of microseconds.
    latencies: Vec<u32>,
    recorded: usize,
    threshold: Option<Duration>,
    credit: u32,
}

impl History {
    /// Counts a read, and says after how long it is slower than usual.
    pub(super) fn begin(&mut self) -> Option<Duration> {
        self.credit = (self.credit + 1).min(MAX_SAVED * READS_PER_HEDGE);
        self.threshold
    }

    /// Whether the allowance has a hedge left, which is then spent.
    pub(super) fn try_spend(&mut self) -> bool {
        self.credit.checked_sub(READS_PER_HEDGE).map(|left| self.credit = left).is_some()
    }

    pub(super) fn record(&mut self, latency: Duration) {
        let micros = u32::try_from(latency.as_micros()).unwrap_or(u32::MAX);
        match self.latencies.get_mut(self.recorded % WINDOW) {
            Some(oldest) => *oldest = micros,
            None => self.latencies.push(micros),
        }
        self.recorded = self.recorded.wrapping_add(1);
        if self.recorded.is_multiple_of(STEP) {
            self.threshold = Some(threshold(self.latencies.clone()));
        }
    }
}

/// Hedging the slowest 3.5% stays within the allowance with some to spare for bad luck. That
/// quantile may itself lie among the stragglers, so the 90th percentile caps it. A timer cannot tell
/// less than a millisecond.
fn threshold(mut micros: Vec<u32>) -> Duration {
    micros.sort_unstable();
    let quantile =
        |permille: usize| Duration::from_micros(micros[micros.len() * permille / 1000].into());
    let usual = quantile(965).min(quantile(900).mul_f64(1.25));
    usual.max(quantile(500).mul_f64(1.2)).max(Duration::from_millis(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(millis: impl IntoIterator<Item = u64>) -> Option<u128> {
        let mut history = History::default();
        millis.into_iter().for_each(|millis| history.record(Duration::from_millis(millis)));
        history.begin().map(|threshold| threshold.as_millis())
    }

    #[test]
    fn the_threshold_follows_recent_latencies_and_ignores_stragglers() {
        assert_eq!(after([10; 15]), None);
        assert_eq!(after([10; 16]), Some(12));
        assert_eq!(after(1..=256), Some(248));
        assert_eq!(after((0..256).map(|n| if n % 16 == 0 { 5000 } else { 100 })), Some(125));
        assert_eq!(after([10; 256].into_iter().chain([100; 256])), Some(120));
    }

    #[test]
    fn the_allowance_is_earned_first_and_only_so_much_is_saved() {
        let hedges = |reads| {
            let mut history = History::default();
            (0..reads).for_each(|_| _ = history.begin());
            (0..100).filter(|_| history.try_spend()).count()
        };
        assert_eq!([20, 21, 105, 10_000].map(hedges), [0, 1, 5, 10]);
    }
}
