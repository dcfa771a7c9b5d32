//! The adaptive retry mode of AWS's SDK, over a simulated server and on tokio's clock.

use super::clients::Caller;
use super::peers::retry_after;
use super::server::Server;
use aws_smithy_async::rt::sleep::TokioSleep;
use aws_smithy_async::time::TimeSource;
use aws_smithy_runtime::client::orchestrator::operation::Operation;
use aws_smithy_runtime::client::retries::{ClientRateLimiter, RetryPartition, TokenBucket};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::interceptors::context::InterceptorContext;
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse, OrchestratorError};
use aws_smithy_runtime_api::client::retries::classifiers::{ClassifyRetry, RetryAction};
use aws_smithy_runtime_api::client::runtime_plugin::StaticRuntimePlugin;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::config_bag::Layer;
use aws_smithy_types::retry::{ErrorKind, RetryConfig};
use aws_smithy_types::timeout::TimeoutConfig;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fmt, io};

#[derive(Clone)]
struct Sim(Server);

impl fmt::Debug for Sim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sim")
    }
}

impl TimeSource for Sim {
    fn now(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs_f64(self.0.now())
    }
}

impl HttpConnector for Sim {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let answer = self.0.clone().answer(0, request.body().bytes().unwrap().len());
        HttpConnectorFuture::new(async {
            let Ok(answer) = answer.await;
            let mut response =
                HttpResponse::new(answer.status().as_u16().try_into().unwrap(), SdkBody::empty());
            retry_after(&answer).inspect(|&hint| response.add_extension(hint));
            Ok(response)
        })
    }
}

impl ClassifyRetry for Sim {
    fn classify_retry(&self, context: &InterceptorContext) -> RetryAction {
        let Some(response) = context.response().filter(|response| !response.status().is_success())
        else {
            return RetryAction::NoActionIndicated;
        };
        match response.extension() {
            Some(&hint) => {
                RetryAction::retryable_error_with_explicit_delay(ErrorKind::ThrottlingError, hint)
            }
            None => RetryAction::throttling_error(),
        }
    }

    fn name(&self) -> &'static str {
        "429"
    }
}

/// With 20 attempts, hints obeyed, and no retry quota to lose calls to.
pub fn adaptive(server: Server) -> Caller {
    let (sim, sizes) = (Sim(server.clone()), server.config.sizes);
    let mut config = Layer::new("partition");
    let partition = RetryPartition::custom("own").token_bucket(TokenBucket::unlimited());
    config.store_put(partition.client_rate_limiter(ClientRateLimiter::new(0.0)).build());
    let connector = SharedHttpConnector::new(sim.clone());
    let operation = Operation::builder()
        .service_name("sim")
        .operation_name("call")
        .http_client(http_client_fn(move |_, _| connector.clone()))
        .endpoint_url("http://server")
        .no_auth()
        .standard_retry(
            &RetryConfig::adaptive()
                .with_max_attempts(20)
                .with_max_backoff(Duration::from_secs(60)),
        )
        .retry_classifier(sim.clone())
        .timeout_config(TimeoutConfig::disabled())
        .sleep_impl(TokioSleep::new())
        .time_source(sim)
        .runtime_plugin(StaticRuntimePlugin::new().with_config(config.freeze()))
        .serializer(move |item: usize| Ok(HttpRequest::new(sizes.body(item).into())))
        .deserializer(|response| match response.status().is_success() {
            true => Ok(()),
            false => Err(OrchestratorError::operation(io::Error::other("refused"))),
        })
        .build();
    Arc::new(move |item| {
        let operation = operation.clone();
        Box::pin(async move { operation.invoke(item).await.is_ok() })
    })
}
