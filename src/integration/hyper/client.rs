use super::Connector;
use crate::core::sync::lock;
use crate::integration::renewal::Renewal;
use crate::layers::endpoints::Destination;
use crate::protocol::body::ReplayBody;
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use tokio::time::Instant;
use tower::{BoxError, Service};

type Sending = Pin<Box<dyn Future<Output = Result<Response<Incoming>, BoxError>> + Send + Sync>>;

/// The client that [`hyper_client`](super::hyper_client) returns.
///
/// It is hyper-util's client, with two additions. It opens new connections every five minutes, and when a server
/// keeps failing. And beneath a list of [`Endpoints`](crate::Endpoints), it keeps the credentials that any layer
/// has added from the endpoints that they are not meant for.
#[derive(Clone)]
pub struct HyperClient(Arc<Pools>);

struct Pools {
    connector: Connector,
    current: Mutex<(Arc<Client<Connector, ReplayBody>>, Renewal)>,
}

crate::core::opaque_debug!(HyperClient);

impl HyperClient {
    pub(super) fn new(connector: Connector) -> Self {
        let current = Mutex::new((Arc::new(connector.clone().pool()), Renewal::new()));
        Self(Arc::new(Pools { connector, current }))
    }

    /// Sends a request once.
    pub fn request(&self, request: Request<ReplayBody>) -> Sending {
        let (mut head, body) = request.into_parts();
        let (pools, pool) = (self.0.clone(), lock(&self.0.current).0.clone());
        let sending = Destination::enforce(&mut head)
            .map(|()| (head.uri.clone(), pool.request(Request::from_parts(head, body))));
        Box::pin(async move {
            let (uri, sending) = sending?;
            let response = sending.await?;
            let (pool, renewal) = &mut *lock(&pools.current);
            if renewal.is_due_after(&uri, response.status(), Instant::now()) {
                *pool = Arc::new(pools.connector.clone().pool());
            }
            Ok(response)
        })
    }

    /// Sends a GET request once.
    pub fn get(&self, uri: Uri) -> Sending {
        let mut request = Request::default();
        *request.uri_mut() = uri;
        self.request(request)
    }
}

impl Service<Request<ReplayBody>> for HyperClient {
    type Response = Response<Incoming>;
    type Error = BoxError;
    type Future = Sending;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<ReplayBody>) -> Sending {
        self.request(request)
    }
}
