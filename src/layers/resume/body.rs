use super::download::Download;
use super::reopen::{Progress, Reopen, Reopening};
use crate::core::attempts::Attempts;
use crate::core::error::{Error, ErrorKind};
use bytes::Buf;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll, ready};
use tower::BoxError;

pin_project! {
    /// The response body of [`Resume`](crate::Resume). It yields the bytes of a single version of
    /// the resource, in order, or ends in an error.
    pub struct ResumeBody<B> {
        // `None` while reopening, and after the end.
        #[pin]
        part: Option<B>,
        // `None` for a response that cannot be resumed.
        resumer: Option<Box<Resumer<B>>>,
    }
}

struct Resumer<B> {
    progress: Progress,
    attempts: Attempts,
    /// Never locked: the mutex only makes the body `Sync`.
    work: Mutex<(Reopen<B>, Option<Reopening<B>>)>,
}

impl<B> ResumeBody<B> {
    pub(super) fn new(part: B, resume: Option<(Download, Reopen<B>)>, attempts: Attempts) -> Self {
        let resumer = resume.map(|(download, reopen)| {
            let progress = Progress { download, schedule: Default::default() };
            Box::new(Resumer { progress, attempts, work: Mutex::new((reopen, None)) })
        });
        Self { part: Some(part), resumer }
    }
}

impl<B: Body<Error: Into<BoxError>>> Body for ResumeBody<B> {
    type Data = B::Data;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, Error>>> {
        let mut this = self.project();
        let poll_part = |part: Pin<&mut Option<B>>, cx: &mut Context<'_>| match part.as_pin_mut() {
            Some(part) => part.poll_frame(cx).map_err(|error| Error::of_body(error.into())),
            None => Poll::Ready(None),
        };
        let Some(resumer) = this.resumer else { return poll_part(this.part, cx) };
        let Resumer { progress, attempts, work } = &mut **resumer;
        let (reopen, reopening) = work.get_mut().unwrap_or_else(PoisonError::into_inner);

        let error = loop {
            if let Some(future) = reopening {
                let (part, now_at) = match ready!(future.as_mut().poll(cx)) {
                    Ok(reopened) => reopened,
                    Err(error) => break Some(error),
                };
                (*progress, *reopening) = (now_at, None);
                if progress.download.remaining() == Some(0) {
                    break None;
                }
                this.part.set(Some(part));
            }
            let (polled, download) =
                (ready!(poll_part(this.part.as_mut(), cx)), &mut progress.download);
            let failed = |detail| Error::new(ErrorKind::ResponseBody).detail(detail);
            let cut = match (polled, download.remaining()) {
                (Some(Ok(mut frame)), remaining) => {
                    match frame.data_mut().map(|data| skip(data, &mut download.skip)) {
                        Some(len @ 1..) if download.advance(len) => {
                            progress.schedule = Default::default()
                        }
                        Some(1..) => break Some(failed("longer than it was said to be")),
                        None if remaining <= Some(0) && download.skip == 0 => {}
                        // Bytes that the caller has, or the trailers of a part that is not the last.
                        _ => {
                            cx.waker().wake_by_ref();
                            return Poll::Pending;
                        }
                    }
                    return Poll::Ready(Some(Ok(frame)));
                }
                (_, Some(0)) => break None,
                (None, None) if download.skip == 0 => break None,
                (Some(Err(error)), _) if error.kind() == ErrorKind::DeadlineExceeded => {
                    break Some(error);
                }
                (Some(Err(error)), _) => error,
                (None, _) => failed("ended early"),
            };
            this.part.set(None);
            *reopening = Some(reopen(progress.clone(), cut));
        };
        let error = error.map(|error| Err(error.with_attempts(*attempts)));
        this.part.set(None);
        *this.resumer = None;
        Poll::Ready(error)
    }

    fn is_end_stream(&self) -> bool {
        match &self.resumer {
            Some(resumer) if resumer.progress.download.remaining() > Some(0) => false,
            Some(_) => self.part.as_ref().is_some_and(Body::is_end_stream),
            None => self.part.as_ref().is_none_or(Body::is_end_stream),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.resumer {
            Some(resumer) => {
                resumer.progress.download.remaining().map(SizeHint::with_exact).unwrap_or_default()
            }
            None => self.part.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint),
        }
    }
}

/// Drops up to `count` bytes from the front of `data`, and gives the length of the rest.
fn skip(data: &mut impl Buf, count: &mut u64) -> usize {
    let skipped = (*count).min(data.remaining() as u64);
    data.advance(skipped as usize);
    *count -= skipped;
    data.remaining()
}

impl<B> Default for ResumeBody<B> {
    /// An empty body.
    fn default() -> Self {
        Self { part: None, resumer: None }
    }
}

crate::core::opaque_debug!(ResumeBody<B>);
