//! What is known about an attempt that failed.

use super::{attempts::Cause, error::ErrorKind};
use std::time::Duration;

/// How far a request got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    NeverSent,
    /// The server turned it away unprocessed.
    Refused,
    MayHaveRun,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure {
    pub(crate) cause: Cause,
    pub(crate) transient: bool,
    pub(crate) reach: Reach,
    /// Whether the server said that it is at a limit, even if that may not be its first answer.
    pub(crate) rate_limited: bool,
    /// Whether this is how a server fails while it starts.
    pub(crate) starting_up: bool,
    /// Whether a queue will space the retries out, so that a hint needs no jitter.
    pub(crate) queued: bool,
    /// Whether it is final at this endpoint but need not be at another, as a rejected key is.
    pub(crate) rejected: bool,
    /// Whether it is part of an outage that the call waits out, and so uses up no attempt.
    pub(crate) waited_out: bool,
    /// How long the server asked us to wait.
    pub(crate) hint: Option<Duration>,
}

impl Failure {
    pub(crate) fn new(cause: Cause, transient: bool, reach: Reach) -> Self {
        Self {
            cause,
            transient,
            reach,
            rate_limited: false,
            starting_up: false,
            queued: false,
            rejected: false,
            waited_out: false,
            hint: None,
        }
    }

    /// Sets `rejected` for a bad key, a spent quota or a bad certificate.
    pub(crate) fn noting_rejection(self) -> Self {
        let is_about_access = match self.cause {
            Cause::Status(status) => matches!(status.as_u16(), 401..=403),
            // PERMISSION_DENIED and UNAUTHENTICATED.
            Cause::Grpc(code) => matches!(code, 7 | 16),
            Cause::Error(kind) => kind == ErrorKind::Connect,
        };
        Self { rejected: !self.transient && (is_about_access || self.rate_limited), ..self }
    }
}
