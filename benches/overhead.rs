//! The time that each stack adds to a successful call.
//!
//! `cargo bench --bench overhead [-- NAME]`

#[path = "support/peers.rs"]
mod peers;
#[path = "support/rounds.rs"]
mod rounds;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use http::{Request, Response, Version};
use http_body::Body;
use http_body_util::Full;
use peers::{Req, SdkPolicy, is_transient};
use std::convert::Infallible;
use std::future::poll_fn;
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tower::{BoxError, Service, ServiceBuilder, service_fn};
use tower_backstop::{Endpoint, Endpoints, RetryLayer, RetryPolicy, TimeoutBudgetLayer, preset};
use tower_resilience::timelimiter::TimeLimiterLayer;

const BUDGET: Duration = Duration::from_secs(30);
const ATTEMPT: Duration = Duration::from_secs(10);
const CALLS: usize = 50_000;
const ROUNDS: usize = 41;

type Reply = Response<Full<Bytes>>;

/// Reads the request's body, and is pending once, as any real client is, so that timers get armed.
#[derive(Clone, Copy)]
struct Inner(Version);

const INNER: Inner = Inner(Version::HTTP_11);

struct PendingOnce(bool, Version);

/// Reads a body that is always ready.
fn read(body: impl Body) {
    let (mut body, mut cx) = (pin!(body), Context::from_waker(Waker::noop()));
    while let Poll::Ready(Some(frame)) = body.as_mut().poll_frame(&mut cx) {
        assert!(black_box(frame).is_ok());
    }
}

impl<B: Body> Service<Request<B>> for Inner {
    type Response = Reply;
    type Error = Infallible;
    type Future = PendingOnce;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> PendingOnce {
        read(black_box(request).into_body());
        PendingOnce(true, self.0)
    }
}

impl Future for PendingOnce {
    type Output = Result<Reply, Infallible>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if std::mem::take(&mut self.0) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let mut reply = Reply::new(Bytes::from_static(&[b'x'; 256]).into());
        *reply.version_mut() = self.1;
        Poll::Ready(Ok(reply))
    }
}

fn request() -> Req {
    Request::post("https://api.example/v1/embeddings")
        .header("authorization", "Bearer 0123456789abcdef0123456789abcdef")
        .header("content-type", "application/json")
        .header("accept", "application/json")
        .header("accept-encoding", "gzip")
        .header("user-agent", "bench/1.0")
        .header("x-request-id", "0123456789abcdef")
        .body(Full::from(vec![b'x'; 1024]))
        .unwrap()
}

/// Gives the nanoseconds a call, on a runtime with so many tasks.
type Contender = Box<dyn Fn(&Runtime, usize) -> f64>;

fn contender<S, B: Body>(service: S) -> Contender
where
    S: Service<Req, Response = Response<B>, Future: Send> + Clone + Send + 'static,
{
    Box::new(move |runtime, tasks| {
        let work = |mut service: S| async move {
            let template = request();
            for _ in 0..CALLS / tasks {
                assert!(poll_fn(|cx| service.poll_ready(cx)).await.is_ok());
                read(
                    black_box(service.call(template.clone()).await)
                        .ok()
                        .expect("a response")
                        .into_body(),
                );
            }
        };
        let start = Instant::now();
        runtime.block_on(async {
            JoinSet::from_iter(vec![service.clone(); tasks].into_iter().map(work)).join_all().await
        });
        start.elapsed().as_nanos() as f64 / CALLS as f64
    })
}

fn contenders() -> Vec<(&'static str, Contender)> {
    let layers = ServiceBuilder::new;
    let tower = layers().timeout(BUDGET).retry(SdkPolicy::new(3)).timeout(ATTEMPT);
    let policy = || RetryPolicy::default().attempt_timeout(ATTEMPT).assume_repeatable();
    let backstop =
        || layers().layer(TimeoutBudgetLayer::new(BUDGET)).layer(RetryLayer::new(policy()));
    let backon = service_fn(|request: Req| async move {
        let attempt = || async {
            let response = timeout(ATTEMPT, { INNER }.call(request.clone())).await??;
            if is_transient(&response) { Err(BoxError::from("transient")) } else { Ok(response) }
        };
        timeout(BUDGET, attempt.retry(ExponentialBuilder::new().with_jitter())).await?
    });
    let limit = |time| TimeLimiterLayer::builder().timeout_duration(time).build();
    let retry = tower_resilience::retry::RetryLayer::builder()
        .max_attempts(3)
        .retry_on_response(is_transient);
    let resilience = layers().layer(limit(BUDGET)).layer(retry.build()).layer(limit(ATTEMPT));
    let floor = service_fn(|request: Req| async move {
        black_box(tokio::time::Instant::now());
        let response = { INNER }.call(request.clone()).await;
        drop(black_box(request));
        response
    });
    let urls = ["api", "second", "third"].map(|host| format!("https://{host}.example/v1"));
    let replicas = Endpoints::balanced(urls.map(|url| Endpoint::new(url.parse().unwrap())))
        .share_credentials();
    vec![
        ("no layer", contender(INNER)),
        ("tower timeout + retry + timeout", contender(tower.service(INNER))),
        ("backstop budget + retry", contender(backstop().service(INNER))),
        ("backstop budget + retry, HTTP/2", contender(backstop().service(Inner(Version::HTTP_2)))),
        ("backstop preset::api()", contender(preset::api().service(INNER))),
        ("backstop preset::llm()", contender(preset::llm().service(INNER))),
        ("backstop preset::batch()", contender(preset::batch().service(INNER))),
        (
            "backstop api(), three replicas",
            contender(preset::api().endpoints(replicas).service(INNER)),
        ),
        ("backon + tokio timeouts", contender(backon)),
        ("tower-resilience", contender(resilience.service(INNER))),
        ("floor: copy the head, read the clock", contender(floor)),
    ]
}

fn main() {
    let one = Builder::new_current_thread().enable_time().build().unwrap();
    let two = Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap();
    let contenders = contenders();
    if let Some(name) = std::env::args().skip(1).find(|arg| !arg.starts_with('-')) {
        // One contender alone, for a profiler.
        let (name, run) =
            contenders.iter().find(|(full, _)| full.contains(&name)).expect("a contender's name");
        return println!(
            "{name}: {:.0} ns",
            (0..100).map(|_| run(&one, 1)).fold(f64::MAX, f64::min)
        );
    }

    let added = [(&one, 1), (&two, 250)].map(|(runtime, tasks)| {
        let times =
            rounds::interleave(contenders.len(), ROUNDS, |n| contenders[n].1(runtime, tasks));
        Vec::from_iter(
            times.iter().map(|time| rounds::paired(time, &times[0], |time, bare| time - bare)),
        )
    });
    println!("| Time added to a call | One thread | 250 tasks on two threads |\n|---|---|---|");
    for (n, (name, _)) in contenders.iter().enumerate().skip(1) {
        let [one, two] = added
            .each_ref()
            .map(|added| format!("{:.0} ns, {:.2}x", added[n], added[n] / added[1]));
        println!("| {name} | {one} | {two} |");
    }
}
