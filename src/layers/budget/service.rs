use super::ResponseFuture;
use crate::core::error::Error;
use crate::layers::policy::{Budget, Overrides};
use crate::protocol::{body::ResponseBody, redirect};
use http::{Request, Response};
use std::task::{Context, Poll};
use tokio::time::Instant;
use tower::{BoxError, Service};

/// A client that is wrapped in a [`TimeoutBudgetLayer`](crate::TimeoutBudgetLayer).
#[derive(Clone, Debug)]
pub struct TimeoutBudget<S> {
    pub(super) inner: S,
    pub(super) budget: Budget,
}

impl<S> TimeoutBudget<S> {
    crate::layers::accessors!(inner);
}

impl<S: Clone> TimeoutBudget<S> {
    /// Sends a request, without needing `&mut self` or `ready()`. The budget starts when you call
    /// this.
    #[inline]
    pub fn request<B>(&self, mut request: Request<B>) -> ResponseFuture<S, B, S::Future>
    where
        S: Service<Request<B>>,
    {
        let now = Instant::now();
        redirect::rejoin(&mut request);
        let budget = Overrides::take_budget(request.extensions_mut(), self.budget);
        let deadline = budget.start(now, request.extensions());
        ResponseFuture::new(self.inner.clone(), request, now, deadline)
    }
}

impl<S, B, R> Service<Request<B>> for TimeoutBudget<S>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>> + Clone,
{
    type Response = Response<ResponseBody<R>>;
    type Error = Error;
    type Future = ResponseFuture<S, B, S::Future>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        self.request(request)
    }
}
