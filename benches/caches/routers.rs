//! The real list and its peers. Each counts a request until its body has ended.

use super::replica::{Body, Replica};
use futures_util::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use http_body_util::BodyExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tower::load::{PeakEwmaDiscover, TrackCompletion};
use tower::{ServiceExt, balance::p2c::Balance, buffer::Buffer, discover::ServiceList, service_fn};
use tower_backstop::{Endpoint, Endpoints, ReplayBody, preset};

pub type Caller = Arc<dyn Fn(Request<String>) -> BoxFuture<'static, Reply> + Send + Sync>;
pub type Reply = http_body_util::combinators::UnsyncBoxBody<bytes::Bytes, tower::BoxError>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Router {
    Backstop,
    LeastRequest,
    PeakEwma,
    RoundRobin,
}

/// Keeps `held` until the body is dropped.
fn holding(body: Body, held: impl Send + 'static) -> Reply {
    let hold = move |never| {
        let _ = &held;
        match never {}
    };
    body.map_err(hold).boxed_unsync()
}

#[derive(Clone)]
struct UntilBodyEnds;

impl<H: Send + 'static> TrackCompletion<H, Response<Body>> for UntilBodyEnds {
    type Output = Reply;

    fn track_completion(&self, handle: H, response: Response<Body>) -> Reply {
        holding(response.into_body(), handle)
    }
}

impl Router {
    pub fn over(self, replicas: Vec<Replica>) -> Caller {
        match self {
            Self::Backstop => {
                let urls = (0..replicas.len()).map(|n| format!("http://r{n}").parse().unwrap());
                let client = preset::llm().endpoints(Endpoints::balanced(urls.map(Endpoint::new)));
                let client = client.service(service_fn(move |request: Request<ReplayBody>| {
                    replicas[request.uri().host().unwrap()[1..].parse::<usize>().unwrap()]
                        .answer(request)
                }));
                Arc::new(move |request| {
                    let call = client.request(request);
                    Box::pin(async { call.await.unwrap().map_err(Into::into).boxed_unsync() })
                })
            }
            Self::PeakEwma => {
                let list =
                    replicas.into_iter().map(|it| service_fn(move |request| it.answer(request)));
                let (start, decay) = (Duration::from_secs(1), Duration::from_secs(10));
                let list = ServiceList::new::<Request<String>>(Vec::from_iter(list));
                let loaded =
                    PeakEwmaDiscover::new::<Request<String>>(list, start, decay, UntilBodyEnds);
                let client = Buffer::new(Balance::new(loaded), 1024);
                Arc::new(move |request| {
                    Box::pin(client.clone().oneshot(request).map(Result::unwrap))
                })
            }
            Self::LeastRequest | Self::RoundRobin => {
                let open = Mutex::new(Vec::from_iter(replicas.iter().map(|_| Arc::new(()))));
                let next = AtomicUsize::new(fastrand::usize(..replicas.len()));
                Arc::new(move |request| {
                    let open = open.lock().unwrap();
                    let by_load = |&n: &usize| (Arc::strong_count(&open[n]), fastrand::u32(..));
                    let index = match self {
                        Self::RoundRobin => next.fetch_add(1, Relaxed) % open.len(),
                        _ => (0..open.len()).min_by_key(by_load).unwrap(),
                    };
                    let (call, held) = (replicas[index].answer(request), open[index].clone());
                    Box::pin(async { holding(call.await.unwrap().into_body(), held) })
                })
            }
        }
    }
}
