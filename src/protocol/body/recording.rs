//! A streaming request body, and what has been read of it.
//!
//! Invariants:
//! - One attempt at a time, the holder, may read. Any other gets an error, never a clean end.
//! - The source is polled only on the holder's behalf, so nothing is read ahead of the transport.
//! - Until the mode is `Off`, `frames` is everything that the source has given.

use crate::core::error::{Error, ErrorKind};
use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use std::collections::VecDeque;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use tower::BoxError;

const GIVEN_UP: &str = "this attempt was given up";

type BoxBody = Pin<Box<dyn Body<Data = Bytes, Error = BoxError> + Send>>;

enum Source {
    Open(BoxBody),
    Ended,
    /// Keeps the error for the retry loop, since HTTP/2 transports lose it. `None` if abandoned.
    Failed(Option<Error>),
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Recording,
    /// Another attempt may follow, so the holder stalls at the limit where it would overflow.
    Paused,
    /// Over the limit, or no longer needed. Frames are freed as they are read.
    Off,
}

pub(super) struct Recording {
    source: Source,
    mode: Mode,
    frames: VecDeque<Bytes>,
    trailers: Option<HeaderMap>,
    bytes: usize,
    limit: usize,
    /// The source's hint before any of it was read.
    pub(super) size_hint: SizeHint,
    holder: u32,
    cursor: usize,
    trailers_sent: bool,
    waker: Option<Waker>,
}

impl Recording {
    pub(super) fn new(source: BoxBody, limit: usize) -> Self {
        Self::with(source.size_hint(), Source::Open(source), limit)
    }

    fn with(size_hint: SizeHint, source: Source, limit: usize) -> Self {
        Self {
            source,
            mode: Mode::Recording,
            frames: VecDeque::new(),
            trailers: None,
            bytes: 0,
            limit,
            size_hint,
            holder: 0,
            cursor: 0,
            trailers_sent: false,
            waker: None,
        }
    }

    /// An independent copy, if the whole body has been recorded.
    pub(super) fn snapshot(&self) -> Option<Self> {
        (self.can_replay() && matches!(self.source, Source::Ended)).then(|| Self {
            frames: self.frames.clone(),
            trailers: self.trailers.clone(),
            ..Self::with(self.size_hint, Source::Ended, self.limit)
        })
    }

    /// The whole body, if it is one frame and its end is there without waiting.
    #[cfg(feature = "tonic")]
    pub(super) fn read_if_one_frame(&mut self) -> Option<Bytes> {
        let mut cx = Context::from_waker(Waker::noop());
        for _ in 0..2 {
            if matches!(self.source, Source::Open(_)) && self.pull(&mut cx).is_pending() {
                return None;
            }
        }
        let whole = matches!(self.source, Source::Ended) && self.trailers.is_none();
        self.frames.front().filter(|_| whole && self.frames.len() == 1).cloned()
    }

    /// The whole body, if all of it has been recorded.
    pub(super) fn bytes(&self) -> Option<Bytes> {
        let whole = self.can_replay() && matches!(self.source, Source::Ended);
        whole.then(|| match self.frames.len() {
            1 => self.frames[0].clone(),
            _ => Vec::from_iter(self.frames.iter().map(|frame| &frame[..])).concat().into(),
        })
    }

    pub(super) fn can_replay(&self) -> bool {
        self.mode != Mode::Off && !matches!(self.source, Source::Failed(_))
    }

    pub(super) fn error(&self) -> Option<Error> {
        match &self.source {
            Source::Failed(error) => error.clone(),
            _ => None,
        }
    }

    /// Cuts off the holder, and names the next one, which starts from the first frame.
    pub(super) fn take_over(&mut self) -> u32 {
        match self.mode {
            Mode::Off => self.abandon(),
            _ => self.mode = Mode::Recording,
        }
        self.holder = self.holder.wrapping_add(1);
        self.cursor = 0;
        self.trailers_sent = false;
        self.wake();
        self.holder
    }

