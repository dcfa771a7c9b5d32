use super::Connector;
use crate::layers::endpoints::Destination;
use crate::protocol::body::ReplayBody;
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use std::pin::Pin;
use std::task::{Context, Poll};
use tower::{BoxError, Service};

type Sending = Pin<Box<dyn Future<Output = Result<Response<Incoming>, BoxError>> + Send + Sync>>;

/// The client that [`hyper_client`](super::hyper_client) returns.
///
/// It is hyper-util's client, with one addition. Beneath a list of [`Endpoints`](crate::Endpoints), it
/// keeps the credentials that any layer has added from the endpoints that they are not meant for.
#[derive(Clone, Debug)]
pub struct HyperClient(pub(super) Client<Connector, ReplayBody>);

impl HyperClient {
    /// Sends a request once.
    pub fn request(&self, request: Request<ReplayBody>) -> Sending {
        let (mut head, body) = request.into_parts();
        let sending = Destination::enforce(&mut head)
            .map(|()| self.0.request(Request::from_parts(head, body)));
        Box::pin(async move { Ok(sending?.await?) })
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
