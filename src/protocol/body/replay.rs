//! The call's own handle on its request body.

use super::progress::Progress;
use super::recording::Recording;
use super::request::ReplayBody;
use crate::core::{error::Error, sync::lock};
use bytes::Bytes;
use http_body::Body;
use http_body_util::{BodyExt, Full};
use std::any::Any;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use tower::BoxError;

/// Hands a [`ReplayBody`] to each attempt. Dropping it before [`release`](Self::release) fails an
/// upload that is still going on.
pub(crate) struct Replay {
    source: Source,
    /// Of the attempt that the body came from, where a layer further out is one of ours.
    outer: Option<Progress>,
}

enum Source {
    Whole(Bytes),
    Stream(Shared),
}

struct Shared {
    recording: Arc<Mutex<Recording>>,
    released: bool,
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !self.released {
            Recording::change(&self.recording, Recording::abandon);
        }
    }
}

impl Source {
    fn stream(recording: Recording) -> Self {
        Self::Stream(Shared { recording: Arc::new(Mutex::new(recording)), released: false })
    }
}

impl Replay {
    pub(crate) const DEFAULT_LIMIT: usize = 16 * 1024 * 1024;

    #[inline]
    pub(crate) fn new<B>(body: B, limit: usize) -> Self
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let any: &dyn Any = &body;
        let ours = any.downcast_ref::<ReplayBody>();
        let outer = ours.and_then(|body| body.progress.clone());
        let source = if body.is_end_stream() {
            Source::Whole(Bytes::new())
        } else if let Some(bytes) = ours.and_then(ReplayBody::as_bytes) {
            Source::Whole(bytes.clone())
        } else if any.is::<Full<Bytes>>() || any.is::<String>() {
            // These are one frame that is always ready, and need no recording.
            Source::Whole(ready_bytes(body))
        } else {
            Source::stream(Recording::new(Box::pin(body.map_err(Into::into)), limit))
        };
        Self { source, outer }
    }

    /// tonic gives no size for a request, but a unary one is all there at its first poll. Anything
    /// else is handed on as the stream that it is.
    #[cfg(feature = "tonic")]
    pub(crate) fn whole_if_unary(body: tonic::body::Body) -> ReplayBody {
        let replay = Self::new(body, usize::MAX);
        let Source::Stream(shared) = &replay.source else { return replay.into_body() };
        Recording::read_if_one_frame(&shared.recording)
            .map_or_else(|| replay.into_body(), Into::into)
    }

    #[inline]
    fn with<T>(&self, f: impl FnOnce(&mut Recording) -> T) -> Option<T> {
        match &self.source {
            Source::Whole(_) => None,
            Source::Stream(shared) => Some(Recording::change(&shared.recording, f)),
        }
    }

    /// The body for the next attempt. An earlier attempt that still holds one gets an error.
    #[inline]
    pub(crate) fn next_body(&self) -> ReplayBody {
        let mut body = match &self.source {
            Source::Whole(bytes) => bytes.clone().into(),
            Source::Stream(shared) => ReplayBody::take_over(shared.recording.clone()),
        };
        body.progress = self.outer.clone();
        body
    }

    /// The body for the only attempt. Nothing more is recorded.
    pub(crate) fn into_body(mut self) -> ReplayBody {
        let body = self.next_body();
        self.release();
        body
    }

    /// A body that can be sent beside the current one, if all of it has been recorded.
    pub(crate) fn snapshot(&self) -> Option<ReplayBody> {
        match self.with(|recording| recording.snapshot()) {
            None => Some(self.next_body()),
            Some(copy) => Some(Self { source: Source::stream(copy?), outer: None }.into_body()),
        }
    }

    #[inline]
    pub(crate) fn is_stream(&self) -> bool {
        matches!(self.source, Source::Stream(_))
    }

    /// The length of a stream, if it says so itself.
    pub(crate) fn length(&self) -> Option<u64> {
        self.with(|recording| recording.size_hint.exact()).flatten()
    }

    /// Reads a stream that should have this `length`, after which it is a body in memory like any other.
    pub(crate) fn poll_whole(&mut self, length: usize, cx: &mut Context<'_>) -> Poll<()> {
        if let Source::Stream(shared) = &self.source
            && let Some(bytes) =
                std::task::ready!(Recording::poll_whole(&shared.recording, length, cx))
        {
            self.source = Source::Whole(bytes);
        }
        Poll::Ready(())
    }

    /// The whole body, if it is in memory.
    pub(crate) fn bytes(&self) -> Option<Bytes> {
        match &self.source {
            Source::Whole(bytes) => Some(bytes.clone()),
            Source::Stream(shared) => lock(&shared.recording).bytes(),
        }
    }

    pub(crate) fn can_replay(&self) -> bool {
        self.with(|recording| recording.can_replay()).unwrap_or(true)
    }

    /// The error of the caller's own body, if it failed.
    pub(crate) fn error(&self) -> Option<Error> {
        self.with(|recording| recording.error()).flatten()
    }

    /// Frees the recording, since no attempt will follow the current one.
    pub(crate) fn stop_recording(&self) {
        self.with(Recording::release);
    }

    /// Lets the current attempt upload on, but not so far that no other could follow.
    pub(crate) fn pause(&self) {
        self.with(Recording::pause);
    }

    /// Stops the current attempt's upload.
    pub(crate) fn revoke(&self) {
        self.with(Recording::take_over);
    }

    /// Frees the recording, and leaves the rest of the body to the current attempt.
    #[inline]
    pub(crate) fn release(&mut self) {
        if let Source::Stream(shared) = &mut self.source {
            lock(&shared.recording).release();
            shared.released = true;
        }
    }
}

/// The bytes of a body that is known to be one frame in memory.
#[inline]
pub(crate) fn ready_bytes(body: impl Body<Data = Bytes>) -> Bytes {
    match pin!(body).poll_frame(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
        Poll::Ready(None) => Bytes::new(),
        _ => unreachable!("a body in memory neither waits nor fails"),
    }
}
