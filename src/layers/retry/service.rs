use super::ResponseFuture;
use crate::core::error::Error;
use crate::layers::policy::{Budget, Overrides, RetryPolicy};
use crate::protocol::body::{ReplayBody, ResponseBody};
use crate::protocol::{redirect, transport};
use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use std::mem;
use std::task::{Context, Poll};
use tower::{BoxError, Service};

/// A client that is wrapped in a [`RetryLayer`](crate::RetryLayer). It is ready when the inner
/// service is.
#[derive(Clone, Debug)]
pub struct Retry<S> {
    pub(crate) inner: S,
    pub(crate) policy: RetryPolicy,
}

impl<S> Retry<S> {
    crate::layers::accessors!(inner);
}

impl<S: Clone> Retry<S> {
    /// Sends a request, without needing `&mut self` or `ready()`.
    #[inline]
    pub fn request<B, R>(&self, request: Request<B>) -> ResponseFuture<S, S::Future, R>
    where
        S: Service<Request<ReplayBody>, Response = Response<R>>,
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        self.send(self.inner.clone(), request)
    }

    #[inline]
    fn send<B, F, R>(&self, service: S, mut request: Request<B>) -> ResponseFuture<S, F, R>
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        redirect::rejoin(&mut request);
        // With no budget of its own, this layer leaves the override for one that may lie beneath.
        let budget = Overrides::peek_budget(request.extensions(), Budget::NONE);
        ResponseFuture::new(service, &self.policy, budget, request)
    }
}

impl<S, B, R> Service<Request<B>> for Retry<S>
where
    S: Service<Request<ReplayBody>, Response = Response<R>, Error: Into<BoxError>> + Clone,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    R: Body<Error: Into<BoxError>>,
{
    type Response = Response<ResponseBody<R>>;
    type Error = Error;
    type Future = ResponseFuture<S, S::Future, R>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx).map_err(|error| transport::not_ready(error.into()))
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        // The instance that was polled ready may hold a permit, so it is the one to call.
        let clone = self.inner.clone();
        let ready = mem::replace(&mut self.inner, clone);
        self.send(ready, request)
    }
}
