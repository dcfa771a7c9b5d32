//! A ready reqwest client, and the layers as `reqwest_middleware::Middleware`.

mod chain;
mod client;
mod clients;
mod convert;
mod last;
mod redirects;
mod settings;
mod transport;
mod witness;

pub use client::{ReqwestBuilder, reqwest_client};
pub use transport::ReqwestTransport;

use crate::layers::retry::RetryLayer;
use crate::layers::{budget::TimeoutBudgetLayer, hedge::HedgeLayer, preset::Preset};
use crate::protocol::body::ReplayBody;
use chain::{Chain, Exchange};
use http::Extensions;
use reqwest::{Request, Response};
use reqwest_middleware::{Middleware, Next, Result};
use std::future::poll_fn;
use std::sync::Mutex;
use tower::{Layer, Service};

/// A blanket impl would take any layer, and build a limiter anew for each call. These keep their
/// state in the layer.
macro_rules! middleware {
    ($($layer:ty),*) => {$(
        #[async_trait::async_trait]
        impl Middleware for $layer {
            async fn handle(
                &self,
                request: Request,
                extensions: &mut Extensions,
                next: Next<'_>,
            ) -> Result<Response> {
                let (request, target) = convert::to_http(request, extensions)?;
                let exchange = Exchange { next, target, extensions: Mutex::new(extensions) };
                let mut service = self.layer(Chain(&exchange));
                poll_fn(|cx| Service::<http::Request<ReplayBody>>::poll_ready(&mut service, cx))
                    .await
                    .map_err(convert::to_middleware_error)?;
                let response = service.call(request).await.map_err(convert::to_middleware_error)?;
                Ok(convert::to_reqwest(response))
            }
        }
    )*};
}

middleware!(Preset, RetryLayer, TimeoutBudgetLayer, HedgeLayer);
