use crate::process::{Nginx, Process, free_port, scratch};
use crate::support::net::{Server, client};
use crate::support::*;
use futures_util::future::join_all;
use redis::Commands;
use std::env;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::process::Command;
use tokio::time::{Instant, sleep, timeout};
use tower_backstop::{StopReason, Throttle, preset};

const WORKERS: usize = 32;
const CALLS_EACH: usize = 100;
const RATE: u32 = 200;

pub async fn redis(port: u16) -> Process {
    let arguments = format!("--bind 127.0.0.1 --port {port} --save ");
    Process::spawn(&scratch("redis"), "bin/redis-server", &arguments).listening(port).await
}

pub fn redis_client(port: u16) -> redis::Client {
    redis::Client::open(("127.0.0.1", port)).unwrap()
}

/// One worker process's part of the batch.
async fn work(url: &str, redis_port: u16) {
    let throttle = Throttle::new().redis(redis_client(redis_port), "test");
    let client =
        preset::batch().throttle(throttle).key_by(|_| "secret".into()).service(client(false));
    for _ in 0..CALLS_EACH {
        let body = format!(r#"{{"input":"{}"}}"#, "the ".repeat(fastrand::usize(20..500)));
        let request = request(&format!("GET {url}")).map(|_| body);
        assert_eq!(tally(&client.request(request).await).1, StopReason::Success);
    }
}

/// Runs the batch in copies of the test `name`, beside `meanwhile`, and gives the time that it took.
async fn workers(
    name: &str,
    url: &str,
    redis_port: u16,
    meanwhile: impl Future<Output = ()>,
) -> Duration {
    let worker = |_| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--ignored", "--exact", &format!("shared_throttle::{name}")]);
        command.env("BACKSTOP_WORKER", format!("{url} {redis_port}")).kill_on_drop(true).output()
    };
    let start = Instant::now();
    let (outputs, ()) =
        tokio::join!(timeout(secs(180), join_all((0..WORKERS).map(worker))), meanwhile);
    for output in outputs.unwrap().into_iter().map(Result::unwrap) {
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    }
    start.elapsed()
}

/// Runs the batch against nginx's `limit_req`, and gives the refusals a call.
async fn batch(name: &str, redis_port: u16, meanwhile: impl Future<Output = ()>) -> f64 {
    let nginx =
        Nginx::start("batch", RATE, "", "location / { limit_req zone=limit burst=20 nodelay; }")
            .await;
    let (time, calls) =
        (workers(name, &nginx.url("/ok"), redis_port, meanwhile).await, WORKERS * CALLS_EACH);
    assert_eq!(nginx.answered("200").await, calls);
    let refusals = nginx.answered("429").await as f64 / calls as f64;
    println!("{refusals:.3} refusals a call, {time:.1?} for {calls} calls at {RATE} a second");
    refusals
}

/// Does a worker's part, if this process is one.
async fn is_worker() -> bool {
    let Ok(job) = env::var("BACKSTOP_WORKER") else { return false };
    let (url, port) = job.split_once(' ').unwrap();
    work(url, port.parse().unwrap()).await;
    true
}

fn keys(port: u16) -> Vec<String> {
    redis_client(port).keys("*").unwrap()
}

#[tokio::test]
#[ignore = "needs Redis and nginx"]
async fn processes_share_one_pace() {
    if is_worker().await {
        return;
    }
    let port = free_port();
    let _redis = redis(port).await;
    assert!(batch("processes_share_one_pace", port, async {}).await <= 0.1);
    let [key, _] = &keys(port)[..] else { panic!("a record for the key, and one for its account") };
    assert!(key.starts_with("backstop:v3:test:") && !key.contains("secret"));
    assert!((1..=400).contains(&redis_client(port).ttl::<_, i64>(key).unwrap()));
}

