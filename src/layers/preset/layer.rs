use super::Backstop;
use crate::layers::policy::{Budget, Covers, RetryPolicy, Settings, setters};
use crate::layers::retry::Retry;
use std::time::Duration;
use tower::Layer;

/// A layer that combines a time budget with a retry policy.
///
/// It behaves like a [`TimeoutBudgetLayer`](crate::TimeoutBudgetLayer) over a
/// [`RetryLayer`](crate::RetryLayer), and has all of the setters of [`RetryPolicy`]. The
/// [`preset`](crate::preset) module has ready ones.
#[derive(Clone, Debug)]
#[must_use]
pub struct Preset {
    budget: Budget,
    policy: RetryPolicy,
}

impl Preset {
    /// Creates a preset from your own budget and policy.
    pub fn new(budget: Duration, policy: RetryPolicy) -> Self {
        Self { budget: Budget::new(budget), policy }
    }

    /// Wraps `inner` in this preset. This is the same as [`Layer::layer`].
    pub fn service<S>(self, inner: S) -> Backstop<S> {
        Backstop { budget: self.budget, retry: Retry { inner, policy: self.policy } }
    }

    /// Sets how long the whole call may take. Use `Duration::MAX` for no limit.
    pub fn budget(self, budget: Duration) -> Self {
        Self { budget: Budget { limit: budget, ..self.budget }, ..self }
    }

    /// Ends the budget at the response head, so that a long response body can outlive it.
    pub fn until_head(self) -> Self {
        self.covering(Covers::Head)
    }

    pub(crate) fn settings(&self) -> &Settings {
        &self.policy.settings
    }

    pub(super) fn covering(self, covers: Covers) -> Self {
        Self { budget: Budget { covers, ..self.budget }, ..self }
    }

    /// A reply that is not streamed sends nothing until it is finished, so it gets far longer.
    pub(super) fn model_timeouts(self) -> Self {
        self.attempt_timeout(Duration::from_secs(600)).idle_timeout(Duration::from_secs(600)).edit(
            |settings| {
                settings.values.stream_attempt_timeout = Some(Duration::from_secs(120));
                settings.values.stream_idle_timeout = Some(Duration::from_secs(300));
            },
        )
    }

    pub(super) fn default_attempts(self, attempts: u32) -> Self {
        self.edit(|settings| settings.values.rules.max_attempts = attempts)
    }

    pub(super) fn default_max_backoff(self, delay: Duration) -> Self {
        self.edit(|settings| settings.values.rules.backoff.default_max = delay)
    }

    setters!();

    fn edit(self, change: impl FnOnce(&mut Settings)) -> Self {
        Self { policy: self.policy.edit(change), ..self }
    }
}

impl<S> Layer<S> for Preset {
    type Service = Backstop<S>;

    fn layer(&self, inner: S) -> Backstop<S> {
        self.clone().service(inner)
    }
}
