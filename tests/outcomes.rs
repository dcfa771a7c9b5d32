//! The targets of `benches/outcomes`, on other seeds. All time is simulated.
#![allow(dead_code, reason = "the benchmark uses the rest")]

#[path = "../benches/outcomes/clients.rs"]
mod clients;
#[path = "../benches/outcomes/limits.rs"]
mod limits;
#[path = "../benches/outcomes/load.rs"]
mod load;
#[path = "../benches/support/peers.rs"]
mod peers;
#[path = "../benches/outcomes/scenarios.rs"]
mod scenarios;
#[path = "../benches/outcomes/server.rs"]
mod server;

use clients::Client;
use load::{Load, run};
use server::{Config, Fault};

#[test]
fn the_quota_and_the_hedge_reach_their_targets() {
    for scenario in scenarios::scenarios() {
        let figure =
            (scenario.measure)(&run(scenario.clients[0], scenario.config, scenario.load, 1));
        assert!(scenario.target.contains(&figure), "{}: {figure}", scenario.name);
    }
}

#[test]
fn a_blip_costs_no_call_however_slow_the_server_answers() {
    let blip = Config::new(Fault::Down { from: 0.0, until: 0.25 }, 0.4);
    assert_eq!(run(Client::Retry, blip, Load::AtOnce(1000), 1).lost(), 0);
}

#[test]
fn a_batch_keeps_pace_with_each_kind_of_limit() {
    let bucket = Config::new(Fault::Bucket { rate: 50.0, burst: 50.0 }, 0.1);
    let window = Config::new(Fault::Window { requests: 500.0, seconds: 10.0 }, 0.1);
    let cap = Config::new(Fault::Cap(16.0), 0.2);
    for (config, clients) in [
        (bucket, 1),
        (bucket.hinted(), 1),
        (bucket.hinted(), 8),
        (Config::new(Fault::Bucket { rate: 1.0, burst: 5.0 }, 2.0), 1),
        (Config { change: (20.0, 0.25), ..bucket }, 1),
        (Config { change: (20.0, 3.0), ..bucket }, 1),
        (window, 1),
        (window.hinted(), 1),
        (cap, 1),
        (Config { change: (20.0, 3.0), ..cap }, 1),
        (Config::new(Fault::Cap(4.0), 2.0).hinted(), 1),
    ] {
        let load = Load::Drain { calls: 5000, workers: 160, clients };
        let ideal = match config.fault {
            Fault::Cap(4.0) => 5000.0 * 2.0 / 4.0,
            _ => run(Client::Oracle, config, load, 1).seconds,
        };
        let run = run(Client::Batch, config, load, 1);
        let (refusals, time) = (run.refusals_per_call(), run.seconds / ideal);
        assert!(
            run.lost() == 0 && refusals <= 0.08 && time <= 1.15,
            "{config:?}: {refusals}, {time}"
        );
    }
}

#[test]
fn refusals_that_slowing_down_cannot_cure_do_not_stall_a_batch() {
    for share in [0.1, 0.3] {
        let load = Load::Drain { calls: 10_000, workers: 160, clients: 1 };
        let run = run(Client::Batch, Config::new(Fault::Fickle(share), 1.0), load, 1);
        assert!(run.lost() == 0 && run.seconds < 1000.0, "{share}: {}", run.seconds);
    }
}
