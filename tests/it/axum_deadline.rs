use crate::support::net::{Server, client};
use crate::support::*;
use axum::Router;
use axum::body::Body;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;
use tower_backstop::integration::DeadlineLayer;
use tower_backstop::{Deadline, preset};

const PROMISE: DeadlineLayer = DeadlineLayer::new(secs(3));

#[tokio::test(start_paused = true)]
async fn a_late_handler_is_a_504_and_a_caller_can_only_shorten_the_time() {
    let app = Router::new().fallback(|| sleep(secs(60))).layer(PROMISE);
    for (asked, took) in [("", 3000), ("500m", 500), ("1H", 3000), ("soon", 3000), ("0n", 0)] {
        let start = Instant::now();
        let response = app.clone().oneshot(get().header("grpc-timeout", asked)).await.unwrap();
        assert_eq!((response.status().as_u16(), start.elapsed()), (504, ms(took)), "{asked}");
    }
    let response = app.oneshot(post().header("content-type", "application/grpc")).await.unwrap();
    assert_eq!(response.headers()["grpc-status"], "4");
}

#[tokio::test(start_paused = true)]
async fn outgoing_calls_inherit_the_deadline_less_what_is_reserved() {
    let upstream = preset::llm().service(Mock::new([hang()]));
    let handler = async move |deadline: Deadline| {
        let first = deadline.reserve(secs(1)).scope(upstream.request(get())).await;
        let second = upstream.request(get()).await;
        format!("{:?} {:?}", attempts(&first).elapsed(), attempts(&second).elapsed())
    };
    let response = Router::new().fallback(handler).layer(PROMISE).oneshot(get()).await.unwrap();
    assert_eq!(text(response).await.unwrap(), "2s 1s");
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_is_passed_on_outlives_the_deadline_and_a_download_only_when_allowed() {
    for (content_type, layer, whole) in [
        ("text/event-stream", PROMISE, true),
        ("application/zip", PROMISE, false),
        ("application/zip", PROMISE.until_head(), true),
    ] {
        let body = [data("data: a\n\n"), Piece::Wait(9000), data("data: b\n\n")];
        let upstream = preset::llm()
            .service(Mock::new([status(200).header("content-type", content_type).body(body)]));
        let handler =
            async move || upstream.request(get()).await.map(|response| response.map(Body::new));
        let response = Router::new().fallback(handler).layer(layer).oneshot(get()).await.unwrap();
        assert_eq!(text(response).await.is_ok(), whole);
    }
}

#[tokio::test]
async fn an_error_becomes_a_status_with_no_detail() {
    use tower_backstop::{Attempts, Error, ErrorKind, StopReason};
    let quota = Attempts::new(2, secs(1), false, StopReason::Quota);
    for (error, status) in [
        (Error::new(ErrorKind::AttemptTimeout), 504),
        (Error::new(ErrorKind::CircuitOpen), 503),
        (Error::new(ErrorKind::Connect).with_attempts(quota), 503),
        (Error::not_sent("secret"), 502),
    ] {
        let response = axum::response::IntoResponse::into_response(error);
        assert_eq!(response.status(), status);
        assert_eq!(text(response).await.unwrap(), "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_for_the_head_lets_go_of_a_stream_that_has_no_content_yet() {
    let events = status(200)
        .header("content-type", "text/event-stream")
        .body([Piece::Wait(9000), data("data: a\n\n")]);
    let upstream = preset::llm().service(Mock::new([events]));
    let handler = async move || upstream.request(get()).await.unwrap().map(Body::new);
    let response =
        Router::new().fallback(handler).layer(PROMISE.until_head()).oneshot(get()).await.unwrap();
    assert_eq!(text(response).await.unwrap(), "data: a\n\n");
}

#[tokio::test]
async fn extracting_a_deadline_without_the_layer_says_so() {
    let response = Router::new().fallback(async |_: Deadline| ()).oneshot(get()).await.unwrap();
    assert_eq!(response.status(), 500);
    assert!(text(response).await.unwrap().contains("DeadlineLayer"));
}

#[tokio::test]
async fn a_deadline_crosses_from_one_service_to_the_next() {
    let tell = async |deadline: Deadline| deadline.remaining().as_millis().to_string();
    let server =
        Server::router(Router::new().fallback(tell).layer(DeadlineLayer::new(secs(60)))).await;
    let client = preset::interactive().forward_deadline(true).service(client(false));
    let response = client.request(request(&format!("GET {}", server.url("/")))).await.unwrap();
    assert!((1..=3000).contains(&text(response).await.unwrap().parse().unwrap()));
}
