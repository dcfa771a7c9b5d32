use crate::support::{Piece::*, *};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::{Response, StatusCode};
use std::convert::Infallible;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;
use tokio::time::{Instant, sleep};
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_backstop::{
    Cause, Deadline, ErrorKind, Overrides, RetryLayer, StopReason, TimeoutBudgetLayer,
};

#[tokio::test(start_paused = true)]
async fn an_attempt_gets_the_lesser_of_its_timeout_and_the_time_left() {
    let mock = Mock::new([hang()]);
    let client = stack(secs(3), exact().attempt_timeout(secs(2)), mock.clone());
    let error = client.request(get()).await.unwrap_err();
    assert_eq!((mock.times(), mock.now()), (vec![0, 2500], 3000));
    assert_eq!(error.kind(), ErrorKind::DeadlineExceeded);
    assert_eq!(error.previous(), Some(Cause::Error(ErrorKind::AttemptTimeout)));
    assert_eq!(tally::<()>(&Err(error)), (2, StopReason::Deadline));
}

#[tokio::test(start_paused = true)]
async fn by_default_nothing_is_cut_off() {
    let mock = Mock::new([status(200).after(9_000_000).body([Wait(9_000_000), data("a")])]);
    let response = RetryLayer::default().layer(mock).request(get()).await.unwrap();
    assert_eq!(text(response).await.unwrap(), "a");
}

#[tokio::test(start_paused = true)]
async fn a_delay_that_would_reach_the_deadline_is_not_taken() {
    for (step, count, at) in [(status(503), 2, 500), (status(429).hint("1.5"), 1, 0)] {
        let mock = Mock::new([step.text("busy")]);
        let outcome = stack(ms(1500), exact(), mock.clone()).request(get()).await;
        assert_eq!((tally(&outcome), mock.now()), ((count, StopReason::Deadline), at));
        assert_eq!(text(outcome.unwrap()).await.unwrap(), "busy");
    }
}

