//! Three replicas under a steady load of reads, of which one, or all, go bad for a time.

use super::clients::Caller;
use super::peers::{Req, is_transient};
use super::server::wait;
use futures_util::future::FutureExt;
use http::{Request, Response};
use http_body_util::Full;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{future, io};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tower::balance::p2c::Balance;
use tower::discover::ServiceList;
use tower::load::{CompleteOnResponse, PeakEwmaDiscover};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_backstop::{Endpoint, Endpoints, ReplayBody, preset};
use tower_resilience::circuitbreaker::CircuitBreakerLayer;

const RATE: f64 = 300.0;
const LATENCY: f64 = 0.02;
/// Every client has this attempt timeout, and three attempts.
pub const TIMEOUT: Duration = Duration::from_secs(2);
const FROM: f64 = 10.0;

type Timeline<T> = Vec<(f64, T)>;
type Reply = Result<Response<String>, BoxError>;
type Replica = BoxCloneSyncService<Req, Response<String>, BoxError>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Refuses,
    Unavailable,
    SaysToWait,
    Hangs,
    Slow,
    Flaky,
}

pub const TROUBLES: [Trouble; 6] = [
    Trouble::Refuses,
    Trouble::Unavailable,
    Trouble::SaysToWait,
    Trouble::Hangs,
    Trouble::Slow,
    Trouble::Flaky,
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Router {
    Balanced,
    Ordered,
    /// Round robin, and on a failure the next replica.
    ByHand,
    /// `tower::balance` by peak latency, with immediate retries.
    TowerBalance,
    /// As by hand, with tower-resilience's circuit breaker on each replica. It reads the system's
    /// clock, so here it sends no probes and never closes again.
    Breakers,
}

pub const ROUTERS: [Router; 5] =
    [Router::Balanced, Router::Ordered, Router::ByHand, Router::TowerBalance, Router::Breakers];

#[derive(Clone)]
struct Cluster {
    start: Instant,
    trouble: Trouble,
    /// When each replica is bad.
    bad: [Range<f64>; 3],
    /// When each request was sent, and where.
    requests: Arc<Mutex<Vec<(f64, usize)>>>,
}

impl Cluster {
    async fn answer(self, replica: usize) -> Reply {
        let now = self.start.elapsed().as_secs_f64();
        self.requests.lock().unwrap().push((now, replica));
        let latency = LATENCY * (0.7 + 0.6 * fastrand::f64());
        let response = Response::builder();
        let (response, delay) = match self.bad[replica].contains(&now).then_some(self.trouble) {
            Some(Trouble::Refuses) => {
                wait(0.001).await;
                return Err(io::Error::from(io::ErrorKind::ConnectionRefused).into());
            }
            Some(Trouble::Unavailable) => (response.status(503), 0.001),
            Some(Trouble::SaysToWait) => (response.status(429).header("retry-after", 5), 0.001),
            Some(Trouble::Hangs) => future::pending().await,
            Some(Trouble::Slow) => (response, 20.0 * latency),
            Some(Trouble::Flaky) if fastrand::f64() < 0.3 => (response.status(500), 0.001),
            _ => (response, latency),
        };
        wait(delay).await;
        Ok(response.body(String::new())?)
    }

    fn replica(&self, index: usize) -> Replica {
        let cluster = self.clone();
        let replica = service_fn(move |_: Req| cluster.clone().answer(index));
        BoxCloneSyncService::new(ServiceBuilder::new().timeout(TIMEOUT).service(replica))
    }

    fn caller(&self, router: Router) -> Caller {
        let replicas = [0, 1, 2].map(|index| self.replica(index));
        let replicas = match router {
            Router::Balanced | Router::Ordered => return self.backstop(router),
            Router::ByHand => replicas,
            Router::TowerBalance => {
                let (guess, decay) = (Duration::from_secs_f64(LATENCY), Duration::from_secs(10));
                let list = PeakEwmaDiscover::new::<Req>(
                    ServiceList::new::<Req>(replicas),
                    guess,
                    decay,
                    CompleteOnResponse::default(),
                );
                let balance = BoxCloneSyncService::new(
                    ServiceBuilder::new().buffer(4096).service(Balance::new(list)),
                );
                [balance.clone(), balance.clone(), balance]
            }
            Router::Breakers => replicas.map(|replica| {
                let breaker = CircuitBreakerLayer::builder()
                    .consecutive_failures(5)
                    .failure_classifier(|reply: &Reply| !is_good(reply));
                let breaker = breaker.build().expect("valid settings").layer(replica);
                BoxCloneSyncService::new(breaker.map_err(|error| error.to_string().into()))
            }),
        };
        Arc::new(move |call| {
            let replicas = replicas.clone();
            Box::pin(async move {
                for attempt in 0..3 {
                    if is_good(
                        &replicas[(call + attempt) % 3]
                            .clone()
                            .oneshot(Request::new(Full::default()))
                            .boxed()
                            .await,
                    ) {
                        return true;
                    }
                }
                false
            })
        })
    }

    fn backstop(&self, router: Router) -> Caller {
        let all = [0, 1, 2].map(|n| Endpoint::new(format!("http://replica:{n}").parse().unwrap()));
        let list = if router == Router::Balanced {
            Endpoints::balanced(all)
        } else {
            Endpoints::ordered(all)
        };
        let cluster = self.clone();
        let inner = service_fn(move |request: Request<ReplayBody>| {
            cluster.clone().answer(request.uri().port_u16().unwrap().into())
        });
        let client = preset::api().attempt_timeout(TIMEOUT).endpoints(list).service(inner);
        Arc::new(move |_| {
            let request = Request::get("http://replica:0/").body(String::new()).unwrap();
            client
                .request(request)
                .map(|reply| reply.is_ok_and(|reply| reply.status() == 200))
                .boxed()
        })
    }
}

fn is_good(reply: &Reply) -> bool {
    reply.as_ref().is_ok_and(|response| !is_transient(response))
}

/// When each call began and whether it was served, and each request.
fn run(
    router: Router,
    trouble: Trouble,
    bad: [Range<f64>; 3],
    seconds: f64,
    seed: u64,
) -> (Timeline<bool>, Timeline<usize>) {
    fastrand::seed(seed);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let cluster = Cluster { start: Instant::now(), trouble, bad, requests: Arc::default() };
        let (caller, mut calls) = (cluster.caller(router), JoinSet::new());
        for call in 0..(seconds * RATE) as usize {
            tokio::time::sleep_until(cluster.start + Duration::from_secs_f64(call as f64 / RATE))
                .await;
            let began = cluster.start.elapsed().as_secs_f64();
            calls.spawn(caller(call).map(move |served| (began, served)));
        }
        let calls = calls.join_all().await;
        (calls, cluster.requests.lock().unwrap().clone())
    })
}

