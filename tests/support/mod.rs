//! Scripted services for the paused clock, and faulty servers on loopback.
#![allow(dead_code, reason = "each test program uses a part")]

mod body;
pub mod endpoints;
pub mod grpc;
pub mod limited;
mod mock;
pub mod net;

pub use body::*;
pub use mock::*;

use http::{Request, Response};
use std::time::Duration;
use tower::Layer;
use tower_backstop::{
    Attempts, Error, RetryLayer, RetryPolicy, Stack, StopReason, TimeoutBudgetLayer,
};

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The default policy with no jitter, so that times are exact.
pub fn exact() -> RetryPolicy {
    RetryPolicy::default().jitter(0.0)
}

/// The default policy with delays too short to slow a test on the real clock.
pub fn quick() -> RetryPolicy {
    RetryPolicy::default().max_backoff(ms(10))
}

pub fn stack<S>(budget: Duration, policy: RetryPolicy, inner: S) -> Stack<S> {
    TimeoutBudgetLayer::new(budget).layer(RetryLayer::new(policy).layer(inner))
}

/// A request from a line such as `POST /items`. A bare path is on `http://server`.
pub fn request(line: &str) -> Request<String> {
    let (method, uri) = line.split_once(' ').unwrap();
    let origin = if uri.starts_with('/') { "http://server" } else { "" };
    let body = if matches!(method, "POST" | "PUT" | "PATCH") { "payload" } else { "" };
    Request::builder().method(method).uri(format!("{origin}{uri}")).body(body.into()).unwrap()
}

pub fn get() -> Request<String> {
    request("GET /")
}

pub fn post() -> Request<String> {
    request("POST /")
}

pub trait RequestExt {
    fn with(self, extension: impl Clone + Send + Sync + 'static) -> Self;
    fn header(self, name: &'static str, value: &str) -> Self;
}

impl<B> RequestExt for Request<B> {
    fn with(mut self, extension: impl Clone + Send + Sync + 'static) -> Self {
        self.extensions_mut().insert(extension);
        self
    }

    fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers_mut().append(name, value.parse().unwrap());
        self
    }
}

pub fn attempts<B>(outcome: &Result<Response<B>, Error>) -> Attempts {
    match outcome {
        Ok(response) => *response.extensions().get().unwrap(),
        Err(error) => error.attempts(),
    }
}

/// Requests sent, and why retrying stopped.
pub fn tally<B>(outcome: &Result<Response<B>, Error>) -> (u32, StopReason) {
    (attempts(outcome).count(), attempts(outcome).stop_reason())
}

/// The message of the panic that `f` ends in.
pub fn refusal<T>(f: impl FnOnce() -> T) -> String {
    let panic = std::panic::catch_unwind(std::panic::AssertUnwindSafe(f)).err().expect("refused");
    panic
        .downcast_ref::<&str>()
        .map_or_else(|| panic.downcast_ref::<String>().unwrap().clone(), |s| s.to_string())
}
