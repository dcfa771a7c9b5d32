//! Simulated servers. Times are in seconds on tokio's paused clock.

use super::provider::Provider;
use bytes::Bytes;
use http::{Request, Response};
use std::convert::Infallible;
use std::pin::Pin;
use std::sync::LazyLock;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::time::{Instant, sleep};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Answers 503 during this time.
    Down {
        from: f64,
        until: f64,
    },
    /// Answers 503 to this share of requests.
    Flaky(f64),
    /// From this time on, takes 50 times as long over this share of requests.
    Slow {
        from: f64,
        share: f64,
    },
    Bucket {
        rate: f64,
        burst: f64,
    },
    Window {
        requests: f64,
        seconds: f64,
    },
    Cap(f64),
    Provider(Provider),
    Nothing,
}

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub fault: Fault,
    /// Whether a 429 has `Retry-After`, in whole seconds rounded up.
    pub hint: bool,
    /// The mean time of the work. Each request takes from 0.7 to 1.3 times that.
    pub latency: f64,
    /// The time each way on the network.
    pub network: f64,
    /// From this time on, the limit is multiplied by this factor.
    pub change: (f64, f64),
    /// The change is undone after as long again, and so on.
    pub alternates: bool,
    pub sizes: Sizes,
    /// Refuses this share of requests whatever their rate, until this time, with this status.
    pub noise: (f64, f64, u16),
    /// Those refusals come for the first so many seconds in every so many.
    pub noise_cycle: (f64, f64),
    /// Their `Retry-After`, if the server gives hints.
    pub noise_hint: f64,
    /// Always refuses one item in so many, with this `Retry-After`.
    pub poison: (usize, Option<u64>),
}

/// The tokens in each request.
#[derive(Clone, Copy, Debug)]
pub enum Sizes {
    Tiny,
    /// From 20 to 8,000.
    Mixed,
    /// A thousand requests of up to 1,000, then a thousand of 4,000 to 8,000, and so on.
    Shifting,
}

impl Sizes {
    pub fn body(self, item: usize) -> Bytes {
        static BODIES: LazyLock<Vec<Bytes>> = LazyLock::new(|| {
            let body = |step: usize| {
                format!(r#"{{"model":"m","input":"{}"}}"#, "the ".repeat(14 + 63 * step))
            };
            (0..128).map(|step| body(step).into()).collect()
        });
        let steps = match self {
            Self::Tiny => 0..1,
            Self::Mixed => 0..128,
            Self::Shifting if (item / 1000).is_multiple_of(2) => 0..16,
            Self::Shifting => 64..128,
        };
        BODIES[fastrand::Rng::with_seed(item as u64).usize(steps)].clone()
    }
}

/// A request extension: which of the batch's items this is.
#[derive(Clone, Copy)]
pub struct Item(pub usize);

impl Config {
    pub const fn new(fault: Fault, latency: f64) -> Self {
        Self {
            fault,
            hint: false,
            latency,
            network: 0.002,
            change: (0.0, 1.0),
            alternates: false,
            sizes: Sizes::Tiny,
            noise_cycle: (1.0, 1.0),
            noise_hint: 1.0,
            noise: (0.0, 0.0, 429),
            poison: (usize::MAX, None),
        }
    }

    pub const fn is_poison(&self, item: usize) -> bool {
        item % self.poison.0 == self.poison.0 / 2
    }

    pub const fn hinted(self) -> Self {
        Self { hint: true, ..self }
    }
}

#[derive(Default)]
pub struct State {
    pub requests: Vec<f64>,
    pub refusals: usize,
    /// Tokens that are missing from the bucket, requests in this window, or requests at work.
    used: f64,
    /// Of a provider's limits on requests and tokens.
    quota_used: [f64; 2],
    at: f64,
}

#[derive(Clone)]
pub struct Server {
    pub config: Config,
    pub state: Arc<Mutex<State>>,
    start: Instant,
}

pub async fn wait(seconds: f64) {
    if seconds > 0.0 {
        sleep(Duration::from_secs_f64(seconds)).await;
    }
}

impl Server {
    pub fn new(config: Config) -> Self {
        Self { config, state: Arc::default(), start: Instant::now() }
    }

