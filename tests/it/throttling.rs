use crate::support::*;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::Request;
use std::future::ready;
use tokio::time::{sleep, timeout};
use tower_backstop::{
    Backstop, Deadline, ErrorKind, LimitSource, Overrides, Preset, Priority, StopReason, Throttle,
    TokenCost, preset,
};

fn paced(throttle: Throttle) -> Preset {
    preset::batch().jitter(0.0).throttle(throttle)
}

#[tokio::test(start_paused = true)]
async fn the_quota_is_shared_by_clones_and_kept_by_origin() {
    let mock = Mock::new([status(503)]);
    let client = stack(secs(60), exact(), mock.clone());
    let outcomes = join_all((0..300).map(|_| client.clone().request(get()))).await;
    assert_eq!(mock.count(), 300 + 100 + 10);
    // A skipped retry keeps its schedule, and returns the response that it had.
    assert_eq!(tally(&outcomes[299]), (1, StopReason::Quota));
    assert_eq!((outcomes[299].as_ref().unwrap().status().as_u16(), mock.now()), (503, 1500));
    assert_eq!(tally(&client.request(request("GET http://other/")).await).0, 3);

    let unlimited = stack(secs(60), exact().retry_quota(false), mock);
    assert!(
        join_all((0..300).map(|_| unlimited.request(get())))
            .await
            .iter()
            .all(|outcome| tally(outcome).0 == 3)
    );
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_is_cancelled_before_it_is_sent_gives_its_token_back() {
    let (mock, permits) =
        (Mock::new([status(503)]), std::sync::Arc::new(tokio::sync::Semaphore::new(1)));
    let limited = tower::limit::ConcurrencyLimit::with_semaphore(mock.clone(), permits.clone());
    let client = stack(secs(60), exact().max_attempts(2).initial_backoff(ms(10)), limited);
    let hundred = || join_all((0..100).map(|_| client.request(get())));
    let block = async {
        sleep(ms(5)).await;
        permits.acquire().await
    };
    let (cancelled, _) = tokio::join!(timeout(ms(20), hundred()), block);
    assert!(cancelled.is_err() && mock.count() == 100);
    assert!(hundred().await.iter().all(|outcome| tally(outcome).0 == 2));
}

#[tokio::test(start_paused = true)]
async fn a_known_rate_admits_callers_in_order_outside_the_attempts_clock() {
    let mock = Mock::new([status(200)]);
    let client = paced(Throttle::new().rate(10.0)).attempt_timeout(ms(1)).service(mock.clone());
    let outcomes =
        join_all((0..9).map(|n| client.request(get().header("n", &n.to_string())))).await;
    assert!(outcomes.iter().all(|outcome| tally(outcome) == (1, StopReason::Success)));
    assert_eq!(mock.headers("n").concat(), "012345678");
    assert!(
        mock.times().windows(2).all(|pair| (100..110).contains(&(pair[1] - pair[0]))),
        "{:?}",
        mock.times()
    );
}

#[tokio::test(start_paused = true)]
async fn a_known_concurrency_holds_and_a_cancelled_attempt_frees_its_slot() {
    let mock = Mock::new([hang(), status(200).after(1000)]);
    let client = paced(Throttle::new().concurrency(2)).service(mock.clone());
    let calls =
        (0..4).map(|n| timeout(if n == 0 { ms(300) } else { secs(9) }, client.request(get())));
    join_all(calls).await;
    assert_eq!(mock.times(), [0, 0, 300, 1000]);
}

/// A server that tells two calls to wait for 30 s, the second being the test of the first one's hint.
fn refuses_twice() -> Mock {
    let refusal = status(429).hint("30").after(100);
    Mock::new([refusal.clone(), refusal, status(200)])
}

#[tokio::test(start_paused = true)]
async fn a_confirmed_hint_holds_back_every_policy_on_that_key_and_no_other_key() {
    let (mock, throttle) = (refuses_twice(), Throttle::new());
    let client =
        || paced(throttle.clone()).key_by(|head| head.uri.path().into()).service(mock.clone());
    for _ in 0..2 {
        tokio::spawn(client().request(request("POST /tenant-a")));
        sleep(ms(500)).await;
    }
    client().request(request("POST /tenant-b")).await.unwrap();
    assert_eq!(mock.now(), 1000);
    client().request(request("POST /tenant-a")).await.unwrap();
    assert!((30_000..35_000).contains(&mock.now()), "{}", mock.now());
}

#[tokio::test(start_paused = true)]
async fn a_hint_that_the_next_call_does_not_get_holds_nobody() {
    let mock = Mock::new([status(429).hint("99999"), status(200)]);
    let client = preset::batch().service(mock.clone());
    client.request(get()).await.unwrap();
    client.request(get()).await.unwrap();
    assert!(mock.now() < 1000);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_whose_deadline_cannot_be_met_fails_at_once_and_was_never_sent() {
    let mock = Mock::new([status(200)]);
    let client = paced(Throttle::new().rate(1.0)).service(mock.clone());
    let queue = tokio::spawn(join_all((0..10).map(|_| client.request(post()))));
    sleep(ms(1)).await;
    let error = client.request(post().with(Deadline::after(secs(5)))).await.unwrap_err();
    assert_eq!((error.kind(), mock.now()), (ErrorKind::RateLimited, 1));
    assert_eq!(error.retry_after().unwrap().as_secs_f64().round(), 9.0);
    assert_eq!((error.attempts().count(), error.attempts().may_have_run()), (0, false));
    client.request(post().with(Deadline::after(secs(12)))).await.unwrap();
    queue.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_new_cooldown_fails_the_waiters_that_cannot_outlast_it() {
    let refusal = status(429).hint("30").header("ratelimit", "limit=9, remaining=0, reset=30");
    let mock = Mock::new([refusal.after(100), status(200)]);
    let client = paced(Throttle::new().rate(1.0)).service(mock.clone());
    let patient = tokio::spawn(join_all([client.request(post()), client.request(post())]));
    sleep(ms(1)).await;
    let error = client.request(post().with(Deadline::after(secs(9)))).await.unwrap_err();
    assert_eq!((error.retry_after().unwrap().as_secs(), mock.now()), (31, 100));
    assert!(patient.await.unwrap().iter().all(|outcome| tally(outcome).1 == StopReason::Success));
}

#[tokio::test(start_paused = true)]
async fn cancelled_waiters_give_their_places_back() {
    let mock = Mock::new([status(200)]);
    let client = paced(Throttle::new().rate(1.0)).service(mock.clone());
    timeout(ms(500), join_all((0..50).map(|_| client.request(post())))).await.unwrap_err();
    client.request(post().with(Deadline::after(secs(1)))).await.unwrap();
    assert!(mock.count() == 2 && mock.now() < 1100);
}

#[tokio::test(start_paused = true)]
async fn a_server_with_no_limit_is_barely_held_back() {
    let mock = Mock::new([status(200).after(1000)]);
    let client = preset::batch().service(mock.clone());
    join_all((0..500).map(|_| client.request(post()))).await;
    assert!(mock.now() < 2000, "{}", mock.now());
}

#[tokio::test(start_paused = true)]
async fn extreme_starting_points_neither_panic_nor_spin() {
    for throttle in [
        Throttle::new().rate(f64::INFINITY).concurrency(usize::MAX),
        Throttle::new().rate(f64::MIN_POSITIVE),
    ] {
        let client =
            paced(throttle).service(Mock::new([status(429), status(429).hint("1"), status(200)]));
        assert_eq!(tally(&client.request(post()).await), (3, StopReason::Success));
    }
}

#[cfg(feature = "redis")]
#[tokio::test]
async fn calls_go_on_when_redis_is_down_or_silent() {
    use crate::support::net::{Server, closed_port};
    let (_port, closed) = closed_port();
    let silent = Server::raw(|_, stream| async move {
        std::future::pending::<()>().await;
        drop(stream)
    })
    .await;
    for url in [closed, silent.url("/")] {
        let redis = redis::Client::open(url.replace("http://", "redis://:secret@")).unwrap();
        let throttle = Throttle::new().redis(redis, "test");
        assert!(!format!("{throttle:?}").contains("secret"));
        let client = paced(throttle)
            .budget(secs(20))
            .max_backoff(ms(1))
            .service(Mock::new([status(429), status(200)]));
        assert_eq!(tally(&client.request(post()).await), (2, StopReason::Success));
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_is_no_refusal_holds_nobody() {
    let mock = Mock::new([status(500).hint("30"), status(200)]);
    let client = preset::batch().service(mock.clone());
    client.request(post()).await.unwrap();
    client.request(post()).await.unwrap();
    assert_eq!(mock.times(), [0, 0]);
}

/// When each of `calls` made at once reached `mock`, from now.
async fn burst(
    client: &Backstop<Mock>,
    calls: usize,
    request: fn() -> Request<String>,
) -> Vec<u64> {
    let (mock, seen) = (client.get_ref(), client.get_ref().count());
    let start = mock.now();
    join_all((0..calls).map(|_| client.request(request()))).await;
    mock.times()[seen..].iter().map(|at| at - start).collect()
}

#[tokio::test(start_paused = true)]
async fn what_was_learnt_expires_and_idleness_is_no_limit() {
    let fresh = burst(&preset::batch().service(Mock::new([status(200)])), 500, post).await;
    let client = preset::batch().service(Mock::new([429, 200, 429, 200].map(status)));
    for _ in 0..2 {
        client.request(post()).await.unwrap();
    }
    sleep(secs(3600)).await;
    assert_eq!(burst(&client, 500, post).await, fresh);
}

#[tokio::test]
async fn a_call_inside_the_loop_over_a_stream_of_calls_finishes() {
    let server = net::Server::mock(&Mock::new([status(200).text("ok")])).await;
    for throttle in [Throttle::new(), Throttle::new().max_in_flight(4)] {
        let client = paced(throttle).service(net::client(false));
        let call = || client.request(request(&format!("GET {}", server.url("/"))));
        let mut calls = stream::iter(0..20).map(|_| call()).buffer_unordered(16);
        let all = async {
            for _ in 0..2 {
                calls.next().await.unwrap().unwrap();
                call().await.unwrap();
            }
            calls.count().await
        };
        assert_eq!(timeout(secs(60), all).await.unwrap(), 18);
    }
}

#[tokio::test(start_paused = true)]
async fn futures_and_streams_that_are_not_polled_hold_nobody_up_for_long() {
    let events = status(200).after(100).header("content-type", "text/event-stream").text("data");
    for throttle in [Throttle::new(), Throttle::new().rate(10.0), Throttle::new().max_in_flight(8)]
    {
        let mock = Mock::new([events.clone()]);
        let client = paced(throttle).service(mock.clone());
        let mut paused = stream::iter(0..99).map(|_| client.request(get())).buffer_unordered(16);
        let _unread = paused.next().await;
        client.request(get()).await.unwrap();
        assert!(mock.now() <= 3200, "{}", mock.now());

        sleep(secs(600)).await;
        assert_eq!(paused.filter(|outcome| ready(outcome.is_ok())).count().await, 98);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_polled_again_late_does_not_exceed_the_limit() {
    let client = paced(Throttle::new().max_requests(1, secs(10))).service(Mock::new([status(200)]));
    let mut paused = Box::pin(join_all((0..3).map(|_| client.request(get()))));
    timeout(secs(1), &mut paused).await.unwrap_err();
    sleep(secs(99)).await;
    paused.await;
    assert!(client.get_ref().times().windows(2).all(|pair| pair[1] - pair[0] >= 10_000));
}

#[test]
fn waiters_go_on_when_the_runtime_that_started_the_queue_ends() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let client = paced(Throttle::new().max_requests(1, ms(100))).service(Mock::new([status(200)]));
    runtime().block_on(async {
        timeout(ms(10), join_all([(); 2].map(|()| client.request(get())))).await.unwrap_err()
    });
    runtime().block_on(async { timeout(secs(20), client.request(get())).await.unwrap().unwrap() });
}

#[tokio::test(start_paused = true)]
async fn each_model_has_its_own_limit() {
    let in_body = |model| {
        request("POST /models/chat/completions").map(|_| format!(r#"{{"model":"{model}"}}"#))
    };
    let in_path = |form: &str, model| request(&form.replace("NAME", model));
    let forms =
        ["POST /v1beta/models/NAME:generateContent", "POST /openai/deployments/NAME/embeddings"];
    for [limited, other] in forms
        .map(|form| ["a", "b"].map(|model| in_path(form, model)))
        .into_iter()
        .chain([["a", "b"].map(in_body)])
    {
        let mock = refuses_twice();
        let client = preset::batch().service(mock.clone());
        for _ in 0..2 {
            tokio::spawn(client.request(limited.clone()));
            sleep(ms(500)).await;
        }
        client.request(other).await.unwrap();
        client.request(limited).await.unwrap();
        assert!(mock.times()[2] == 1000 && mock.times()[3] >= 30_000);
    }
}

#[tokio::test(start_paused = true)]
async fn configured_limits_hold_over_every_stretch_of_their_period() {
    let throttle = Throttle::new()
        .max_requests(7, secs(1))
        .max_requests(20, secs(10))
        .max_tokens(3000, secs(60));
    let client = paced(throttle).service(Mock::new([status(200)]));
    let times = burst(&client, 100, || post().with(TokenCost(100))).await;
    for (count, period) in [(7, 1000), (20, 10_000), (30, 60_000)] {
        assert!(times.windows(count + 1).all(|run| run[count] - run[0] >= period));
    }
    assert!(times[99] < 185_000, "{}", times[99]);
}

#[tokio::test(start_paused = true)]
async fn tokens_are_estimated_from_the_text_and_the_output_limit() {
    let image = "A1b2".repeat(100_000);
    for (body, tokens) in [
        (format!(r#"{{"input":"{}"}}"#, "word ".repeat(800)), 1003.0),
        (r#"{"max_tokens":500}"#.into(), 504.0),
        (r#"{"inferenceConfig":{"maxTokens":500}}"#.into(), 509.0),
        (format!(r#"{{"url":"data:image/png;base64,{image}"}}"#), 1002.0),
        (format!("--multipart\r\n{image}"), 0.0),
    ] {
        let throttle = Throttle::new().max_tokens(9000, secs(60));
        paced(throttle.clone())
            .service(Mock::new([status(200)]))
            .request(post().map(|_| body))
            .await
            .unwrap();
        assert_eq!(9000.0 - throttle.snapshot()[0].limits[0].remaining.unwrap().ceil(), tokens);
    }
}

#[tokio::test(start_paused = true)]
async fn a_streamed_reply_is_in_flight_until_it_ends() {
    let events = status(200).header("content-type", "text/event-stream").body([
        data("a"),
        Piece::Wait(9000),
        data("b"),
    ]);
    let mock = Mock::new([events]);
    let client = paced(Throttle::new().max_in_flight(1)).service(mock.clone());
    join_all([(); 2].map(|()| async { text(client.request(get()).await.unwrap()).await })).await;
    assert_eq!(mock.times(), [0, 9000]);
}

#[tokio::test(start_paused = true)]
async fn normal_calls_go_first_and_are_left_room() {
    let (mock, throttle) =
        (Mock::new([status(200).after(60_000)]), Throttle::new().max_in_flight(20));
    let client = paced(throttle.clone()).service(mock.clone());
    let urgent = || client.request(get().with(Overrides::new().priority(Priority::Normal)));
    tokio::spawn(join_all((0..99).map(|_| client.request(post()))));
    sleep(secs(2)).await;
    urgent().await.unwrap();
    assert_eq!(mock.seen().iter().find(|seen| seen.head.method == "GET").unwrap().at, 60_000);
    let snapshot = &throttle.snapshot()[0];
    assert_eq!((snapshot.waiting, snapshot.in_flight <= 19), (0, true));
    assert!(snapshot.waiting_in_background > 0);
}

fn announcing(step: Step, headers: &[(&'static str, &str)]) -> Step {
    headers.iter().fold(step, |step, (name, value)| step.header(name, value))
}

#[tokio::test(start_paused = true)]
async fn limits_are_read_in_every_form_and_nonsense_is_ignored() {
    const DATE: (&str, &str) = ("date", "Fri, 15 Jan 2027 08:00:00 GMT");
    let generic = |reset| {
        vec![
            ("x-ratelimit-limit", "60"),
            ("x-ratelimit-remaining", "9"),
            ("x-ratelimit-reset", reset),
            DATE,
        ]
    };
    let openai = |limit, left, reset| {
        vec![
            ("x-ratelimit-limit-requests", limit),
            ("x-ratelimit-remaining-requests", left),
            ("x-ratelimit-reset-requests", reset),
        ]
    };
    for (headers, expected) in [
        (openai("5000", "4999", "12ms"), Some(("requests", 5000, 60))),
        (openai("1000", "999", "1m26.4s"), Some(("requests", 1000, 86_400))),
        (
            [openai("50", "49", "1"), vec![("x-ratelimit-renewalperiod-requests", "60")]].concat(),
            Some(("requests", 50, 60)),
        ),
        (
            vec![
                ("anthropic-ratelimit-input-tokens-limit", "8000"),
                ("anthropic-ratelimit-input-tokens-remaining", "4000"),
                ("anthropic-ratelimit-input-tokens-reset", "2027-01-15T08:00:30Z"),
                DATE,
            ],
            Some(("input_tokens", 8000, 60)),
        ),
        (
            vec![
                ("x-ratelimit-limit-req-minute", "100"),
                ("x-ratelimit-remaining-req-minute", "97"),
            ],
            Some(("requests", 100, 60)),
        ),
        (generic("30"), Some(("requests", 60, 30))),
        (generic("1800000030"), Some(("requests", 60, 30))),
        (generic("1800000030000"), Some(("requests", 60, 30))),
        (
            vec![
                ("ratelimit-limit", "12, 12;w=1"),
                ("ratelimit-remaining", "3"),
                ("ratelimit-reset", "1"),
            ],
            Some(("requests", 12, 1)),
        ),
        (vec![("ratelimit", "limit=100, remaining=99, reset=50")], Some(("requests", 100, 50))),
        (
            vec![
                ("ratelimit", r#""api";r=999;t=295"#),
                ("ratelimit-policy", r#""day";q=9;w=9, "fixed window";"api";q=1000;w=300"#),
            ],
            Some(("requests", 1000, 300)),
        ),
        (
            vec![
                ("ratelimit", r#""up";r=9;t=9"#),
                ("ratelimit-policy", r#""up";q=99;qu="content-bytes""#),
            ],
            None,
        ),
        (openai("-1", "-1", "0"), None),
        (openai("0", "0", "0s"), None),
        (openai("5", "9", "1s"), None),
        (openai("5", "NaN", "1s"), None),
        (generic("soon"), None),
        (generic("99999999999"), None),
    ] {
        let throttle = Throttle::new();
        paced(throttle.clone())
            .service(Mock::new([announcing(status(200), &headers)]))
            .request(get())
            .await
            .unwrap();
        let limits = &throttle.snapshot()[0].limits;
        assert!(limits.iter().all(|limit| limit.source == LimitSource::Announced));
        let read = limits.iter().map(|limit| {
            (limit.unit, limit.amount as u64, limit.period.unwrap().as_secs_f64().round() as u64)
        });
        assert_eq!(Vec::from_iter(read), Vec::from_iter(expected), "{headers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_can_never_fit_is_not_retried() {
    for (remaining, tokens, count) in [("1000", 1001, 1), ("1000", 999, 2), ("10", 1001, 2)] {
        let headers = [
            ("x-ratelimit-limit-tokens", "1000"),
            ("x-ratelimit-remaining-tokens", remaining),
            ("x-ratelimit-reset-tokens", "9s"),
        ];
        let client =
            preset::batch().service(Mock::new([announcing(status(429), &headers), status(200)]));
        assert_eq!(tally(&client.request(post().with(TokenCost(tokens))).await).0, count);
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_server_can_say_that_an_estimate_never_fits() {
    let headers = [("x-ratelimit-limit-tokens", "1000"), ("x-ratelimit-remaining-tokens", "1000")];
    let prompt = || post().map(|_| format!(r#"{{"input":"{}"}}"#, "word ".repeat(5000)));
    for (message, count) in [("Overloaded", 2), ("Request too large for gpt-4o on tokens", 1)] {
        let refusal = status(429).text(&format!(r#"{{"error":{{"message":"{message}"}}}}"#));
        let mock = Mock::new([announcing(refusal, &headers), status(200)]);
        assert_eq!(tally(&preset::batch().service(mock).request(prompt()).await).0, count);
    }
}

#[tokio::test(start_paused = true)]
async fn counting_tokens_spends_none_and_has_a_limit_of_its_own() {
    let spent = status(200).header("ratelimit", "limit=9, remaining=0, reset=30");
    let (mock, throttle) =
        (Mock::new([spent, status(200)]), Throttle::new().max_tokens(900, secs(60)));
    let client = paced(throttle).service(mock.clone());
    for path in ["/v1/messages/count_tokens", "/v1/messages"] {
        let body = r#"{"model":"m","messages":[],"max_tokens":800}"#;
        client.request(request(&format!("POST {path}")).map(|_| body.to_owned())).await.unwrap();
    }
    assert_eq!(mock.times(), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn calls_that_wait_for_the_inner_service_do_not_leave_together() {
    for (limit, period, first, most) in [(10, 1000, 20_000, 45_000), (200, 3_600_000, 100, 9000)] {
        let slow = vec![status(200).after(first); 4];
        let mock = Mock::new([slow, vec![status(200).after(1)]].concat());
        let inner = tower::limit::ConcurrencyLimit::new(mock.clone(), 4);
        let client = paced(Throttle::new().max_requests(limit as u64, ms(period))).service(inner);
        join_all((0..200).map(|_| tokio::spawn(client.request(get())))).await;
        assert!(mock.times().windows(limit + 1).all(|run| run[limit] - run[0] >= period));
        assert!(mock.count() == 200 && mock.now() < most, "{}", mock.now());
    }
}

#[tokio::test(start_paused = true)]
async fn a_hundred_thousand_keys_keep_their_limits() {
    let throttle = Throttle::new().max_requests(1, secs(3600));
    let preset = preset::api().throttle(throttle).key_by(|head| head.uri.path().into());
    let client = preset.service(tower::service_fn(|_| status(200).play()));
    for key in 0..100_000 {
        client.request(request(&format!("GET /{key}"))).await.unwrap();
    }
    assert_eq!(client.request(request("GET /0")).await.unwrap_err().kind(), ErrorKind::RateLimited);
}

#[test]
fn threads_with_runtimes_of_their_own_share_a_throttle() {
    let preset = paced(Throttle::new().max_requests(4, ms(10)));
    let (done, finished) = std::sync::mpsc::channel();
    let threads = Vec::from_iter((1..=8).map(|calls| {
        let (client, done) = (preset.clone().service(Mock::new([status(200)])), done.clone());
        std::thread::spawn(move || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
            runtime
                .block_on(async { join_all((0..calls * 3).map(|_| client.request(get()))).await });
            done.send(()).unwrap();
            // The runtime lives on, but nothing drives it.
            runtime
        })
    }));
    assert!((0..8).all(|_| finished.recv_timeout(secs(60)).is_ok()));
    drop(threads);
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_shows_the_cooldown_and_prints_no_key() {
    let throttle = Throttle::new();
    let client = paced(throttle.clone())
        .key_by(|_| "secret".into())
        .service(Mock::new([status(429).hint("30")]));
    timeout(secs(10), client.request(get())).await.unwrap_err();
    let [snapshot] = &throttle.snapshot()[..] else { panic!("one key") };
    assert_eq!((&*snapshot.key, snapshot.cooldown.unwrap().as_secs()), ("secret", 20));
    assert!(!format!("{snapshot:?} {throttle:?}").contains("secret"));
}

#[tokio::test(start_paused = true)]
async fn a_normal_calls_deadline_is_not_judged_by_the_background_calls_that_it_passes() {
    let client = paced(Throttle::new().rate(1.0)).service(Mock::new([status(200)]));
    tokio::spawn(join_all((0..50).map(|_| client.request(post()))));
    sleep(ms(1)).await;
    let urgent = Overrides::new().priority(Priority::Normal).budget(secs(2));
    client.request(get().with(urgent)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_left_unread_counts_as_in_flight_again_once_it_is_read() {
    let pieces = [data("a"), Piece::Wait(60_000), data("b")];
    let events = status(200).header("content-type", "text/event-stream").body(pieces);
    let mock = Mock::new([events, status(200)]);
    let client = paced(Throttle::new().max_in_flight(1)).service(mock.clone());
    let unread = client.request(get()).await.unwrap();
    client.request(get()).await.unwrap();
    let (read, _) = futures_util::join!(text(unread), client.request(get()));
    assert_eq!((read.unwrap(), mock.times()), ("ab".into(), vec![0, 1000, 61_000]));
}

fn of_tenant(tenant: usize) -> Request<String> {
    get().header("authorization", &format!("Bearer {tenant}"))
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_over_its_limit_holds_up_no_other_key() {
    for throttle in [Throttle::new(), Throttle::new().max_requests(10_000, secs(60))] {
        let server = tower::service_fn(|request: Request<_>| {
            let is_over = request.headers()["authorization"] == "Bearer 0";
            if is_over { status(429).hint("20") } else { status(200).after(100) }.play()
        });
        let client = preset::api().throttle(throttle).service(server);
        tokio::spawn(join_all((0..100).map(|_| client.request(of_tenant(0)))));
        for _ in 0..10 {
            sleep(secs(2)).await;
            for outcome in join_all((1..=50).map(|tenant| client.request(of_tenant(tenant)))).await
            {
                assert_eq!(
                    (tally(&outcome).1, attempts(&outcome).elapsed()),
                    (StopReason::Success, ms(100))
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn tenants_that_share_a_limit_take_turns_even_on_the_operators_key() {
    let operator = endpoints::at("http://server").header("authorization", "operator");
    for list in [None, Some(tower_backstop::Endpoints::ordered([operator]))] {
        let (mock, preset) =
            (Mock::new([status(200)]), paced(Throttle::new().max_requests(1, secs(1))));
        let client = list.into_iter().fold(preset, Preset::endpoints).service(mock.clone());
        let busy = tokio::spawn(join_all((0..50).map(|_| client.request(of_tenant(0)))));
        sleep(ms(3500)).await;
        client.request(of_tenant(1)).await.unwrap();
        assert!(mock.now() < 5500, "{}", mock.now());
        busy.await.unwrap();
        assert!(mock.times().windows(2).all(|pair| pair[1] - pair[0] >= 1000));
    }
}
