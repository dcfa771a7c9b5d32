//! What a response or an error says about the attempts behind it.

use crate::core::error::ErrorKind;
use http::StatusCode;
use std::fmt;
use std::time::Duration;
use tokio::time::Instant;

/// A summary of a call: how many attempts it made, how long it took, and why it stopped.
///
/// It is in the extensions of every response. For an error, use
/// [`Error::attempts`](crate::Error::attempts).
#[derive(Clone, Copy, Debug)]
pub struct Attempts {
    pub(crate) count: u32,
    pub(crate) elapsed: Duration,
    pub(crate) may_have_run: bool,
    pub(crate) stop: StopReason,
    pub(crate) endpoint: Option<u8>,
    /// Whether a retry layer wrote this. One further out then leaves the outcome alone.
    pub(crate) from_retry_layer: bool,
    /// The deadline of the response body, which a resumed download keeps.
    pub(crate) body_deadline: Option<Instant>,
}

impl Attempts {
    /// Creates an `Attempts` with these values, for use in tests.
    pub const fn new(count: u32, elapsed: Duration, may_have_run: bool, stop: StopReason) -> Self {
        Self { count, ..Self::single(may_have_run, elapsed, stop) }
    }

    /// The attempts of a layer that makes at most one attempt.
    pub(crate) const fn single(sent: bool, elapsed: Duration, stop: StopReason) -> Self {
        Self {
            count: sent as u32,
            elapsed,
            may_have_run: sent,
            stop,
            endpoint: None,
            from_retry_layer: false,
            body_deadline: None,
        }
    }

    /// Returns how many requests were passed to the inner service, including any that failed to
    /// connect.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Returns the time from the start of the call until its response or error was returned.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// Returns whether the server may have run any of the attempts.
    ///
    /// If this is false, every attempt was refused or never reached the server.
    pub fn may_have_run(&self) -> bool {
        self.may_have_run
    }

    /// Returns why no further attempt was made.
    pub fn stop_reason(&self) -> StopReason {
        self.stop
    }

    /// Returns the index, in its list of [`Endpoints`](crate::Endpoints), of the endpoint that the
    /// last attempt went to. It is `None` if the request belongs to no list or was never sent.
    pub fn endpoint(&self) -> Option<usize> {
        self.endpoint.map(usize::from)
    }
}

impl fmt::Display for Attempts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { count, elapsed, stop, .. } = self;
        let plural = if *count == 1 { "" } else { "s" };
        write!(f, "{count} attempt{plural} in {elapsed:.1?}; stopped: {stop}")
    }
}

/// The reason that a call made no further attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StopReason {
    /// The last attempt succeeded.
    Success,
    /// The failure is one that a retry would not fix.
    NotTransient,
    /// The request is not safe to send again. See [`Repeat`](crate::Repeat).
    NotRepeatable,
    /// The policy allows no more attempts.
    AttemptsUsedUp,
    /// The deadline passed, or would have passed before the next attempt.
    Deadline,
    /// The server asked for a longer delay than [`max_hint`](crate::RetryPolicy::max_hint).
    HintTooLong,
    /// The request body failed, or was longer than
    /// [`replay_limit`](crate::RetryPolicy::replay_limit).
    BodyNotReplayable,
    /// The [retry quota](crate::guide::many_callers) was empty, because too many retries to this
    /// server are failing.
    Quota,
    /// Every endpoint is down, and either [`fail_fast`](crate::RetryPolicy::fail_fast) is on or
    /// [`outage_wait`](crate::RetryPolicy::outage_wait) has run out.
    CircuitOpen,
    /// The call could not wait for its turn in the [`Throttle`](crate::Throttle).
    RateLimited,
}

impl StopReason {
    /// The name used in events and metrics.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Success => "success",
            Self::NotTransient => "not_transient",
            Self::NotRepeatable => "not_repeatable",
            Self::AttemptsUsedUp => "attempts_used_up",
            Self::Deadline => "deadline",
            Self::HintTooLong => "hint_too_long",
            Self::BodyNotReplayable => "body_not_replayable",
            Self::Quota => "quota",
            Self::CircuitOpen => "circuit_open",
            Self::RateLimited => "rate_limited",
        }
    }
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label().replace('_', " "))
    }
}

/// How an attempt failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// The server responded with this HTTP status.
    Status(StatusCode),
    /// The server responded with this `grpc-status`.
    Grpc(u8),
    /// The attempt ended in an error of this kind.
    Error(ErrorKind),
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status) => write!(f, "status {}", status.as_u16()),
            Self::Grpc(code) => write!(f, "gRPC status {code}"),
            Self::Error(kind) => kind.fmt(f),
        }
    }
}

/// A request extension that tells the layers beneath a retry layer why a request is being retried.
/// It is absent on the first attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PreviousAttempt {
    /// The number of the attempt that failed, starting from 1.
    pub number: u32,
    /// How it failed.
    pub cause: Cause,
}
