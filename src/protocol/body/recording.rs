//! A streaming request body, and what has been read of it.
//!
//! Invariants:
//! - One attempt at a time, the holder, may read. Any other gets an error, never a clean end.
//! - The source is polled only on the holder's behalf, unless all of it is read before the first attempt.
//! - The source is the caller's code, so it is neither polled nor dropped under the lock.
//! - Until the mode is `Off`, `frames` is everything that the source has given.

use crate::core::error::{Error, ErrorKind};
use crate::core::sync::lock;
use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use std::collections::VecDeque;
use std::mem;
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard};
use std::task::{Context, Poll, Waker, ready};
use tower::BoxError;

const GIVEN_UP: &str = "this attempt was given up";

type BoxBody = Pin<Box<dyn Body<Data = Bytes, Error = BoxError> + Send>>;

enum Source {
    Open(BoxBody),
    /// It is being polled, outside the lock.
    Lent,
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
    /// A source that has been abandoned, until the lock is released.
    abandoned: Option<BoxBody>,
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
            abandoned: None,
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
    pub(super) fn read_if_one_frame(shared: &Mutex<Self>) -> Option<Bytes> {
        let mut cx = Context::from_waker(Waker::noop());
        if (0..2).any(|_| Self::pull(shared, lock(shared), &mut cx).is_pending()) {
            return None;
        }
        let this = lock(shared);
        let whole = matches!(this.source, Source::Ended) && this.trailers.is_none();
        this.frames.front().filter(|_| whole && this.frames.len() == 1).cloned()
    }

    /// Reads a body that should have this `length` to its end, and gives it if it is plain bytes.
    pub(super) fn poll_whole(
        shared: &Mutex<Self>,
        length: usize,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Bytes>> {
        loop {
            let mut this = lock(shared);
            if !matches!(this.source, Source::Open(_))
                || this.bytes > length
                || this.room_is(|used, room| used > room)
            {
                return Poll::Ready(this.bytes().filter(|_| this.trailers.is_none()));
            }
            // A body that is longer than it said must still be whole for the first attempt.
            this.pause();
            let before = this.bytes;
            ready!(Self::pull(shared, this, cx));
            let this = lock(shared);
            if this.bytes == before && matches!(this.source, Source::Open(_)) {
                // A source of endless empty frames must not keep the timer from being polled.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
    }

    /// Runs `change` under the lock, and then drops the source if that has abandoned it.
    pub(super) fn change<T>(shared: &Mutex<Self>, change: impl FnOnce(&mut Self) -> T) -> T {
        let mut this = lock(shared);
        let (output, _abandoned) = (change(&mut this), this.abandoned.take());
        drop(this);
        output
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
        if let Source::Open(body) = mem::replace(&mut self.source, Source::Failed(None)) {
            self.abandoned = Some(body);
        }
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

    /// Whether this reader is the holder, and has been given everything.
    pub(super) fn is_drained_by(&self, reader: u32) -> bool {
        reader == self.holder
            && matches!(self.source, Source::Ended)
            && self.cursor == self.frames.len()
            && (self.trailers_sent || self.trailers.is_none())
    }

    pub(super) fn poll_frame(
        shared: &Mutex<Self>,
        reader: u32,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let mut this = lock(shared);
        let is_open = matches!(this.source, Source::Open(_) | Source::Lent);
        if reader == this.holder && is_open && this.cursor == this.frames.len() {
            this.waker = Some(cx.waker().clone());
            if this.mode == Mode::Paused && this.room_is(|used, room| used >= room) {
                return Poll::Pending;
            }
            ready!(Self::pull(shared, this, cx));
            this = lock(shared);
        }
        Poll::Ready(if reader == this.holder {
            this.next_frame()
        } else {
            Some(Err(GIVEN_UP.into()))
        })
    }

    fn next_frame(&mut self) -> Option<Result<Frame<Bytes>, BoxError>> {
        let data = match self.mode {
            Mode::Off => self.frames.pop_front(),
            _ => self.frames.get(self.cursor).cloned().inspect(|_| self.cursor += 1),
        };
        match (data, &self.source) {
            (Some(data), _) => Some(Ok(Frame::data(data))),
            // The source gave an empty frame, which is passed on but not kept.
            (None, Source::Open(_) | Source::Lent) => Some(Ok(Frame::data(Bytes::new()))),
            (None, Source::Ended) if mem::replace(&mut self.trailers_sent, true) => None,
            (None, Source::Ended) => self.trailers.clone().map(|map| Ok(Frame::trailers(map))),
            (None, Source::Failed(Some(error))) => Some(Err(error.clone().into())),
            (None, Source::Failed(None)) => Some(Err(GIVEN_UP.into())),
        }
    }

    /// Reads one frame of the source into the recording, unless it has ended. Releases the lock.
    fn pull(
        shared: &Mutex<Self>,
        mut this: MutexGuard<'_, Self>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let mut body = match mem::replace(&mut this.source, Source::Lent) {
            Source::Open(body) => body,
            Source::Lent => return Poll::Pending,
            ended => {
                this.source = ended;
                return Poll::Ready(());
            }
        };
        // A source that panics has failed.
        let mut loan =
            Loan { shared, holder: this.holder, source: Source::Failed(None), frame: None };
        drop(this);
        let Poll::Ready(frame) = body.as_mut().poll_frame(cx) else {
            loan.source = Source::Open(body);
            return Poll::Pending;
        };
        (loan.source, loan.frame) = match frame {
            Some(Ok(frame)) if frame.is_data() && !body.is_end_stream() => {
                (Source::Open(body), Some(frame))
            }
            Some(Ok(frame)) => (Source::Ended, Some(frame)),
            Some(Err(error)) => {
                (Source::Failed(Some(Error::caused_by(ErrorKind::RequestBody, error))), None)
            }
            None => (Source::Ended, None),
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

/// Gives a source back to its recording, with the frame that was read from it.
struct Loan<'a> {
    shared: &'a Mutex<Recording>,
    holder: u32,
    source: Source,
    frame: Option<Frame<Bytes>>,
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut recording = lock(self.shared);
        if !matches!(recording.source, Source::Lent) {
            return;
        }
        mem::swap(&mut recording.source, &mut self.source);
        match self.frame.take().map(Frame::into_data) {
            Some(Ok(data)) => recording.record(data),
            Some(Err(trailers)) => recording.trailers = trailers.into_trailers().ok(),
            None => {}
        }
        // Another attempt may have taken over meanwhile, and be waiting for the source.
        if recording.holder != self.holder {
            recording.wake();
        }
    }
}
