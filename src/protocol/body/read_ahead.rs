//! A response body whose start has been read before the caller sees it.
//!
//! Whatever was read, be it data, trailers or an error, is given back in its order.

use super::FirstValue;
use crate::core::error::{Error, ErrorKind};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tower::BoxError;

pin_project! {
    pub(crate) struct ReadAhead<B> {
        // Most bodies are one frame, which is kept as it is. More are copied into `joined`, so that
        // small frames cannot pin the transport's large read buffers.
        first: Bytes,
        joined: BytesMut,
        // An empty frame counts as one, so that an endless run of them reaches the limit too.
        read: usize,
        // What the response is judged by, if that is not its whole body: its first value or event.
        message: Option<Bytes>,
        // Of JSON with no declared length, where only the text itself can show that it was cut.
        json: Option<FirstValue>,
        trailers: Option<HeaderMap>,
        error: Option<BoxError>,
        #[pin]
        rest: Option<B>,
    }
}

impl<B> ReadAhead<B> {
    pub(super) fn new(rest: Option<B>) -> Self {
        let (first, joined) = Default::default();
        Self {
            first,
            joined,
            read: 0,
            message: None,
            json: None,
            trailers: None,
            error: None,
            rest,
        }
    }

    /// Makes the body fail if it ends inside its first JSON value. Call it before anything is read.
    pub(crate) fn expect_json(self: Pin<&mut Self>) {
        *self.project().json = Some(FirstValue::default());
    }

    pub(crate) fn json(&self) -> Option<&FirstValue> {
        self.json.as_ref()
    }

    /// Grows with every frame.
    pub(crate) fn progress(&self) -> usize {
        self.read
    }

    /// The body's message if one was found, or else the body if all of it has arrived.
    pub(super) fn complete(&self) -> Option<&[u8]> {
        self.message.as_deref().or_else(|| self.has_ended().then(|| self.data()))
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.rest.is_none() && self.error.is_none()
    }

    pub(crate) fn set_message(self: Pin<&mut Self>, message: impl Into<Bytes>) {
        *self.project().message = Some(message.into());
    }

    /// Takes what has been read as the message, without copying it.
    pub(crate) fn end_message(self: Pin<&mut Self>) {
        let this = self.project();
        *this.message = Some(if this.joined.is_empty() {
            this.first.clone()
        } else {
            mem::take(this.joined).freeze()
        });
        *this.first = this.message.clone().unwrap_or_default();
    }

    pub(crate) fn data(&self) -> &[u8] {
        if self.joined.is_empty() { &self.first } else { &self.joined }
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    pub(crate) fn take_error(self: Pin<&mut Self>) -> Option<BoxError> {
        self.project().error.take()
    }

    /// The next frame that has already been read.
    pub(super) fn take_frame(self: Pin<&mut Self>) -> Option<Frame<Bytes>> {
        let this = self.project();
        if !this.first.is_empty() {
            Some(Frame::data(mem::take(this.first)))
        } else if !this.joined.is_empty() {
            Some(Frame::data(mem::take(this.joined).freeze()))
        } else {
            this.trailers.take().map(Frame::trailers)
        }
    }
}

impl<B: Body<Error: Into<BoxError>>> ReadAhead<B> {
    /// Reads until the body ends, fails, or is over `limit`.
    pub(crate) fn poll_fill(self: Pin<&mut Self>, cx: &mut Context<'_>, limit: usize) -> Poll<()> {
        let mut this = self.project();
        while *this.read <= limit
            && let Some(mut rest) = this.rest.as_mut().as_pin_mut()
        {
            match ready!(rest.as_mut().poll_frame(cx)).map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(mut data))) => {
                    let len = data.remaining();
                    if *this.read == 0 {
                        *this.first = data.copy_to_bytes(len);
                    } else {
                        this.joined.put(mem::take(this.first));
                        this.joined.put(data);
                    }
                    if let Some(json) = this.json {
                        let all =
                            if this.joined.is_empty() { &this.first[..] } else { &this.joined[..] };
                        json.scan(&all[all.len() - len..]);
                    }
                    *this.read = this.read.saturating_add(len.max(1));
                    if !rest.is_end_stream() {
                        continue;
                    }
                }
                Some(Ok(Err(trailers))) => *this.trailers = trailers.into_trailers().ok(),
                Some(Err(error)) => *this.error = Some(error.into()),
                None => {}
            }
            // Dropping it now is what frees the connection.
            this.rest.set(None);
            *this.error = this.error.take().or_else(|| cut(this.json));
        }
        Poll::Ready(())
    }

    /// Like [`poll_fill`](Self::poll_fill), but cancels the rest of a body that is over `limit`,
    /// which then ends in an error. Unread bytes would hold up an HTTP/2 connection's other streams.
    pub(crate) fn drain(mut self: Pin<&mut Self>, cx: &mut Context<'_>, limit: usize) {
        if self.as_mut().poll_fill(cx, limit).is_ready() && self.rest.is_some() {
            let mut this = self.project();
            this.rest.set(None);
            let error =
                Error::new(ErrorKind::ResponseBody).detail("too long to keep between attempts");
            *this.error = Some(error.into());
        }
    }

    /// What follows the frames of [`take_frame`](Self::take_frame).
    pub(super) fn poll_rest(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.project();
        let Some(rest) = this.rest.as_pin_mut() else {
            return Poll::Ready(this.error.take().map(Err));
        };
        let next = ready!(poll_bytes(rest, cx));
        match next.as_ref().map(|frame| frame.as_ref().map(Frame::data_ref)) {
            Some(Ok(Some(data))) => {
                if let Some(json) = this.json {
                    json.scan(data);
                }
                Poll::Ready(next)
            }
            Some(Err(_)) => Poll::Ready(next),
            _ => Poll::Ready(cut(this.json).map(Err).or(next)),
        }
    }

    pub(super) fn is_end_stream(&self) -> bool {
        self.data().is_empty()
            && self.trailers.is_none()
            && self.error.is_none()
            && !self.json.as_ref().is_some_and(FirstValue::is_open)
            && self.rest.as_ref().is_none_or(Body::is_end_stream)
    }

    pub(super) fn size_hint(&self) -> SizeHint {
        let read = self.data().len() as u64;
        let rest = self.rest.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint);
        let mut hint = SizeHint::new();
        // An exact size would let a proxy pass a failed body on as whole, or drop the trailers.
        if self.trailers.is_none() {
            hint.set_lower(rest.lower().saturating_add(read));
        }
        if let (None, Some(upper)) = (&self.error, rest.upper()) {
            hint.set_upper(upper.saturating_add(read));
        }
        hint
    }
}

/// The error of a body that has ended, if that was inside its JSON.
fn cut(json: &mut Option<FirstValue>) -> Option<BoxError> {
    json.take_if(|json| json.is_open())?;
    Some(Error::new(ErrorKind::ResponseBody).detail("ended in the middle of its JSON").into())
}

#[inline]
pub(super) fn poll_bytes<B: Body<Error: Into<BoxError>>>(
    body: Pin<&mut B>,
    cx: &mut Context<'_>,
) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
    let to_bytes = |mut data: B::Data| data.copy_to_bytes(data.remaining());
    body.poll_frame(cx).map_ok(|frame| frame.map_data(to_bytes)).map_err(Into::into)
}
