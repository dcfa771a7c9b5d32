//! What a server or a caller can make the layers allocate. It is alone in its process, to count.

mod support;

use futures_util::future::join_all;
use http_body_util::{BodyExt, StreamBody};
use peak_alloc::PeakAlloc;
use support::*;
use tower::{BoxError, service_fn};
use tower_backstop::{ReplayBody, StopReason, preset};

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

async fn peak_mib(work: impl Future) -> f32 {
    HEAP.reset_peak_usage();
    work.await;
    HEAP.peak_usage_as_mb()
}

#[tokio::test(start_paused = true)]
async fn memory_follows_what_has_arrived_and_can_be_used() {
    let claim = status(200).length(8 << 20).body([data("a"), data("b"), Piece::Stall]);
    let client = preset::api().service(Mock::new([claim]));
    let peak = peak_mib(join_all((0..200).map(|_| client.request(get())))).await;
    assert!(peak < 4.0, "replies that only declare a length: {peak} MiB");

    let sink = service_fn(async |mut request: http::Request<ReplayBody>| {
        while request.body_mut().frame().await.transpose()?.is_some() {
            tokio::task::yield_now().await;
        }
        status(200).play().await
    });
    let frame = |_| Ok::<_, BoxError>(http_body::Frame::data(bytes::Bytes::from(vec![0; 1 << 16])));
    let upload =
        || post().map(|_| StreamBody::new(futures_util::stream::iter((0..256).map(frame))));
    let client = preset::api().max_attempts(1).service(sink);
    let peak = peak_mib(join_all((0..50).map(|_| client.request(upload())))).await;
    assert!(peak < 8.0, "uploads that cannot be replayed: {peak} MiB");

    // The test itself holds one copy of each text.
    for items in [350_000, 3_500_000] {
        let reply = format!(r#"{{"text":"error","data":[{}0]}}"#, "0,".repeat(items));
        let size = reply.len() as f32 / (1 << 20) as f32;
        let hidden = reply.replacen(r#""text":"error","#, r#""error":{"code":400,"#, 1) + "}";
        let mock = Mock::new([status(200).text(&reply), status(200).text(&hidden)]);
        drop((reply, hidden));
        let client = preset::llm().service(mock);
        for stop in [StopReason::Success, StopReason::NotTransient] {
            let chat = request("POST /v1/chat/completions");
            let call = async { assert_eq!(tally(&client.request(chat).await), (1, stop)) };
            let peak = peak_mib(call).await;
            assert!(peak < 3.0 * size + 1.0, "a reply of {size} MiB with an error: {peak} MiB");
        }
    }
    let tools = [r#"{"tools":["#, &r#"{"a":0},"#.repeat(1 << 20), "{}]}"].concat();
    // A mock would keep a copy of each body.
    let client = preset::llm().max_attempts(2).service(service_fn(|_| status(500).play()));
    let chat = request("POST /v1/chat/completions").map(|_| tools);
    let peak = peak_mib(async { assert_eq!(tally(&client.request(chat).await).0, 2) }).await;
    assert!(peak < 10.0, "a request with 8 MiB of tools: {peak} MiB");
}
