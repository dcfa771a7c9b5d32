//! A lane's part of the throttle's gauges. Lanes can share a label, so each adds to them and never sets them.

use super::snapshot::{Limit, LimitSource, ThrottleSnapshot};
use crate::core::{label, sync::lock};
use metrics::{Gauge, gauge};
use std::sync::Mutex;

const SOURCES: [(LimitSource, &str); 3] = [
    (LimitSource::Configured, "configured"),
    (LimitSource::Announced, "announced"),
    (LimitSource::Learnt, "learnt"),
];
const UNITS: [&str; 5] = ["requests", "tokens", "input_tokens", "output_tokens", "in_flight"];

pub(super) struct Gauges {
    label: String,
    /// What this lane has added to each gauge.
    added: Mutex<Vec<f64>>,
}

impl Gauges {
    pub(super) fn new(label: &str) -> Self {
        Self { label: label.into(), added: Mutex::default() }
    }

    pub(super) fn record(&self, snapshot: &ThrottleSnapshot) {
        let cooldown = snapshot.cooldown.unwrap_or_default().as_secs_f64();
        let mut values =
            vec![snapshot.waiting as f64, snapshot.waiting_in_background as f64, cooldown];
        let rate = |limit: &Limit| limit.amount / limit.period.map_or(1.0, |it| it.as_secs_f64());
        for (source, _) in SOURCES {
            for unit in UNITS {
                let limits =
                    snapshot.limits.iter().filter(|it| (it.source, it.unit) == (source, unit));
                values.push(limits.map(rate).reduce(f64::min).unwrap_or(0.0));
            }
        }
        self.change_to(values);
    }

    fn change_to(&self, values: Vec<f64>) {
        let earlier = std::mem::replace(&mut *lock(&self.added), values.clone());
        for (index, (gauge, value)) in self.all().into_iter().zip(values).enumerate() {
            gauge.increment(value - earlier.get(index).unwrap_or(&0.0));
        }
    }

    fn all(&self) -> Vec<Gauge> {
        let upstream = label::bounded(&self.label);
        let waiting = |priority| gauge!("backstop_throttle_waiting", "upstream" => upstream, "priority" => priority);
        let cooldown = gauge!("backstop_throttle_cooldown_seconds", "upstream" => upstream);
        let mut all = vec![waiting("normal"), waiting("background"), cooldown];
        for (_, source) in SOURCES {
            all.extend(UNITS.map(|unit| gauge!("backstop_throttle_limit", "upstream" => upstream, "source" => source, "unit" => unit)));
        }
        all
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        let count = lock(&self.added).len();
        if count > 0 {
            self.change_to(vec![0.0; count]);
        }
    }
}
