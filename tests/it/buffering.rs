use crate::support::{Piece::*, *};
use http::StatusCode;
use http_body::Body;
use http_body_util::BodyExt;
use tower::Layer;
use tower_backstop::{Cause, ErrorKind, Preset, RetryLayer, RetryPolicy, StopReason::*};

fn buffering() -> RetryPolicy {
    exact().buffer_response(4).attempt_timeout(secs(1))
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_is_cut_or_stalls_is_retried() {
    let mock = Mock::new([Cut, Stall, data("b")].map(|end| status(200).body([data("a"), end])));
    let response = stack(secs(60), buffering(), mock.clone()).request(get()).await.unwrap();
    assert_eq!((mock.times(), response.body().size_hint().exact()), (vec![0, 500, 2500], Some(2)));
    assert_eq!(text(response).await.unwrap(), "ab");
}

#[tokio::test(start_paused = true)]
async fn a_cut_reply_to_a_write_is_an_error_that_names_its_status() {
    let client = stack(secs(60), buffering(), Mock::new([status(201).body([data("a"), Cut])]));
    let error = client.request(post()).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.previous()),
        (ErrorKind::ResponseBody, Some(Cause::Status(StatusCode::CREATED)))
    );
    assert!(error.attempts().may_have_run());
    assert_eq!(tally::<()>(&Err(error)), (1, NotRepeatable));
}

#[tokio::test(start_paused = true)]
async fn a_slow_reply_lives_until_the_deadline() {
    let mock =
        Mock::new([status(200).body([Wait(900), data("a"), Wait(900), data("b"), Trailers])]);
    let whole = stack(secs(60), buffering(), mock.clone())
        .request(get())
        .await
        .unwrap()
        .collect()
        .await
        .unwrap();
    assert_eq!(whole.trailers(), Some(&trailers()));
    assert_eq!(whole.to_bytes(), "ab");

    let preset = Preset::new(ms(1500), buffering());
    let error = preset.layer(mock.clone()).request(get()).await.unwrap_err();
    assert_eq!((error.kind(), error.attempts().elapsed()), (ErrorKind::DeadlineExceeded, ms(1500)));
    let outcome = preset.until_head().layer(mock).request(get()).await;
    assert_eq!(attempts(&outcome).elapsed(), ms(1500));
    assert_eq!(text(outcome.unwrap()).await.unwrap(), "ab");
}

#[tokio::test(start_paused = true)]
async fn a_longer_body_or_a_stream_passes_through_and_is_never_spliced() {
    let step = |start| status(200).body([data(start), Wait(10), Cut]);
    let typed = |content_type| step("a").header("content-type", content_type);
    for (line, step) in [
        ("GET /", step("abcde")),
        ("GET /", step("a").length(5)),
        ("GET /", typed("Text/Event-Stream; charset=utf-8")),
        ("GET /", typed("application/x-ndjson")),
        ("GET /models/m:streamGenerateContent", typed("application/json")),
    ] {
        let mock = Mock::new([step]);
        let mut response =
            stack(secs(60), buffering(), mock.clone()).request(request(line)).await.unwrap();
        assert_eq!((next(response.body_mut()).await.unwrap()[0], mock.now()), (b'a', 0));
        assert_eq!(
            (text(response).await.unwrap_err().kind(), mock.count()),
            (ErrorKind::ResponseBody, 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn reading_a_failed_response_never_lengthens_the_pause() {
    let mock = Mock::new([
        status(503).body([data("a"), Stall]),
        status(503).body(vec![data(""); 100_000]),
        status(200),
    ]);
    stack(secs(60), exact(), mock.clone()).request(get()).await.unwrap();
    assert_eq!(mock.times(), [0, 500, 1500]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_response_that_was_read_ahead_comes_back_as_it_was() {
    let big = "x".repeat(40_000);
    let looked_at = |body: Vec<Piece>| {
        let mock = Mock::new([status(503).body(body)]);
        RetryLayer::new(RetryPolicy::never().read_error_bodies(true)).layer(mock).request(get())
    };
    let long = looked_at(vec![data(&big), data(&big), Wait(50), data("end"), Trailers]).await;
    assert_eq!(attempts(&long).elapsed(), ms(0));
    let long = long.unwrap().collect().await.unwrap();
    assert_eq!(long.trailers(), Some(&trailers()));
    assert_eq!(long.to_bytes(), format!("{big}{big}end"));

    let mut cut = looked_at(vec![data("a"), Cut]).await.unwrap().into_body();
    assert_eq!(cut.size_hint().exact(), None);
    assert_eq!(next(&mut cut).await.unwrap(), "a");
    assert!(!cut.is_end_stream());
    assert_eq!(next(&mut cut).await.unwrap_err().kind(), ErrorKind::ResponseBody);

    let mut trailed = looked_at(vec![data("a"), Trailers]).await.unwrap().into_body();
    assert_eq!((trailed.size_hint().exact(), trailed.is_end_stream()), (None, false));
    next(&mut trailed).await.unwrap();
    assert!(!trailed.is_end_stream());
    assert!(trailed.frame().await.unwrap().unwrap().is_trailers() && trailed.is_end_stream());
}

#[tokio::test(start_paused = true)]
async fn buffering_times_the_silence_before_the_first_frame_and_after_each() {
    let slow = [data("a"), Wait(900), data("b"), Wait(900), data("c")];
    let mock = Mock::new([status(200).body([Stall]), status(200).body(slow)]);
    let response = stack(secs(60), buffering(), mock.clone()).request(get()).await.unwrap();
    assert_eq!((text(response).await.unwrap(), mock.times()), ("abc".into(), vec![0, 1500]));
}

#[tokio::test(start_paused = true)]
async fn a_long_failed_response_that_comes_back_after_a_pause_is_whole_or_fails() {
    for (frames, whole) in [(4, true), (6, false)] {
        let mock = Mock::new([status(503).body(vec![data([b'x'; 65_536]); frames])]);
        let throttle = tower_backstop::Throttle::new().rate(0.01);
        let response =
            stack(secs(9), exact().throttle(throttle), mock).request(get()).await.unwrap();
        assert_eq!(text(response).await.ok().map(|text| text.len()), whole.then_some(frames << 16));
    }
}
