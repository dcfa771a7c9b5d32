//! Five calls to a flaky server, with each attempt, delay and result.
//!
//! `cargo run --example quickstart`

mod support;

use axum::Router;
use axum::routing::{get, post};
use http::{Request, StatusCode};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use std::future::pending;
use std::time::Duration;
use tower::{BoxError, ServiceBuilder};
use tower_backstop::{RetryLayer, RetryPolicy, TimeoutBudgetLayer};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = support::serve(flaky_server()).await?;

    let policy = RetryPolicy::default()
        .attempt_timeout(Duration::from_secs(1))
        .before_attempt(|attempt, _| println!("  attempt {attempt}"))
        .on_retry(|_, cause, delay| println!("    {cause}; retrying in {delay:.2?}"));
    let client = ServiceBuilder::new()
        .layer(TimeoutBudgetLayer::new(Duration::from_secs(2)))
        .layer(RetryLayer::new(policy))
        .service(Client::builder(TokioExecutor::new()).build_http());

    for (method, path, story) in [
        ("GET", "/flaky", "a 503 that recovers"),
        ("POST", "/limited", "a 429 whose Retry-After of 1 s is obeyed"),
        ("GET", "/slow", "a hang, cut by the attempt timeout of 1 s"),
        ("POST", "/orders", "a write that may have run, so it is not repeated"),
        ("GET", "/dead", "the budget of 2 s runs out"),
    ] {
        println!("{method} {path}: {story}");
        let request = Request::builder().method(method).uri(format!("{url}{path}"));
        match client.request(request.body(String::new())?).await {
            Ok(response) => {
                println!("  => {} ({})\n", response.status(), support::attempts(&response))
            }
            Err(error) => println!("  => {error}\n"),
        }
    }
    Ok(())
}

fn flaky_server() -> Router {
    let (down, limited, stuck) = (support::first(1), support::first(1), support::first(1));
    let flaky = async move || if down() { Err(StatusCode::SERVICE_UNAVAILABLE) } else { Ok(()) };
    let limited = async move || match limited() {
        true => Err((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")])),
        false => Ok(()),
    };
    Router::new()
        .route("/flaky", get(flaky))
        .route("/limited", post(limited))
        .route(
            "/slow",
            get(async move || {
                if stuck() {
                    pending().await
                }
            }),
        )
        .route("/orders", post(StatusCode::BAD_GATEWAY))
        .route("/dead", get(pending::<()>))
}
