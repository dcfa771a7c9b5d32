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
    let mock =
        Mock::new([Cut, Stall, data("b")].map(|end| status(200).length(2).body([data("a"), end])));
    let response = stack(secs(60), buffering(), mock.clone()).request(get()).await.unwrap();
    assert_eq!((mock.times(), response.body().size_hint().exact()), (vec![0, 500, 2500], Some(2)));
    assert_eq!(text(response).await.unwrap(), "ab");
}

#[tokio::test(start_paused = true)]
async fn a_cut_reply_to_a_write_is_an_error_that_names_its_status() {
    let client =
        stack(secs(60), buffering(), Mock::new([status(201).length(2).body([data("a"), Cut])]));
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
    let mock = Mock::new([status(200).length(2).body([
        Wait(900),
        data("a"),
        Wait(900),
        data("b"),
        Trailers,
    ])]);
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
async fn reading_a_failed_response_never_lengthens_the_delay() {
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
    let mock = Mock::new([status(200).length(3).body([Stall]), status(200).length(3).body(slow)]);
    let response = stack(secs(60), buffering(), mock.clone()).request(get()).await.unwrap();
    assert_eq!((text(response).await.unwrap(), mock.times()), ("abc".into(), vec![0, 1500]));
}

#[tokio::test(start_paused = true)]
async fn a_long_failed_response_that_comes_back_after_a_delay_is_whole_or_fails() {
    for (frames, whole) in [(4, true), (6, false)] {
        let mock = Mock::new([status(503).body(vec![data([b'x'; 65_536]); frames])]);
        let throttle = tower_backstop::Throttle::new().rate(0.01);
        let response =
            stack(secs(9), exact().throttle(throttle), mock).request(get()).await.unwrap();
        assert_eq!(text(response).await.ok().map(|text| text.len()), whole.then_some(frames << 16));
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_that_a_caller_could_use_is_held_back() {
    let slow =
        |first: &str| status(200).body([data(first), Wait(1000), data("}"), Wait(1000), Cut]);
    let json = |first| slow(first).header("content-type", "application/json");
    let streamed = || post().map(|_| r#"{"stream": true}"#.into());
    for (request, step) in [
        (get(), slow("data: 1\n\n")),
        (get(), slow("{").header("content-type", "text/plain")),
        (get(), json(r#"{"type":"ADDED"}"#)),
        (get(), json("{}\n{")),
        (get(), json("{").header("content-encoding", "gzip")),
        (request("GET /pods?watch=true"), json("{")),
        (get().header("accept", "text/event-stream"), json("{")),
        (streamed(), json("[")),
        (streamed(), json("[").length(99)),
    ] {
        let mock = Mock::new([step.clone()]);
        let client = tower_backstop::preset::api().assume_repeatable().service(mock.clone());
        let mut response = client.request(request).await.unwrap();
        next(response.body_mut()).await.unwrap();
        assert_eq!(mock.now(), 0, "{step:?}");
        assert!(text(response).await.is_err() && mock.count() == 1);
    }
}

#[tokio::test(start_paused = true)]
async fn json_of_unknown_length_is_held_until_its_first_value_is_complete() {
    for content_type in ["application/json", "application/problem+JSON; charset=utf-8"] {
        let reply = |end| {
            let body = [data("\n  "), Wait(9), data(r#"{"a":"}""#), Wait(9), end, Stall];
            status(200).header("content-type", content_type).body(body)
        };
        let mock = Mock::new([reply(Cut), reply(data("}"))]);
        let request = post().map(|_| String::from(r#"{"stream":false}"#));
        let policy = exact().buffer_response(99).assume_repeatable();
        let mut response = stack(secs(60), policy, mock.clone()).request(request).await.unwrap();
        assert_eq!((mock.count(), mock.now()), (2, 536));
        assert_eq!(next(response.body_mut()).await.unwrap(), "\n  {\"a\":\"}\"}");
    }
}

#[tokio::test(start_paused = true)]
async fn json_that_ends_cleanly_in_the_middle_of_its_value_is_cut() {
    let api = || tower_backstop::preset::api().jitter(0.0);
    for start in [r#"{"data":[1,2,"#, r#" [{"a":"}]"#, "[tru", "{"] {
        for end in [vec![], vec![Trailers]] {
            let cut = status(200).body([vec![data(start), Wait(1)], end].concat());
            let client = api().service(Mock::new([cut.clone(), status(200).text("{}")]));
            assert_eq!(text(client.request(get()).await.unwrap()).await.unwrap(), "{}");
            let error = api().service(Mock::new([cut.clone()])).request(post()).await.unwrap_err();
            assert_eq!(
                (error.kind(), error.attempts().may_have_run()),
                (ErrorKind::ResponseBody, true)
            );
        }
    }
    // It is too long to buffer, so the error comes at the end of the body.
    let long = status(200).body([data("[1,2,"), Wait(1), data("3,")]);
    let response = api().buffer_response(4).service(Mock::new([long])).request(get()).await;
    assert_eq!(text(response.unwrap()).await.unwrap_err().kind(), ErrorKind::ResponseBody);

    for (code, whole) in
        [(200, "[warning: low disk"), (200, " "), (200, ""), (200, "7"), (206, "[1,")]
    {
        let response = api().service(Mock::new([status(code).text(whole)])).request(get()).await;
        assert_eq!(text(response.unwrap()).await.unwrap(), whole);
    }
}
