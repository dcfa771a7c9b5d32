//! The targets of `benches/outcomes`, on other seeds. All time is simulated.
#![allow(dead_code, reason = "the benchmark uses the rest")]

#[path = "../benches/outcomes/aws.rs"]
mod aws;
#[path = "../benches/outcomes/clients.rs"]
mod clients;
#[path = "../benches/outcomes/limits.rs"]
mod limits;
#[path = "../benches/outcomes/load.rs"]
mod load;
#[path = "../benches/support/peers.rs"]
mod peers;
#[path = "../benches/outcomes/provider.rs"]
mod provider;
#[path = "../benches/outcomes/replicas.rs"]
mod replicas;
#[path = "../benches/outcomes/scenarios.rs"]
mod scenarios;
#[path = "../benches/outcomes/server.rs"]
mod server;

use clients::Client;
use load::{Load, Run, run};
use provider::{Form, Provider};
use server::{Config, Fault, Server, Sizes, wait};
use std::time::Duration;
use tower_backstop::{Throttle, preset};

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
fn announced_limits_are_kept_to_in_every_form() {
    for ((form, error), foreign) in limits::ANNOUNCING
        .into_iter()
        .zip([1.3, 1.0, 0.7, 1.0, 1.3, 1.0, 1.0])
        .zip([0.0, 0.3].into_iter().cycle())
    {
        let tokens = if matches!(form, Form::GitHub | Form::Ietf) { f64::INFINITY } else { 4e5 };
        let provider = Provider { error, foreign, ..Provider::new(form, 200.0, tokens) };
        let config =
            Config { sizes: Sizes::Mixed, ..Config::new(Fault::Provider(provider), 2.0).hinted() };
        let [ours, ideal] =
            [Client::Batch, Client::Oracle].map(|client| run(client, config, drain(1200, 32), 1));
        let (refusals, time) = (ours.refusals_per_call(), ours.seconds / ideal.seconds);
        assert!(
            ours.lost() == 0 && refusals <= 0.02 && time <= 1.10,
            "{form:?}: {refusals}, {time}"
        );
    }
}

fn drain(calls: usize, workers: usize) -> Load {
    Load::Drain { calls, workers, clients: 1 }
}

/// Checks that the throttle loses no more than chance does, and takes at most `factor` times as long
/// as no throttle, plus `extra` seconds.
fn no_harm(config: Config, load: Load, seed: u64, factor: f64, extra: f64) {
    let [ours, unthrottled] =
        [Client::Batch, Client::Unthrottled].map(|client| run(client, config, load, seed));
    let lost = |run: &Run| {
        run.calls.iter().filter(|call| !call.ok && !config.is_poison(call.item)).count()
    };
    let (time, allowed) = (ours.finish(&config), unthrottled.finish(&config));
    println!(
        "seed {seed}: {time:.0} s, and {allowed:.0} s with no throttle, which lost {}",
        lost(&unthrottled)
    );
    let expected = ours.calls.len() as f64 * config.noise.0.powi(20);
    let chance = (expected + 4.0 * expected.sqrt()).round() as usize;
    // The throttle waits out a server that refuses everything. Without it, each worker loses a call or two.
    let (chance, comparable) =
        if config.noise.0 == 1.0 { (0, ours.calls.len() / 20) } else { (chance, chance) };
    assert!(lost(&ours) <= chance, "seed {seed}: {} lost, {config:?}", lost(&ours));
    // A batch that loses calls has done less, so its time is no measure.
    assert!(
        lost(&unthrottled) > comparable || time <= factor * allowed + extra,
        "seed {seed}: {time} s against {allowed} s, {config:?}, {load:?}"
    );
}

#[test]
fn a_token_limit_loses_no_item_of_any_size() {
    for form in [Form::OpenAi, Form::SilentBucket] {
        let fault = Fault::Provider(Provider::new(form, 1e4, 1e6));
        let config = Config { sizes: Sizes::Mixed, ..Config::new(fault, 0.5).hinted() };
        let run = run(Client::Batch, config, drain(5000, 32), 1);
        assert!(run.lost() == 0 && run.refusals_per_call() <= 0.08, "{form:?}: {}", run.refusals);
    }
}

