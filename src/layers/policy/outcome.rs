//! What a user's predicate sees and answers.

use crate::core::error::Error;
use crate::protocol::classify::Reply;
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use std::fmt;
use std::time::Duration;

/// Whether another attempt could end differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It is a success, or a failure that would happen again.
    Final,
    /// Try again after the server's hint, or else the backoff.
    Transient,
    /// Try again after this long. It is treated as a hint is, and never shortens the server's own.
    TransientAfter(Duration),
    /// Like `Transient`, and the server did not act on the request, so even a write may be sent again.
    /// It applies to a response, and not where a redirect may have come first.
    Refused,
}

/// How an attempt ended, as [`retry_if`](crate::RetryPolicy::retry_if) sees it.
#[derive(Clone, Copy)]
pub struct Outcome<'a> {
    pub(crate) attempt: u32,
    pub(crate) request: &'a Parts,
    pub(crate) result: Result<Reply<'a>, &'a Error>,
    pub(crate) verdict: Verdict,
}

impl<'a> Outcome<'a> {
    /// The attempt's number, from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The request head, as the caller gave it.
    pub fn request(&self) -> &'a Parts {
        self.request
    }

    /// The response's status, if there was a response.
    pub fn status(&self) -> Option<StatusCode> {
        self.result.ok().map(|reply| reply.status)
    }

    /// The response's headers, if there was a response.
    pub fn headers(&self) -> Option<&'a HeaderMap> {
        self.result.ok().map(|reply| reply.headers)
    }

    /// The response's body as it was sent, if all of it was read, through
    /// [`read_error_bodies`](crate::RetryPolicy::read_error_bodies) or
    /// [`buffer_response`](crate::RetryPolicy::buffer_response).
    pub fn body(&self) -> Option<&'a [u8]> {
        self.result.ok()?.body
    }

    /// The error, if there was no response.
    pub fn error(&self) -> Option<&'a Error> {
        self.result.err()
    }

    /// What the built-in rules say.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }
}

impl fmt::Debug for Outcome<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outcome")
            .field("attempt", &self.attempt)
            .field("result", &self.result.map(|reply| reply.status))
            .field("verdict", &self.verdict)
            .finish_non_exhaustive()
    }
}
