#![no_main]

use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use tower::service_fn;
use tower_backstop::preset;
use tower_backstop_fuzz::{BUDGET, on_time};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let status = [200, 429, 503][body.len() % 3];
    let server = service_fn(|_| async { Response::builder().status(status).body(Full::new(body)) });
    on_time(async {
        let request = Request::post("/v2/vectordb/collections/").body(String::new()).unwrap();
        let response = preset::llm().budget(BUDGET).service(server).request(request).await;
        assert_eq!(response.unwrap().collect().await.unwrap().to_bytes(), body);
    });
});
