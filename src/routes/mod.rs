//! Tables that say which routes are safe to repeat.

mod inference;
mod pattern;
mod stores;

pub use stores::VectorStore;

use crate::Repeat;
use http::Method;
use pattern::Pattern;
use std::sync::Arc;

/// A built-in table: routes, grouped by what repeating them does.
type Data = &'static [(Repeat, &'static [&'static str])];

/// A table that says, route by route, what sending a request twice would do.
///
/// A route is a method and the end of a path, so a table works under any prefix. In a path, `*`
/// stands for one segment, `*text` for a segment that ends in `text`, and `a|b` for either. Of the
/// routes that match, the longest holds, then the one with the fewest `*`, then the last added.
///
/// ```
/// # use tower_backstop::{Repeat, RetryPolicy, Routes};
/// let routes = Routes::new()
///     .with(Repeat::Read, ["POST /indexes/*/search|count"])
///     .with(Repeat::Idempotent, ["POST /indexes/*/upsert"])
///     .with(Repeat::Unsafe, ["PUT /indexes/*/rotate"]);
/// let policy = RetryPolicy::default().routes(routes).routes(Routes::inference());
/// ```
///
#[doc = include_str!("../../docs/providers.md")]
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Routes {
    routes: Arc<Vec<(Pattern, Repeat)>>,
}

impl Routes {
    /// An empty table.
    pub fn new() -> Self {
        Self::default()
    }

    /// The routes of OpenAI-compatible servers, Azure OpenAI, Anthropic, Gemini and Ollama.
    /// Stateless inference is a read; what creates a file, a job or a stored object is unsafe.
    pub fn inference() -> Self {
        Self::from_data(inference::ROUTES)
    }

    /// Adds routes, each written as `"METHOD /path"`.
    ///
    /// # Panics
    /// If a route is not of that form.
    #[track_caller]
    pub fn with(
        mut self,
        repeat: Repeat,
        routes: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        for route in routes {
            let route = route.as_ref();
            let Some(pattern) = Pattern::parse(route) else {
                panic!(
                    "route {route:?} must be a method and a path, as in \"POST /items/*/search\""
                );
            };
            Arc::make_mut(&mut self.routes).push((pattern, repeat));
        }
        self
    }

    /// What the table says of a request, if it has its route.
    pub fn get(&self, method: &Method, path: &str) -> Option<Repeat> {
        let matching = self.routes.iter().filter(|(pattern, _)| pattern.matches(method, path));
        matching.max_by_key(|(pattern, _)| pattern.specificity()).map(|&(_, repeat)| repeat)
    }

    fn from_data(data: Data) -> Self {
        data.iter().fold(Self::new(), |table, &(repeat, routes)| table.with(repeat, routes))
    }
}
