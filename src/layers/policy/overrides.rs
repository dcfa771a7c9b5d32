use super::{Budget, Covers, Settings, setters};
use http::Extensions;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

type Change = Arc<dyn Fn(&mut Settings) + Send + Sync>;

/// A request extension that changes settings for one call.
///
/// Every setting that it does not name comes from the policy or preset.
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
    /// Creates overrides that change nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces the budget with a longer or a shorter one. A [`Deadline`](crate::Deadline) that the
    /// request inherits still applies.
    pub fn budget(mut self, budget: Duration) -> Self {
        self.budget = Some(budget);
        self
    }

    /// Ends the budget at the response head, so that a long response body can outlive it.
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

    /// `budget` as a request's overrides change it.
    #[inline]
    pub(crate) fn peek_budget(request: &Extensions, budget: Budget) -> Budget {
        request.get().map_or(budget, |overrides: &Self| Budget {
            limit: overrides.budget.unwrap_or(budget.limit),
            covers: overrides.covers.unwrap_or(budget.covers),
        })
    }

    /// As [`peek_budget`](Self::peek_budget), but uses the change up, so that only the outermost
    /// budget gets it.
    #[inline]
    pub(crate) fn take_budget(request: &mut Extensions, budget: Budget) -> Budget {
        let budget = Self::peek_budget(request, budget);
        if let Some(overrides) = request.get_mut::<Self>() {
            (overrides.budget, overrides.covers) = (None, None);
        }
        budget
    }
}

impl fmt::Debug for Overrides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Overrides").field("budget", &self.budget).finish_non_exhaustive()
    }
}
