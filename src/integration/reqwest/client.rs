//! A reqwest client that hides nothing from the layers.

use super::clients::{Clients, Configure};
use super::redirects::{ByOrigin, Redirects};
use super::{convert, last::EndOfChain, settings::Settings, transport::ReqwestTransport};
use crate::core::attempts::{Attempts, StopReason};
use crate::core::error::{Error, ErrorKind};
use crate::core::{alarm, deadline::Deadline};
use crate::protocol::{body::ReplayBody, connection::OwnTransport, redirect};
use bytes::Bytes;
use http::{Extensions, HeaderMap, Request, Response};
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
/// credentials to another origin. Hops to other origins go through a second copy of the layers, so a
/// limiter such as `ConcurrencyLimit` counts them separately.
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
    headers: HeaderMap,
    middleware: Vec<Arc<dyn Middleware>>,
}

impl ReqwestBuilder {
    /// Creates a builder that takes its reqwest settings from `configure`.
    ///
    /// As in reqwest, a `timeout` limits the whole call, and `Policy::none` and `Policy::limited`
    /// control redirects.
    ///
    /// `configure` is called again to replace an HTTP/2 connection that has gone silent. Create
    /// anything that must outlast that, such as a cookie jar, outside it.
    pub fn new(configure: impl Fn() -> reqwest::ClientBuilder + Send + Sync + 'static) -> Self {
        Self { configure: Box::new(configure), headers: HeaderMap::new(), middleware: Vec::new() }
    }

    /// Adds headers, such as an API key, to every request that does not set them itself.
    ///
    /// Unlike reqwest's own default headers, the [credentials](crate::guide::failover#credentials)
    /// among these stay with the origin that a request is addressed to.
    pub fn default_headers(mut self, headers: HeaderMap) -> Self {
        self.headers.extend(headers);
        self
    }

    /// Adds middleware that runs once for each call, above the layers.
    ///
    /// Middleware cannot be added to the finished client, because it would come after the transport.
    /// The calls of such a client fail with an error that says so.
    pub fn with(mut self, middleware: impl Middleware) -> Self {
        self.middleware.push(Arc::new(middleware));
        self
    }

    /// Builds a client that sends every request through `layers`.
    ///
    /// # Errors
    /// If reqwest rejects its settings, if they include a custom redirect policy, or if reqwest's own
    /// default headers hold a credential. Set that with [`default_headers`](Self::default_headers).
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
        let builder = (self.configure)();
        let settings = Settings::of(&builder)?;
        let clients = Arc::new(Clients::new(self.configure, builder)?);
        let client = clients.current();
        let [home, abroad] = [false, true].map(|is_abroad| {
            layers.layer(ReqwestTransport { clients: clients.clone(), is_abroad })
        });
        self.middleware.push(Arc::new(Layers {
            home,
            abroad,
            settings,
            headers: self.headers,
            transport: OwnTransport(clients),
            end: EndOfChain::new(client.clone()),
        }));
        Ok(ClientWithMiddleware::new(client, self.middleware))
    }
}

crate::core::opaque_debug!(ReqwestBuilder);

/// The last middleware, which sends the request itself.
struct Layers<S> {
    home: S,
    abroad: S,
    settings: Settings,
    headers: HeaderMap,
    transport: OwnTransport,
    end: Arc<EndOfChain>,
}

impl<S> Layers<S> {
    fn add_default_headers(&self, headers: &mut HeaderMap) {
        for name in self.headers.keys() {
            if !headers.contains_key(name) {
                for value in self.headers.get_all(name) {
                    headers.append(name, value.clone());
                }
            }
        }
    }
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
        next: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        if !self.end.is(next, request.url()) {
            return Err(reqwest_middleware::Error::middleware(std::io::Error::other(
                "middleware that is added to a finished client would never run; \
                 add it with ReqwestBuilder::with",
            )));
        }
        let (mut request, mut target) = convert::to_http(request, extensions)?;
        self.add_default_headers(request.headers_mut());
        let timeout = target.timeout.or(self.settings.timeout);
        target.deadline = timeout.map(Deadline::after);
        if let Some(deadline) = target.deadline {
            deadline.stamp(request.extensions_mut());
        }
        let deadline = target.deadline.map(|deadline| deadline.instant());
        request.extensions_mut().insert(Arc::new(target));
        request.extensions_mut().insert(self.transport.clone());
        let response = alarm::within(deadline, self.send(request)).await.unwrap_or_else(|| {
            let attempts =
                Attempts::single(true, timeout.unwrap_or_default(), StopReason::Deadline);
            Err(Error::new(ErrorKind::DeadlineExceeded).with_attempts(attempts).into())
        });
        Ok(convert::to_reqwest(response.map_err(convert::to_middleware_error)?))
    }
}

impl<S, R> Layers<S>
where
    S: Service<Request<ReplayBody>, Response = Response<R>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + Sync,
{
    fn send(
        &self,
        request: Request<ReplayBody>,
    ) -> impl Future<Output = Result<Response<R>, BoxError>> + Send {
        let service = MapErr::new(ByOrigin { home: &self.home, abroad: &self.abroad }, Into::into);
        let policy = Redirects::new(self.settings.max_redirects);
        redirect::one_call(FollowRedirect::with_policy(service, policy).oneshot(request))
    }
}
