use super::TimeoutBudget;
use crate::layers::policy::{Budget, Covers};
use std::time::Duration;
use tower::Layer;

/// Gives each call one deadline, over the wait for readiness, every attempt, every delay and the
/// response body.
///
/// tower's `Timeout` starts after readiness and ends at the response head, and the layers beneath
/// it cannot see it. This layer passes a [`Deadline`](crate::Deadline) down, so that a
/// [`RetryLayer`](crate::RetryLayer) never starts a delay that it cannot finish. It also works alone.
///
/// The service reports ready at once and waits inside its future, so limiters and load shedding go
/// beneath it.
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
#[doc = include_str!("../../../docs/time-limits.md")]
#[derive(Clone, Copy, Debug)]
pub struct TimeoutBudgetLayer {
    budget: Budget,
}

impl TimeoutBudgetLayer {
    /// Allows each call `budget`. `Duration::MAX` is no limit; with zero, nothing is sent.
    pub const fn new(budget: Duration) -> Self {
        Self { budget: Budget::new(budget) }
    }

    /// Ends the budget at the response head, so that a stream may outlive it.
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
