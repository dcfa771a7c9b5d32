//! The real layers and the real peers, each as a function that makes one call.

use super::peers::{Req, SdkPolicy, is_transient, retry_after};
use super::server::{Fault, Item, Server, Sizes, wait};
use backon::{ExponentialBuilder, Retryable};
use futures_util::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use tower::buffer::Buffer;
use tower::retry::Retry;
use tower::{Layer, Service, ServiceExt};
use tower_backstop::{HedgeLayer, RetryLayer, Throttle, preset};
use tower_resilience::adaptive::{AdaptiveError, AdaptiveLimiterLayer, Aimd};

/// Makes the call for an item, and says whether it succeeded.
pub type Caller = Arc<dyn Fn(usize) -> BoxFuture<'static, bool> + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Client {
    Retry,
    Batch,
    /// The batch preset, with the provider's limits set on its throttle.
    Configured,
    Unthrottled,
    Aws,
    Aimd,
    /// A limiter that is told the true limit, under unlimited retries.
    Told,
    Hedge,
    Sdk,
    SdkBudget,
    SdkUnlimited,
    /// With this many attempts.
    Backon(usize),
    TowerHedge,
    Bare,
    /// Sees the server's limit and is never refused. Its time is the ideal.
    Oracle,
}

impl Client {
    pub fn name(self) -> &'static str {
        match self {
            Self::Retry | Self::Batch | Self::Hedge => "backstop",
            Self::Configured => "backstop, configured",
            Self::Unthrottled => "backstop, no throttle",
            Self::Aws => "AWS adaptive",
            Self::Aimd => "tower-resilience AIMD",
            Self::Told => "told the limit",
            Self::Sdk => "tower::retry",
            Self::SdkBudget => "with TpsBudget",
            Self::SdkUnlimited => "unlimited",
            Self::Backon(_) => "backon",
            Self::TowerHedge => "tower::hedge",
            Self::Bare => "no layer",
            Self::Oracle => "ideal",
        }
    }

    pub fn over(self, server: Server) -> Caller {
        let sizes = server.config.sizes;
        match self {
            Self::Configured => {
                let Fault::Provider(limits) = server.config.fault else {
                    panic!("no limits to configure")
                };
                let minute = Duration::from_secs(60);
                let throttle = Throttle::new()
                    .max_requests(limits.requests as u64, minute)
                    .max_tokens(limits.tokens as u64, minute);
                caller(sizes, preset::batch().throttle(throttle).layer(server))
            }
            Self::Unthrottled => {
                caller(sizes, preset::batch().throttle(None).retry_quota(false).layer(server))
            }
            Self::Aws => super::aws::adaptive(server),
            Self::Aimd => {
                // It counts only errors against its limit.
                let failing = tower::service_fn(move |request: Req| {
                    server.clone().call(request).map(|Ok(response)| {
                        if is_transient(&response) { Err(response) } else { Ok(response) }
                    })
                });
                let aimd = Aimd::builder()
                    .max_limit(1000)
                    .latency_threshold(Duration::MAX)
                    .build()
                    .unwrap();
                let limited = AdaptiveLimiterLayer::new(aimd).layer(failing);
                let limited = tower::service_fn(move |request: Req| {
                    limited.clone().oneshot(request).map(|result| match result {
                        Ok(response) | Err(AdaptiveError::Service(response)) => {
                            Ok::<_, Infallible>(response)
                        }
                        Err(_) => unreachable!("it waits for a permit"),
                    })
                });
                caller(sizes, Retry::new(SdkPolicy::new(u32::MAX), limited))
            }
            Self::Told => {
                let (model, queue) = (Server::new(server.config), Arc::default());
                let send = Self::SdkUnlimited.over(server);
                Arc::new(move |item| {
                    let (model, queue, send) = (model.clone(), Arc::clone(&queue), send.clone());
                    Box::pin(async move {
                        admission(&model, &queue, item).await;
                        let ok = send(item).await;
                        model.release();
                        ok
                    })
                })
            }
            Self::Retry => caller(sizes, RetryLayer::default().layer(server)),
            Self::Batch => caller(sizes, preset::batch().layer(server)),
            Self::Hedge => caller(sizes, HedgeLayer::default().layer(server)),
            Self::Sdk => caller(sizes, Retry::new(SdkPolicy::new(3), server)),
            Self::SdkBudget => caller(
                sizes,
                Retry::new(SdkPolicy { budget: Some(Arc::default()), ..SdkPolicy::new(3) }, server),
            ),
            Self::SdkUnlimited => caller(sizes, Retry::new(SdkPolicy::new(u32::MAX), server)),
            Self::Backon(attempts) => {
                Arc::new(move |item| Box::pin(backon(server.clone(), item, attempts)))
            }
            Self::TowerHedge => {
                let hedge =
                    tower::hedge::Hedge::new(server, AnyRead, 20, 0.955, Duration::from_secs(5));
                caller(sizes, Buffer::new(hedge, 1024))
            }
            Self::Bare => caller(sizes, server),
            Self::Oracle => {
                let queue = Arc::new(tokio::sync::Mutex::new(()));
                Arc::new(move |item| Box::pin(oracle(server.clone(), queue.clone(), item)))
            }
        }
    }
}

fn request(sizes: Sizes, item: usize) -> Req {
    Request::get("http://server/").extension(Item(item)).body(sizes.body(item).into()).unwrap()
}

fn caller<S, B>(sizes: Sizes, service: S) -> Caller
where
    S: Service<Req, Response = Response<B>, Future: Send> + Clone + Send + Sync + 'static,
{
    Arc::new(move |item| {
        let call = service.clone().oneshot(request(sizes, item));
        Box::pin(futures_util::FutureExt::map(call, |result| {
            result.is_ok_and(|r| r.status() == 200)
        }))
    })
}

async fn backon(server: Server, item: usize, attempts: usize) -> bool {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(500))
        .with_max_delay(Duration::from_secs(8))
        .with_max_times(attempts - 1)
        .with_jitter()
        .with_jitter_seed(fastrand::u64(..));
    let attempt = || async {
        let Ok(response) = server.clone().call(request(server.config.sizes, item)).await;
        if is_transient(&response) { Err(retry_after(&response)) } else { Ok(()) }
    };
    attempt
        .retry(backoff)
        .adjust(|hint, delay| delay.map(|delay| hint.unwrap_or(delay)))
        .await
        .is_ok()
}

/// Waits, in order, until `server` has room for the item, and takes it.
async fn admission(server: &Server, queue: &tokio::sync::Mutex<()>, item: usize) {
    let _head = queue.lock().await;
    while let Err(seconds) = server.admit(server.config.sizes.body(item).len()) {
        wait(if let Fault::Cap(_) = server.config.fault {
            0.001
        } else {
            seconds.clamp(0.001, 0.1)
        })
        .await;
    }
}

async fn oracle(server: Server, queue: Arc<tokio::sync::Mutex<()>>, item: usize) -> bool {
    wait(server.config.network).await;
    admission(&server, &queue, item).await;
    let status = server.work().await;
    wait(server.config.network).await;
    status == 200
}

#[derive(Clone)]
struct AnyRead;

impl tower::hedge::Policy<Req> for AnyRead {
    fn clone_request(&self, request: &Req) -> Option<Req> {
        Some(request.clone())
    }

    fn can_retry(&self, _: &Req) -> bool {
        true
    }
}
