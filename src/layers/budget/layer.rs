use super::TimeoutBudget;
use crate::layers::policy::{Budget, Covers};
use std::time::Duration;
use tower::Layer;

/// Limits the time that a whole call may take, including its retries and its response body.
///
/// Tower's `Timeout` starts only once the service is ready, ends at the response head, and is
/// invisible to the layers beneath it. This layer covers the whole call, and passes a
/// [`Deadline`](crate::Deadline) down, so that a [`RetryLayer`](crate::RetryLayer) never waits for
/// a retry that it has no time to make. You can also use it by itself.
///
/// ```
/// # use std::time::Duration;
/// # use tower::ServiceBuilder;
/// # use tower_backstop::{RetryLayer, TimeoutBudgetLayer};
/// let layers = ServiceBuilder::new()
///     .layer(TimeoutBudgetLayer::new(Duration::from_secs(30)))
///     .layer(RetryLayer::default())
///     .concurrency_limit(64);
/// ```
///
/// The service always reports ready, and waits for the inner service during the call. Put limiters
/// and load shedding beneath it. See [Time limits](crate::guide::time_limits) for the details.
#[derive(Clone, Copy, Debug)]
pub struct TimeoutBudgetLayer {
    budget: Budget,
}

impl TimeoutBudgetLayer {
    /// Creates a layer that allows each call `budget`. Use `Duration::MAX` for no limit. With a
    /// budget of zero, nothing is sent.
    pub const fn new(budget: Duration) -> Self {
        Self { budget: Budget::new(budget) }
    }

    /// Ends the budget at the response head, so that a long response body can outlive it.
    #[must_use]
    pub const fn until_head(mut self) -> Self {
        self.budget.covers = Covers::Head;
        self
    }
}

impl<S> Layer<S> for TimeoutBudgetLayer {
    type Service = TimeoutBudget<S>;

    fn layer(&self, inner: S) -> TimeoutBudget<S> {
        TimeoutBudget { inner, budget: self.budget }
    }
}