    pub(super) fn pause(&mut self) {
        if self.mode == Mode::Recording {
            self.mode = Mode::Paused;
        }
    }

    /// Stops recording. The holder goes on from where it is.
    pub(super) fn release(&mut self) {
        self.mode = Mode::Off;
        self.frames = self.frames.split_off(mem::take(&mut self.cursor));
        self.wake();
    }

    /// Frees everything. Whoever reads on gets an error.
    pub(super) fn abandon(&mut self) {
        self.source = Source::Failed(None);
        self.mode = Mode::Off;
        self.frames = VecDeque::new();
        self.trailers = None;
        self.cursor = 0;
        self.wake();
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    pub(super) fn is_held_by(&self, reader: u32) -> bool {
        reader == self.holder && !matches!(self.source, Source::Failed(None))
    }

    /// Whether the holder has been given everything.
    pub(super) fn is_drained(&self) -> bool {
        matches!(self.source, Source::Ended)
            && self.cursor == self.frames.len()
            && (self.trailers_sent || self.trailers.is_none())
    }

    pub(super) fn poll_frame(
        &mut self,
        reader: u32,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if reader != self.holder {
            return Poll::Ready(Some(Err(GIVEN_UP.into())));
        }
        let poll = self.poll_next(cx);
        if poll.is_pending() {
            self.waker = Some(cx.waker().clone());
        }
        poll
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.cursor == self.frames.len() && matches!(self.source, Source::Open(_)) {
            if self.mode == Mode::Paused && self.room_is(|used, room| used >= room) {
                return Poll::Pending;
            }
            ready!(self.pull(cx));
        }
        let data = match self.mode {
            Mode::Off => self.frames.pop_front(),
            _ => self.frames.get(self.cursor).cloned().inspect(|_| self.cursor += 1),
        };
        Poll::Ready(match (data, &self.source) {
            (Some(data), _) => Some(Ok(Frame::data(data))),
            // The source gave an empty frame, which is passed on but not kept.
            (None, Source::Open(_)) => Some(Ok(Frame::data(Bytes::new()))),
            (None, Source::Ended) if mem::replace(&mut self.trailers_sent, true) => None,
            (None, Source::Ended) => self.trailers.clone().map(|map| Ok(Frame::trailers(map))),
            (None, Source::Failed(Some(error))) => Some(Err(error.clone().into())),
            (None, Source::Failed(None)) => Some(Err(GIVEN_UP.into())),
        })
    }

    /// Reads one frame of the source into the recording.
    fn pull(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        // A source that panics stays `Failed`.
        let Source::Open(mut body) = mem::replace(&mut self.source, Source::Failed(None)) else {
            unreachable!("only an open source is pulled");
        };
        let Poll::Ready(frame) = body.as_mut().poll_frame(cx) else {
            self.source = Source::Open(body);
            return Poll::Pending;
        };
        self.source = match frame.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => {
                self.record(data);
                if body.is_end_stream() { Source::Ended } else { Source::Open(body) }
            }
            Some(Ok(Err(trailers))) => {
                self.trailers = trailers.into_trailers().ok();
                Source::Ended
            }
            Some(Err(error)) => {
                Source::Failed(Some(Error::caused_by(ErrorKind::RequestBody, error)))
            }
            None => Source::Ended,
        };
        Poll::Ready(())
    }

    fn record(&mut self, data: Bytes) {
        if data.is_empty() {
            return;
        }
        self.bytes = self.bytes.saturating_add(data.len());
        self.frames.push_back(data);
        // One frame is in memory anyway, whatever its size.
        let over = self.frames.len() > 1 && self.room_is(|used, room| used > room);
        if over && self.mode == Mode::Recording {
            self.release();
        }
    }

    /// Tests bytes and frames against their limits. Each frame costs memory of its own.
    fn room_is(&self, full: fn(usize, usize) -> bool) -> bool {
        full(self.bytes, self.limit) || full(self.frames.len(), (self.limit / 16).max(1 << 16))
    }
}
