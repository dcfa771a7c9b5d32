//! A reqwest client that hides nothing from the layers.

use super::convert;
use super::redirects::Redirects;
use super::transport::{Clients, Configure, ReqwestTransport};
use crate::protocol::{body::ReplayBody, connection::OwnTransport, credentials, redirect};
use bytes::Bytes;
use http::{Extensions, Request, Response};
use http_body::Body;
use reqwest_middleware::{ClientWithMiddleware, Middleware, Next};
use std::sync::Arc;
use tower::util::MapErr;
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_http::follow_redirect::FollowRedirect;

/// Creates a reqwest client that sends every request through `layers`.
///
/// `layers` can be a preset, a single layer, or a `ServiceBuilder` of any Tower layers. Use a
/// [`ReqwestBuilder`] to change reqwest's settings or to add middleware.
///
/// reqwest's own redirects and retries are turned off, so that the layers know whether a write has
/// run. The client follows up to 10 redirects above the layers instead, and does not send
/// credentials to another origin.
///
/// # Panics
/// If reqwest's TLS backend cannot be initialised, as `reqwest::Client::new` does.
pub fn reqwest_client<L, R>(layers: L) -> ClientWithMiddleware
where
    L: Layer<ReqwestTransport, Service: Clone + Send + Sync + 'static>,
    L::Service:
        Service<Request<ReplayBody>, Response = Response<R>, Error: Into<BoxError>, Future: Send>,
    R: Body<Data = Bytes, Error: Into<BoxError>> + Send + Sync + 'static,
{
    ReqwestBuilder::new(reqwest::Client::builder).build(layers).expect("reqwest's default client")
}

/// Builds a [`reqwest_client`] with reqwest settings or middleware of your own.
#[must_use]
pub struct ReqwestBuilder {
    configure: Configure,
    middleware: Vec<Arc<dyn Middleware>>,
}

impl ReqwestBuilder {
    /// Creates a builder that takes its reqwest settings from `configure`.
    ///
    /// `configure` is called again after a timeout, to replace connections that may have gone
    /// silent. Create anything that must outlast that, such as a cookie jar, outside it.
    pub fn new(configure: impl Fn() -> reqwest::ClientBuilder + Send + Sync + 'static) -> Self {
        Self { configure: Box::new(configure), middleware: Vec::new() }
    }

    /// Adds middleware that runs once for each call, above the layers.
    ///
    /// Do not add middleware to the finished client. It would come after the transport, and would
    /// never run.
    pub fn with(mut self, middleware: impl Middleware) -> Self {
        self.middleware.push(Arc::new(middleware));
        self
    }

    /// Builds a client that sends every request through `layers`.
    ///
    /// # Errors
    /// If reqwest rejects its settings, or if its default headers hold credentials. reqwest would
    /// send those to any origin that a redirect names, so set them on the request or in a layer.
    pub fn build<L, R>(mut self, layers: L) -> Result<ClientWithMiddleware, BoxError>
    where
        L: Layer<ReqwestTransport, Service: Clone + Send + Sync + 'static>,
        L::Service: Service<
                Request<ReplayBody>,
                Response = Response<R>,
                Error: Into<BoxError>,
                Future: Send,
            >,
        R: Body<Data = Bytes, Error: Into<BoxError>> + Send + Sync + 'static,
    {
        let clients = Arc::new(Clients::new(self.configure)?);
        let client = clients.current();
        // reqwest shows its default headers nowhere else.
        let settings = format!("{client:?}");
        let defaults = settings.split_once("default_headers").map_or("", |(_, defaults)| defaults);
        if let Some(name) =
            credentials::HEADERS.iter().find(|name| defaults.contains(&format!("{name:?}:")))
        {
            let advice = "set it on each request, or in a layer such as SetRequestHeaderLayer";
            return Err(
                format!("the default header {name} would follow redirects; {advice}").into()
            );
        }
        let service = layers.layer(ReqwestTransport(clients.clone()));
        self.middleware.push(Arc::new(Layers { service, transport: OwnTransport(clients) }));
        Ok(ClientWithMiddleware::new(client, self.middleware))
    }
}

crate::core::opaque_debug!(ReqwestBuilder);

/// The last middleware, which sends the request itself.
struct Layers<S> {
    service: S,
    transport: OwnTransport,
}

#[async_trait::async_trait]
impl<S, R> Middleware for Layers<S>
where
    S: Service<Request<ReplayBody>, Response = Response<R>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync + 'static,
    R: Body<Data = Bytes, Error: Into<BoxError>> + Send + Sync + 'static,
{
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut Extensions,
        _: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        let (mut request, target) = convert::to_http(request, extensions)?;
        request.extensions_mut().insert(Arc::new(target));
        request.extensions_mut().insert(self.transport.clone());
        let response = redirect::one_call(follow_redirects(self.service.clone(), request)).await;
        Ok(convert::to_reqwest(response.map_err(convert::to_middleware_error)?))
    }
}

fn follow_redirects<S, R>(
    service: S,
    request: Request<ReplayBody>,
) -> impl Future<Output = Result<Response<R>, BoxError>> + Send
where
    S: Service<Request<ReplayBody>, Response = Response<R>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send,
{
    FollowRedirect::with_policy(MapErr::new(service, Into::into), Redirects::default())
        .oneshot(request)
}
