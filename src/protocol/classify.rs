//! Whether a response is a transient failure, and whether its request ran.

use super::hint;
use crate::core::attempts::Cause;
use crate::layers::policy::{Reply, Settings};
use crate::providers::error_body;
use http::StatusCode;
use http::request::Parts;
use std::time::{Duration, SystemTime};

/// How far a request got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    NeverSent,
    /// The server turned it away unprocessed.
    Refused,
    MayHaveRun,
}

/// What is known about how one attempt ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Judgement {
    /// `None` for a success.
    pub(crate) cause: Option<Cause>,
    pub(crate) transient: bool,
    pub(crate) reach: Reach,
    /// Whether the server said that it is at a limit, even if that may not be its first answer.
    pub(crate) rate_limited: bool,
    pub(crate) hint: Option<Duration>,
    /// Whether this is how a server fails while it starts.
    pub(crate) starting_up: bool,
}

impl Judgement {
    pub(crate) const SUCCESS: Self = Self {
        cause: None,
        transient: false,
        reach: Reach::MayHaveRun,
        rate_limited: false,
        hint: None,
        starting_up: false,
    };

    pub(crate) fn failure(cause: Cause, transient: bool, reach: Reach) -> Self {
        Self {
            cause: Some(cause),
            transient,
            reach,
            rate_limited: reach == Reach::Refused,
            ..Self::SUCCESS
        }
    }
}

/// A response extension: the client followed a redirect, so the first request may have run.
#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(feature = "reqwest"), expect(dead_code))]
pub(crate) enum Redirected {
    Yes,
    /// There is no sign of one, and no proof against it.
    Possibly,
}

/// Whether a status may pass with time, for the layers that have no policy to ask.
pub(crate) fn is_passing(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 500..)
}

#[inline]
pub(crate) fn response(settings: &Settings, request: &Parts, reply: Reply<'_>) -> Judgement {
    if reply.status.as_u16() >= 400 || settings.statuses.contains(reply.status) {
        failure(settings, request, reply)
    } else if let Some(body) = reply.body
        && settings.read_error_bodies
        && error_body::is_milvus_refusal(request, body)
    {
        Judgement::failure(Cause::Status(reply.status), true, Reach::Refused)
    } else {
        Judgement::SUCCESS
    }
}

fn failure(settings: &Settings, request: &Parts, reply: Reply<'_>) -> Judgement {
    let Reply { status, headers, body } = reply;
    let says =
        body.filter(|_| settings.read_error_bodies).map(error_body::read).unwrap_or_default();
    let hint = hint::from_headers(headers, SystemTime::now()).max(says.hint);
    let should_retry = headers.get("x-should-retry").filter(|_| status.as_u16() >= 400);
    let should_retry = should_retry
        .and_then(|value| value.to_str().ok()?.trim().to_ascii_lowercase().parse::<bool>().ok());

    let incurable = status == StatusCode::TOO_MANY_REQUESTS && says.quota_spent
        || says.is_from_qdrant(request)
            && matches!((status.as_u16(), hint), (429, None) | (507, _));
    let refused = match status.as_u16() {
        _ if says.outcome_unknown => false,
        429 | 529 => true,
        // With no hint it may be a proxy's, sent after it had forwarded the request.
        503 => hint.is_some() || says.not_started,
        _ => false,
    };
    Judgement {
        cause: Some(Cause::Status(status)),
        transient: !incurable && should_retry.unwrap_or(settings.statuses.contains(status)),
        reach: if refused { Reach::Refused } else { Reach::MayHaveRun },
        rate_limited: refused,
        hint,
        starting_up: status == StatusCode::SERVICE_UNAVAILABLE,
    }
}
