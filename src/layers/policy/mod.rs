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
pub(crate) use settings::{BeforeAttempt, KeyFn, Settings};

use std::sync::Arc;

/// When to try again, how often, and how long each try may take.
///
/// Each setter changes one setting and leaves the rest. Clones share one retry quota.
///
#[doc = include_str!("../../../docs/policy.md")]
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RetryPolicy {
    pub(crate) settings: Arc<Settings>,
}

impl RetryPolicy {
    /// A policy that makes one attempt. Its timeouts still apply.
    pub fn never() -> Self {
        Self::default().max_attempts(1)
    }

    pub(crate) fn edit(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }

    setters!();
}
