//! The rest of a middleware chain, as the inner service of a layer.

use super::witness::Witness;
use crate::core::{deadline::Deadline, error::Error, sync::lock, time::seconds};
use crate::layers::policy::Overrides;
use crate::protocol::{body::ReplayBody, classify::Redirected};
use http::{Extensions, Request, Response, Uri};
use reqwest::{Body, Url};
use reqwest_middleware::Next;
use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::time::Instant;
use tower::{BoxError, Service};

/// Bytes a second. reqwest shows no progress on a body in memory, so a large one is allowed this long.
const SLOWEST_UPLOAD: f64 = 128.0 * 1024.0;

/// What the attempts of one call share.
pub(super) struct Exchange<'a> {
    pub(super) next: Next<'a>,
    pub(super) url: Url,
    /// `url` as the layer was given it. While that is unchanged, it need not be parsed again.
    pub(super) uri: Uri,
    pub(super) timeout: Option<Duration>,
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
        let edited =
            (head.uri != self.uri).then(|| Url::parse(&head.uri.to_string())).transpose()?;
        let url = edited.as_ref().unwrap_or(&self.url);
        // reqwest follows a 307 only with a body that it holds in memory itself.
        let (mut request, witness) = match body.as_bytes().cloned() {
            Some(bytes) if !bytes.is_empty() => {
                if let Some(progress) = body.progress.as_ref().filter(|_| body.is_upload()) {
                    progress.advance(Instant::now() + seconds(bytes.len() as f64 / SLOWEST_UPLOAD));
                }
                drop(body);
                let (mut request, witness) = Witness::request(bytes);
                (*request.method_mut(), *request.url_mut()) = (head.method, url.clone());
                (request, Some(witness))
            }
            bytes => {
                let mut request = reqwest::Request::new(head.method, url.clone());
                *request.body_mut() = Some(bytes.map_or_else(|| Body::wrap(body), Body::from));
                (request, None)
            }
        };
        (*request.headers_mut(), *request.version_mut()) = (head.headers, head.version);
        *request.timeout_mut() = self.timeout;

        let call = self.next.clone().run(request, &mut head.extensions);
        let (result, redirected) = match witness {
            Some(witness) => witness.watch(call).await,
            None => (call.await, Some(Redirected::Possibly)),
        };
        // Middleware further out sees what middleware further in has added, but not our own state.
        head.extensions.remove::<Deadline>();
        head.extensions.remove::<Overrides>();
        if !head.extensions.is_empty() {
            lock(&self.extensions).extend(head.extensions);
        }

        let mut response = result.map_err(from_middleware_error)?;
        let (sent, got) = (without_fragment(url), without_fragment(response.url()));
        let redirected = if sent == got { redirected } else { Some(Redirected::Yes) };
        // Of two layers of ours, the one further in may have seen more.
        if let Some(redirected) = redirected
            && response.extensions().get() != Some(&Redirected::Yes)
        {
            response.extensions_mut().insert(redirected);
        }
        Ok(super::convert::from_reqwest(response))
    }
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

/// reqwest drops the fragment, which is never sent.
fn without_fragment(url: &Url) -> &str {
    let text = url.as_str();
    &text[..text.len() - url.fragment().map_or(0, |fragment| fragment.len() + 1)]
}
