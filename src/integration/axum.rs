//! A deadline for each request to an axum server.

use crate::core::error::{Error, ErrorKind};
use crate::core::{alarm::Alarm, attempts::StopReason, deadline::Deadline};
use crate::layers::policy::{Budget, Covers};
use crate::protocol::grpc;
use crate::protocol::observe;
use axum_core::extract::FromRequestParts;
use axum_core::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{Request, StatusCode};
use pin_project_lite::pin_project;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::time::Instant;
use tower::{Layer, Service};

/// Gives each request to an axum `Router` a [`Deadline`], and answers 504 if the handler misses it.
///
/// Unlike a plain timeout, the deadline is inherited by the calls that the handler makes in its own
/// task, so they do not start retries that cannot finish in time. A handler can also extract it.
///
/// ```
/// use axum::{Router, routing::get};
/// use std::time::Duration;
/// use tower_backstop::integration::DeadlineLayer;
///
/// let app: Router = Router::new()
///     .route("/", get("hello"))
///     .layer(DeadlineLayer::new(Duration::from_secs(3)));
/// ```
///
/// A `grpc-timeout` header from the caller can shorten the deadline. A streamed response, such as a
/// model's tokens, only has to begin by the deadline, so a handler can pass it on.
#[derive(Clone, Copy, Debug)]
pub struct DeadlineLayer {
    budget: Budget,
}

impl DeadlineLayer {
    /// Creates a layer that allows each handler `limit` to return its response head.
    pub const fn new(limit: Duration) -> Self {
        Self { budget: Budget { limit, covers: Covers::BodyUnlessStream } }
    }

    /// Applies the deadline to the handler's outgoing calls only until their response heads, so that
    /// it can also pass on a body that is not a stream, such as a long download.
    #[must_use]
    pub const fn until_head(mut self) -> Self {
        self.budget.covers = Covers::Head;
        self
    }
}

impl<S> Layer<S> for DeadlineLayer {
    type Service = DeadlineService<S>;

    fn layer(&self, inner: S) -> DeadlineService<S> {
        DeadlineService { inner, budget: self.budget }
    }
}

/// A service that is wrapped in a [`DeadlineLayer`].
#[derive(Clone, Debug)]
pub struct DeadlineService<S> {
    inner: S,
    budget: Budget,
}

impl<S> DeadlineService<S> {
    crate::layers::accessors!(inner);
}

impl<S, B> Service<Request<B>> for DeadlineService<S>
where
    S: Service<Request<B>, Response: IntoResponse>,
{
    type Response = Response;
    type Error = S::Error;
    type Future = DeadlineFuture<S::Future>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        let started = Instant::now();
        let asked = grpc::parse_timeout(request.headers()).unwrap_or(Duration::MAX);
        let budget = Budget { limit: self.budget.limit.min(asked), ..self.budget };
        let deadline = budget.start(started, request.extensions());
        let deadline = deadline.unwrap_or_else(|| Deadline::after(Duration::MAX));
        deadline.stamp(request.extensions_mut());
        let content_type = request.headers().get(CONTENT_TYPE);
        let grpc =
            content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"));
        let inner = (deadline.head > started).then(|| deadline.enter(|| self.inner.call(request)));
        DeadlineFuture { inner, alarm: Alarm::default(), started, deadline, grpc }
    }
}

pin_project! {
    /// The future returned by [`DeadlineService`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct DeadlineFuture<F> {
        // `None` if the time was up on arrival.
        #[pin]
        inner: Option<F>,
        #[pin]
        alarm: Alarm,
        started: Instant,
        deadline: Deadline,
        grpc: bool,
    }
}

impl<F: Future<Output = Result<R, E>>, R: IntoResponse, E> Future for DeadlineFuture<F> {
    type Output = Result<Response, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(mut inner) = this.inner.as_mut().as_pin_mut() {
            let deadline = *this.deadline;
            let handler = |cx: &mut Context<'_>| deadline.enter(|| inner.as_mut().poll(cx));
            if let Some(result) = ready!(this.alarm.poll_within(cx, Some(deadline.head), handler)) {
                return Poll::Ready(result.map(R::into_response));
            }
        }
        this.inner.set(None);
        // The request came in, so it has no upstream.
        observe::budget_exceeded(&Default::default(), this.started.elapsed());
        Poll::Ready(Ok(match this.grpc {
            // A gRPC client would read a 504 as `UNAVAILABLE`.
            true => [("content-type", "application/grpc"), ("grpc-status", "4")].into_response(),
            false => StatusCode::GATEWAY_TIMEOUT.into_response(),
        }))
    }
}

impl<S: Sync> FromRequestParts<S> for Deadline {
    type Rejection = (StatusCode, &'static str);

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        let missing = "this route extracts a Deadline, but has no DeadlineLayer";
        Self::inherited(&parts.extensions).ok_or((StatusCode::INTERNAL_SERVER_ERROR, missing))
    }
}

/// Answers 504 after a timeout, 429 with `Retry-After` if the throttle turned the call away, 503 if the
/// circuit breaker or the retry quota ended it, and 502 otherwise. The response has no body, so it tells the
/// caller nothing about the upstream.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        if self.kind() == ErrorKind::RateLimited {
            let seconds = self.retry_after().unwrap_or_default().as_secs_f64().ceil().max(1.0);
            let hint = [(http::header::RETRY_AFTER, seconds.to_string())];
            return (StatusCode::TOO_MANY_REQUESTS, hint).into_response();
        }
        let status = match (self.kind(), self.attempts().stop_reason()) {
            _ if self.is_timeout() => StatusCode::GATEWAY_TIMEOUT,
            (ErrorKind::CircuitOpen, _) | (_, StopReason::CircuitOpen | StopReason::Quota) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::BAD_GATEWAY,
        };
        status.into_response()
    }
}
