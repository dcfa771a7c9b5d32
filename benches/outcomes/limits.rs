//! Rate limits of every kind.

use super::load::Load;
use super::provider::{Form, Provider};
use super::server::{Config, Fault, Sizes};

pub struct Limit {
    pub kind: &'static str,
    pub config: Config,
    pub load: Load,
}

pub const KINDS: [&str; 8] = [
    "token bucket",
    "token bucket, Retry-After",
    "fixed window",
    "cap on concurrency",
    "bucket shared by 8 clients",
    "limit rises or falls midway",
    "drawn at random",
    "tokens, drawn at random",
];

const fn bucket(rate: f64, burst: f64, latency: f64) -> Config {
    Config::new(Fault::Bucket { rate, burst }, latency)
}

const fn window(requests: f64, seconds: f64, latency: f64) -> Config {
    Config::new(Fault::Window { requests, seconds }, latency)
}

const fn cap(slots: f64, latency: f64) -> Config {
    Config::new(Fault::Cap(slots), latency)
}

/// Each server, with the calls and workers that drain against it.
pub fn limits() -> Vec<Limit> {
    let buckets = [
        (bucket(1.0, 5.0, 2.0), 2000, 100),
        (bucket(10.0, 10.0, 0.5), 2000, 200),
        (bucket(20.0, 200.0, 0.2), 3000, 150),
        (bucket(50.0, 50.0, 0.1), 3000, 200),
        (bucket(100.0, 20.0, 0.05), 5000, 100),
        (bucket(100.0, 100.0, 1.0), 5000, 200),
        (bucket(300.0, 300.0, 0.02), 9000, 160),
        (bucket(1000.0, 1000.0, 0.05), 20_000, 200),
    ];
    let windows = [
        (window(60.0, 60.0, 1.0), 2000, 100),
        (window(600.0, 60.0, 0.3), 6000, 200),
        (window(50.0, 1.0, 0.1), 3000, 200),
        (window(500.0, 10.0, 0.1), 5000, 150),
        (window(1000.0, 1.0, 0.02), 20_000, 200),
    ];
    let caps = [
        (cap(1.0, 0.1), 2000, 100),
        (cap(4.0, 2.0), 2000, 100),
        (cap(16.0, 0.2), 3000, 200),
        (cap(50.0, 0.1), 9000, 200),
        (cap(64.0, 5.0), 3000, 150),
    ];
    let changing = [buckets[3], buckets[4], windows[2], caps[2]].into_iter().flat_map(
        |(config, calls, workers)| {
            [0.25, 3.0]
                .map(|factor| (Config { change: (20.0, factor), ..config }, calls * 2, workers))
        },
    );
    let hinted =
        |(config, calls, workers): (Config, usize, usize)| (config.hinted(), calls, workers);
    let both = |case| [case, hinted(case)];

    let mut limits = Vec::new();
    let mut add = |kind: usize, clients, cases: Vec<(Config, usize, usize)>| {
        limits.extend(cases.into_iter().map(|(config, calls, workers)| Limit {
            kind: KINDS[kind],
            config,
            load: Load::Drain { calls, workers, clients },
        }));
    };
    add(0, 1, buckets.into());
    add(1, 1, buckets.map(hinted).into());
    add(2, 1, windows.map(both).concat());
    add(3, 1, caps.map(both).concat());
    add(4, 8, [1, 3, 4, 6].map(|n| both((buckets[n].0, buckets[n].1.max(4000), 160))).concat());
    add(5, 1, changing.flat_map(both).collect());
    limits
}

/// Servers drawn at random. Each batch takes one to five minutes at best, or has 2,000 calls.
pub fn drawn(seed: u64) -> Vec<Limit> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut between = |low: f64, high: f64| low * (high / low).powf(rng.f64());
    let limit = |n: usize| {
        let (rate, workers) = (between(1.0, 1000.0), between(100.0, 200.0));
        let latency = between(0.02, (0.5 * workers / rate).min(5.0));
        let seconds = [1.0, 10.0, 60.0][n / 8 % 3];
        let config = match n % 4 {
            0 => window((rate * seconds).ceil(), seconds, latency),
            1 => cap((rate * latency).ceil(), latency),
            _ => bucket(rate, (rate * between(0.2, 10.0)).max(2.0), latency),
        };
        let config = Config { hint: n % 8 >= 4, network: between(0.001, 0.02), ..config };
        let calls = (rate * between(60.0, 300.0)).clamp(2000.0, 60_000.0) as usize;
        let load = Load::Drain {
            calls,
            workers: workers as usize,
            clients: if n % 4 == 3 { 8 } else { 1 },
        };
        Limit { kind: KINDS[6], config, load }
    };
    (0..48).map(limit).collect()
}

