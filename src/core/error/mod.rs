//! The one error type.

mod chain;
mod kind;

pub(crate) use chain::chain;
pub use kind::ErrorKind;
pub(crate) use kind::describe;

use crate::core::attempts::{Attempts, Cause, StopReason};
use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};
use tower::BoxError;

/// The error of a call that got no response, or of a response body that did not arrive whole.
///
/// A response with an error status, such as a 503, is not an `Error`. It is returned as `Ok`.
///
/// The `Display` and `Debug` output is safe to log. It leaves out the inner service's error, which
/// may include a URL, and which you can get from [`source`](StdError::source).
#[derive(Clone)]
pub struct Error(Box<Inner>);

#[derive(Clone)]
struct Inner {
    kind: ErrorKind,
    detail: Option<&'static str>,
    previous: Option<Cause>,
    attempts: Attempts,
    is_unsent: bool,
    retry_after: Option<Duration>,
    source: Option<Arc<dyn StdError + Send + Sync>>,
}

impl Error {
    /// The attempts of an error that no layer has counted yet.
    pub(crate) const UNCOUNTED: Attempts =
        Attempts::single(true, Duration::ZERO, StopReason::NotTransient);

    /// Returns what went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns whether the deadline, the attempt timeout or the idle timeout ran out.
    pub fn is_timeout(&self) -> bool {
        use ErrorKind::*;
        matches!(self.kind(), DeadlineExceeded | AttemptTimeout | IdleTimeout)
    }

    /// Returns how many attempts the call made, and whether any of them may have run.
    pub fn attempts(&self) -> Attempts {
        self.0.attempts
    }

    /// Returns the failure that came before this error.
    ///
    /// For a call that timed out, that is the failure that it was retrying. For a buffered response
    /// whose body failed, it is the status of that response.
    pub fn previous(&self) -> Option<Cause> {
        self.0.previous
    }

    /// Returns how long to wait before calling again, if the kind is [`ErrorKind::RateLimited`].
    pub fn retry_after(&self) -> Option<Duration> {
        self.0.retry_after
    }

    pub(crate) fn rate_limited(retry_after: Option<Duration>) -> Self {
        let mut error = Self::new(ErrorKind::RateLimited);
        error.0.retry_after = retry_after;
        error
    }

    /// Finds this crate's error inside another error.
    ///
    /// It follows the [`source`](StdError::source) chain, and also looks inside `io::Error`,
    /// `tonic::Status` and the errors of reqwest, reqwest-middleware and async-openai. For an
    /// `anyhow::Error` or a `BoxError`, pass `error.as_ref()`.
    ///
    /// ```
    /// use tower_backstop::{Error, ErrorKind};
    ///
    /// let error = anyhow::Error::from(Error::new(ErrorKind::Connect)).context("embedding a query");
    /// assert_eq!(Error::find(error.as_ref()).map(Error::kind), Some(ErrorKind::Connect));
    /// ```
    pub fn find<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a Self> {
        chain(error).find_map(|error| error.downcast_ref())
    }

    /// Creates an error which says that a request was not sent, so that any request can be retried.
    ///
    /// Return it from a layer beneath the retry layer, for example when that layer cannot get a
    /// token.
    pub fn not_sent(source: impl Into<BoxError>) -> Self {
        let attempts = Attempts::single(false, Duration::ZERO, StopReason::AttemptsUsedUp);
        Self::caused_by(ErrorKind::Transport, source.into())
            .detail("not sent")
            .with_attempts(attempts)
    }

    /// Creates an error of this kind after one attempt, for use in tests.
    pub fn new(kind: ErrorKind) -> Self {
        Self(Box::new(Inner {
            kind,
            detail: None,
            previous: None,
            attempts: Self::UNCOUNTED,
            is_unsent: false,
            retry_after: None,
            source: None,
        }))
    }

    /// Wraps `source` with `wrap`, unless it already is one of ours.
    pub(crate) fn adopt(source: BoxError, wrap: impl FnOnce(BoxError) -> Self) -> Self {
        source.downcast().map_or_else(wrap, |ours| *ours)
    }

    /// The error of a response body.
    pub(crate) fn of_body(source: BoxError) -> Self {
        Self::adopt(source, |source| Self::caused_by(ErrorKind::ResponseBody, source))
    }

    pub(crate) fn caused_by(kind: ErrorKind, source: BoxError) -> Self {
        let mut error = Self::new(kind);
        error.0.detail = chain(&*source)
            .filter_map(|error| error.downcast_ref::<io::Error>())
            .find_map(|error| kind::describe(error.kind()));
        error.0.source = Some(source.into());
        error
    }

    pub(crate) fn detail(mut self, detail: &'static str) -> Self {
        self.0.detail = Some(detail);
        self
    }

    pub(crate) fn after(mut self, previous: Option<Cause>) -> Self {
        self.0.previous = self.0.previous.or(previous);
        self
    }

    /// This error, for a call in which an earlier request was answered with a redirect.
    pub(crate) fn after_redirect(mut self) -> Self {
        (self.0.attempts.may_have_run, self.0.is_unsent) = (true, false);
        self
    }

    /// Notes that the last request was never sent, although an earlier one may have been.
    pub(crate) fn unsent(mut self) -> Self {
        self.0.is_unsent = true;
        self
    }

    /// Whether a retry layer above may take the request as never sent. That layer has no redirects
    /// beneath it, so it can conclude more than a budget does.
    pub(crate) fn is_unsent(&self) -> bool {
        !self.0.attempts.may_have_run || (self.0.is_unsent && !self.0.attempts.from_retry_layer)
    }

    /// Replaces this error's [`Attempts`], for use in tests.
    #[must_use]
    pub fn with_attempts(mut self, attempts: Attempts) -> Self {
        self.0.attempts = attempts;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.kind.fmt(f)?;
        if let Some(detail) = self.0.detail {
            write!(f, ": {detail}")?;
        }
        if let Some(wait) = self.0.retry_after {
            write!(f, "; try again in {wait:.1?}")?;
        }
        if let Some(previous) =
            self.0.previous.filter(|&previous| previous != Cause::Error(self.0.kind))
        {
            write!(f, ", after {previous}")?;
        }
        match self.0.attempts.stop {
            // A body that failed after its head had been returned.
            StopReason::Success => Ok(()),
            _ => write!(f, " ({})", self.0.attempts),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Error")
            .field("kind", &self.0.kind)
            .field("message", &self.to_string())
            .finish_non_exhaustive()
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
