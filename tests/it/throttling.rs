use crate::support::*;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tower_backstop::{Deadline, ErrorKind, Preset, StopReason, Throttle, preset};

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

#[tokio::test(start_paused = true)]
async fn a_hint_holds_back_every_policy_on_that_key_and_no_other_key() {
    let (mock, throttle) = (Mock::new([status(429).hint("30"), status(200)]), Throttle::new());
    let client =
        || paced(throttle.clone()).key_by(|head| head.uri.path().into()).service(mock.clone());
    tokio::spawn(client().request(request("POST /tenant-a")));
    sleep(secs(1)).await;
    client().request(request("POST /tenant-b")).await.unwrap();
    assert_eq!(mock.now(), 1000);
    client().request(request("POST /tenant-a")).await.unwrap();
    assert!((30_000..35_000).contains(&mock.now()), "{}", mock.now());
}

#[tokio::test(start_paused = true)]
async fn a_hint_over_the_ceiling_holds_nobody() {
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
    assert_eq!((error.kind(), mock.now()), (ErrorKind::DeadlineExceeded, 1));
    assert_eq!((error.attempts().count(), error.attempts().may_have_run()), (0, false));
    client.request(post().with(Deadline::after(secs(12)))).await.unwrap();
    queue.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_new_hold_fails_the_waiters_that_cannot_outlast_it() {
    let mock = Mock::new([status(429).hint("30").after(100), status(200)]);
    let client = paced(Throttle::new().rate(1.0)).service(mock.clone());
    let patient = tokio::spawn(join_all([client.request(post()), client.request(post())]));
    sleep(ms(1)).await;
    client.request(post().with(Deadline::after(secs(9)))).await.unwrap_err();
    assert_eq!(mock.now(), 100);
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

#[tokio::test(start_paused = true)]
async fn what_was_learnt_is_forgotten_after_five_minutes_unused() {
    for (idle, remembers) in [(290, true), (310, false)] {
        let mock = Mock::new([status(429), status(200)]);
        let client = preset::batch().service(mock.clone());
        client.request(post()).await.unwrap();
        sleep(secs(idle)).await;
        let start = mock.now();
        join_all((0..6).map(|_| client.request(post()))).await;
        assert_eq!(mock.now() > start, remembers);
    }
}
