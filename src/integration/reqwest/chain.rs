//! The rest of a middleware chain, as the inner service of a layer.

use super::convert::Target;
use super::witness::Witness;
use crate::core::attempts::PreviousAttempt;
use crate::core::{deadline::Deadline, error::Error, sync::lock, time::seconds};
use crate::layers::endpoints::Destination;
use crate::layers::gate::HedgeGate;
use crate::layers::policy::Overrides;
use crate::protocol::credentials;
use crate::protocol::repeat::{DeclaredBeneath, TablesAbove};
use crate::protocol::{body::ReplayBody, classify::MayBeRedirected};
use http::header::{AUTHORIZATION, COOKIE, HeaderName, PROXY_AUTHORIZATION};
use http::{Extensions, Request, Response};
use reqwest::Body;
use reqwest_middleware::Next;
use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll};
use tokio::time::Instant;
use tower::{BoxError, Service};

/// Bytes a second. reqwest shows no progress on a body in memory, so a large one is allowed this long.
const SLOWEST_UPLOAD: f64 = 128.0 * 1024.0;

const KEY_WOULD_LEAK: &str = "reqwest would send an endpoint's key along with a redirect; use reqwest_client, \
    or turn reqwest's redirects off and call assume_no_redirects()";

/// What the attempts of one call share.
pub(super) struct Exchange<'a> {
    pub(super) next: Next<'a>,
    pub(super) target: Target,
    pub(super) extensions: Mutex<&'a mut Extensions>,
}

#[derive(Clone, Copy)]
pub(super) struct Chain<'e, 'a>(pub(super) &'e Exchange<'a>);

impl<'e> Service<Request<ReplayBody>> for Chain<'e, '_> {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, BoxError>> + Send + 'e>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<ReplayBody>) -> Self::Future {
        Box::pin(self.0.send(request))
    }
}

impl Exchange<'_> {
    async fn send(&self, request: Request<ReplayBody>) -> Result<Response<Body>, BoxError> {
        let (mut head, body) = request.into_parts();
        Destination::enforce(&mut head)?;
        if let Some(destination) = head.extensions.remove::<Destination>()
            && !destination.is_direct
            && destination.endpoint().headers.keys().any(follows_redirects)
        {
            return Err(destination.withhold(KEY_WOULD_LEAK).into());
        }
        // reqwest follows a 307 only with a body that it holds in memory itself.
        let (body, witness) = match body.as_bytes().cloned() {
            Some(bytes) if bytes.is_empty() => (Body::default(), None),
            Some(bytes) => {
                if let Some(progress) = body.progress.as_ref().filter(|_| body.is_upload()) {
                    progress.advance(Instant::now() + seconds(bytes.len() as f64 / SLOWEST_UPLOAD));
                }
                let (bytes, witness) = Witness::new(bytes);
                (bytes.into(), Some(witness))
            }
            None => (Body::wrap(body), None),
        };
        let request =
            self.target.request(&mut head, body, witness.as_ref().and_then(Witness::template))?;
        let call = async { self.next.clone().run(request, &mut head.extensions).await };
        let (result, is_direct) = match witness {
            Some(witness) => witness.watch(call).await,
            None => (call.await, false),
        };
        // Middleware further out sees what middleware further in has added, but not our own state.
        head.extensions.remove::<Deadline>();
        head.extensions.remove::<Overrides>();
        head.extensions.remove::<TablesAbove>();
        head.extensions.remove::<DeclaredBeneath>();
        head.extensions.remove::<PreviousAttempt>();
        head.extensions.remove::<std::sync::Arc<HedgeGate>>();
        if !head.extensions.is_empty() {
            lock(&self.extensions).extend(head.extensions);
        }

        let mut response = result.map_err(from_middleware_error)?;
        if !is_direct || self.target.has_moved(&head.uri, response.url()) {
            response.extensions_mut().insert(MayBeRedirected);
        }
        Ok(super::convert::from_reqwest(response))
    }
}

/// Whether this is a credential that reqwest would take along to another origin.
fn follows_redirects(name: &HeaderName) -> bool {
    credentials::is_secret(name.as_str())
        && ![AUTHORIZATION, PROXY_AUTHORIZATION, COOKIE].contains(name)
}

fn from_middleware_error(error: reqwest_middleware::Error) -> BoxError {
    // The error of one of our layers further in is passed on, not wrapped again.
    if let Some(ours) = Error::find(&error) {
        return ours.clone().into();
    }
    match error {
        reqwest_middleware::Error::Reqwest(error) => error.without_url().into(),
        reqwest_middleware::Error::Middleware(_) => error.into(),
    }
}
