//! The request body that the inner service receives.

use super::progress::{CHUNK, Progress};
use super::recording::Recording;
use crate::core::sync::lock;
use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use std::mem;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use tokio::time::Instant;
use tower::BoxError;

/// The request body that the inner service receives for each attempt.
///
/// It yields exactly the bytes and trailers of the original body, or fails. You can also use it as
/// the body of your own requests, through `From<Bytes>` and `Default`.
pub struct ReplayBody {
    kind: Kind,
    pub(crate) progress: Option<Progress>,
}

enum Kind {
    Whole(Bytes),
    Stream(Reader),
}

struct Reader {
    recording: Arc<Mutex<Recording>>,
    id: u32,
    /// The rest of a frame that is longer than a chunk.
    rest: Bytes,
    /// Kept here, so that a later attempt's progress never shows through.
    remaining: SizeHint,
    done: bool,
}

impl ReplayBody {
    pub(super) fn take_over(shared: Arc<Mutex<Recording>>) -> Self {
        let (id, remaining, done) = Recording::change(&shared, |recording| {
            let id = recording.take_over();
            (id, recording.size_hint, recording.is_drained_by(id))
        });
        Self {
            kind: Kind::Stream(Reader {
                recording: shared,
                id,
                rest: Bytes::new(),
                remaining,
                done,
            }),
            progress: None,
        }
    }

    /// Follows what the transport does with this body.
    pub(crate) fn watch(&mut self) -> Progress {
        let progress = Progress::within(self.progress.take());
        self.progress.insert(progress).clone()
    }

    /// Whether it takes the transport more than one frame to send.
    #[inline]
    pub(crate) fn is_upload(&self) -> bool {
        self.as_bytes().is_none_or(|bytes| bytes.len() > CHUNK)
    }

    /// Returns the whole body if it is in memory, for example so that a layer can sign it.
    ///
    /// That is the case for a `String`, a `Full<Bytes>`, a `ReplayBody` made from `Bytes`, and the
    /// equivalents in reqwest and tonic.
    #[inline]
    pub fn as_bytes(&self) -> Option<&Bytes> {
        match &self.kind {
            Kind::Whole(bytes) => Some(bytes),
            Kind::Stream(_) => None,
        }
    }
}

impl Body for ReplayBody {
    type Data = Bytes;
    type Error = BoxError;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let Self { kind, progress } = self.get_mut();
        let reader = match kind {
            Kind::Whole(bytes) if bytes.is_empty() => return Poll::Ready(None),
            Kind::Whole(bytes) => {
                let chunked = bytes.len() > CHUNK;
                let data = if chunked { bytes.split_to(CHUNK) } else { mem::take(bytes) };
                if let Some(progress) = progress {
                    progress.note_read();
                    if chunked || progress.advanced().is_some() {
                        progress.advance(Instant::now());
                    }
                }
                return Poll::Ready(Some(Ok(Frame::data(data))));
            }
            Kind::Stream(reader) if reader.done => return Poll::Ready(None),
            Kind::Stream(reader) => reader,
        };
        let frame = if !reader.rest.is_empty() && lock(&reader.recording).is_held_by(reader.id) {
            Some(Ok(Frame::data(mem::take(&mut reader.rest))))
        } else {
            ready!(Recording::poll_frame(&reader.recording, reader.id, cx))
        };
        let mut first_chunk = |mut data: Bytes| {
            if data.len() > CHUNK {
                reader.rest = data.split_off(CHUNK);
            }
            data
        };
        let frame = frame.map(|frame| frame.map(|frame| frame.map_data(&mut first_chunk)));
        if let Some(progress) = progress {
            progress.note_read();
            progress.advance(Instant::now());
        }
        match &frame {
            Some(Ok(frame)) => {
                reader.done =
                    reader.rest.is_empty() && lock(&reader.recording).is_drained_by(reader.id);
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

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.kind {
            Kind::Whole(bytes) => bytes.is_empty(),
            Kind::Stream(reader) => reader.done,
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.kind {
            Kind::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Kind::Stream(reader) => reader.remaining,
        }
    }
}

impl From<Bytes> for ReplayBody {
    #[inline]
    fn from(bytes: Bytes) -> Self {
        Self { kind: Kind::Whole(bytes), progress: None }
    }
}

impl Default for ReplayBody {
    fn default() -> Self {
        Bytes::new().into()
    }
}

crate::core::opaque_debug!(ReplayBody);
