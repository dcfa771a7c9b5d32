//! A reqwest client that sends each request exactly once.

use super::convert::{self, Target};
use super::redirects::LeftOrigin;
use crate::core::sync::lock;
use crate::protocol::{body::ReplayBody, connection::Pool, credentials};
use http::{Request, Response};
use reqwest::{Body, Client, ClientBuilder};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::time::Instant;
use tower::{BoxError, Service};

/// Building a client loads the root certificates, so it is not done more often than this.
const REBUILD_INTERVAL: Duration = Duration::from_secs(1);

pub(super) type Configure = Box<dyn Fn() -> ClientBuilder + Send + Sync>;

/// The service beneath the layers of a [`reqwest_client`](super::reqwest_client).
#[derive(Clone)]
pub struct ReqwestTransport(pub(super) Arc<Clients>);

pub(super) struct Clients {
    configure: Configure,
    /// The client in use, and when it replaced another.
    current: Mutex<(Client, Option<Instant>)>,
}

impl Clients {
    pub(super) fn new(configure: Configure) -> reqwest::Result<Self> {
        Ok(Self { current: Mutex::new((build(&configure)?, None)), configure })
    }

    pub(super) fn current(&self) -> Client {
        lock(&self.current).0.clone()
    }
}

fn build(configure: &Configure) -> reqwest::Result<Client> {
    // reqwest repeats any request after a graceful GOAWAY, even one that may have run.
    configure().redirect(reqwest::redirect::Policy::none()).retry(reqwest::retry::never()).build()
}

impl Pool for Clients {
    /// reqwest cannot drop one connection, so a new client takes over. Calls in flight go on.
    fn retire(&self, sent: Instant) {
        let (client, replaced) = &mut *lock(&self.current);
        let now = Instant::now();
        if replaced.is_none_or(|replaced| replaced <= sent && replaced + REBUILD_INTERVAL <= now)
            && let Ok(new) = build(&self.configure)
        {
            (*client, *replaced) = (new, Some(now));
        }
    }
}

impl Service<Request<ReplayBody>> for ReqwestTransport {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Response<Body>, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<ReplayBody>) -> Self::Future {
        let ((mut head, body), client) = (request.into_parts(), self.0.current());
        // Here, so that it also covers what a layer has added.
        if head.extensions.get::<LeftOrigin>().is_some() {
            credentials::strip(&mut head.headers);
        }
        let body = Body::wrap(body);
        let request = match head.extensions.remove::<Arc<Target>>() {
            Some(target) => target.request(&mut head, body, None),
            // A layer has made a request of its own.
            None => Request::from_parts(head, body).try_into().map_err(Into::into),
        };
        let sending = request.map(|request| client.execute(request));
        Box::pin(async {
            Ok(convert::from_reqwest(sending?.await.map_err(reqwest::Error::without_url)?))
        })
    }
}

crate::core::opaque_debug!(ReqwestTransport);
