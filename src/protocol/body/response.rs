//! The response body that the caller receives.

use super::Unfinished;
use super::read_ahead::{ReadAhead, poll_bytes};
use crate::core::alarm::Alarm;
use crate::core::attempts::{Attempts, StopReason};
use crate::core::error::{Error, ErrorKind};
use crate::core::time::{earlier, expiry};
use crate::limits::permit::watched;
use crate::protocol::origin::{Upstream, port};
use bytes::Bytes;
use http::Uri;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::time::Instant;
use tower::BoxError;

pin_project! {
    /// A response body that is limited by the call's deadline and idle timeout.
    ///
    /// It yields the whole body, including any part that a layer has already read. If the body is
    /// cut, stalls or runs out of time, it ends in an [`Error`].
    pub struct ResponseBody<B> {
        // At most one of these two is set.
        #[pin]
        direct: Option<B>,
        ahead: Option<Pin<Box<ReadAhead<B>>>>,
        attempts: Attempts,
        upstream: Upstream,
        idle_timeout: Duration,
        // Boxed so that the body is small and `Unpin`, and made only if a read has to wait.
        alarm: Option<Pin<Box<Alarm>>>,
        // From a read that finds nothing until the next frame: when that is too long.
        waiting_until: Option<Instant>,
        unfinished: Option<Box<Unfinished>>,
    }
}

impl<B> ResponseBody<B> {
    #[inline]
    pub(crate) fn new(body: B) -> Self {
        Self { direct: Some(body), ..Self::default() }
    }

    /// `body` under the deadline that `attempts` carries.
    #[inline]
    pub(crate) fn timed(body: B, attempts: Attempts, upstream: Upstream) -> Self {
        Self { direct: Some(body), attempts, upstream, ..Self::default() }
    }

    /// Starts the limits: the idle timeout, and the deadline that `attempts` carries.
    #[inline]
    pub(crate) fn limit(
        &mut self,
        attempts: Attempts,
        idle_timeout: Duration,
        unfinished: Option<Box<Unfinished>>,
        upstream: &Uri,
    ) {
        if self.ahead.as_ref().is_none_or(|ahead| !ahead.has_ended()) {
            self.upstream = Upstream::of(upstream);
        }
        self.unfinished = unfinished;
        self.attempts = attempts;
        self.idle_timeout = idle_timeout;
    }

    /// The body, for reading ahead of the caller.
    pub(crate) fn read_ahead(&mut self) -> Pin<&mut ReadAhead<B>> {
        self.ahead.get_or_insert_with(|| Box::pin(ReadAhead::new(self.direct.take()))).as_mut()
    }

    /// The body, if all of it has been read ahead.
    #[inline]
    pub(crate) fn complete(&self) -> Option<&[u8]> {
        self.ahead.as_ref()?.complete()
    }

    /// Ends the body, and drops the inner one to free its connection.
    fn fail(self: Pin<&mut Self>, error: Error) -> Error {
        let mut this = self.project();
        this.direct.set(None);
        (*this.ahead, *this.alarm) = (None, None);
        if let Some(mut unfinished) = this.unfinished.take() {
            unfinished.error = Some(error.kind());
        }
        error.with_attempts(*this.attempts)
    }

    fn time_out(self: Pin<&mut Self>, kind: ErrorKind) -> Error {
        let uri = self.upstream.uri();
        tracing::warn!(host = uri.host(), port = port(&uri), cause = %kind, "response body timed out");
        self.fail(Error::new(kind))
    }

    /// Ready when a read has waited too long.
    fn poll_limits(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<ErrorKind> {
        let this = self.project();
        let deadline = this.attempts.body_deadline;
        let idle_timeout = Some(*this.idle_timeout).filter(|&timeout| timeout != Duration::MAX);
        let idle_until = || expiry(Instant::now(), idle_timeout?);
        *this.waiting_until = this.waiting_until.or_else(|| earlier(deadline, idle_until()));
        let Some(until) = *this.waiting_until else { return Poll::Pending };
        ready!(
            this.alarm
                .get_or_insert_with(|| Box::pin(Alarm::default()))
                .as_mut()
                .poll_until(cx, until)
        );
        Poll::Ready(if deadline == Some(until) {
            ErrorKind::DeadlineExceeded
        } else {
            ErrorKind::IdleTimeout
        })
    }
}

impl<B: Body<Error: Into<BoxError>>> ResponseBody<B> {
    /// Whether all of the body has arrived from the server.
    #[inline]
    pub(crate) fn has_arrived(&self) -> bool {
        self.ahead.as_ref().map_or_else(|| self.is_end_stream(), |ahead| ahead.has_ended())
    }

    /// A body that is always ready never waits, so its frames check the deadline. The frame
    /// that completes the body is let through: it has arrived, and nothing more is awaited.
    #[inline]
    fn is_late(&self) -> bool {
        self.attempts.body_deadline.is_some_and(|deadline| {
            !self.is_end_stream()
                && Instant::now() >= deadline
                && self.size_hint().upper() != Some(0)
        })
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = Error;

    #[inline]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let this = self.as_mut().project();
        if let Some(frame) = this.ahead.as_mut().and_then(|ahead| ahead.as_mut().take_frame()) {
            return Poll::Ready(Some(Ok(frame)));
        }
        let permit = this.unfinished.as_ref().and_then(|unfinished| unfinished.permit.as_ref());
        let poll =
            watched(permit, cx, |cx| match (this.direct.as_pin_mut(), this.ahead.as_mut()) {
                (Some(body), _) => poll_bytes(body, cx),
                (None, Some(ahead)) => ahead.as_mut().poll_rest(cx),
                (None, None) => Poll::Ready(None),
            });
        Poll::Ready(match poll {
            Poll::Ready(Some(Ok(frame))) => {
                let waited = self.as_mut().project().waiting_until.take().is_some();
                Some(match !waited && frame.is_data() && self.is_late() {
                    true => Err(self.time_out(ErrorKind::DeadlineExceeded)),
                    false => Ok(frame),
                })
            }
            Poll::Ready(Some(Err(error))) => Some(Err(self.fail(Error::of_body(error)))),
            Poll::Ready(None) => {
                *self.project().unfinished = None;
                None
            }
            Poll::Pending => {
                let kind = ready!(self.as_mut().poll_limits(cx));
                Some(Err(self.time_out(kind)))
            }
        })
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.ahead {
            Some(ahead) => ahead.is_end_stream(),
            None => self.direct.as_ref().is_none_or(Body::is_end_stream),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.ahead {
            Some(ahead) => ahead.size_hint(),
            None => self.direct.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint),
        }
    }
}

impl<B> Default for ResponseBody<B> {
    /// An empty body.
    #[inline]
    fn default() -> Self {
        Self {
            direct: None,
            ahead: None,
            attempts: Attempts::single(true, Duration::ZERO, StopReason::Success),
            upstream: Upstream::default(),
            idle_timeout: Duration::MAX,
            alarm: None,
            waiting_until: None,
            unfinished: None,
        }
    }
}

crate::core::opaque_debug!(ResponseBody<B>);
