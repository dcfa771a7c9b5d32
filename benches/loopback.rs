//! Each interface's throughput on loopback, as a share of its bare client's.
//!
//! `cargo bench --bench loopback --features axum,reqwest,tonic [-- NAME]`

#[path = "support/peers.rs"]
mod peers;
#[path = "support/rounds.rs"]
mod rounds;
#[path = "../tests/support/mod.rs"]
mod support;

use axum::body::Body;
use bytes::Bytes;
use futures_util::future::{BoxFuture, join_all};
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use qdrant_client::qdrant::{CountPoints, CountResponse};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use reqwest_retry::{RetryTransientMiddleware, policies::ExponentialBackoff};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;
use support::grpc::{Replies, counted, named};
use support::net::{Server, client, connector};
use support::secs;
use tokio::runtime::{Builder, Runtime};
use tonic::client::GrpcService;
use tower::{BoxError, Layer, Service, ServiceBuilder, ServiceExt};
use tower_backstop::integration::{DeadlineLayer, Grpc, ReqwestBuilder};
use tower_backstop::{HedgeLayer, ReplayBody, ResumeLayer, RetryPolicy, VectorStore, preset};

const FRAMES: usize = 100_000;
const FRAME: &str = "data: {\"token\": \"word\"}\n\n";

struct Work {
    name: &'static str,
    /// Sent up, and as many bytes come back. If it is empty, a stream of frames comes back.
    payload: Bytes,
    at_once: usize,
    calls_each: usize,
    rounds: usize,
    /// Whether the calls run in a spawned task, and not in the future that the runtime blocks on.
    in_task: bool,
}

impl Work {
    fn expected(&self) -> usize {
        if self.payload.is_empty() { FRAMES * FRAME.len() } else { self.payload.len() }
    }
}

type Caller = Arc<dyn Fn(&'static Work) -> BoxFuture<'static, ()> + Send + Sync>;

async fn drain(
    mut body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
) -> Result<usize, BoxError> {
    let mut length = 0;
    while let Some(frame) = body.frame().await {
        length += frame.map_err(Into::into)?.data_ref().map_or(0, Bytes::len);
    }
    Ok(length)
}

fn http_server() -> axum::Router {
    let reply = Bytes::from(vec![b'x'; 64 << 20]);
    axum::Router::new().fallback(async move |body: Body| {
        let (content_type, body) = match drain(body).await {
            // A hedge has cancelled the slower of its two uploads.
            Err(_) => ("text/plain", Body::empty()),
            Ok(0) => (
                "text/event-stream",
                Body::from_stream(stream::repeat(Ok::<_, Infallible>(FRAME)).take(FRAMES)),
            ),
            Ok(length) => ("application/json", reply.slice(..length).into()),
        };
        ([("content-type", content_type), ("etag", "\"1\"")], body)
    })
}

fn grpc_server() -> axum::Router {
    support::grpc::router(|request| {
        Box::pin(async {
            let message = request.into_inner().message().await?.unwrap();
            let replies = if message.collection_name.is_empty() { FRAMES } else { 1 };
            Ok(tonic::Response::new(
                Box::pin(stream::repeat(Ok(counted(1))).take(replies)) as Replies
            ))
        })
    })
}

/// `Q` is the type of the request body.
fn caller<Q: From<Bytes> + Send + 'static, B>(
    method: &'static str,
    url: &str,
    service: impl Service<Request<Q>, Response = Response<B>, Error: std::fmt::Debug, Future: Send>
    + Clone
    + Send
    + Sync
    + 'static,
) -> Caller
where
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + Unpin,
{
    let uri: http::Uri = url.parse().unwrap();
    Arc::new(move |work| {
        let request = Request::builder()
            .method(method)
            .uri(uri.clone())
            .header("content-type", "application/json");
        let call = service.clone().oneshot(request.body(work.payload.clone().into()).unwrap());
        Box::pin(async {
            assert_eq!(drain(call.await.unwrap().into_body()).await.unwrap(), work.expected())
        })
    })
}

