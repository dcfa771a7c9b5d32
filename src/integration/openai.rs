//! A service for async-openai's `Client::with_http_service`.

use super::{ReqwestTransport, reqwest_client};
use crate::core::error::Error;
use crate::protocol::body::ReplayBody;
use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use reqwest_middleware::ClientWithMiddleware;
use std::pin::Pin;
use std::task::{Context, Poll};
use tower::{BoxError, Layer, Service};

/// An HTTP service for async-openai that replaces its own retries with a preset.
///
/// Pass it to `Client::with_http_service`. To use your own reqwest settings, build a client with
/// [`ReqwestBuilder`](super::ReqwestBuilder) and convert it with `OpenAi::from`.
#[derive(Clone)]
pub struct OpenAi {
    client: ClientWithMiddleware,
}

impl OpenAi {
    /// Creates a service that sends requests through `layers`, such as a preset, and a new
    /// [`reqwest_client`].
    ///
    /// # Panics
    /// If reqwest's TLS backend cannot be initialised, as `reqwest::Client::new` does.
    pub fn new<L, R>(layers: L) -> Self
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
        reqwest_client(layers).into()
    }
}

impl From<ClientWithMiddleware> for OpenAi {
    fn from(client: ClientWithMiddleware) -> Self {
        Self { client }
    }
}

impl Service<HttpRequestFactory> for OpenAi {
    type Response = reqwest::Response;
    type Error = OpenAIError;
    type Future = Pin<Box<dyn Future<Output = Result<reqwest::Response, OpenAIError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), OpenAIError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, factory: HttpRequestFactory) -> Self::Future {
        let client = self.client.clone();
        Box::pin(async move {
            client.execute(factory.build().await?).await.map_err(|error| {
                match Error::find(&error) {
                    Some(ours) => OpenAIError::Boxed(ours.clone().into()),
                    None => OpenAIError::Boxed(error.into()),
                }
            })
        })
    }
}

// The client's own text has its default headers.
crate::core::opaque_debug!(OpenAi);
