use crate::support::{Piece::*, *};
use tower_backstop::{ErrorKind, Preset, StopReason::*, VectorStore, preset};

const CHAT: &str = "POST /v1/chat/completions";

/// Seconds at which the attempts began, and at which the call ended.
async fn timeline(preset: Preset, line: &str, step: Step) -> (Vec<f64>, f64) {
    let mock = Mock::new([step]);
    let _ = preset.jitter(0.0).service(mock.clone()).request(request(line)).await;
    (mock.times().into_iter().map(|at| at as f64 / 1000.0).collect(), mock.now() as f64 / 1000.0)
}

fn cut() -> Step {
    status(200).body([data("{"), Cut])
}

#[tokio::test(start_paused = true)]
async fn api() {
    assert_eq!(timeline(preset::api(), "GET /", hang()).await, (vec![0.0, 10.5, 21.5], 30.0));
    assert_eq!(timeline(preset::api(), "GET /", cut()).await.0.len(), 3);
    assert_eq!(timeline(preset::api(), "POST /", hang()).await, (vec![0.0], 10.0));
    assert_eq!(timeline(preset::api().max_attempts(6), "GET /", reset()).await.1, 12.5);
}

#[tokio::test(start_paused = true)]
async fn interactive() {
    assert_eq!(timeline(preset::interactive(), "GET /", hang()).await, (vec![0.0], 3.0));
    assert_eq!(timeline(preset::interactive(), "GET /", reset()).await, (vec![0.0, 0.1], 0.1));
}

#[tokio::test(start_paused = true)]
async fn llm() {
    assert_eq!(timeline(preset::llm(), CHAT, hang()).await, (vec![0.0, 600.5, 1201.5], 1800.0));
    assert_eq!(timeline(preset::llm(), CHAT, status(200).after(150_000)).await, (vec![0.0], 150.0));
    let late_body = status(200).length(2).body([Wait(500_000), data("{}")]);
    assert_eq!(timeline(preset::llm(), CHAT, late_body).await, (vec![0.0], 500.0));
    assert_eq!(timeline(preset::llm(), CHAT, cut()).await.0.len(), 3);
    assert_eq!(timeline(preset::llm(), "POST /v1/batches", cut()).await.0.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_stream_has_less_time_to_begin_unless_a_timeout_is_set() {
    for (preset, second) in [
        (preset::llm(), 120_500),
        (preset::batch(), 120_500),
        (preset::llm().attempt_timeout(secs(200)), 200_500),
    ] {
        let mock = Mock::new([hang(), status(200)]);
        let request = request(CHAT).map(|_| String::from(r#"{"stream":true}"#));
        preset
            .jitter(0.0)
            .routes(tower_backstop::Routes::inference())
            .service(mock.clone())
            .request(request)
            .await
            .unwrap();
        assert_eq!(mock.times(), [0, second]);
    }
}

#[tokio::test(start_paused = true)]
async fn under_llm_only_a_stream_outlives_the_budget() {
    let talk: Vec<_> = (0..7).flat_map(|_| [data("a"), Wait(290_000)]).chain([Stall]).collect();
    for (content_type, kind, at) in [
        ("text/event-stream", ErrorKind::IdleTimeout, 2_040_000),
        ("application/json", ErrorKind::DeadlineExceeded, 1_800_000),
    ] {
        let mock = Mock::new([status(200).header("content-type", content_type).body(talk.clone())]);
        let response =
            preset::llm().buffer_response(1).service(mock.clone()).request(request(CHAT)).await;
        assert_eq!((text(response.unwrap()).await.unwrap_err().kind(), mock.now()), (kind, at));
    }
}

#[tokio::test(start_paused = true)]
async fn local_llm_waits_out_a_model_load_and_nothing_else() {
    for (step, end) in [(status(503), 305.5), (refused(), 304.5)] {
        assert_eq!(timeline(preset::local_llm(), CHAT, step).await.1, end);
    }
    assert_eq!(timeline(preset::local_llm(), CHAT, status(500)).await.0.len(), 3);
    assert_eq!(timeline(preset::local_llm(), CHAT, reset()).await.0.len(), 3);
    assert_eq!(timeline(preset::local_llm(), CHAT, hang()).await, (vec![0.0], 1800.0));
}

#[tokio::test(start_paused = true)]
async fn vector_store() {
    let chroma = || preset::vector_store(VectorStore::Chroma);
    let (query, delete) = ("POST /collections/c/query", "POST /collections/c/delete");
    assert_eq!(timeline(chroma(), query, hang()).await, (vec![0.0, 5.5, 11.5], 16.5));
    assert_eq!(timeline(chroma().max_attempts(9), query, hang()).await.1, 20.0);
    assert_eq!(timeline(chroma(), query, cut()).await.0.len(), 3);
    assert_eq!(timeline(chroma(), delete, cut()).await.0.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn batch() {
    let (times, end) = timeline(preset::batch(), "GET /", hang()).await;
    assert_eq!((times.len(), times[19] - times[18], end - times[19]), (20, 660.0, 600.0));
    for (step, expected) in [
        (status(429).hint("900"), (2, Success)),
        (status(429).hint("901"), (1, HintTooLong)),
        (status(429).text(r#"{"error":{"code":"insufficient_quota"}}"#), (1, NotTransient)),
    ] {
        let client = preset::batch().service(Mock::new([step, status(200)]));
        assert_eq!(tally(&client.request(post()).await), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn local_llm_waits_out_a_model_load_on_a_route_that_is_not_repeatable() {
    let loading = r#"{"error":{"code":503,"message":"Loading model","type":"unavailable_error"}}"#;
    assert_eq!(
        timeline(preset::local_llm(), "POST /slots/0", status(503).text(loading)).await.1,
        305.5
    );
    assert_eq!(timeline(preset::local_llm(), "POST /slots/0", status(503)).await.1, 0.0);
}
