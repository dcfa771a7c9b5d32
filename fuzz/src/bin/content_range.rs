#![no_main]

use http::{Request, Response};
use http_body_util::BodyExt;
use std::sync::{Arc, Mutex};
use tower::{Layer, ServiceExt, service_fn};
use tower_backstop::ResumeLayer;
use tower_backstop_fuzz::on_time;

libfuzzer_sys::fuzz_target!(|data: &str| {
    // The file is "abcdef". Each line is the range of one further response, which holds "cdef".
    let ranges = Vec::from_iter(data.lines().take(4).map(String::from));
    let remaining = Arc::new(Mutex::new(ranges.clone().into_iter()));
    let server = service_fn(move |request: Request<_>| {
        let response = Response::builder().header("etag", "\"1\"");
        std::future::ready(match request.headers().contains_key("range") {
            false => response.header("content-length", 6).body("ab".to_owned()),
            true => {
                let range = remaining.lock().unwrap().next().unwrap_or_default();
                response.status(206).header("content-range", range).body("cdef".to_owned())
            }
        })
    });
    on_time(async {
        let response = ResumeLayer::default().layer(server).oneshot(Request::new(String::new()));
        if let Ok(body) = response.await.unwrap().collect().await {
            assert_eq!(body.to_bytes(), "abcdef");
            assert!(ranges.iter().any(|range| range.contains("2-") && range.contains("5/")));
        }
    });
});