#[test]
fn refusals_that_slowing_down_cannot_cure_do_no_harm() {
    let healthy = Config::new(Fault::Nothing, 1.0);
    for noise in [(0.7, 300.0, 529), (0.7, 300.0, 429), (0.1, f64::MAX, 429)] {
        for config in [healthy, healthy.hinted()] {
            no_harm(Config { noise, ..config }, drain(20_000, 100), 1, 1.5, 0.0);
        }
    }
    for share in [0.01, 0.3] {
        no_harm(
            Config { noise: (share, f64::MAX, 429), ..healthy },
            drain(20_000, 100),
            1,
            1.5,
            0.0,
        );
    }
}

#[test]
fn occasional_hinted_refusals_do_not_hide_the_real_limit() {
    for fault in [Fault::Nothing, Fault::Cap(30.0), Fault::Bucket { rate: 40.0, burst: 40.0 }] {
        for share in [0.002, 0.01, 0.03] {
            let config =
                Config { noise: (share, f64::MAX, 429), ..Config::new(fault, 0.5).hinted() };
            no_harm(config, drain(10_000, 100), 1, 1.5, 0.0);
        }
    }
}

#[test]
fn clients_that_share_a_limit_do_not_take_each_other_for_noise() {
    // The slower the limit, the fewer calls there are between one probe for a higher rate and the next.
    for (rate, most) in [(1.0, 1.5), (2.0, 1.0), (10.0, 0.2), (50.0, 0.2), (300.0, 0.2)] {
        let bucket = Config::new(Fault::Bucket { rate, burst: rate.max(2.0) }, 0.1);
        for config in [bucket, bucket.hinted()] {
            let load = Load::Drain { calls: 4000, workers: 160, clients: 8 };
            let run = run(Client::Batch, config, load, 1);
            let (lost, refusals) = (run.lost(), run.refusals_per_call());
            assert!(lost == 0 && refusals <= most, "{config:?}: {lost} lost, {refusals}");
        }
    }
}

#[test]
fn a_token_limit_is_not_taken_for_noise_because_it_accepts_small_requests() {
    for limit in (1..9).flat_map(|seed| limits::providers(&[Form::SilentBucket], seed)) {
        let run = run(Client::Batch, limit.config, limit.load, 1);
        let (lost, refusals) = (run.lost(), run.refusals_per_call());
        assert!(lost == 0 && refusals <= 0.4, "{:?}: {lost} lost, {refusals}", limit.config);
    }
}

#[test]
fn an_item_that_is_always_refused_does_no_harm() {
    let healthy = Config::new(Fault::Nothing, 1.0);
    no_harm(Config { poison: (10_000, Some(60)), ..healthy }, drain(10_000, 100), 1, 1.25, 120.0);
    no_harm(Config { poison: (100, None), ..healthy }, drain(10_000, 200), 1, 1.5, 0.0);
}

#[test]
fn misleading_refusals_cost_at_most_twice_the_time() {
    for limit in &limits::misleading(1)[..12] {
        // A limit that rises for only seconds at a time is not found in time to be used.
        let factor = if limit.config.alternates { 4.5 } else { 2.0 };
        no_harm(limit.config, limit.load, 1, factor, 30.0);
    }
}

/// `CASES` sets how many mixtures run.
#[test]
fn random_mixtures_of_faults_do_no_harm() {
    let cases = std::env::var("CASES").map_or(12, |cases| cases.parse().unwrap());
    // These three put hinted refusals on top of a cap on concurrency.
    for seed in (0..cases).chain([13, 184, 298]) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (rate, workers) = (5.0 + 100.0 * rng.f64(), rng.usize(16..128));
        let provider = Provider::new(Form::OpenAi, 60.0 * rate, 1e9);
        let fault = rng.choice([
            Fault::Nothing,
            Fault::Bucket { rate, burst: rate },
            Fault::Cap((workers / 2) as f64),
            Fault::Provider(provider),
        ]);
        let config = Config {
            hint: rng.bool(),
            noise: rng
                .choice([
                    (0.0, 0.0, 429),
                    (0.1, f64::MAX, 429),
                    (0.7, 100.0, 529),
                    (1.0, 30.0, 529),
                ])
                .unwrap(),
            poison: rng.choice([(usize::MAX, None), (1000, None), (5000, Some(20))]).unwrap(),
            ..Config::new(fault.unwrap(), 0.2 + rng.f64())
        };
        // Telling noise from a limit can take a few minutes, when it begins with the first requests.
        let extra = 180.0 + 2.0 * config.poison.1.unwrap_or(0) as f64;
        no_harm(config, drain(5000, workers), seed, 1.5, extra);
    }
}