/// What makes a provider's limit harder to keep to.
pub const CONDITIONS: [&str; 6] = [
    "mixed sizes",
    "shifting sizes",
    "slow calls",
    "low tier",
    "estimates off by 30%",
    "another client",
];

/// Each form under each condition, with limits drawn at random. A batch takes 10 to 30 minutes.
pub fn providers(forms: &[Form], seed: u64) -> Vec<Limit> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut between = |low: f64, high: f64| low * (high / low).powf(rng.f64());
    let cases = forms.iter().flat_map(|&form| CONDITIONS.map(|kind| (form, kind)));
    let limit = |(form, kind)| {
        let tokens = if kind == "low tier" { between(3e4, 6e4) } else { between(2e5, 2e6) }.round();
        // The average request has 4,000 tokens, and either limit may be the tighter.
        let requests = (tokens / 4000.0 * between(0.7, 4.0)).round();
        let mut provider = match form {
            Form::GitHub | Form::Ietf => Provider::new(form, requests, f64::INFINITY),
            _ => Provider::new(form, requests, tokens),
        };
        let (mut sizes, mut latency) = (Sizes::Mixed, between(0.2, 3.0));
        match kind {
            "shifting sizes" => sizes = Sizes::Shifting,
            "slow calls" => latency = between(15.0, 30.0),
            "estimates off by 30%" => {
                provider.error = if between(1.0, 4.0) < 2.0 { 0.7 } else { 1.3 }
            }
            "another client" => provider.foreign = between(0.2, 0.5),
            _ => {}
        }
        let a_minute = requests.min(provider.tokens / 4000.0);
        let workers = (a_minute * latency / 30.0).max(between(32.0, 128.0)) as usize;
        let config = Config {
            sizes,
            network: between(0.002, 0.02),
            ..Config::new(Fault::Provider(provider), latency)
        };
        let calls = (a_minute * between(10.0, 30.0)).max(300.0) as usize;
        Limit { kind, config: config.hinted(), load: Load::Drain { calls, workers, clients: 1 } }
    };
    cases.map(limit).collect()
}

pub const ANNOUNCING: [Form; 7] = [
    Form::OpenAi,
    Form::Azure,
    Form::Anthropic,
    Form::Groq,
    Form::Mistral,
    Form::GitHub,
    Form::Ietf,
];

/// Servers whose refusals mislead a throttle, each with its settings drawn at random.
pub fn misleading(seed: u64) -> Vec<Limit> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut between = |low: f64, high: f64| low * (high / low).powf(rng.f64());
    let limit = |n: usize| {
        let (kind, latency) = (MISLEADING[n % MISLEADING.len()], between(0.2, 2.0));
        let base = Config {
            hint: (n / MISLEADING.len()) % 2 == 1,
            ..Config::new(Fault::Nothing, latency)
        };
        let noisy = |share| Config { noise: (share, f64::MAX, 429), ..base };
        let config = match n % MISLEADING.len() {
            0 => Config { noise_hint: 10.0, ..noisy(0.25).hinted() },
            1 => noisy(between(0.1, 0.8).min(0.7)),
            2 => Config { noise_cycle: (10.0, 30.0), ..noisy(0.5) },
            3 => Config {
                fault: Fault::Bucket { rate: 35.0, burst: between(5.0, 35.0) },
                change: (between(5.0, 60.0), 1.0 / 7.0),
                alternates: true,
                ..base
            },
            4 => Config { poison: (250, base.hint.then_some(between(1.0, 20.0) as u64)), ..base },
            _ => Config {
                fault: Fault::Bucket { rate: 40.0, burst: 40.0 },
                ..noisy(between(0.01, 0.3))
            },
        };
        Limit { kind, config, load: Load::Drain { calls: 10_000, workers: 200, clients: 1 } }
    };
    (0..36).map(limit).collect()
}

pub const MISLEADING: [&str; 6] = [
    "a quarter refused, with a hint of 10 s",
    "a steady share refused",
    "half refused for 10 s in every 30",
    "a limit that alternates between 35 and 5",
    "one item in 250 always refused",
    "a real limit and a share refused",
];
