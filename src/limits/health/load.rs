//! What it costs to send one more request to a server: its latency, load and share of failures.

use std::time::Duration;
use tokio::time::Instant;

/// With no new samples, what is known against a server fades by a factor of e in this time.
const DECAY: Duration = Duration::from_secs(5);
/// The weights of one sample in the two moving averages.
const LATENCY_WEIGHT: f64 = 1.0 / 5.0;
const FAILURE_WEIGHT: f64 = 1.0 / 16.0;
/// One slow request counts as at most this many times the average.
const MAX_OUTLIER: f64 = 16.0;
/// How many times slower a server looks if all its requests fail.
const FAILURE_PENALTY: f64 = 12.0;
/// A server that is within this factor of the fastest is as good, so that noise starves nobody.
const TOLERANCE: f64 = 2.0;

#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub(super) in_flight: usize,
    /// In seconds, of successes only: a fast failure must not look fast.
    pub(super) latency: Option<f64>,
    failures: f64,
    pub(super) has_just_failed: bool,
    at: Option<Instant>,
}

impl Load {
    /// This load at `now`, when the `fastest` server of its group has that latency.
    fn faded(self, fastest: Option<f64>, now: Instant) -> Self {
        let left = self.at.map_or(1.0, |at| (-(now - at).div_duration_f64(DECAY)).exp());
        let latency = self.latency.zip(fastest).map(|(own, best)| best + (own - best) * left);
        Self { latency, failures: self.failures * left, at: Some(now), ..self }
    }

    pub(super) fn record(
        &mut self,
        failed: bool,
        took: Option<Duration>,
        fastest: Option<f64>,
        now: Instant,
    ) {
        *self = self.faded(fastest, now);
        self.failures += (f64::from(u8::from(failed)) - self.failures) * FAILURE_WEIGHT;
        self.has_just_failed = failed;
        if let Some(took) = took {
            let took = took.as_secs_f64().max(1e-3);
            let average = self.latency.or(fastest).unwrap_or(took);
            self.latency =
                Some(average + (took.min(average * MAX_OUTLIER) - average) * LATENCY_WEIGHT);
        }
    }

    /// The share of its recent requests that have failed, and the cost of one more.
    pub(super) fn rate(self, fastest: Option<f64>, now: Instant) -> (f64, f64) {
        let Self { in_flight, latency, failures, .. } = self.faded(fastest, now);
        let slowness = latency.zip(fastest).map_or(1.0, |(own, best)| own / best)
            * (1.0 + FAILURE_PENALTY * failures);
        (failures, (in_flight + 1) as f64 * if slowness < TOLERANCE { 1.0 } else { slowness })
    }
}

#[test]
fn cost_follows_latency_failures_and_load_and_fades() {
    let (now, fastest) = (Instant::now(), Some(0.1));
    // Successes by their milliseconds, failures, requests in flight, idle seconds, and the cost.
    for (successes, failures, in_flight, idle, cost) in [
        (&[][..], 0, 0, 0, 1.0),
        (&[100], 0, 2, 0, 3.0),
        (&[180; 50], 0, 0, 0, 1.0),
        (&[100], 1, 0, 0, 1.0),
        (&[100], 2, 0, 0, 2.5),
        (&[100], 16, 0, 0, 8.7),
        (&[100], 16, 0, 5, 3.8),
        (&[100, 60_000], 0, 0, 0, 4.0),
        (&[2000; 50], 0, 1, 0, 40.0),
        (&[2000; 50], 0, 0, 5, 8.0),
        (&[2000; 50], 0, 0, 15, 1.0),
    ] {
        let mut load = Load { in_flight, ..Load::default() };
        successes
            .iter()
            .for_each(|&ms| load.record(false, Some(Duration::from_millis(ms)), fastest, now));
        (0..failures).for_each(|_| load.record(true, None, fastest, now));
        let (_, found) = load.rate(fastest, now + Duration::from_secs(idle));
        assert!((found - cost).abs() < 0.06, "{found} for {cost}");
    }
}
