use super::Retry;
use crate::layers::policy::RetryPolicy;
use tower::Layer;

/// Retries a request after a transient failure, if it is safe to do so.
///
/// `tower::retry` leaves the rules to you, and needs a request that can be cloned. This layer knows
/// the rules of HTTP. It can resend any body, obeys `Retry-After`, and never repeats a write that
/// may have run unless you [declare it safe](crate::guide::repeating).
///
/// ```
/// # use std::time::Duration;
/// # use tower::ServiceBuilder;
/// # use tower_backstop::{RetryLayer, RetryPolicy, TimeoutBudgetLayer};
/// let policy = RetryPolicy::default().max_attempts(5).attempt_timeout(Duration::from_secs(10));
/// let layers = ServiceBuilder::new()
///     .layer(TimeoutBudgetLayer::new(Duration::from_secs(30)))
///     .layer(RetryLayer::new(policy));
/// ```
#[derive(Clone, Debug, Default)]
pub struct RetryLayer {
    policy: RetryPolicy,
}

impl RetryLayer {
    /// Creates a layer that retries according to `policy`.
    pub fn new(policy: RetryPolicy) -> Self {
        Self { policy }
    }
}

impl<S> Layer<S> for RetryLayer {
    type Service = Retry<S>;

    fn layer(&self, inner: S) -> Retry<S> {
        Retry { inner, policy: self.policy.clone() }
    }
}
