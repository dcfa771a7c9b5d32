//! Whether a response is a transient failure, and whether its request ran.

use super::hint;
use crate::core::attempts::Cause;
use crate::core::failure::{Failure, Reach};
use http::{HeaderMap, Method, Response, StatusCode};
use std::time::{Duration, SystemTime};

/// A response extension: the client may have followed a redirect, after the first request ran.
#[derive(Clone, Copy)]
pub(crate) struct MayBeRedirected;

/// Whether the connection now belongs to another protocol, which no limit of ours covers.
#[inline]
pub(crate) fn is_upgrade(method: &Method, status: StatusCode) -> bool {
    status == StatusCode::SWITCHING_PROTOCOLS || (method == Method::CONNECT && status.is_success())
}

/// A response, without the type of its body.
#[derive(Clone, Copy)]
pub(crate) struct Reply<'a> {
    pub(crate) status: StatusCode,
    pub(crate) headers: &'a HeaderMap,
    /// The body, if all of it has been read.
    pub(crate) body: Option<&'a [u8]>,
}

impl<'a> Reply<'a> {
    #[inline]
    pub(crate) fn head<B>(response: &'a Response<B>) -> Self {
        Self { status: response.status(), headers: response.headers(), body: None }
    }

    pub(crate) fn hint(&self) -> Option<Duration> {
        hint::from_headers(self.headers, SystemTime::now())
    }
}

/// What a provider's own signals add to its status.
#[derive(Debug, Default)]
pub(crate) struct Findings {
    /// The status of an error that came inside a successful response.
    pub(crate) hidden_status: Option<StatusCode>,
    pub(crate) permanent: bool,
    /// The server turned the request away before it began on it.
    pub(crate) refused: bool,
    /// The account has no credit, or the server has no such model.
    pub(crate) unserved: bool,
    /// The request may be partly applied, whatever the status suggests.
    pub(crate) outcome_unknown: bool,
    pub(crate) hint: Option<Duration>,
    /// For how long an announced limit has nothing left.
    pub(crate) exhausted_for: Option<Duration>,
}

/// How a response failed, if it did.
#[inline]
pub(crate) fn response(reply: Reply<'_>, transient: &Statuses, body: Findings) -> Option<Failure> {
    let code = body.hidden_status.unwrap_or(reply.status);
    let (status, is_error) = (code.as_u16(), code.as_u16() >= 400);
    if !(is_error || transient.contains(code) || body.refused) {
        return None;
    }
    let hint = reply.hint().max(body.hint).or(body.exhausted_for);
    let rate_limited = body.refused
        || match status {
            // Groq uses 498 when it has no capacity.
            429 | 498 | 529 => true,
            // With no hint, a 403 is about permission, and a 503 may be a proxy's that had forwarded
            // the request.
            403 | 503 => hint.is_some(),
            _ => false,
        };
    let listed = transient.contains(code)
        || (rate_limited
            && (status == 403 || !is_error)
            && transient.contains(StatusCode::TOO_MANY_REQUESTS));
    let should_retry = reply.headers.get("x-should-retry").filter(|_| reply.status.as_u16() >= 400);
    let should_retry = should_retry
        .and_then(|value| value.to_str().ok()?.trim().to_ascii_lowercase().parse::<bool>().ok());
    // A server that has answered 200 had begun on the request.
    let unserved = body.unserved || status == 402;
    let refused = (rate_limited || unserved || matches!(status, 401 | 421 | 425))
        && !body.outcome_unknown
        && body.hidden_status.is_none();
    let reach = if refused { Reach::Refused } else { Reach::MayHaveRun };
    let failure =
        Failure::new(Cause::Status(code), !body.permanent && should_retry.unwrap_or(listed), reach);
    Some(Failure { hint, rate_limited, unserved, starting_up: status == 503, ..failure })
}

/// A set of status codes, one bit each.
#[derive(Clone, Copy)]
pub(crate) struct Statuses([u64; 16]);

impl Statuses {
    #[track_caller]
    pub(crate) fn new(codes: impl IntoIterator<Item = u16>) -> Self {
        let mut bits = [0; 16];
        for code in codes {
            assert!((100..1000).contains(&code), "retry_statuses: {code} is not a status code");
            bits[usize::from(code / 64)] |= 1 << (code % 64);
        }
        Self(bits)
    }

    #[inline]
    pub(crate) fn contains(&self, status: StatusCode) -> bool {
        let code = status.as_u16();
        self.0[usize::from(code / 64)] & (1 << (code % 64)) != 0
    }
}

impl Default for Statuses {
    fn default() -> Self {
        Self::new(
            [408, 421, 425, 429, 498]
                .into_iter()
                .chain(500..600)
                .filter(|code| !matches!(code, 501 | 505)),
        )
    }
}
