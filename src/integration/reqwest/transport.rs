//! A reqwest client that sends each request exactly once.

use super::clients::Clients;
use super::convert::{self, Target};
use super::redirects::LeftOrigin;
use crate::layers::endpoints::Destination;
use crate::protocol::{body::ReplayBody, credentials};
use http::{Request, Response, Uri};
use reqwest::{Body, Url};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use tower::{BoxError, Service};

/// The service beneath the layers of a [`reqwest_client`](super::reqwest_client).
#[derive(Clone)]
pub struct ReqwestTransport {
    pub(super) clients: Arc<Clients>,
    /// Whether its requests have been redirected away from the origin that they were addressed to.
    pub(super) is_abroad: bool,
}

impl ReqwestTransport {
    fn convert(&self, request: Request<ReplayBody>) -> Result<reqwest::Request, BoxError> {
        let (mut head, body) = request.into_parts();
        Destination::enforce(&mut head)?;
        let destination = head.extensions.remove::<Destination>().filter(|it| it.is_for(&head.uri));
        let (body, location) = (Body::wrap(body), head.extensions.remove::<LeftOrigin>());
        let mut request = match head.extensions.remove::<Arc<Target>>() {
            Some(target) => target.request(&mut head, body, None)?,
            // A layer has made a request of its own.
            None => Request::from_parts(head, body).try_into()?,
        };
        if self.is_abroad {
            credentials::strip(request.headers_mut());
            if let Some(destination) = destination {
                destination.add_headers(request.headers_mut());
            }
            if let Some(LeftOrigin(location)) = location {
                strip_added_query(request.url_mut(), &location);
            }
        }
        Ok(request)
    }
}

/// Removes the credentials that a layer has added to a redirect's `location`, which may be signed.
fn strip_added_query(url: &mut Url, location: &Uri) {
    if url.query() == location.query() {
        return;
    }
    let given = || location.query().unwrap_or_default().split('&');
    let pairs = url.query().unwrap_or_default().split('&');
    let kept =
        pairs.filter(|&it| !credentials::is_credential_pair(it) || given().any(|own| own == it));
    let query = Vec::from_iter(kept).join("&");
    url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
}

impl Service<Request<ReplayBody>> for ReqwestTransport {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<ReplayBody>) -> Self::Future {
        let (clients, uri) = (self.clients.clone(), request.uri().clone());
        let sending = self.convert(request).map(|request| clients.current().execute(request));
        Box::pin(async move {
            let response = sending?.await.map_err(reqwest::Error::without_url)?;
            clients.answered(&uri, &response);
            Ok(convert::from_reqwest(response))
        })
    }
}

crate::core::opaque_debug!(ReqwestTransport);