fn reqwest_caller(url: &str, client: ClientWithMiddleware) -> Caller {
    let url = url.to_owned();
    Arc::new(move |work| {
        let call = client
            .post(&url)
            .header("content-type", "application/json")
            .body(work.payload.clone())
            .send();
        Box::pin(async {
            let (mut response, mut length) = (call.await.unwrap(), 0);
            while let Some(chunk) = response.chunk().await.unwrap() {
                length += chunk.len();
            }
            assert_eq!(length, work.expected());
        })
    })
}

fn grpc_caller<S>(channel: S) -> Caller
where
    S: GrpcService<
            tonic::body::Body,
            Error: std::fmt::Debug,
            ResponseBody: http_body::Body<Error: Into<BoxError>> + Send,
            Future: Send,
        > + Clone
        + Send
        + Sync
        + 'static,
{
    Arc::new(move |work| {
        let mut client = tonic::client::Grpc::new(channel.clone());
        Box::pin(async move {
            client.ready().await.unwrap();
            let request = tonic::Request::new(named(str::from_utf8(&work.payload).unwrap()));
            let (path, codec) = (
                "/qdrant.Points/Count".parse().unwrap(),
                tonic_prost::ProstCodec::<CountPoints, CountResponse>::default(),
            );
            let replies = client.server_streaming(request, path, codec).await.unwrap().into_inner();
            assert_eq!(
                replies.map(Result::unwrap).count().await,
                if work.payload.is_empty() { FRAMES } else { 1 }
            );
        })
    })
}

/// Groups of contenders. The first of each is its bare client.
fn groups(http: &Server, promised: &Server, grpc: &Server) -> Vec<Vec<(&'static str, Caller)>> {
    let url = &http.url("/v1/embeddings");
    let over_hyper = |preset: tower_backstop::Preset| {
        caller::<ReplayBody, _>("POST", url, preset.service(client(false)))
    };
    let stack =
        support::stack(secs(30), RetryPolicy::default().attempt_timeout(secs(10)), client(false));
    let tower =
        ServiceBuilder::new().timeout(secs(30)).retry(peers::SdkPolicy::new(3)).timeout(secs(10));
    let tower = tower.service(Client::builder(TokioExecutor::new()).build(connector()));
    let reqwest = || ClientBuilder::new(reqwest::Client::builder().no_proxy().build().unwrap());
    let reqwest_retry = RetryTransientMiddleware::new_with_policy(
        ExponentialBackoff::builder().build_with_max_retries(2),
    );
    let timed = ClientBuilder::new(
        reqwest::Client::builder().no_proxy().timeout(secs(10)).build().unwrap(),
    );
    let ready = ReqwestBuilder::new(|| reqwest::Client::builder().no_proxy());
    let channel = || tonic::transport::Endpoint::try_from(grpc.url("")).unwrap().connect_lazy();
    let qdrant = || preset::vector_store(VectorStore::Qdrant);
    vec![
        vec![
            ("hyper", caller::<ReplayBody, _>("POST", url, client(false))),
            (
                "hyper, a second bare client (noise)",
                caller::<ReplayBody, _>("POST", url, client(false)),
            ),
            ("hyper, tower timeout + retry + timeout", caller("POST", url, tower)),
            ("hyper, budget + retry", caller::<ReplayBody, _>("POST", url, stack)),
            ("hyper, api()", over_hyper(preset::api())),
            ("hyper, interactive()", over_hyper(preset::interactive())),
            ("hyper, llm()", over_hyper(preset::llm())),
            ("hyper, local_llm()", over_hyper(preset::local_llm())),
            ("hyper, vector_store()", over_hyper(qdrant())),
            ("hyper, batch()", over_hyper(preset::batch())),
            (
                "axum server, DeadlineLayer",
                caller::<ReplayBody, _>("POST", &promised.url("/v1/embeddings"), client(false)),
            ),
        ],
        vec![
            ("hyper GET", caller::<ReplayBody, _>("GET", url, client(false))),
            (
                "hyper, HedgeLayer",
                caller::<ReplayBody, _>("GET", url, HedgeLayer::default().layer(client(false))),
            ),
            (
                "hyper, ResumeLayer",
                caller::<ReplayBody, _>("GET", url, ResumeLayer::default().layer(client(false))),
            ),
        ],
        vec![
            ("reqwest", reqwest_caller(url, reqwest().build())),
            (
                "reqwest, api() in the ready client",
                reqwest_caller(url, ready.build(preset::api()).unwrap()),
            ),
            (
                "reqwest, api() as middleware",
                reqwest_caller(url, reqwest().with(preset::api()).build()),
            ),
            (
                "reqwest, reqwest-retry + timeout",
                reqwest_caller(url, timed.with(reqwest_retry).build()),
            ),
        ],
        vec![
            ("tonic", grpc_caller(channel())),
            ("tonic, vector_store()", grpc_caller(Grpc::new(qdrant(), channel()))),
        ],
    ]
}

