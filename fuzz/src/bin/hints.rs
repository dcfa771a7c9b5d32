#![no_main]

use http::{Request, Response};
use tower::{BoxError, service_fn};
use tower_backstop::{Attempts, preset};
use tower_backstop_fuzz::{BUDGET, on_time};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let server = service_fn(|_| async {
        let mut response = Response::builder().status(503);
        let names = ["retry-after", "date", "retry-after-ms", "x-ms-retry-after-ms", "retry-after"];
        for (name, value) in names.into_iter().zip(data.split(|&byte| byte == b'\n')) {
            response = response.header(name, value);
        }
        Ok::<_, BoxError>(response.body(String::new())?)
    });
    on_time(async {
        let client = preset::batch().max_attempts(3).budget(BUDGET).service(server);
        if let Ok(response) = client.request(Request::new(String::new())).await {
            assert!((1..=3).contains(&response.extensions().get::<Attempts>().unwrap().count()));
        }
    });
});
