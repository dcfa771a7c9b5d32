//! A primary model that is rate limited for two seconds, and a backup with its own key and model.
//!
//! `cargo run --example failover`

mod support;

use axum::Router;
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use std::time::Duration;
use tower::BoxError;
use tower_backstop::{Endpoint, Endpoints, integration::hyper_client, preset};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let is_limited = support::first(1);
    let primary =
        support::serve(Router::new().fallback(async move |body: String| match is_limited() {
            true => Err((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "2")])),
            false => Ok(format!("the primary got {body}")),
        }))
        .await?;
    let backup = support::serve(
        Router::new().fallback(async |body: String| format!("the backup got {body}")),
    )
    .await?;

    let models = Endpoints::ordered([
        Endpoint::new(format!("{primary}/v1").parse()?),
        Endpoint::new(format!("{backup}/openai/v1").parse()?)
            .header("authorization", "Bearer backup-key")
            .model("small"),
    ]);
    let client = preset::llm().endpoints(models).service(hyper_client());

    for _ in 0..5 {
        let request = Request::post(format!("{primary}/v1/chat/completions"))
            .header("authorization", "Bearer primary-key");
        let response = client.request(request.body(String::from(r#"{"model":"large"}"#))?).await?;
        let attempts = support::attempts(&response);
        let reply = response.into_body().collect().await?.to_bytes();
        println!("{} ({attempts})", String::from_utf8_lossy(&reply));
        tokio::time::sleep(Duration::from_millis(750)).await;
    }
    Ok(())
}
