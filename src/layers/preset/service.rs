use crate::core::error::Error;
use crate::layers::policy::{Budget, Overrides};
use crate::layers::retry::{ResponseFuture, Retry};
use crate::protocol::body::{ReplayBody, ResponseBody};
use crate::protocol::redirect;
use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use std::task::{Context, Poll};
use tower::{BoxError, Service};

/// A client that is wrapped in a [`Preset`](crate::Preset).
///
/// It always reports ready. The wait for the inner service happens during the call, and counts
/// against the budget.
#[derive(Clone, Debug)]
pub struct Backstop<S> {
    pub(super) budget: Budget,
    pub(super) retry: Retry<S>,
}

impl<S> Backstop<S> {
    crate::layers::accessors!(retry.inner);
}

impl<S: Clone> Backstop<S> {
    /// Sends a request, without needing `&mut self` or `ready()`. The budget starts when you call
    /// this.
    #[inline]
    pub fn request<B, R>(&self, mut request: Request<B>) -> ResponseFuture<S, S::Future, R>
    where
        S: Service<Request<ReplayBody>, Response = Response<R>>,
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        redirect::rejoin(&mut request);
        let budget = Overrides::take_budget(request.extensions_mut(), self.budget);
        ResponseFuture::new(self.retry.inner.clone(), &self.retry.policy, budget, request)
    }
}

impl<S, B, R> Service<Request<B>> for Backstop<S>
where
    S: Service<Request<ReplayBody>, Response = Response<R>, Error: Into<BoxError>> + Clone,
    B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    R: Body<Error: Into<BoxError>>,
{
    type Response = Response<ResponseBody<R>>;
    type Error = Error;
    type Future = ResponseFuture<S, S::Future, R>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.request(request)
    }
}
