use super::ResumeBody;
use super::download::Download;
use super::reopen::{Opener, opener};
use crate::core::attempts::{Attempts, StopReason};
use crate::protocol::body::{Replay, ReplayBody, Unbuffered};
use crate::protocol::{redirect, repeat::Repeat};
use bytes::Bytes;
use http::{Method, Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tower::{BoxError, Layer, Service};

/// Continues a GET whose body is cut, with `Range` and `If-Range`.
///
/// A retry starts again, which is too late once the caller has bytes. This layer asks for the rest,
/// and joins it on only if it is the very next bytes of the same version: the first response must
/// have a strong `ETag` or an old enough `Last-Modified`. A resource that has changed is
/// [`ErrorKind::ResourceChanged`](crate::ErrorKind::ResourceChanged). Resuming ends at the original
/// deadline, or after five resumes in a row that bring no byte.
///
/// Put it beneath any decompression, and above redirects and the retry layer. A signed link that has
/// expired is then fetched afresh, and the idle timeout turns a stall into a resume.
///
/// ```
/// # use std::time::Duration;
/// # use tower::ServiceBuilder;
/// # use tower_backstop::{ResumeLayer, preset};
/// let layers = ServiceBuilder::new()
///     .layer(ResumeLayer::default())
///     .layer(preset::api().budget(Duration::from_secs(3600)));
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ResumeLayer {}

impl<S> Layer<S> for ResumeLayer {
    type Service = Resume<S>;

    fn layer(&self, inner: S) -> Resume<S> {
        Resume { inner }
    }
}

/// The service of [`ResumeLayer`]. The body keeps a clone of the inner service, which therefore must
/// be `'static`.
#[derive(Clone, Debug)]
pub struct Resume<S> {
    inner: S,
}

impl<S> Resume<S> {
    crate::layers::accessors!(inner);
}

impl<S, B, R> Service<Request<B>> for Resume<S>
where
    S: Service<Request<ReplayBody>, Response = Response<R>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    R: 'static,
{
    type Response = Response<ResumeBody<R>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future, R>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        redirect::rejoin(&mut request);
        let (mut head, body) = request.into_parts();
        let once = matches!(head.extensions.get(), Some(Repeat::Unsafe | Repeat::Never));
        let resumable = head.method == Method::GET && body.is_end_stream() && !once;
        if resumable {
            head.extensions.insert(Unbuffered(Download::is_resumable));
        }
        let opener = resumable.then(|| {
            // Each resume has attempts of its own.
            let mut head = head.clone();
            head.extensions.remove::<redirect::Earlier>();
            opener(self.inner.clone(), head)
        });
        let body = Replay::new(body, 0).into_body();
        ResponseFuture {
            inner: self.inner.call(Request::from_parts(head, body)),
            opener,
            hop: None,
        }
    }
}

pin_project! {
    /// The future of [`Resume`](crate::Resume).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F, R> {
        #[pin]
        inner: F,
        opener: Option<Opener<R>>,
        hop: redirect::NextHop,
    }
}

impl<F, R, E> Future for ResponseFuture<F, R>
where
    F: Future<Output = Result<Response<R>, E>>,
{
    type Output = Result<Response<ResumeBody<R>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let response = ready!(redirect::scope(this.hop, || this.inner.poll(cx)))?;
        redirect::leave(this.hop.take());
        let single = Attempts::single(true, Duration::ZERO, StopReason::Success);
        let attempts = response.extensions().get().copied().unwrap_or(single);
        let resume = this.opener.take().and_then(|opener| {
            let download = Download::begin(response.status(), response.headers())?;
            Some((download, opener(attempts.body_deadline)))
        });
        Poll::Ready(Ok(response.map(|body| ResumeBody::new(body, resume, attempts))))
    }
}

crate::core::opaque_debug!(ResponseFuture<F, R>);
