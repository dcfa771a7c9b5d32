//! What is known about an attempt that failed.

use super::{attempts::Cause, error::ErrorKind};
use std::time::Duration;

/// gRPC's status codes.
const PERMISSION_DENIED: u8 = 7;
pub(crate) const UNAVAILABLE: u8 = 14;
pub(crate) const UNAUTHENTICATED: u8 = 16;
/// `INVALID_ARGUMENT`, `NOT_FOUND`, `FAILED_PRECONDITION`, `OUT_OF_RANGE` and `UNIMPLEMENTED`.
const CLIENT_ERRORS: [u8; 5] = [3, 5, 9, 11, 12];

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
    /// Whether the endpoint cannot take such a request at all, as when it lacks the model.
    pub(crate) unserved: bool,
    /// Whether it is final at this endpoint, but need not be at another.
    pub(crate) rejected: bool,
    /// Whether this is how a server fails while it starts.
    pub(crate) starting_up: bool,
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
            unserved: false,
            rejected: false,
            starting_up: false,
            hint: None,
        }
    }

    /// Whether the server did not accept the credentials that it was sent.
    pub(crate) fn denies_credentials(&self) -> bool {
        let is_denial = match self.cause {
            Cause::Status(status) => matches!(status.as_u16(), 401 | 403),
            Cause::Grpc(code) => matches!(code, PERMISSION_DENIED | UNAUTHENTICATED),
            Cause::Error(_) => false,
        };
        is_denial && !self.transient && !self.rate_limited
    }

    /// Whether such requests have no access to the endpoint, as with a bad key, a spent quota, an
    /// unknown model or a bad certificate.
    pub(crate) fn bars_access(&self) -> bool {
        let is_barred =
            self.rate_limited || self.unserved || self.cause == Cause::Error(ErrorKind::Connect);
        self.denies_credentials() || (is_barred && !self.transient)
    }

    /// Whether the server blames the request, with a 4xx or its equivalent.
    pub(crate) fn blames_request(&self) -> bool {
        match self.cause {
            Cause::Status(status) => status.is_client_error(),
            Cause::Grpc(code) => CLIENT_ERRORS.contains(&code),
            Cause::Error(_) => false,
        }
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