fn seconds(runtime: &Runtime, caller: &Caller, work: &'static Work) -> f64 {
    let worker = |_| {
        let caller = caller.clone();
        async move {
            for _ in 0..work.calls_each {
                caller(work).await;
            }
        }
    };
    let (workers, start) = (join_all((0..work.at_once).map(worker)), Instant::now());
    match work.in_task {
        true => runtime.block_on(runtime.spawn(workers)).unwrap(),
        false => runtime.block_on(workers),
    };
    start.elapsed().as_secs_f64()
}

fn main() {
    let filter = std::env::args().skip(1).find(|arg| !arg.starts_with('-')).unwrap_or_default();
    // The servers have one thread, and the clients another.
    let servers = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let routers = [http_server(), http_server().layer(DeadlineLayer::new(secs(30))), grpc_server()];
    let [http, promised, grpc] = routers.map(|router| servers.block_on(Server::router(router)));
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let _context = runtime.enter();

    let bytes = |length| Bytes::from(vec![b'x'; length]);
    let work = |name, length, at_once, calls_each, rounds| Work {
        name,
        payload: bytes(length),
        at_once,
        calls_each,
        rounds,
        in_task: false,
    };
    let works = Box::leak(Box::new([
        work("1 KiB", 1024, 1, 300, 101),
        work("1 KiB, 16 at once", 1024, 16, 40, 101),
        work("64 MiB", 64 << 20, 1, 1, 31),
        work("100,000 frames", 0, 1, 1, 31),
        Work { in_task: true, ..work("the frames, in a task", 0, 1, 1, 31) },
    ]));
    let works = &*works;
    println!(
        "| Throughput | {} |\n|---|---|---|---|---|---|",
        works.each_ref().map(|work| work.name).join(" | ")
    );
    for mut group in groups(&http, &promised, &grpc) {
        let bare = group[0].0;
        group.retain(|(name, _)| *name == bare || name.contains(&filter));
        if group.len() == 1 {
            continue;
        }
        let times = works.each_ref().map(|work| {
            rounds::interleave(group.len(), work.rounds, |n| seconds(&runtime, &group[n].1, work))
        });
        for (n, (name, _)) in group.iter().enumerate() {
            let cells = works.iter().zip(&times).map(|(work, times)| match n {
                0 => {
                    let calls = (work.at_once * work.calls_each) as f64;
                    format!("{:.0}/s", calls / rounds::paired(&times[0], &times[0], |time, _| time))
                }
                _ => format!(
                    "{:.0}%",
                    100.0 * rounds::paired(&times[0], &times[n], |bare, time| bare / time)
                ),
            });
            println!("| {name} | {} |", Vec::from_iter(cells).join(" | "));
        }
    }
}
