//! What a user's predicate sees and answers.

use crate::core::error::Error;
use crate::protocol::classify::Reply;
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use std::fmt;
use std::time::Duration;

/// Whether an attempt is worth retrying. A [`retry_if`](crate::RetryPolicy::retry_if) predicate
/// returns this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Do not retry. The attempt succeeded, or it would fail in the same way again.
    Final,
    /// Retry after the server's hint, or after the backoff delay if there is no hint.
    Transient,
    /// Retry after this long. The time is treated like a server's hint, and never shortens one.
    TransientAfter(Duration),
    /// Like `Transient`, and the server did not run the request, so even a write may be retried.
    ///
    /// For an error, or a response that may have followed a redirect, it means only `Transient`.
    Refused,
    /// Do not retry at this endpoint, but [fail over](crate::guide::failover) if there is another and
    /// the request is safe to repeat. This uses up no attempt.
    Elsewhere,
}

/// The result of one attempt, as it is shown to a [`retry_if`](crate::RetryPolicy::retry_if)
/// predicate.
#[derive(Clone, Copy)]
pub struct Outcome<'a> {
    pub(crate) attempt: u32,
    pub(crate) request: &'a Parts,
    pub(crate) result: Result<Reply<'a>, &'a Error>,
    pub(crate) verdict: Verdict,
}

impl<'a> Outcome<'a> {
    /// Returns the number of the attempt, starting from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Returns the head of the original request.
    pub fn request(&self) -> &'a Parts {
        self.request
    }

    /// Returns the status, if there was a response.
    pub fn status(&self) -> Option<StatusCode> {
        self.result.ok().map(|reply| reply.status)
    }

    /// Returns the headers, if there was a response.
    pub fn headers(&self) -> Option<&'a HeaderMap> {
        self.result.ok().map(|reply| reply.headers)
    }

    /// Returns the response body, if the layer has read all of it.
    ///
    /// That needs [`read_error_bodies`](crate::RetryPolicy::read_error_bodies) or
    /// [`buffer_response`](crate::RetryPolicy::buffer_response). The body is not decompressed.
    pub fn body(&self) -> Option<&'a [u8]> {
        self.result.ok()?.body
    }

    /// Returns the error, if there was no response.
    pub fn error(&self) -> Option<&'a Error> {
        self.result.err()
    }

    /// Returns the verdict of the built-in rules.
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
