use super::{Settings, setters};
use crate::layers::budget::{Budget, Covers};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

type Change = Arc<dyn Fn(&mut Settings) + Send + Sync>;

/// A request extension that changes settings for one call. What it does not name is inherited.
///
/// ```
/// # use std::time::Duration;
/// # use tower_backstop::Overrides;
/// let request = http::Request::get("http://localhost/report")
///     .extension(Overrides::new().max_attempts(5).budget(Duration::from_secs(300)))
///     .body(String::new());
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Overrides {
    changes: Vec<Change>,
    budget: Option<Duration>,
    covers: Option<Covers>,
}

impl Overrides {
    /// Changes nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces the budget, with a longer or a shorter one. A [`Deadline`](crate::Deadline) that
    /// the request inherits still holds.
    pub fn budget(mut self, budget: Duration) -> Self {
        self.budget = Some(budget);
        self
    }

    /// Ends the budget at the response head, so that a stream may outlive it.
    pub fn until_head(mut self) -> Self {
        self.covers = Some(Covers::Head);
        self
    }

    setters!();

    fn edit(mut self, change: impl Fn(&mut Settings) + Send + Sync + 'static) -> Self {
        self.changes.push(Arc::new(change));
        self
    }

    pub(crate) fn apply(&self, settings: &mut Arc<Settings>) {
        for change in &self.changes {
            change(Arc::make_mut(settings));
        }
    }

    pub(crate) fn budget_over(&self, inherited: Budget) -> Budget {
        Budget {
            limit: self.budget.unwrap_or(inherited.limit),
            covers: self.covers.unwrap_or(inherited.covers),
        }
    }

    pub(crate) fn take_budget(&mut self, inherited: Budget) -> Budget {
        let budget = self.budget_over(inherited);
        (self.budget, self.covers) = (None, None);
        budget
    }
}

impl fmt::Debug for Overrides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Overrides").field("budget", &self.budget).finish_non_exhaustive()
    }
}
