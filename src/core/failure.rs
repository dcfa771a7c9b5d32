//! What is known about an attempt that failed.

use super::{attempts::Cause, error::ErrorKind};
use std::time::Duration;

/// gRPC's status codes.
const PERMISSION_DENIED: u8 = 7;
pub(crate) const UNAVAILABLE: u8 = 14;
const UNAUTHENTICATED: u8 = 16;

/// How far a request got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    NeverSent,
    /// The server turned it away unprocessed.
    Refused,
    MayHaveRun,
}

/// The facts of a failed attempt. What follows from them is decided elsewhere.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure {
    pub(crate) cause: Cause,
    pub(crate) transient: bool,
    pub(crate) reach: Reach,
    /// Whether the server said that it is at a limit, even if that may not be its first answer.
    pub(crate) rate_limited: bool,
    /// Whether this is how a server fails while it starts.
    pub(crate) starting_up: bool,
    /// How long the server asked us to wait.
    pub(crate) hint: Option<Duration>,
}

impl Failure {
    pub(crate) fn new(cause: Cause, transient: bool, reach: Reach) -> Self {
        Self { cause, transient, reach, rate_limited: false, starting_up: false, hint: None }
    }

    /// Whether it is final at this endpoint but need not be at another, as a bad key, a spent quota
    /// or a bad certificate is.
    pub(crate) fn is_rejection(&self) -> bool {
        let is_about_access = match self.cause {
            Cause::Status(status) => matches!(status.as_u16(), 401..=403),
            Cause::Grpc(code) => matches!(code, PERMISSION_DENIED | UNAUTHENTICATED),
            Cause::Error(kind) => kind == ErrorKind::Connect,
        };
        !self.transient && (is_about_access || self.rate_limited)
    }

    /// Whether the server is out of service, as opposed to failing on this request.
    pub(crate) fn is_unavailable(&self) -> bool {
        self.starting_up
            || match self.cause {
                Cause::Status(status) => matches!(status.as_u16(), 502 | 503),
                Cause::Grpc(code) => code == UNAVAILABLE,
                Cause::Error(kind) => kind == ErrorKind::Connect,
            }
    }
}