    pub fn now(&self) -> f64 {
        self.start.elapsed().as_secs_f64()
    }

    /// Takes from the limit, or says how long until that could succeed.
    pub fn admit(&self, bytes: usize) -> Result<(), f64> {
        let (state, now) = (&mut *self.state.lock().unwrap(), self.now());
        let (from, factor) = self.config.change;
        let phase = if self.config.alternates { now % (2.0 * from) } else { now };
        let factor = if phase >= from { factor } else { 1.0 };
        let before = std::mem::replace(&mut state.at, now);
        let (limit, wait) = match self.config.fault {
            Fault::Bucket { rate, burst } => {
                state.used = (state.used - (now - before) * rate * factor).max(0.0);
                (burst, (state.used + 1.0 - burst) / (rate * factor))
            }
            Fault::Window { requests, seconds } => {
                if (now / seconds).floor() > (before / seconds).floor() {
                    state.used = 0.0;
                }
                (requests * factor, seconds - now % seconds)
            }
            Fault::Cap(slots) => (slots * factor, self.config.latency),
            Fault::Provider(provider) => {
                return provider.admit(&mut state.quota_used, before, now, bytes);
            }
            _ => return Ok(()),
        };
        (state.used + 1.0 <= limit + 1e-9).then(|| state.used += 1.0).ok_or(wait)
    }

    /// Does the work of an admitted request, and gives its status.
    pub async fn work(&self) -> u16 {
        let (now, mut latency) = (self.now(), self.config.latency * (0.7 + 0.6 * fastrand::f64()));
        let failed = match self.config.fault {
            Fault::Down { from, until } => (from..until).contains(&now),
            Fault::Flaky(share) => fastrand::f64() < share,
            Fault::Slow { from, share } if now >= from && fastrand::f64() < share => {
                latency *= 50.0;
                false
            }
            _ => false,
        };
        wait(latency).await;
        self.release();
        if failed { 503 } else { 200 }
    }

    pub fn release(&self) {
        if let Fault::Cap(_) = self.config.fault {
            self.state.lock().unwrap().used -= 1.0;
        }
    }

    pub async fn answer(self, item: usize, bytes: usize) -> Result<Response<String>, Infallible> {
        let Config { fault, hint, network, noise, noise_cycle, noise_hint, poison, .. } =
            self.config;
        self.state.lock().unwrap().requests.push(self.now());
        wait(network).await;
        let (mut response, at) = (Response::builder(), self.now());
        let whole_seconds = |wait: f64| ("retry-after", wait.ceil().max(1.0) as u64);
        let refusal = if self.config.is_poison(item) {
            Err((429, poison.1.map(|seconds| ("retry-after", seconds))))
        } else if at < noise.1 && at % noise_cycle.1 < noise_cycle.0 && fastrand::f64() < noise.0 {
            Err((noise.2, hint.then(|| whole_seconds(noise_hint))))
        } else {
            self.admit(bytes).map_err(|wait| match fault {
                Fault::Provider(_) if hint => {
                    (429, Some(("retry-after-ms", (wait * 1000.0).ceil() as u64)))
                }
                _ => (429, hint.then(|| whole_seconds(wait))),
            })
        };
        let used = self.state.lock().unwrap().quota_used;
        if let Err((status, hint)) = refusal {
            self.state.lock().unwrap().refusals += 1;
            response = hint.into_iter().fold(response.status(status), |response, (name, value)| {
                response.header(name, value)
            });
        } else {
            response = response.status(self.work().await);
        }
        if let Fault::Provider(provider) = fault {
            response = provider.announce(response, used, at, self.now());
        }
        wait(network).await;
        Ok(response.body(String::new()).unwrap())
    }
}

impl<B: http_body::Body> tower::Service<Request<B>> for Server {
    type Response = Response<String>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Response<String>, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let item = request.extensions().get().map_or(0, |&Item(item)| item);
        Box::pin(self.clone().answer(item, request.body().size_hint().lower() as usize))
    }
}