#[tokio::test]
#[ignore = "needs Redis and nginx"]
async fn no_call_is_lost_while_redis_is_down_and_processes_rejoin() {
    if is_worker().await {
        return;
    }
    let port = free_port();
    let mut server = Some(redis(port).await);
    let restart = async {
        sleep(secs(4)).await;
        server = None;
        sleep(secs(6)).await;
        server = Some(redis(port).await);
    };
    let name = "no_call_is_lost_while_redis_is_down_and_processes_rejoin";
    assert!(batch(name, port, restart).await <= 0.1);
    assert_eq!(keys(port).len(), 2);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_cooldown_is_shared_and_a_corrupt_value_is_replaced() {
    let port = free_port();
    let _redis = redis(port).await;
    let refusal = status(429).hint("2");
    let mock = Mock::new([refusal.clone(), refusal, status(200)]);
    let process = || {
        preset::batch()
            .throttle(Throttle::new().redis(redis_client(port), "test"))
            .service(mock.clone())
    };
    for _ in 0..2 {
        timeout(ms(500), process().request(get())).await.unwrap_err();
    }
    process().request(get()).await.unwrap();
    assert!(mock.times()[2] >= mock.times()[1] + 1990, "{:?}", mock.times());

    let key = &keys(port).into_iter().max_by_key(String::len).unwrap();
    let value: String = redis_client(port).get(key).unwrap();
    let far_future =
        value.replace(r#"cooldown_until\":["#, r#"cooldown_until\":[1e300,1e300],\"x\":["#);
    assert_ne!(far_future, value);
    for corrupt in [
        "not json".into(),
        "[]".into(),
        r#"{"logs":{},"totals":{"requests":"x"}}"#.into(),
        far_future,
    ] {
        redis_client(port).set::<_, _, ()>(key, &corrupt).unwrap();
        timeout(secs(20), process().request(get())).await.unwrap().unwrap();
        assert_ne!(redis_client(port).get::<_, String>(key).unwrap(), corrupt);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn processes_share_one_announced_token_limit() {
    // Tokens in the bucket, and the seconds in which it refills.
    const LIMIT: f64 = 100_000.0;
    const PERIOD: f64 = 2.0;
    if is_worker().await {
        return;
    }
    let port = free_port();
    let _redis = redis(port).await;
    // What is used of the bucket and when, all that has been charged, and the refusals.
    let state = Arc::new(Mutex::new((0.0, Instant::now(), 0.0, 0.0)));
    let bucket = state.clone();
    let server = Server::router(axum::Router::new().fallback(async move |body: String| {
        let ((used, at, charged, refusals), cost) =
            (&mut *bucket.lock().unwrap(), body.len() as f64 * 0.3);
        *used = (*used
            - std::mem::replace(at, Instant::now()).elapsed().as_secs_f64() * LIMIT / PERIOD)
            .max(0.0);
        let fits = *used + cost <= LIMIT;
        if fits {
            (*used, *charged) = (*used + cost, *charged + cost);
        }
        *refusals += f64::from(!fits);
        let headers = [
            ("x-ratelimit-limit-tokens", LIMIT.to_string()),
            ("x-ratelimit-remaining-tokens", (LIMIT - *used).floor().to_string()),
            ("x-ratelimit-reset-tokens", format!("{:.0}ms", *used / LIMIT * PERIOD * 1000.0)),
        ];
        (http::StatusCode::from_u16(if fits { 200 } else { 429 }).unwrap(), headers)
    }));
    let server = server.await;
    let time =
        workers("processes_share_one_announced_token_limit", &server.url("/"), port, async {})
            .await;
    let (_, _, charged, refusals) = *state.lock().unwrap();
    let (refusals, ideal) =
        (refusals / (WORKERS * CALLS_EACH) as f64, (charged - LIMIT) * PERIOD / LIMIT);
    println!("{refusals:.3} refusals a call, {time:.1?} against an ideal {ideal:.1}s");
    assert!(refusals <= 0.02);
}
