#![no_main]

use http::Request;
use std::convert::Infallible;
use tower::{Layer, ServiceExt, service_fn};
use tower_backstop::integration::DeadlineLayer;
use tower_backstop_fuzz::{BUDGET, on_time};

libfuzzer_sys::fuzz_target!(|value: &[u8]| {
    let Ok(request) = Request::builder().header("grpc-timeout", value).body(()) else { return };
    let handler = service_fn(|_| std::future::pending::<Result<(), Infallible>>());
    on_time(async {
        let Ok(response) = DeadlineLayer::new(BUDGET).layer(handler).oneshot(request).await;
        assert_eq!(response.status(), 504);
    });
});
