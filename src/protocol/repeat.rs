//! Whether a request may be sent again.

use crate::core::failure::Reach;
use crate::protocol::routes::Routes;
use http::header::{IF_MATCH, IF_NONE_MATCH, IF_UNMODIFIED_SINCE};
use http::request::Parts;

/// What sending a request twice would do. Insert it into a request's extensions, or give it to
/// routes in a [`Routes`] table.
///
#[doc = include_str!("../../docs/repeating.md")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Repeat {
    /// It changes nothing. It is repeated after any transient failure, and may be hedged.
    Read,
    /// A write that leaves the same state when it runs twice. It is repeated after any transient
    /// failure.
    Idempotent,
    /// A write that must not run twice. It is repeated only if it never arrived or was turned away.
    Unsafe,
    /// It is repeated only if it never arrived: not even a 429 is taken as proof.
    Never,
}

impl Repeat {
    /// What the request's mark says, or else the latest table that has its route.
    pub(crate) fn declared(
        request: &Parts,
        tables: &[Routes],
        has_effects: impl Fn() -> bool,
    ) -> Option<Self> {
        let routed = || {
            tables
                .iter()
                .rev()
                .find_map(|table| table.judge(&request.method, request.uri.path(), &has_effects))
        };
        request.extensions.get().copied().or_else(routed)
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
