//! The faults other than rate limits, each with what is measured and what must be reached.

use super::clients::Client::{self, *};
use super::load::{Load, Run};
use super::server::{Config, Fault};
use std::ops::RangeInclusive;

pub struct Scenario {
    pub name: &'static str,
    pub unit: &'static str,
    pub config: Config,
    pub load: Load,
    /// Ours is the first.
    pub clients: &'static [Client],
    pub measure: fn(&Run) -> f64,
    pub target: RangeInclusive<f64>,
}

const RETRYING: &[Client] = &[Retry, Sdk, SdkBudget, SdkUnlimited, Backon(3)];
const HEDGING: &[Client] = &[Hedge, TowerHedge, Bare];

pub fn scenarios() -> Vec<Scenario> {
    let outage = (
        Config::new(Fault::Down { from: 10.0, until: 30.0 }, 0.05),
        Load::Steady { rate: 300.0, seconds: 45.0 },
    );
    let blip = (Config::new(Fault::Down { from: 0.0, until: 0.25 }, 0.05), Load::AtOnce(1000));
    let flaky =
        (Config::new(Fault::Flaky(0.3), 0.05), Load::Steady { rate: 300.0, seconds: 200.0 });
    let steady = Load::Steady { rate: 200.0, seconds: 100.0 };
    let stragglers = (Config::new(Fault::Slow { from: 0.0, share: 0.025 }, 0.05), steady);
    let all_slow = (
        Config::new(Fault::Slow { from: 30.0, share: 1.0 }, 0.05),
        Load::Steady { rate: 200.0, seconds: 40.0 },
    );

    let scenario = |name, unit, (config, load), clients, measure, target| Scenario {
        name,
        unit,
        config,
        load,
        clients,
        measure,
        target,
    };
    vec![
        scenario(
            "20 s outage: extra requests during it",
            "%",
            outage,
            RETRYING,
            (|run| run.extra(10.0..30.0)) as fn(&Run) -> f64,
            0.0..=5.0,
        ),
        scenario(
            "20 s outage: success once it ends",
            "%",
            outage,
            RETRYING,
            |run| run.success(30.0),
            100.0..=100.0,
        ),
        scenario(
            "1,000 calls meet a blip: success",
            "%",
            blip,
            RETRYING,
            |run| run.success(0.0),
            99.0..=100.0,
        ),
        scenario(
            "30% fail at random: success",
            "%",
            flaky,
            RETRYING,
            |run| run.success(0.0),
            97.0..=100.0,
        ),
        scenario(
            "2.5% of reads are slow: p99 over median",
            "x",
            stragglers,
            HEDGING,
            |run| run.tail(10.0),
            0.0..=3.0,
        ),
        scenario(
            "2.5% of reads are slow: extra load",
            "%",
            stragglers,
            HEDGING,
            |run| run.extra(0.0..200.0),
            0.0..=5.0,
        ),
        scenario(
            "Every read turns slow: extra load",
            "%",
            all_slow,
            HEDGING,
            |run| run.extra(30.0..200.0),
            0.0..=10.0,
        ),
    ]
}
