//! What waiting calls and large bodies hold.

use crate::support::net::{Server, client};
use crate::support::*;
use crate::{HEAP, MIB};
use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::BodyExt;
use std::convert::Infallible;
use tokio::time::Instant;
use tower::{BoxError, service_fn};
use tower_backstop::preset;

/// Heap for each waiting call, beyond a request and a response that are merely kept.
pub async fn waiting(calls: usize) -> String {
    let busy = || {
        Response::builder()
            .status(503)
            .header("retry-after", "50")
            .body(String::from("busy"))
            .unwrap()
    };
    let held_by = |before: usize| (HEAP.current_usage() - before) / calls;

    let before = HEAP.current_usage();
    let kept = Vec::from_iter((0..calls).map(|_| (post(), busy())));
    let baseline = held_by(before);
    drop(kept);

    let client = stack(secs(600), exact(), service_fn(|_| async { Ok::<_, Infallible>(busy()) }));
    let (before, started) = (HEAP.current_usage(), Instant::now());
    let mut waiting = Vec::with_capacity(calls);
    for _ in 0..calls {
        let mut call = Box::pin(client.request(post()));
        assert!(futures_util::poll!(tokio::task::unconstrained(&mut call)).is_pending());
        waiting.push(call);
    }
    let held = held_by(before) - baseline;
    assert!(held <= 4096, "{held} bytes a call");
    format!("{held} bytes a call, {:.0?}", started.elapsed())
}

/// Frames of fresh memory, each filled with its own number.
fn generate(mib: usize) -> Body {
    Body::from_stream(
        stream::iter(0..mib * 16).map(|n| Ok::<_, Infallible>(vec![n as u8; 1 << 16])),
    )
}

/// Reads a body of [`generate`], and gives its length.
async fn verify(
    mut body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
) -> usize {
    let mut length = 0;
    while let Some(frame) = body.frame().await {
        let data = frame.map_err(Into::into).unwrap().into_data().unwrap();
        assert!(
            data.iter()
                .zip(length..)
                .fold(true, |exact, (&byte, at): (_, usize)| exact & (byte == (at >> 16) as u8))
        );
        length += data.len();
    }
    length
}

/// Peak heap, of client and server together, for an upload and for a download.
pub async fn transfer(http2: bool, mib: usize) -> String {
    let routes = axum::routing::get(async move || generate(mib))
        .put(async |body: Body| verify(body).await.to_string());
    let server = Server::router(axum::Router::new().route("/", routes)).await;
    let client = preset::api().budget(secs(300)).service(client(http2));
    let mut report = Vec::new();
    for upload in [true, false] {
        HEAP.reset_peak_usage();
        let (before, started) = (HEAP.current_usage(), Instant::now());
        let length = if upload {
            let request = Request::put(server.url("/")).body(generate(mib)).unwrap();
            text(client.request(request).await.unwrap()).await.unwrap().parse().unwrap()
        } else {
            let request = Request::get(server.url("/")).body(Body::empty()).unwrap();
            verify(client.request(request).await.unwrap().into_body()).await
        };
        let peak = (HEAP.peak_usage() - before) as f64 / MIB;
        assert!(length == mib << 20 && peak < 48.0, "{length} bytes, {peak} MiB");
        report.push(format!(
            "{} in {:.1?} and {peak:.0} MiB",
            if upload { "up" } else { "down" },
            started.elapsed()
        ));
    }
    report.join(", ")
}
