//! The policies that a careful user would write for the peers.

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use std::sync::Arc;
use std::time::Duration;
use tower::retry::budget::{Budget, TpsBudget};

pub type Req = Request<Full<Bytes>>;

/// The usual SDK policy: 500 ms doubling to 8 s, less up to 25%, and `Retry-After` obeyed.
#[derive(Clone)]
pub struct SdkPolicy {
    pub attempts: u32,
    pub budget: Option<Arc<TpsBudget>>,
    pub retries: u32,
}

impl SdkPolicy {
    pub fn new(attempts: u32) -> Self {
        Self { attempts, budget: None, retries: 0 }
    }
}

pub fn is_transient<B>(response: &Response<B>) -> bool {
    matches!(response.status().as_u16(), 408 | 429 | 500..)
}

pub fn retry_after<B>(response: &Response<B>) -> Option<Duration> {
    let number = |name| response.headers().get(name)?.to_str().ok()?.parse::<f64>().ok();
    let seconds = number("retry-after-ms").map(|millis| millis / 1000.0).or(number("retry-after"));
    seconds.map(Duration::from_secs_f64)
}

impl<B, E> tower::retry::Policy<Req, Response<B>, E> for SdkPolicy {
    type Future = tokio::time::Sleep;

    fn retry(&mut self, _: &mut Req, result: &mut Result<Response<B>, E>) -> Option<Self::Future> {
        if result.as_ref().is_ok_and(|response| !is_transient(response)) {
            self.budget.iter().for_each(|budget| budget.deposit());
            return None;
        }
        self.retries += 1;
        if self.retries >= self.attempts || self.budget.as_ref().is_some_and(|b| !b.withdraw()) {
            return None;
        }
        let backoff =
            (0.25 * f64::from(self.retries).exp2()).min(8.0) * (1.0 - fastrand::f64() / 4.0);
        let hint = result.as_ref().ok().and_then(retry_after);
        Some(tokio::time::sleep(hint.unwrap_or(Duration::from_secs_f64(backoff))))
    }

    fn clone_request(&mut self, request: &Req) -> Option<Req> {
        Some(request.clone())
    }
}
