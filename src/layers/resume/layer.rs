use super::ResumeBody;
use super::download::Download;
use super::reopen::{Opener, opener};
use crate::core::attempts::{Attempts, StopReason};
use crate::protocol::body::{Replay, ReplayBody, Unbuffered};
use crate::protocol::repeat::{DeclaredBeneath, Repeat};
use crate::protocol::{redirect, routes::Content};
use bytes::Bytes;
use http::{Method, Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tower::{BoxError, Layer, Service};

/// Resumes a download that is interrupted, using `Range` and `If-Range`.
///
/// A retry cannot help once you have started to read a response body. This layer requests the rest
/// of the body instead, and continues as if nothing had happened.
///
/// ```
/// # use std::time::Duration;
/// # use tower::ServiceBuilder;
/// # use tower_backstop::{ResumeLayer, preset};
/// let layers = ServiceBuilder::new()
///     .layer(ResumeLayer::default())
///     .layer(preset::api().budget(Duration::from_secs(3600)));
/// ```
///
/// Put it beneath any decompression, and above redirects and the retry layer. It can then replace a
/// signed link that has expired, and resume a download that has stalled for the idle timeout.
///
/// Only a GET that is not declared unsafe is resumed, and only if its response has a strong `ETag`
/// or a `Last-Modified` that is at least a second old. If the resource has changed, the body fails with
/// [`ErrorKind::ResourceChanged`](crate::ErrorKind::ResourceChanged). Resuming stops at the
/// original deadline, or after five tries in a row that bring no data.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ResumeLayer {}

impl<S> Layer<S> for ResumeLayer {
    type Service = Resume<S>;

    fn layer(&self, inner: S) -> Resume<S> {
        Resume { inner }
    }
}

/// A client that is wrapped in a [`ResumeLayer`]. Each response body keeps a clone of the inner
/// service, so that service must be `'static`.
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
        let once = Repeat::declared(&head, &[], || Content::Other).is_some_and(Repeat::is_unsafe);
        let resumable = head.method == Method::GET && body.is_end_stream() && !once;
        if resumable {
            head.extensions.insert(Unbuffered(Download::is_resumable));
        }
        let opener = resumable.then(|| {
            let beneath = DeclaredBeneath::ask(&mut head);
            // Each resume has attempts of its own.
            let mut head = head.clone();
            head.extensions.remove::<redirect::Earlier>();
            (opener(self.inner.clone(), head), beneath)
        });
        let body = Replay::new(body, 0).into_body();
        ResponseFuture {
            inner: self.inner.call(Request::from_parts(head, body)),
            opener,
            hops: Default::default(),
        }
    }
}

pin_project! {
    /// The future returned by [`Resume`](crate::Resume).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F, R> {
        #[pin]
        inner: F,
        opener: Option<(Opener<R>, DeclaredBeneath)>,
        hops: redirect::Hops,
    }
}

impl<F, R, E> Future for ResponseFuture<F, R>
where
    F: Future<Output = Result<Response<R>, E>>,
{
    type Output = Result<Response<ResumeBody<R>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let response = ready!(redirect::scope(this.hops, || this.inner.poll(cx)))?;
        this.hops.pass_on();
        let single = Attempts::single(true, Duration::ZERO, StopReason::Success);
        let attempts = response.extensions().get().copied().unwrap_or(single);
        let resume = this.opener.take().and_then(|(opener, beneath)| {
            if beneath.get().is_some_and(Repeat::is_unsafe) {
                return None;
            }
            let download = Download::begin(response.status(), response.headers())?;
            Some((download, opener(attempts.body_deadline, response.extensions().get().cloned())))
        });
        Poll::Ready(Ok(response.map(|body| ResumeBody::new(body, resume, attempts))))
    }
}

crate::core::opaque_debug!(ResponseFuture<F, R>);
