use super::ms;
use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::time::{Sleep, sleep};

#[derive(Clone, Debug)]
pub enum Piece {
    Data(Bytes),
    /// Milliseconds, from the first read that reaches it.
    Wait(u64),
    Trailers,
    Stall,
    Cut,
}

pub fn data(bytes: impl AsRef<[u8]>) -> Piece {
    Piece::Data(Bytes::copy_from_slice(bytes.as_ref()))
}

/// A body that plays its pieces. It is neither `Clone` nor `Sync`.
#[derive(Debug)]
pub struct Pieces {
    pieces: VecDeque<Piece>,
    sleep: Option<Pin<Box<Sleep>>>,
    length: Cell<Option<u64>>,
}

pub fn pieces(pieces: impl IntoIterator<Item = Piece>) -> Pieces {
    Pieces { pieces: pieces.into_iter().collect(), sleep: None, length: Cell::new(None) }
}

impl Default for Pieces {
    fn default() -> Self {
        pieces([]).sized(0)
    }
}

impl Pieces {
    pub fn sized(self, length: impl Into<Option<u64>>) -> Self {
        self.length.set(length.into());
        self
    }
}

impl Body for Pieces {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        while let Some(&Piece::Wait(millis)) = self.pieces.front() {
            ready!(self.sleep.get_or_insert_with(|| Box::pin(sleep(ms(millis)))).as_mut().poll(cx));
            self.sleep = None;
            self.pieces.pop_front();
        }
        if let Some(Piece::Stall) = self.pieces.front() {
            return Poll::Pending;
        }
        Poll::Ready(self.pieces.pop_front().map(|piece| match piece {
            Piece::Data(data) => {
                self.length
                    .set(self.length.get().map(|left| left.saturating_sub(data.len() as u64)));
                Ok(Frame::data(data))
            }
            Piece::Trailers => Ok(Frame::trailers(trailers())),
            // A kind that must not be mistaken for a failure to connect.
            _ => Err(io::Error::new(io::ErrorKind::ConnectionRefused, "cut")),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.pieces.is_empty() && self.length.get() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.length.get().map(SizeHint::with_exact).unwrap_or_default()
    }
}

pub fn trailers() -> HeaderMap {
    HeaderMap::from_iter([("checksum".parse().unwrap(), "42".parse().unwrap())])
}

pub async fn text<B: Body>(body: B) -> Result<String, B::Error> {
    Ok(String::from_utf8(body.collect().await?.to_bytes().into()).unwrap())
}

/// The next frame, which must be data.
pub async fn next<B: Body<Data = Bytes> + Unpin>(body: &mut B) -> Result<Bytes, B::Error> {
    Ok(body.frame().await.expect("a frame")?.into_data().expect("data"))
}
