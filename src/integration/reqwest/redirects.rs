//! The redirects of the ready client, which follows them above the layers.

use crate::protocol::origin::origin_of;
use crate::protocol::{body::ReplayBody, credentials};
use http::{Request, Uri};
use std::task::{Context, Poll};
use tower::util::Oneshot;
use tower::{BoxError, Service};
use tower_http::follow_redirect::policy::{Action, Attempt, Policy};

/// A request extension: the call has left its first origin for this URL, so it must carry no
/// credentials but those that the URL came with.
#[derive(Clone)]
pub(super) struct LeftOrigin(pub(super) Uri);

#[derive(Clone)]
pub(super) struct Redirects {
    /// How many more may be followed, or `None` to return them.
    left: Option<usize>,
    left_origin: bool,
}

impl Redirects {
    pub(super) fn new(max: Option<usize>) -> Self {
        Self { left: max, left_origin: false }
    }
}

impl Policy<ReplayBody, BoxError> for Redirects {
    fn redirect(&mut self, attempt: &Attempt<'_>) -> Result<Action, BoxError> {
        let Some(left) = &mut self.left else { return Ok(Action::Stop) };
        *left = left.checked_sub(1).ok_or("too many redirects")?;
        self.left_origin |= origin_of(attempt.previous()) != origin_of(attempt.location());
        Ok(Action::Follow)
    }

    fn on_request(&mut self, request: &mut Request<ReplayBody>) {
        if self.left_origin {
            // A layer that copies the headers may lose the flag that marks one as sensitive.
            credentials::strip(request.headers_mut());
            let location = LeftOrigin(request.uri().clone());
            request.extensions_mut().insert(location);
        }
    }

    fn clone_body(&self, body: &ReplayBody) -> Option<ReplayBody> {
        body.as_bytes().cloned().map(ReplayBody::from)
    }
}

/// Sends each hop through one of two copies of the layers. The transport beneath `abroad` removes all
/// credentials, so that nothing a layer does to the request can turn that off.
pub(super) struct ByOrigin<'a, S> {
    pub(super) home: &'a S,
    pub(super) abroad: &'a S,
}

impl<S> Clone for ByOrigin<'_, S> {
    fn clone(&self) -> Self {
        Self { ..*self }
    }
}

impl<S: Service<Request<ReplayBody>> + Clone> Service<Request<ReplayBody>> for ByOrigin<'_, S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = Oneshot<S, Request<ReplayBody>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<ReplayBody>) -> Self::Future {
        let has_left = request.extensions().get::<LeftOrigin>().is_some();
        Oneshot::new(if has_left { self.abroad } else { self.home }.clone(), request)
    }
}
