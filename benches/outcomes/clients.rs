//! The real layers and the real peers, each as a function that makes one call.

use super::peers::{Req, SdkPolicy, is_transient, retry_after};
use super::server::{Server, wait};
use backon::{ExponentialBuilder, Retryable};
use futures_util::future::BoxFuture;
use http::{Request, Response};
use std::sync::Arc;
use std::time::Duration;
use tower::buffer::Buffer;
use tower::retry::Retry;
use tower::{Layer, Service, ServiceExt};
use tower_backstop::{HedgeLayer, RetryLayer, preset};

/// Makes a call, and says whether it succeeded.
pub type Caller = Arc<dyn Fn() -> BoxFuture<'static, bool> + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Client {
    Retry,
    Batch,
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
        match self {
            Self::Retry => caller(RetryLayer::default().layer(server)),
            Self::Batch => caller(preset::batch().layer(server)),
            Self::Hedge => caller(HedgeLayer::default().layer(server)),
            Self::Sdk => caller(Retry::new(SdkPolicy::new(3), server)),
            Self::SdkBudget => caller(Retry::new(
                SdkPolicy { budget: Some(Arc::default()), ..SdkPolicy::new(3) },
                server,
            )),
            Self::SdkUnlimited => caller(Retry::new(SdkPolicy::new(u32::MAX), server)),
            Self::Backon(attempts) => Arc::new(move || Box::pin(backon(server.clone(), attempts))),
            Self::TowerHedge => {
                let hedge =
                    tower::hedge::Hedge::new(server, AnyRead, 20, 0.955, Duration::from_secs(5));
                caller(Buffer::new(hedge, 1024))
            }
            Self::Bare => caller(server),
            Self::Oracle => {
                let queue = Arc::new(tokio::sync::Mutex::new(()));
                Arc::new(move || Box::pin(oracle(server.clone(), queue.clone())))
            }
        }
    }
}

fn request() -> Req {
    Request::get("http://server/").body(Default::default()).unwrap()
}

fn caller<S, B>(service: S) -> Caller
where
    S: Service<Req, Response = Response<B>, Future: Send> + Clone + Send + Sync + 'static,
{
    Arc::new(move || {
        let call = service.clone().oneshot(request());
        Box::pin(futures_util::FutureExt::map(call, |result| {
            result.is_ok_and(|r| r.status() == 200)
        }))
    })
}

async fn backon(server: Server, attempts: usize) -> bool {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(500))
        .with_max_delay(Duration::from_secs(8))
        .with_max_times(attempts - 1)
        .with_jitter()
        .with_jitter_seed(fastrand::u64(..));
    let attempt = || async {
        let Ok(response) = server.clone().call(request()).await;
        if is_transient(&response) { Err(retry_after(&response)) } else { Ok(()) }
    };
    attempt
        .retry(backoff)
        .adjust(|hint, pause| pause.map(|pause| hint.unwrap_or(pause)))
        .await
        .is_ok()
}

async fn oracle(server: Server, queue: Arc<tokio::sync::Mutex<()>>) -> bool {
    wait(server.config.network).await;
    let head = queue.lock().await;
    while let Err(seconds) = server.admit() {
        wait(if let super::server::Fault::Cap(_) = server.config.fault {
            0.001
        } else {
            seconds.clamp(0.001, 0.1)
        })
        .await;
    }
    drop(head);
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