/// The 99th percentile of users' calls beside a batch, in seconds, and when that batch ended.
async fn users_beside_a_batch(config: Config, throttle: Throttle, items: usize) -> (f64, f64) {
    let server = Server::new(config);
    let request = || http::Request::get("http://server/").body(String::new()).unwrap();
    let bulk = preset::batch().throttle(throttle.clone()).service(server.clone());
    let worker = |_| async {
        for _ in 0..items / 64 {
            assert_eq!(bulk.request(request()).await.unwrap().status(), 200);
        }
        server.now()
    };
    let chat =
        preset::llm().budget(Duration::from_secs(3)).throttle(throttle).service(server.clone());
    let user = async |second| {
        wait(f64::from(second) + fastrand::f64()).await;
        let started = server.now();
        assert_eq!(chat.request(request()).await.unwrap().status(), 200);
        server.now() - started
    };
    let (ends, mut times) = tokio::join!(
        futures_util::future::join_all((0..64).map(worker)),
        futures_util::future::join_all((5..295).map(user))
    );
    times.sort_by(f64::total_cmp);
    (times[times.len() * 99 / 100], ends.into_iter().fold(0.0, f64::max))
}

#[tokio::test(start_paused = true)]
async fn users_are_served_beside_a_batch() {
    fastrand::seed(1);
    let bucket = Config::new(Fault::Bucket { rate: 50.0, burst: 50.0 }, 0.5);
    let announced = Config::new(Fault::Provider(Provider::new(Form::OpenAi, 3000.0, 1e9)), 0.5);
    let (unloaded, _) = users_beside_a_batch(bucket, Throttle::new(), 0).await;
    for (config, throttle, burst) in [
        (bucket, Throttle::new().rate(50.0), 50.0),
        (bucket.hinted(), Throttle::new().rate(50.0), 50.0),
        (bucket.hinted(), Throttle::new(), 50.0),
        (announced.hinted(), Throttle::new(), 3000.0),
    ] {
        let (p99, end) = users_beside_a_batch(config, throttle, 19_200).await;
        let time = end / ((19_200.0 + 290.0 - burst) / 50.0);
        assert!(p99 <= 1.25 * unloaded && time <= 1.08, "{config:?}: {p99}, {time}");
    }
}

#[test]
fn a_bad_replica_costs_no_call_is_avoided_and_gets_its_share_back() {
    use replicas::{Router, TIMEOUT, TROUBLES, Trouble, all_bad, one_bad};
    for router in [Router::Balanced, Router::Ordered] {
        for trouble in TROUBLES {
            let most = match (router, trouble) {
                (Router::Ordered, Trouble::Hangs) => 100.0 * TIMEOUT.as_secs_f64() / 30.0 + 1.0,
                // An ordered list keeps to an endpoint that works.
                (Router::Ordered, Trouble::Slow) => 100.1,
                (_, Trouble::Flaky) => 15.0,
                _ => 1.0,
            };
            let run = one_bad(router, trouble, 1);
            assert!(
                run.served == 100.0
                    && run.sent_to_it <= most
                    && run.back_after.is_some_and(|after| after <= 30),
                "{router:?} {trouble:?} {run:?}"
            );
        }
        let (extra, back_after) = all_bad(router, 1);
        assert!(extra <= 2.4 && back_after <= 2.0, "{router:?} {extra} {back_after}");
    }
}