#[tokio::test(start_paused = true)]
async fn the_budget_is_ready_at_once_and_covers_the_wait_for_readiness() {
    let mock = Mock::new([status(200)]);
    let mut limited = ConcurrencyLimit::new(mock.clone(), 1);
    let mut client = stack(secs(2), exact(), limited.clone());
    ServiceExt::<http::Request<String>>::ready(&mut limited).await.unwrap();

    let error = ServiceExt::<http::Request<String>>::ready(&mut client)
        .await
        .unwrap()
        .call(get())
        .await
        .unwrap_err();
    assert_eq!((error.kind(), mock.now()), (ErrorKind::DeadlineExceeded, 2000));
    assert_eq!((error.attempts().count(), error.attempts().may_have_run()), (0, false));
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_readiness_is_not_part_of_an_attempt_and_keeps_the_last_response() {
    for (held_for, expected) in [(5, "ok"), (60, "busy")] {
        let mock = Mock::new([status(503).text("busy"), status(200).after(900).text("ok")]);
        let mut limited = ConcurrencyLimit::new(mock, 1);
        let client = stack(secs(10), exact().attempt_timeout(secs(1)), limited.clone());
        let call = tokio::spawn(client.request(get()));
        sleep(ms(100)).await;
        ServiceExt::<http::Request<String>>::ready(&mut limited).await.unwrap();
        sleep(secs(held_for)).await;
        drop(limited);
        assert_eq!(text(call.await.unwrap().unwrap()).await.unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_budget_works_alone_and_covers_the_body_unless_told_not_to() {
    let budget = TimeoutBudgetLayer::new(secs(2));
    let error = budget.layer(Mock::new([hang()])).request(get()).await.unwrap_err();
    assert_eq!((error.kind(), error.attempts().elapsed()), (ErrorKind::DeadlineExceeded, secs(2)));
    assert_eq!((error.attempts().count(), error.attempts().may_have_run()), (1, true));
    let error = budget.layer(Mock::new([refused()])).request(get()).await.unwrap_err();
    assert_eq!((error.kind(), error.attempts().may_have_run()), (ErrorKind::Connect, false));

    let mock = Mock::new([status(200).body([data("a"), Wait(5000), data("b")])]);
    let outcome = budget.layer(mock.clone()).request(get()).await;
    assert_eq!(tally(&outcome), (1, StopReason::Success));
    assert_eq!(
        (text(outcome.unwrap()).await.unwrap_err().kind(), mock.now()),
        (ErrorKind::DeadlineExceeded, 2000)
    );

    let retry = RetryLayer::default().layer(mock);
    let response = budget.until_head().layer(retry.clone()).request(get()).await.unwrap();
    assert_eq!(text(response).await.unwrap(), "ab");
    let response =
        budget.layer(retry).request(get().with(Overrides::new().until_head())).await.unwrap();
    assert_eq!(text(response).await.unwrap(), "ab");
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_always_ready_still_ends_at_the_deadline() {
    let mock =
        Mock::new([status(200).body(vec![data("a"); 9]), status(200).text("whole").length(5)]);
    let client = stack(secs(1), exact(), mock);
    let (mut long, short) =
        (client.request(get()).await.unwrap(), client.request(get()).await.unwrap());
    next(long.body_mut()).await.unwrap();
    sleep(secs(1)).await;
    assert_eq!(next(long.body_mut()).await.unwrap_err().kind(), ErrorKind::DeadlineExceeded);
    assert_eq!(text(short).await.unwrap(), "whole");
}

#[tokio::test(start_paused = true)]
async fn of_two_deadlines_the_earlier_holds_and_travels_down() {
    for (theirs, expected) in [(secs(1), secs(1)), (Duration::MAX, secs(5))] {
        let (mock, start) = (Mock::new([status(503), hang()]), Instant::now());
        let _ = stack(secs(5), exact(), mock.clone())
            .request(get().with(Deadline::after(theirs)))
            .await;
        assert_eq!(start.elapsed(), expected);
        let seen: Vec<_> = mock
            .seen()
            .iter()
            .map(|seen| seen.head.extensions.get::<Deadline>().unwrap().instant())
            .collect();
        assert_eq!(seen, [start + expected; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_after_the_deadline() {
    let mock = Mock::new([status(200)]);
    let late = || get().with(Deadline::after(Duration::ZERO));
    let budget = TimeoutBudgetLayer::new(Duration::ZERO).layer(mock.clone());
    assert_eq!(tally(&budget.request(get()).await), (0, StopReason::Deadline));
    let retry = RetryLayer::default().layer(mock.clone());
    assert_eq!(tally(&retry.request(late()).await), (0, StopReason::Deadline));
    assert_eq!(mock.count(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_request_can_lengthen_or_shorten_its_budget() {
    for budget in [secs(1), secs(9)] {
        let client = stack(secs(5), exact(), Mock::new([hang()]));
        let outcome = client.request(get().with(Overrides::new().budget(budget))).await;
        assert_eq!(attempts(&outcome).elapsed(), budget);
        let outcome = RetryLayer::default()
            .layer(client)
            .request(get().with(Overrides::new().budget(budget)))
            .await;
        assert_eq!(attempts(&outcome).elapsed(), budget);
    }
}

#[tokio::test(start_paused = true)]
async fn calls_inherit_a_scope_which_can_only_shorten() {
    let client = stack(secs(9), exact(), Mock::new([hang()]));
    let retry = RetryLayer::default().layer(Mock::new([hang()]));
    let took = |outcome| attempts(&outcome).elapsed();
    let after = |seconds| Deadline::after(secs(seconds));
    assert_eq!(took(after(2).scope(client.request(get())).await), secs(2));
    assert_eq!(attempts(&after(2).scope(retry.request(get())).await).elapsed(), secs(2));
    assert_eq!(took(after(2).scope(after(5).scope(client.request(get()))).await), secs(2));
    assert_eq!(took(after(3).reserve(secs(1)).scope(client.request(get())).await), secs(2));
    assert_eq!(took(after(3).reserve(Duration::MAX).scope(client.request(get())).await), secs(0));
    let spawned = after(2).scope(async { tokio::spawn(client.request(get())).await.unwrap() });
    assert_eq!(took(spawned.await), secs(2));
    assert_eq!(Deadline::current(), None);
}

#[tokio::test(start_paused = true)]
async fn the_time_left_is_sent_on_only_when_asked() {
    let mock = Mock::new([hang()]);
    let policy = exact().attempt_timeout(secs(2));
    let _ = stack(secs(1), policy.clone(), mock.clone()).request(get()).await;
    let _ = stack(secs(3), policy.forward_deadline(true), mock.clone()).request(get()).await;
    assert_eq!(mock.headers("grpc-timeout"), ["", "2000000u", "500000u"]);
}

#[tokio::test(start_paused = true)]
async fn progress_of_an_upload_restarts_the_attempts_clock() {
    let upload = || post().map(|_| pieces([data("a"), Wait(900), data("b"), Wait(900), data("c")]));
    let client = |step| stack(secs(60), exact().attempt_timeout(secs(1)), Mock::new([step]));
    assert_eq!(tally(&client(status(200)).request(upload()).await), (1, StopReason::Success));
    let error = client(hang()).request(upload()).await.unwrap_err();
    assert_eq!((error.kind(), error.attempts().elapsed()), (ErrorKind::AttemptTimeout, ms(2800)));
}

#[tokio::test(start_paused = true)]
async fn a_healthy_stream_lives_and_a_stalled_one_fails() {
    let stream = [Wait(900), data("a"), Wait(900), data("b"), Stall];
    for (policy, fails_at) in [(exact(), 2800), (exact().idle_timeout(secs(5)), 6800)] {
        let mock = Mock::new([status(200).body(stream.clone())]);
        let response =
            stack(secs(60), policy.attempt_timeout(secs(1)), mock.clone()).request(get()).await;
        let error = text(response.unwrap()).await.unwrap_err();
        assert_eq!((error.kind(), mock.now(), mock.count()), (ErrorKind::IdleTimeout, fails_at, 1));
        assert_eq!((error.is_timeout(), error.attempts().count()), (true, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn time_in_which_the_caller_is_not_reading_is_not_silence() {
    let mock = Mock::new([status(200).body([Wait(900), data("a"), Wait(900), data("b")])]);
    let mut response =
        stack(secs(60), exact().idle_timeout(secs(1)), mock).request(get()).await.unwrap();
    for expected in ["a", "b"] {
        sleep(secs(10)).await;
        assert_eq!(next(response.body_mut()).await.unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_is_neither_timed_nor_buffered() {
    for (line, code) in [("GET /", 101), ("CONNECT server:443", 200)] {
        let mock = Mock::new([status(code).body([Wait(9000), data("a")])]);
        let client = stack(secs(2), exact().attempt_timeout(secs(1)).buffer_response(99), mock);
        assert_eq!(text(client.request(request(line)).await.unwrap()).await.unwrap(), "a");
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_future_cancels_the_call_and_frees_its_permit() {
    for step in [hang(), status(503)] {
        let mock = Mock::new([step, status(200)]);
        let client = stack(secs(60), exact(), ConcurrencyLimit::new(mock.clone(), 1));
        tokio::time::timeout(ms(100), client.request(get())).await.unwrap_err();
        sleep(secs(9)).await;
        assert_eq!(mock.count(), 1);
        assert_eq!(client.request(get()).await.unwrap().status(), StatusCode::OK);
    }
}

#[tokio::test(start_paused = true)]
async fn timeouts_hold_where_a_layer_between_polls_with_its_own_waker() {
    let mock = Mock::new([hang(), status(200)]);
    let retry = RetryLayer::new(exact().attempt_timeout(secs(1))).layer(mock.clone());
    let between = service_fn(|request| {
        let mut set = FuturesUnordered::from_iter([retry.request(request)]);
        async move { set.next().await.unwrap() }
    });
    TimeoutBudgetLayer::new(secs(9)).layer(between).request(get()).await.unwrap();
    assert_eq!(mock.times(), [0, 1500]);
}

#[tokio::test]
async fn an_inner_future_that_never_rests_cannot_starve_the_deadline() {
    let busy = service_fn(|_| {
        poll_fn(|cx| -> Poll<Result<Response<String>, Infallible>> {
            loop {
                std::task::ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
            }
        })
    });
    let error = stack(ms(20), exact(), busy).request(get()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DeadlineExceeded);
}

#[tokio::test(start_paused = true)]
async fn a_silence_after_a_burst_of_frames_is_timed_to_within_a_tick() {
    use futures_util::stream::{iter, pending};
    let frames = || {
        let burst = iter(0..1000).then(async |_| {
            tokio::task::yield_now().await;
            Ok::<_, Infallible>("a")
        });
        Response::new(axum::body::Body::from_stream(burst.chain(pending())))
    };
    let inner = service_fn(|_| async { Ok::<_, Infallible>(frames()) });
    let start = Instant::now();
    let response = stack(secs(60), exact().idle_timeout(secs(1)), inner).request(get()).await;
    assert_eq!(text(response.unwrap()).await.unwrap_err().kind(), ErrorKind::IdleTimeout);
    assert!((1000..=1001).contains(&start.elapsed().as_millis()));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_moves_to_another_task_keeps_its_limits() {
    let client =
        stack(secs(60), exact().idle_timeout(secs(1)), Mock::new([status(200).body([Stall])]));
    let mut body = client.request(get()).await.unwrap().into_body();
    tokio::time::timeout(ms(400), next(&mut body)).await.unwrap_err();
    let moved = tokio::time::timeout(ms(601), tokio::spawn(text(body))).await;
    assert_eq!(moved.unwrap().unwrap().unwrap_err().kind(), ErrorKind::IdleTimeout);
}

#[tokio::test(start_paused = true)]
async fn a_body_that_has_waited_once_and_is_then_always_ready_ends_at_the_deadline() {
    let mock = Mock::new([status(200).body([Wait(1), data("a"), data("b"), data("c")])]);
    let mut response = TimeoutBudgetLayer::new(secs(1)).layer(mock).request(get()).await.unwrap();
    next(response.body_mut()).await.unwrap();
    sleep(secs(2)).await;
    assert_eq!(next(response.body_mut()).await.unwrap_err().kind(), ErrorKind::DeadlineExceeded);
}

#[tokio::test]
async fn a_reader_that_blocks_its_thread_still_meets_the_deadline() {
    let mock = Mock::new([status(200).body([vec![Wait(1)], vec![data("a"); 40]].concat())]);
    let mut response = TimeoutBudgetLayer::new(ms(300)).layer(mock).request(get()).await.unwrap();
    next(response.body_mut()).await.unwrap();
    std::thread::sleep(ms(300));
    assert_eq!(text(response).await.unwrap_err().kind(), ErrorKind::DeadlineExceeded);
}

#[tokio::test(start_paused = true)]
async fn a_large_body_of_one_frame_shows_its_progress() {
    const SIZE: usize = 1 << 20;
    // Takes 64 KiB in 0.5 s, and stalls once it has `limit` bytes.
    let link = |limit: usize| {
        tower::service_fn(move |request: http::Request<tower_backstop::ReplayBody>| async move {
            let (mut body, mut received) = (request.into_body(), 0);
            while received < SIZE {
                let len = next(&mut body).await?.len();
                received += len;
                let millis = if received > limit { 1_000_000 } else { len as u64 * 500 / 65_536 };
                tokio::time::sleep(ms(millis)).await;
            }
            status(200).play().await
        })
    };
    let policy = || exact().attempt_timeout(secs(1));
    let (whole, framed) = (|| "x".repeat(SIZE), || pieces([data(vec![0; SIZE])]));
    for (limit, expected) in [(SIZE, (true, 8000)), (SIZE / 2, (false, 5000))] {
        let direct = stack(secs(60), policy(), link(limit));
        let hedged = stack(
            secs(60),
            policy(),
            tower::Layer::layer(&tower_backstop::HedgeLayer::default(), link(limit)),
        );
        for outcome in [
            direct.request(post().map(|_| whole())).await,
            direct.request(post().map(|_| framed())).await,
            hedged.request(post().map(|_| whole())).await,
        ] {
            assert_eq!((outcome.is_ok(), attempts(&outcome).elapsed().as_millis()), expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_future_that_is_first_polled_after_its_deadline_sends_nothing() {
    let mock = Mock::new([status(200)]);
    let alone = TimeoutBudgetLayer::new(secs(1)).layer(mock.clone()).request(post());
    let preset =
        tower_backstop::preset::api().budget(secs(1)).service(mock.clone()).request(post());
    tokio::time::sleep(secs(2)).await;
    for attempts in [attempts(&alone.await), attempts(&preset.await)] {
        assert_eq!((attempts.count(), attempts.may_have_run(), mock.count()), (0, false, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_waits_before_every_frame_ends_at_the_deadline() {
    let mock = Mock::new([status(200).body(vec![[Wait(300), data("a")]; 9].concat())]);
    let response = stack(secs(2), exact().idle_timeout(ms(400)), mock.clone()).request(get()).await;
    let error = text(response.unwrap()).await.unwrap_err();
    assert_eq!((error.kind(), mock.now()), (ErrorKind::DeadlineExceeded, 2000));
}
