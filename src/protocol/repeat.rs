//! Whether a request may be sent again.

use crate::core::{failure::Reach, sync::lock};
use crate::protocol::routes::{Content, Routes};
use http::Extensions;
use http::header::{IF_MATCH, IF_NONE_MATCH, IF_UNMODIFIED_SINCE};
use http::request::Parts;
use std::sync::{Arc, Mutex};

/// Says whether a request is safe to send twice.
///
/// Put it in a request's extensions, or assign it to routes in a [`Routes`] table. Without either,
/// the method decides, and a POST that may have run is not retried.
///
/// ```
/// use tower_backstop::Repeat;
///
/// let request = http::Request::post("http://localhost/search").extension(Repeat::Read);
/// ```
///
/// See [What is safe to retry](crate::guide::repeating) for the rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
// The variants are in order of strictness.
pub enum Repeat {
    /// The request changes nothing. It is retried after any transient failure, and may be hedged.
    Read,
    /// The request is a write that leaves the same state if it runs twice. It is retried after any
    /// transient failure.
    Idempotent,
    /// The request is a write that must not run twice. It is retried only if it was never sent, or
    /// if the server refused it, as with a 429.
    Unsafe,
    /// The request is a write that even a refusal may have partly applied. It is retried only if it
    /// was never sent.
    Never,
}

/// A request extension: what a route table said of this request before it was redirected.
#[derive(Clone, Copy)]
pub(crate) struct BeforeRedirect(pub(crate) Repeat);

/// A request extension: the route tables of the retry layers above, for the layers beneath them.
#[derive(Clone)]
pub(crate) struct TablesAbove(pub(crate) Arc<[Routes]>);

/// A request extension from a layer that may send the request again. A retry layer beneath it
/// writes here what its route tables say.
#[derive(Clone, Default)]
pub(crate) struct DeclaredBeneath(Arc<Mutex<Option<Repeat>>>);

impl DeclaredBeneath {
    pub(crate) fn ask(request: &mut Parts) -> Self {
        request.extensions.get_or_insert_default::<Self>().clone()
    }

    pub(crate) fn tell(&self, declared: Option<Repeat>) {
        let told = &mut *lock(&self.0);
        *told = strictest([*told, declared]);
    }

    pub(crate) fn get(&self) -> Option<Repeat> {
        *lock(&self.0)
    }
}

pub(crate) fn strictest<const N: usize>(all: [Option<Repeat>; N]) -> Option<Repeat> {
    all.into_iter().flatten().max_by_key(|&repeat| repeat as u8)
}

impl Repeat {
    /// What the request's own extension says. Without one, it is the strictest of what `tables` say,
    /// what the tables of the layers above say, and what was declared before a redirect.
    pub(crate) fn declared(
        request: &Parts,
        tables: &[Routes],
        content: impl Fn() -> Content,
    ) -> Option<Self> {
        if let Some(&own) = request.extensions.get() {
            return Some(own);
        }
        let routed = |tables: &[Routes]| {
            let judge = |table: &Routes| table.judge(&request.method, request.uri.path(), &content);
            tables.iter().rev().find_map(judge)
        };
        let above = request.extensions.get().and_then(|TablesAbove(tables)| routed(tables));
        strictest([routed(tables), above, Self::carried(&request.extensions)])
    }

    /// Whether a request that may have run must not be sent again.
    pub(crate) fn is_unsafe(self) -> bool {
        matches!(self, Self::Unsafe | Self::Never)
    }

    /// What a request's extensions say.
    pub(crate) fn carried(extensions: &Extensions) -> Option<Self> {
        extensions.get().copied().or_else(|| Some(extensions.get::<BeforeRedirect>()?.0))
    }
}

pub(crate) fn may_repeat(
    request: &Parts,
    declared: Option<Repeat>,
    assume_repeatable: bool,
    reach: Reach,
) -> bool {
    match (reach, declared) {
        (Reach::NeverSent, _) | (_, Some(Repeat::Read | Repeat::Idempotent)) => true,
        (_, Some(Repeat::Never)) => false,
        (Reach::Refused, _) => true,
        (Reach::MayHaveRun, Some(Repeat::Unsafe)) => false,
        (Reach::MayHaveRun, None) => {
            assume_repeatable || has_idempotency_key(request) || is_idempotent(request)
        }
    }
}

pub(crate) fn has_idempotency_key(request: &Parts) -> bool {
    request.headers.get("idempotency-key").is_some_and(|key| !key.is_empty())
}

fn is_idempotent(request: &Parts) -> bool {
    // The repeat of a conditional write would fail on the change that its first run made.
    let conditions = [IF_MATCH, IF_NONE_MATCH, IF_UNMODIFIED_SINCE];
    let conditional = conditions.iter().any(|name| request.headers.contains_key(name));
    request.method.is_safe() || (request.method.is_idempotent() && !conditional)
}
