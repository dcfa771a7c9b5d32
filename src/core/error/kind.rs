use std::{fmt, io};

/// What went wrong in an [`Error`](crate::Error).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call's deadline passed, or a throttle could not have admitted it in time.
    DeadlineExceeded,
    /// No response head arrived within the attempt timeout.
    AttemptTimeout,
    /// The response body was silent for longer than the idle timeout.
    IdleTimeout,
    /// A connection could not be made, because DNS, TCP or TLS failed.
    Connect,
    /// The inner service failed in any other way.
    Transport,
    /// The request's own body failed.
    RequestBody,
    /// The response body was cut short or failed.
    ResponseBody,
    /// A download could not be resumed, because the resource has changed.
    ResourceChanged,
    /// The request was not sent, because every endpoint is down and
    /// [`fail_fast`](crate::RetryPolicy::fail_fast) is on, or the wait for them has run out.
    CircuitOpen,
    /// The call was not sent, because it could not wait for its turn in the [`Throttle`](crate::Throttle).
    /// [`Error::retry_after`](crate::Error::retry_after) says how far off that was.
    RateLimited,
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DeadlineExceeded => "deadline exceeded",
            Self::AttemptTimeout => "attempt timed out",
            Self::IdleTimeout => "response body stalled",
            Self::CircuitOpen => "circuit breaker is open",
            Self::RateLimited => "turned away by the throttle",
            Self::Connect => "could not connect",
            Self::Transport => "request failed",
            Self::RequestBody => "request body failed",
            Self::ResponseBody => "response body failed",
            Self::ResourceChanged => "resource changed during the download",
        })
    }
}

/// Words of our own for an inner error, whose text is not safe to repeat.
pub(crate) fn describe(kind: io::ErrorKind) -> Option<&'static str> {
    use io::ErrorKind::*;
    Some(match kind {
        ConnectionRefused => "connection refused",
        ConnectionReset | ConnectionAborted => "connection reset",
        BrokenPipe | UnexpectedEof => "connection closed",
        HostUnreachable | NetworkUnreachable => "host unreachable",
        TimedOut => "timed out",
        _ => return None,
    })
}
