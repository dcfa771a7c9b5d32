#![no_main]

use http::{Request, Response};
use http_body_util::BodyExt;
use std::convert::Infallible;
use tower::service_fn;
use tower_backstop::{Attempts, preset};
use tower_backstop_fuzz::{BUDGET, on_time};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&size, body)) = input.split_first() else { return };
    // However the bytes are split, the verdict is the same and none is lost.
    let outcomes = [usize::from(size) + 1, usize::MAX].map(|size| {
        let server = service_fn(|_| async {
            let chunks = Vec::from_iter(body.chunks(size).map(<[u8]>::to_vec));
            let chunks =
                futures_util::StreamExt::then(futures_util::stream::iter(chunks), async |chunk| {
                    tokio::task::yield_now().await;
                    Ok::<_, Infallible>(http_body::Frame::data(std::io::Cursor::new(chunk)))
                });
            Response::builder()
                .header("content-type", "text/event-stream")
                .body(http_body_util::StreamBody::new(chunks))
        });
        let mut stop = None;
        on_time(async {
            let request = Request::post("/v1/chat/completions").body(String::new()).unwrap();
            if let Ok(response) =
                preset::llm().budget(BUDGET).service(server).request(request).await
            {
                stop = response.extensions().get().map(Attempts::stop_reason);
                assert_eq!(response.collect().await.unwrap().to_bytes(), body);
            }
        });
        stop
    });
    assert_eq!(outcomes[0], outcomes[1]);
});
