//! The request body that the inner service receives.

use super::recording::Recording;
use crate::sync::lock;
use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::{fmt, mem};
use tower::BoxError;

/// The request body that the inner service receives: one attempt's view of the caller's body.
///
/// It gives exactly the caller's bytes and trailers, or fails. It is also a ready body for your own
/// requests, through `From<Bytes>` and `Default`.
pub struct ReplayBody(Kind);

enum Kind {
    Whole(Bytes),
    Stream(Reader),
}

struct Reader {
    recording: Arc<Mutex<Recording>>,
    id: u32,
    /// Kept here, so that a later attempt's progress never shows through.
    remaining: SizeHint,
    done: bool,
}

impl ReplayBody {
    pub(super) fn take_over(shared: Arc<Mutex<Recording>>) -> Self {
        let mut recording = lock(&shared);
        let id = recording.take_over();
        let (remaining, done) = (recording.size_hint, recording.is_drained());
        drop(recording);
        Self(Kind::Stream(Reader { recording: shared, id, remaining, done }))
    }

    /// The whole body, if it is one piece in memory.
    #[inline]
    pub(crate) fn as_bytes(&self) -> Option<&Bytes> {
        match &self.0 {
            Kind::Whole(bytes) => Some(bytes),
            Kind::Stream(_) => None,
        }
    }
}

impl Body for ReplayBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let reader = match &mut self.get_mut().0 {
            Kind::Whole(bytes) if bytes.is_empty() => return Poll::Ready(None),
            Kind::Whole(bytes) => return Poll::Ready(Some(Ok(Frame::data(mem::take(bytes))))),
            Kind::Stream(reader) if reader.done => return Poll::Ready(None),
            Kind::Stream(reader) => reader,
        };
        let mut recording = lock(&reader.recording);
        let frame = ready!(recording.poll_frame(reader.id, cx));
        match &frame {
            Some(Ok(frame)) => {
                reader.done = recording.is_drained();
                let sent = frame.data_ref().map_or(0, Bytes::len) as u64;
                let hint = &mut reader.remaining;
                hint.set_lower(hint.lower().saturating_sub(sent));
                if let Some(upper) = hint.upper() {
                    hint.set_upper(upper.saturating_sub(sent));
                }
            }
            Some(Err(_)) => {}
            None => reader.done = true,
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Kind::Whole(bytes) => bytes.is_empty(),
            Kind::Stream(reader) => reader.done,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Kind::Stream(reader) => reader.remaining,
        }
    }
}

impl From<Bytes> for ReplayBody {
    #[inline]
    fn from(bytes: Bytes) -> Self {
        Self(Kind::Whole(bytes))
    }
}

impl Default for ReplayBody {
    fn default() -> Self {
        Bytes::new().into()
    }
}

impl fmt::Debug for ReplayBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReplayBody").finish_non_exhaustive()
    }
}
