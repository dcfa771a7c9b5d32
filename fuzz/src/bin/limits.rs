#![no_main]

use http::{Request, Response};
use tower::service_fn;
use tower_backstop::preset;
use tower_backstop_fuzz::{BUDGET, on_time};

const HEADERS: [&str; 8] = [
    "x-ratelimit-limit-tokens",
    "x-ratelimit-remaining-tokens",
    "x-ratelimit-reset-tokens",
    "x-ratelimit-limit",
    "x-ratelimit-remaining",
    "x-ratelimit-reset",
    "ratelimit",
    "ratelimit-policy",
];

// The first line is the request's body, and each of the others is a header's value.
libfuzzer_sys::fuzz_target!(|text: &str| {
    let server = service_fn(|_| async {
        let response = Response::builder().status([200, 429][text.len() % 2]);
        let headers = HEADERS.iter().zip(text.lines().skip(1));
        headers
            .fold(response, |response, (&name, value)| response.header(name, value))
            .body(String::new())
    });
    on_time(async {
        let client = preset::batch().budget(BUDGET / 4).service(server);
        for _ in 0..3 {
            let body = text.lines().next().unwrap_or_default().to_owned();
            let _ = client.request(Request::post("/v1/messages").body(body).unwrap()).await;
        }
    });
});
