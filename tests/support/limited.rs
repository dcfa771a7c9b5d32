//! Servers with rate limits, and workers that drain a batch against them.

use super::{Step, endpoints::Servers, endpoints::servers, request};
use futures_util::{StreamExt, stream};
use http::Request;
use std::sync::{Arc, Mutex};
use tokio::time::Instant;
use tower_backstop::Preset;

/// A token bucket, on a clock of seconds.
pub struct Bucket {
    pub size: f64,
    pub rate: f64,
    pub left: f64,
    at: f64,
}

impl Bucket {
    pub fn new(size: f64, rate: f64) -> Self {
        Self { size, rate, left: size, at: 0.0 }
    }

    pub fn take(&mut self, amount: f64, now: f64) -> bool {
        self.left = (self.left + (now - self.at) * self.rate).min(self.size);
        self.at = now;
        let fits = self.left >= amount;
        self.left -= if fits { amount } else { 0.0 };
        fits
    }
}

/// A server that has some state. `step` is given that, the item that is asked for, and the second.
pub fn stateful<S: Send + 'static>(
    state: S,
    step: impl Fn(&mut S, usize, f64) -> Step + Send + Sync + 'static,
) -> (Servers, Arc<Mutex<usize>>) {
    let (state, requests) = (Mutex::new(state), Arc::new(Mutex::new(0)));
    let count = requests.clone();
    let server = servers(move |_, request, now| {
        *count.lock().unwrap() += 1;
        step(&mut state.lock().unwrap(), request.uri().path()[1..].parse().unwrap(), now)
    });
    (server, requests)
}

pub fn item(number: usize) -> Request<String> {
    request(&format!("GET http://s0/{number}"))
}

#[derive(Debug)]
pub struct Batch {
    pub served: usize,
    pub requests: usize,
    pub seconds: f64,
}

pub async fn batch(
    preset: Preset,
    (server, requests): (Servers, Arc<Mutex<usize>>),
    workers: usize,
    items: usize,
) -> Batch {
    let (client, start) = (preset.service(server), Instant::now());
    let calls = stream::iter(0..items).map(|number| client.request(item(number)));
    let served = calls
        .buffer_unordered(workers)
        .filter(|it| std::future::ready(it.as_ref().is_ok_and(|it| it.status() == 200)));
    let served = served.count().await;
    Batch { served, requests: *requests.lock().unwrap(), seconds: start.elapsed().as_secs_f64() }
}
