//! What one call learns costs no other call its answer.

use crate::reporting::traced;
use crate::support::endpoints::*;
use crate::support::*;
use futures_util::future::join_all;
use http::Request;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::{Instant, sleep};
use tower_backstop::*;

fn chat(model: &str, key: &str) -> Request<String> {
    let body = format!(r#"{{"model":"{model}"}}"#);
    to("POST", "http://s0/v1/chat/completions").header("authorization", key).map(|_| body)
}

fn is_served<B>(outcome: &Result<http::Response<B>, Error>) -> bool {
    outcome.as_ref().is_ok_and(|response| response.status() == 200)
}

/// Starts `count` calls this far apart, and gives what each returns.
async fn every<T>(gap: Duration, count: u32, call: impl AsyncFn(u32) -> T) -> Vec<T> {
    let call = &call;
    join_all((0..count).map(|number| async move {
        sleep(gap * number).await;
        call(number).await
    }))
    .await
}

/// Makes `count` calls with so many workers, and gives the number that were served.
async fn drain(workers: usize, count: usize, call: impl AsyncFn(usize) -> bool) -> usize {
    let (next, served) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let work = || async {
        while let number = next.fetch_add(1, Relaxed)
            && number < count
        {
            served.fetch_add(call(number).await.into(), Relaxed);
        }
    };
    futures_util::future::join_all((0..workers).map(|_| work())).await;
    served.into_inner()
}

fn count(flags: Vec<bool>) -> usize {
    flags.into_iter().filter(|&flag| flag).count()
}

#[tokio::test(start_paused = true)]
async fn sparse_calls_do_not_pay_for_probes() {
    for list in [Endpoints::ordered, Endpoints::balanced] {
        for (method, step) in [("POST", status(502)), ("GET", hang())] {
            let (inner, [bad, ..]) = mocks([&[step], &[status(200)], &[status(200)]]);
            let client = preset::api().endpoints(list(numbered(3))).service(inner);
            let call = async |_| is_served(&client.request(to(method, "http://s0/")).await);
            let served = count(every(secs(30), 100, call).await);
            assert!(served >= 97 && bad.count() <= 3, "{method}: {served}, {}", bad.count());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn dead_keys_before_a_good_one_cost_no_call() {
    for dead in [status(401), refused(), status(429).hint("20")] {
        let inner = servers(move |n, _, _| if n < 5 { dead.clone() } else { status(200) });
        let client = preset::api().endpoints(Endpoints::ordered(keyed(6))).service(inner);
        let call = async |_| is_served(&client.request(to("POST", "http://s0/")).await);
        assert_eq!(count(every(secs(30), 100, call).await), 100);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_run_out_of_time_at_a_hung_primary_teach_the_others() {
    let inner =
        servers(|n, _, now| if n == 0 && now > 20.0 { hang() } else { status(200).after(800) });
    let client = preset::interactive().endpoints(Endpoints::ordered(numbered(2))).service(inner);
    let served =
        count(every(secs(1), 620, async |_| is_served(&client.request(read()).await)).await);
    assert!(served >= 600, "{served}");
}

#[tokio::test(start_paused = true)]
async fn impatient_callers_do_not_open_the_circuit_for_others() {
    // It makes no difference whether the server has been seen to work.
    for warm_up in [0, 20] {
        let client = preset::api().fail_fast(true).service(Mock::new([status(200).after(200)]));
        join_all((0..warm_up).map(|_| client.request(read()))).await;
        for _ in 0..20 {
            let hurried = Deadline::after(ms(50)).scope(client.request(read())).await;
            assert!(hurried.is_err());
        }
        assert!(is_served(&client.request(read()).await));
    }
}

#[tokio::test(start_paused = true)]
async fn a_blip_is_waited_out_when_the_backup_is_known_to_be_rate_limited() {
    let inner = servers(|n, _, now| match n {
        0 if now < 0.1 || (10.0..10.3).contains(&now) => status(500),
        0 => status(200).after(50),
        _ => status(429).hint("50"),
    });
    let list = Endpoints::ordered(numbered(2));
    let client = preset::api().throttle(Throttle::new()).endpoints(list).service(inner);
    assert!(is_served(&client.request(read()).await));
    sleep(ms(9500)).await;
    assert_eq!(
        count(every(ms(20), 30, async |_| is_served(&client.request(read()).await)).await),
        30
    );
}

#[tokio::test(start_paused = true)]
async fn one_tenants_trouble_neither_moves_nor_stalls_another() {
    let spent = status(429).text(r#"{"error":{"code":"insufficient_quota"}}"#);
    for step in [status(429).hint("20"), status(429), spent, status(401)] {
        for throttle in [None, Some(Throttle::new())] {
            let step = step.clone();
            let inner =
                servers(move |_, request, _| match request.headers().get("authorization") {
                    Some(key) if key == "poor" => step.clone(),
                    _ => status(200).after(100),
                });
            let list = Endpoints::ordered(numbered(2));
            let client = preset::llm().throttle(throttle).endpoints(list).service(inner);
            let call = async |number: u32| {
                let is_poor = number % 10 != 9;
                let outcome =
                    client.request(chat("m", if is_poor { "poor" } else { "rich" })).await;
                is_poor || (answered(&outcome), attempts(&outcome).elapsed()) == (Some(0), ms(100))
            };
            assert_eq!(count(every(ms(50), 200, call).await), 200);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_models_outage_does_not_open_the_circuit_for_another() {
    let is_down =
        |request: &Request<ReplayBody>| request.body().as_bytes().unwrap().ends_with(b"down\"}");
    let inner = servers(move |_, request, _| status(if is_down(request) { 503 } else { 200 }));
    let client = preset::llm().fail_fast(true).service(inner);
    join_all((0..20).map(|_| client.request(chat("down", "key")))).await;
    assert_eq!(tally(&client.request(chat("down", "key")).await).1, StopReason::CircuitOpen);
    assert!(is_served(&client.request(chat("up", "key")).await));
}

#[tokio::test(start_paused = true)]
async fn a_primary_that_cuts_its_streams_is_ejected_and_its_calls_count_as_failed() {
    #[cfg(feature = "metrics")]
    let recorder = metrics_util::debugging::DebuggingRecorder::new();
    #[cfg(feature = "metrics")]
    let _guard = metrics::set_default_local_recorder(&recorder);
    let stream = |end| {
        let token = data("data: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\n");
        status(200).header("content-type", "text/event-stream").body([token, Piece::Wait(100), end])
    };
    let (inner, [primary, _]) = mocks([&[stream(Piece::Cut)], &[stream(data("data: [DONE]\n\n"))]]);
    let client = preset::llm().endpoints(Endpoints::ordered(numbered(2))).service(inner);
    let call = async |_| text(client.request(chat("m", "key")).await.unwrap()).await.is_ok();
    assert_eq!((count(every(secs(1), 100, call).await), primary.count()), (94, 6));
    #[cfg(feature = "metrics")]
    {
        use metrics_util::debugging::DebugValue::Counter;
        let all = recorder.snapshotter().snapshot().into_vec();
        let stops = |reason: &str| {
            let all =
                all.iter().filter(|(key, ..)| key.key().labels().any(|it| it.value() == reason));
            all.map(|(.., value)| if let Counter(count) = value { *count } else { 0 }).sum::<u64>()
        };
        assert_eq!((stops("success"), stops("body_failed")), (94, 6));
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_answers_everything_with_a_quick_404_attracts_no_calls() {
    for throttle in [None, Some(Throttle::new())] {
        let good = [status(200).after(200)];
        let (inner, [bad, ..]) = mocks([&[status(404).after(1)], &good, &good]);
        let list = Endpoints::balanced(numbered(3));
        let client = preset::api().throttle(throttle).endpoints(list).service(inner);
        drain(30, 3000, async |_| is_served(&client.request(read()).await)).await;
        assert!(bad.count() <= 1000, "{}", bad.count());
    }
    // Calls are so far apart that its failures are forgotten, and so slow that the others look busy.
    let good = [status(200).after(90_000)];
    let (inner, [bad, ..]) = mocks([&[status(404).after(1)], &good, &good]);
    let patient = preset::api().budget(secs(600)).attempt_timeout(secs(600));
    let client = patient.endpoints(Endpoints::balanced(numbered(3))).service(inner);
    fastrand::seed(1);
    every(secs(30), 900, async |_| client.request(read()).await).await;
    assert!(bad.count() <= 330, "{}", bad.count());
}

#[tokio::test(start_paused = true)]
async fn the_quota_waits_for_evidence_when_calls_are_slow() {
    // A restart resets every call in flight, and a blip fails those that begin during it.
    let restart = servers(
        |_, _, now| if now < 1.0 { reset().after(5000) } else { status(200).after(10_000) },
    );
    let client = preset::llm().service(restart);
    assert_eq!(
        drain(500, 1000, async |_| is_served(&client.request(chat("m", "k")).await)).await,
        1000
    );

    let client = preset::api().service(servers(|_, _, now| {
        if now < 0.25 { status(503) } else { status(200).after(5000) }
    }));
    assert_eq!(
        count(
            every(Duration::from_micros(250), 1000, async |_| is_served(
                &client.request(read()).await
            ))
            .await
        ),
        1000
    );
}

#[tokio::test(start_paused = true)]
async fn bad_items_neither_start_an_outage_nor_take_long_to_end() {
    let mut times = Vec::new();
    for preset in [preset::batch(), preset::batch().outage_wait(Duration::ZERO)] {
        let is_bad = |request: &Request<ReplayBody>| request.uri().path() == "/37";
        let client = preset.service(servers(move |_, request, _| {
            status(if is_bad(request) { 502 } else { 200 }).after(1000)
        }));
        let start = Instant::now();
        let call = async |item| {
            is_served(&client.request(to("GET", &format!("http://s0/{}", item % 100))).await)
        };
        assert_eq!(drain(16, 4000, call).await, 3960);
        times.push(start.elapsed());
    }
    assert!(times[0] <= times[1], "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn an_item_that_fails_while_others_succeed_ends_within_two_minutes() {
    let client = preset::batch().service(servers(|_, request, _| {
        status(if request.uri().path() == "/bad" { 502 } else { 200 })
    }));
    let others = every(secs(1), 200, async |_| is_served(&client.request(read()).await));
    let (bad, others) = tokio::join!(client.request(to("GET", "http://s0/bad")), others);
    assert_eq!((tally(&bad).1, count(others)), (StopReason::AttemptsUsedUp, 200));
    assert!((secs(60)..=secs(120)).contains(&attempts(&bad).elapsed()), "{:?}", attempts(&bad));
}

#[tokio::test(start_paused = true)]
async fn a_mistyped_port_is_reported_at_once_and_fails_the_batch_after_five_minutes() {
    let is_fixed = Arc::new(AtomicUsize::new(0));
    let fixed = is_fixed.clone();
    let client = preset::batch().service(servers(move |_, _, _| {
        if fixed.load(Relaxed) == 0 { refused() } else { status(200) }
    }));
    let start = Instant::now();
    let call = async |_| {
        let error = client.request(read()).await.unwrap_err();
        assert!(error.to_string().contains("connect"), "{error}");
        false
    };
    let mut batch = std::pin::pin!(drain(16, 2000, call));
    let log = traced(async { _ = tokio::time::timeout(secs(2), &mut batch).await }).await;
    assert!(log.lines().any(|line| line.contains("WARN") && line.contains("connect")), "{log}");
    batch.await;
    assert!((secs(300)..secs(330)).contains(&start.elapsed()), "{:?}", start.elapsed());

    // Probes go on.
    is_fixed.store(1, Relaxed);
    sleep(secs(30)).await;
    assert!(is_served(&client.request(read()).await));
}

#[tokio::test(start_paused = true)]
async fn a_hedge_needs_a_permit_of_the_throttle() {
    use tower::Layer;
    for (in_flight, sent) in [(1, 101), (2, 102)] {
        let mut steps = vec![status(200).after(10); 100];
        steps.extend([status(200).after(5000), status(200).after(10)]);
        let mock = Mock::new(steps);
        let preset = preset::api().throttle(Throttle::new().max_in_flight(in_flight));
        let client = preset.service(HedgeLayer::default().layer(mock.clone()));
        assert_eq!(drain(1, 101, async |_| is_served(&client.request(read()).await)).await, 101);
        assert_eq!(mock.count(), sent);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_neither_probes_nor_restores_an_endpoint_that_cuts_buffered_bodies() {
    let inner = servers(|server, request, _| {
        let end = if server == 0 { Piece::Cut } else { data("}\n\n") };
        match request.headers().contains_key("accept") {
            true => status(200).header("content-type", "text/event-stream"),
            false => status(200).length(10),
        }
        .body([data("data: {"), Piece::Wait(100), end])
    });
    let client = preset::api().endpoints(Endpoints::ordered(numbered(2))).service(inner);
    let call = async |n| {
        let request =
            if n % 3 == 0 { read().header("accept", "text/event-stream") } else { read() };
        text(client.request(request).await.unwrap()).await.is_ok()
    };
    let served = count(every(secs(1), 600, call).await);
    assert!(served >= 595, "{served}");
}

#[tokio::test(start_paused = true)]
async fn bad_items_start_no_outage_at_a_server_that_is_slower_than_their_retries() {
    let client = preset::batch().service(servers(|_, request, _| match request.uri().path() {
        "/bad" => status(502),
        _ => status(200).after(90_000),
    }));
    let (start, urls) = (Instant::now(), ["http://s0/bad", "http://s0/"]);
    let call = async |n| is_served(&client.request(to("GET", urls[usize::from(n % 50 > 0)])).await);
    drain(128, 2000, call).await;
    assert!(start.elapsed() < secs(3000), "{:?}", start.elapsed());
}