#[derive(Debug)]
pub struct OneBad {
    /// Percentages of the calls that began while the replica was bad.
    pub served: f64,
    pub sent_to_it: f64,
    /// The seconds from its recovery until it gets a quarter of a second's calls.
    pub back_after: Option<u32>,
}

/// The first replica is bad for 30 s.
pub fn one_bad(router: Router, trouble: Trouble, seed: u64) -> OneBad {
    let bad = FROM..FROM + 30.0;
    let (calls, requests) =
        run(router, trouble, [bad.clone(), 0.0..0.0, 0.0..0.0], bad.end + 35.0, seed);
    let share = |count: usize| 100.0 * count as f64 / (30.0 * RATE);
    let sent = |time: Range<f64>| {
        requests.iter().filter(|(at, replica)| *replica == 0 && time.contains(at)).count()
    };
    OneBad {
        served: 100.0 - share(calls.iter().filter(|(_, served)| !served).count()),
        sent_to_it: share(sent(bad.clone())),
        back_after: (1..35).find(|&after| {
            sent(bad.end + f64::from(after - 1)..bad.end + f64::from(after)) as f64 >= RATE / 4.0
        }),
    }
}

/// All answer 503 for 20 s, and then the last recovers. Gives the percentage of extra requests during
/// the outage, and the seconds after it that the last call to fail began.
pub fn all_bad(router: Router, seed: u64) -> (f64, f64) {
    let outage = FROM..FROM + 20.0;
    let (calls, requests) = run(
        router,
        Trouble::Unavailable,
        [FROM..f64::MAX, FROM..f64::MAX, outage.clone()],
        outage.end + 10.0,
        seed,
    );
    let sent = requests.iter().filter(|(at, _)| outage.contains(at)).count() as f64;
    let last_lost = calls
        .iter()
        .filter(|(_, served)| !served)
        .map(|(began, _)| *began)
        .fold(outage.end, f64::max);
    (100.0 * (sent / (20.0 * RATE) - 1.0), last_lost - outage.end)
}

pub fn print(seed: u64) {
    println!("\n| One replica: served, sent to it, back after | {ROUTERS:?} |");
    for trouble in TROUBLES {
        let cells = ROUTERS.map(|router| {
            let OneBad { served, sent_to_it, back_after } = one_bad(router, trouble, seed);
            let back = back_after.map_or("later".into(), |after| format!("{after} s"));
            format!("{served:.1}%, {sent_to_it:.2}%, {back}")
        });
        println!("| {trouble:?} | {} |", cells.join(" | "));
    }
    let cells = ROUTERS
        .map(|router| all_bad(router, seed))
        .map(|(extra, after)| format!("{extra:.1}%, {after:.1} s"));
    println!("| All down: extra requests, back after | {} |", cells.join(" | "));
}
