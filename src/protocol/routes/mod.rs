//! Tables that say which routes are safe to repeat.

mod pattern;

use crate::protocol::repeat::Repeat;
use http::Method;
use pattern::Pattern;
use std::sync::Arc;

/// A table that says which routes of an API are safe to send twice.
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
/// A route is a method and the end of a path, so a table works under any prefix. In a path, `*`
/// matches one segment, `*text` matches a segment that ends in `text`, and `a|b` matches either `a`
/// or `b`. A named parameter, written `:id`, `{id}`, `<id>` or `[id]`, means the same as `*`.
///
/// If several routes match a request, the longest is used. A tie goes to the route with the fewest
/// `*`, and then to the one that was added last.
///
/// There are [built-in tables](crate::guide::providers) for model APIs and vector stores.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Routes {
    routes: Arc<Vec<Route>>,
    /// How many of them, from the first, are the built-in routes of model servers.
    of_models: usize,
}

#[derive(Clone, Debug)]
struct Route {
    pattern: Pattern,
    repeat: Repeat,
    traits: Traits,
}

/// What sets a route of a model API apart.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Traits {
    /// Whether it generates text, which it may stream, and may use tools.
    pub(crate) generates: bool,
    /// Whether other APIs have writes at such a path, so that it applies only to a prompt.
    pub(crate) is_ambiguous: bool,
}

/// What a request's body is, as far as a route depends on that.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Content {
    Prompt,
    /// It asks for something that has effects, or cannot be read and so may.
    #[default]
    Effects,
    Other,
}

impl Routes {
    /// Creates an empty table.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds routes, each written as `"METHOD /path"`.
    ///
    /// # Panics
    /// If a route is not of that form.
    #[track_caller]
    pub fn with(self, repeat: Repeat, routes: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        match self.try_with(repeat, routes) {
            Ok(table) => table,
            Err(message) => panic!("{message}"),
        }
    }

    pub(crate) fn try_with(
        mut self,
        repeat: Repeat,
        routes: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, String> {
        for route in routes {
            let route = route.as_ref();
            let pattern = Pattern::parse(route).ok_or_else(|| {
                format!(
                    "route {route:?} must be a method and a path with `*` or `{{name}}` for one \
                     segment, as in \"POST /items/*/search\""
                )
            })?;
            Arc::make_mut(&mut self.routes).push(Route {
                pattern,
                repeat,
                traits: Traits::default(),
            });
        }
        Ok(self)
    }

    /// Looks up a route in the table. For a route whose safety depends on the request body, this
    /// assumes a prompt with no side effects.
    pub fn get(&self, method: &Method, path: &str) -> Option<Repeat> {
        self.judge(method, path, || Content::Prompt)
    }

    pub(crate) fn judge(
        &self,
        method: &Method,
        path: &str,
        content: impl Fn() -> Content,
    ) -> Option<Repeat> {
        let (repeat, traits) = self.find(method, path, &content)?;
        let has_effects =
            (traits.generates || traits.is_ambiguous) && content() == Content::Effects;
        Some(if has_effects { Repeat::Unsafe } else { repeat })
    }

    /// The route that a request takes, whatever effects its body asks for.
    pub(crate) fn find(
        &self,
        method: &Method,
        path: &str,
        content: impl Fn() -> Content,
    ) -> Option<(Repeat, Traits)> {
        let path = Vec::from_iter(pattern::segments(path));
        let matching = self.routes.iter().filter(|route| {
            route.pattern.matches(method, &path)
                && !(route.traits.is_ambiguous && content() == Content::Other)
        });
        let route = matching.max_by_key(|route| route.pattern.specificity())?;
        Some((route.repeat, route.traits))
    }

    /// Says that all of its routes so far are those of model servers.
    pub(crate) fn of_models(self) -> Self {
        Self { of_models: self.routes.len(), ..self }
    }

    pub(crate) fn has_models(&self) -> bool {
        self.of_models > 0
    }

    /// Whether it lists a route as one of an API that is not a model server's.
    pub(crate) fn has_other(&self, method: &Method, path: &str) -> bool {
        let path = Vec::from_iter(pattern::segments(path));
        self.routes[self.of_models..].iter().any(|route| route.pattern.matches(method, &path))
    }

    /// Adds reads of a model API.
    pub(crate) fn with_traits(self, traits: Traits, routes: &[&str]) -> Self {
        let (known, mut table) = (self.routes.len(), self.with(Repeat::Read, routes));
        for route in &mut Arc::make_mut(&mut table.routes)[known..] {
            route.traits = traits;
        }
        table
    }
}
