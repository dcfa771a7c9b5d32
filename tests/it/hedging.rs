use crate::support::*;
use http::Request;
use tower::limit::ConcurrencyLimit;
use tower::{Layer, ServiceExt};
use tower_backstop::{HedgeLayer, Repeat, Routes};

const WARM_UP: usize = 42;

/// After enough reads of 100 ms to earn two hedges: the status of one more request, how long it
/// took, and how many copies were sent.
async fn race<B>(request: Request<B>, permits: usize, steps: [Step; 2]) -> (Option<u16>, u64, usize)
where
    B: http_body::Body<Data = bytes::Bytes, Error: Into<tower::BoxError>> + Send + 'static,
{
    let mock = Mock::new([vec![status(200).after(100); WARM_UP], steps.into()].concat());
    let layer = HedgeLayer::default()
        .routes(Routes::new().with(Repeat::Read, ["POST /search"]))
        .routes(Routes::inference());
    let client = layer.layer(ConcurrencyLimit::new(mock.clone(), permits));
    for _ in 0..WARM_UP {
        client.clone().oneshot(get()).await.unwrap();
    }
    let start = mock.now();
    let status = client.oneshot(request).await.ok().map(|response| response.status().as_u16());
    let copies = &mock.seen()[WARM_UP..];
    assert!(copies.iter().all(|copy| copy.body == copies[0].body));
    (status, mock.now() - start, copies.len())
}

fn slow_then_fast() -> [Step; 2] {
    [status(200).after(5000), status(201).after(100)]
}

#[tokio::test(start_paused = true)]
async fn a_slow_read_is_sent_again_and_the_first_good_answer_wins() {
    for (steps, expected) in [
        (slow_then_fast(), (Some(201), 220, 2)),
        ([status(200).after(110), hang()], (Some(200), 110, 1)),
        ([status(200).after(150), hang()], (Some(200), 150, 2)),
        ([status(200).after(900), status(503)], (Some(200), 900, 2)),
        ([reset().after(130), status(201).after(100)], (Some(201), 220, 2)),
        ([status(503).after(130), reset().after(100)], (Some(503), 220, 2)),
        ([status(503).length(1 << 20).after(130), reset().after(100)], (None, 220, 2)),
        ([reset().after(50), status(200)], (None, 50, 1)),
    ] {
        assert_eq!(race(get(), 9, steps).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn only_reads_are_hedged() {
    for (request, copies) in [
        (request("POST /search"), 2),
        (post().with(Repeat::Read), 2),
        (post(), 1),
        (request("PUT /"), 1),
        (post().with(Repeat::Idempotent).header("idempotency-key", "k"), 1),
        (get().with(Repeat::Unsafe), 1),
        (get().header("upgrade", "websocket"), 1),
        (request("GET http://elsewhere/"), 1),
    ] {
        assert_eq!(race(request, 9, slow_then_fast()).await.2, copies);
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_fully_recorded_body_is_hedged() {
    for (wait, copies) in [(10, 2), (500, 1)] {
        let body = pieces([data("a"), Piece::Wait(wait), data("b"), Piece::Trailers]);
        assert_eq!(
            race(request("POST /search").map(|_| body), 9, slow_then_fast()).await.2,
            copies
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_waits_for_a_permit_without_blocking_the_first_copy() {
    assert_eq!(race(get(), 1, slow_then_fast()).await, (Some(200), 5000, 1));
}

#[tokio::test(start_paused = true)]
async fn a_hedge_that_waits_beneath_a_budget_does_not_spin() {
    let mock = Mock::new([vec![status(200).after(100); WARM_UP], slow_then_fast().into()].concat());
    let client =
        stack(secs(60), exact(), HedgeLayer::default().layer(ConcurrencyLimit::new(mock, 1)));
    for _ in 0..=WARM_UP {
        let (mut call, mut polls) = (Box::pin(client.request(get())), 0..9);
        let counted = std::future::poll_fn(|cx| {
            polls.next().expect("a few polls are enough");
            call.as_mut().poll(cx)
        });
        counted.await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn inference_that_can_act_on_the_world_is_not_hedged() {
    for (body, copies) in
        [(r#"{"model":"m","messages":[{}]}"#, 2), ("{}", 1), (r#"{"mcp_servers":[{}]}"#, 1)]
    {
        let request = request("POST /v1/messages").map(|_| body.to_owned());
        assert_eq!(race(request, 9, slow_then_fast()).await.2, copies);
    }
}

#[tokio::test(start_paused = true)]
async fn the_policys_route_tables_apply_to_a_hedge() {
    let routes = Routes::new()
        .with(Repeat::Unsafe, ["GET /next-id"])
        .with(Repeat::Idempotent, ["GET /touch"])
        .with(Repeat::Read, ["POST /search"]);
    // The copies that are sent by a hedge beneath the retry layer, and by one above it.
    for (line, copies) in [
        ("GET /next-id", [1, 1]),
        ("GET /touch", [1, 1]),
        ("GET /", [2, 2]),
        ("POST /search", [2, 1]),
    ] {
        let steps = [vec![status(200).after(100); WARM_UP], slow_then_fast().into()].concat();
        let mocks = [(); 2].map(|()| Mock::new(steps.clone()));
        let retry = tower_backstop::RetryLayer::new(exact().routes(routes.clone()));
        let beneath = retry.layer(HedgeLayer::default().layer(mocks[0].clone()));
        let above = HedgeLayer::default().layer(retry.layer(mocks[1].clone()));
        for line in [["GET /"; WARM_UP].as_slice(), &[line]].concat() {
            beneath.request(request(line)).await.unwrap();
            above.clone().oneshot(request(line)).await.unwrap();
        }
        assert_eq!(mocks.map(|mock| mock.count() - WARM_UP), copies, "{line}");
    }
}
