//! A service for async-openai's `Client::with_http_service`.

use crate::Error;
use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware};
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use tower::Service;

/// Sends async-openai's calls, plain and streamed, through a preset in place of its own retries.
///
/// For a reqwest client of your own, or several layers, convert a `ClientWithMiddleware` into it.
#[derive(Clone)]
pub struct OpenAi {
    client: ClientWithMiddleware,
}

impl OpenAi {
    /// `preset` over a new `reqwest::Client`.
    ///
    /// # Panics
    /// Where `reqwest::Client::new` does: if its TLS backend cannot start.
    pub fn new(preset: impl Middleware) -> Self {
        ClientBuilder::new(reqwest::Client::new()).with(preset).build().into()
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

impl fmt::Debug for OpenAi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The client's own text has its default headers.
        f.debug_struct("OpenAi").finish_non_exhaustive()
    }
}
