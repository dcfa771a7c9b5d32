//! The settings, and the plain functions that decide what follows an attempt.

mod budget;
mod outcome;
mod overrides;
mod setters;
mod settings;

pub(crate) use budget::{Budget, Covers};
pub use outcome::{Outcome, Verdict};
pub use overrides::Overrides;
pub(crate) use setters::setters;
pub(crate) use settings::{KeyFn, Settings, Values};

use std::sync::Arc;

/// The settings of a [`RetryLayer`](crate::RetryLayer): which failures are retried, how often, and
/// how long each attempt may take.
///
/// The default makes up to 3 attempts, with a delay of 500 ms that doubles, and has no timeout.
///
/// ```
/// use std::time::Duration;
/// use tower_backstop::RetryPolicy;
///
/// let policy = RetryPolicy::default().max_attempts(5).attempt_timeout(Duration::from_secs(10));
/// ```
///
/// Clones of a policy share one [retry quota](crate::guide::many_callers). See [Retry
/// policy](crate::guide::policy) for an overview of the settings.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RetryPolicy {
    pub(crate) settings: Arc<Settings>,
}

impl RetryPolicy {
    /// Creates a policy that never retries. Any timeouts that you set on it still apply.
    pub fn never() -> Self {
        Self::default().max_attempts(1)
    }

    pub(crate) fn edit(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }

    setters!();
}
