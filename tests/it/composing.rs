use crate::support::net::{Server, client};
use crate::support::*;
use futures_util::future::join_all;
use http::{HeaderValue, Request, header::USER_AGENT};
use std::io::Write;
use std::task::{Context, Poll};
use tokio::time::sleep;
use tower::limit::ConcurrencyLimit;
use tower::{BoxError, Layer, Service, ServiceBuilder, ServiceExt};
use tower_backstop::{
    HedgeLayer, ReplayBody, ResumeLayer, RetryLayer, StopReason::*, Throttle, TimeoutBudgetLayer,
};
use tower_http::decompression::DecompressionLayer;
use tower_http::follow_redirect::FollowRedirectLayer;
use tower_http::set_header::SetRequestHeaderLayer;
use tower_http::trace::TraceLayer;

#[tokio::test(start_paused = true)]
async fn a_delay_holds_no_permit() {
    let mock = Mock::new([status(503), status(200).after(100)]);
    let client = stack(secs(60), exact(), ConcurrencyLimit::new(mock.clone(), 1));
    let outcomes = join_all([(); 3].map(|()| client.request(get()))).await;
    assert!(outcomes.iter().all(|outcome| tally(outcome).1 == Success));
    assert_eq!(mock.times(), [0, 0, 100, 500]);
}

#[tokio::test(start_paused = true)]
async fn a_finished_future_holds_no_permit() {
    let client =
        stack(secs(1), exact(), ConcurrencyLimit::new(Mock::new([hang(), status(200)]), 1));
    let mut kept = [Box::pin(client.request(get()))];
    (&mut kept[0]).await.unwrap_err();
    kept[0].set(client.request(get()));
    (&mut kept[0]).await.unwrap();
    assert_eq!(tally(&client.request(get()).await), (1, Success));
}

#[tokio::test(start_paused = true)]
async fn alone_the_retry_layer_forwards_readiness_and_calls_what_it_readied() {
    let mut first = RetryLayer::new(exact())
        .layer(ConcurrencyLimit::new(Mock::new([status(503), status(200)]), 1));
    let second = first.clone();
    ServiceExt::<Request<String>>::ready(&mut first).await.unwrap();
    assert!(
        tokio::time::timeout(secs(1), ServiceExt::<Request<String>>::ready_oneshot(second))
            .await
            .is_err()
    );
    assert_eq!(tally(&first.call(get()).await), (2, Success));
}

#[tokio::test(start_paused = true)]
async fn a_call_in_the_throttles_queue_holds_no_permit() {
    let mock = Mock::new([status(429).hint("9"), status(200)]);
    let limited = ConcurrencyLimit::new(mock.clone(), 1);
    let client = stack(secs(60), exact().throttle(Throttle::new()), limited.clone());
    let held = [(); 2].map(|()| tokio::spawn(client.request(get())));
    sleep(secs(1)).await;
    limited.oneshot(get()).await.unwrap();
    assert_eq!(mock.now(), 1000);
    assert!(
        join_all(held).await.iter().all(|outcome| tally(outcome.as_ref().unwrap()).1 == Success)
    );
}

#[tokio::test(start_paused = true)]
async fn every_attempt_goes_through_a_buffered_rate_limit() {
    let mock = Mock::new([status(503), status(503), status(200)]);
    let inner = ServiceBuilder::new()
        .buffer::<Request<ReplayBody>>(1)
        .rate_limit(1, secs(2))
        .service(mock.clone());
    stack(secs(60), exact(), inner).request(get()).await.unwrap();
    assert_eq!(mock.times(), [0, 2000, 4000]);
}

#[tokio::test(start_paused = true)]
async fn the_stack_works_behind_a_buffer() {
    let inner = stack(secs(60), exact().attempt_timeout(secs(1)), Mock::new([hang(), status(200)]));
    let response = ServiceBuilder::new().buffer(1).service(inner).oneshot(get()).await.unwrap();
    assert_eq!(tally(&Ok(response)), (2, Success));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_was_shed_was_never_sent() {
    let mock = Mock::new([status(200).after(100)]);
    let client = stack(
        secs(60),
        exact(),
        ServiceBuilder::new().load_shed().concurrency_limit(1).service(mock.clone()),
    );
    let (first, second) = tokio::join!(biased; client.request(post()), client.request(post()));
    assert_eq!(
        (tally(&first), tally(&second), mock.times()),
        ((1, Success), (2, Success), vec![0, 500])
    );
}

/// Fails to get ready once its mock has been called.
#[derive(Clone)]
struct Breaks(Mock);

impl Service<Request<ReplayBody>> for Breaks {
    type Response = http::Response<Pieces>;
    type Error = BoxError;
    type Future = <Mock as Service<Request<ReplayBody>>>::Future;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(if self.0.count() == 0 { Ok(()) } else { Err("broken".into()) })
    }

    fn call(&mut self, request: Request<ReplayBody>) -> Self::Future {
        self.0.call(request)
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_breaks_is_not_called_again_and_the_last_response_is_kept() {
    let client = stack(secs(60), exact(), Breaks(Mock::new([status(503).text("busy")])));
    assert_eq!(text(client.request(get()).await.unwrap()).await.unwrap(), "busy");
    let outcome = client.request(get()).await;
    assert_eq!((tally(&outcome), attempts(&outcome).may_have_run()), ((0, NotTransient), false));
}

#[tokio::test]
async fn the_recommended_order_works_on_real_sockets() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(b"hello").unwrap();
    let done = status(200).header("content-encoding", "gzip").body([data(gzip.finish().unwrap())]);
    let mock = Mock::new([status(429), status(303).header("location", "/done"), status(503), done]);
    let server = Server::mock(&mock).await;

    let client = ServiceBuilder::new()
        .layer(TimeoutBudgetLayer::new(secs(20)))
        .layer(SetRequestHeaderLayer::overriding(USER_AGENT, HeaderValue::from_static("test")))
        .layer(DecompressionLayer::new())
        .layer(ResumeLayer::default())
        .layer(FollowRedirectLayer::new())
        .layer(RetryLayer::new(quick()))
        .layer(HedgeLayer::default())
        .layer(TraceLayer::new_for_http())
        .concurrency_limit(1)
        .service(client(false));
    let response =
        client.request(request(&format!("POST {}", server.url("/start")))).await.unwrap();
    assert_eq!(text(response).await.unwrap(), "hello");
    let lines: Vec<_> =
        mock.seen().iter().map(|seen| format!("{} {}", seen.head.method, seen.head.uri)).collect();
    assert_eq!(lines, ["POST /start", "POST /start", "GET /done", "GET /done"]);
    assert_eq!(mock.headers("user-agent"), ["test"; 4]);
}
