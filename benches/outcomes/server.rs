//! Simulated servers. Times are in seconds on tokio's paused clock.

use http::{Request, Response};
use std::convert::Infallible;
use std::pin::Pin;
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
    /// Answers 429 to this share of requests, at any rate.
    Fickle(f64),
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
}

impl Config {
    pub const fn new(fault: Fault, latency: f64) -> Self {
        Self { fault, hint: false, latency, network: 0.002, change: (0.0, 1.0) }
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
    pub fn admit(&self) -> Result<(), f64> {
        let (state, now) = (&mut *self.state.lock().unwrap(), self.now());
        let factor = if now >= self.config.change.0 { self.config.change.1 } else { 1.0 };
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
            Fault::Fickle(share) if fastrand::f64() < share => return Err(0.0),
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
        if let Fault::Cap(_) = self.config.fault {
            self.state.lock().unwrap().used -= 1.0;
        }
        if failed { 503 } else { 200 }
    }

    async fn answer(self) -> Result<Response<String>, Infallible> {
        self.state.lock().unwrap().requests.push(self.now());
        wait(self.config.network).await;
        let mut response = Response::builder();
        if let Err(wait) = self.admit() {
            self.state.lock().unwrap().refusals += 1;
            response = response.status(429);
            if self.config.hint {
                response = response.header("retry-after", wait.ceil().max(1.0) as u64);
            }
        } else {
            response = response.status(self.work().await);
        }
        wait(self.config.network).await;
        Ok(response.body(String::new()).unwrap())
    }
}

impl<B> tower::Service<Request<B>> for Server {
    type Response = Response<String>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Response<String>, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<B>) -> Self::Future {
        Box::pin(self.clone().answer())
    }
}
