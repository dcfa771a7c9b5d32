//! What the examples share: a server of their own, and JSON over a stack.
#![allow(dead_code, reason = "each example uses a part")]

pub mod chat;
pub mod model;

use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::BodyExt;
use serde_json::Value;
use tower::BoxError;
use tower_backstop::integration::HyperClient;
use tower_backstop::{Attempts, Backstop, Cause};

pub type Client = Backstop<HyperClient>;

pub fn print_retry(attempt: u32, cause: Cause, delay: std::time::Duration) {
    println!("  (attempt {attempt}: {cause}; retrying in {delay:.2?})");
}

/// Serves `app` on loopback until the program ends, and gives its URL.
pub async fn serve(app: axum::Router) -> std::io::Result<String> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(async { axum::serve(listener, app).await });
    Ok(url)
}

pub fn post_json(url: &str, json: &Value) -> http::Result<Request<String>> {
    Request::post(url).header(CONTENT_TYPE, "application/json").body(json.to_string())
}

pub fn attempts<B>(response: &Response<B>) -> Attempts {
    *response.extensions().get().expect("every layer's response has it")
}

/// The JSON of a successful response. Any other is an error that quotes it.
pub async fn json<B>(response: Response<B>) -> Result<Value, BoxError>
where
    B: http_body::Body<Error: Into<BoxError>>,
{
    let status = response.status();
    let body = response.collect().await.map_err(Into::into)?.to_bytes();
    if !status.is_success() {
        return Err(format!("{status}: {}", String::from_utf8_lossy(&body)).into());
    }
    Ok(serde_json::from_slice(&body)?)
}

/// Gives a function that is true on its first `times` calls, for a server's first failures.
pub fn first(times: usize) -> impl Fn() -> bool + Clone + Send + Sync {
    let calls = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    move || calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) < times
}
