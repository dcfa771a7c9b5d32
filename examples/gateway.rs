//! A gateway for several tenants, with streamed tokens, a fallback, a health page and a file that it reloads.
//!
//! `cargo run --example gateway --features axum,serde`

mod support;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::{Router, routing::get, routing::post};
use http::{StatusCode, header::AUTHORIZATION, header::CONTENT_LENGTH, header::CONTENT_TYPE};
use serde::Deserialize;
use std::{fs, path::Path};
use tower::BoxError;
use tower_backstop::{Endpoints, Throttle, integration::hyper_client, preset};

/// The keys that may call the gateway. A real one would look them up.
const TENANTS: [&str; 2] = ["Bearer alpha", "Bearer beta"];

#[derive(Clone, Deserialize)]
struct Config {
    models: Endpoints,
    throttle: Throttle,
}

impl Config {
    fn read(path: &Path) -> Result<Self, BoxError> {
        Ok(toml::from_str(&fs::read_to_string(path)?)?)
    }

    /// A file that cannot be read changes nothing.
    fn reload(&self, path: &Path) -> Result<(), BoxError> {
        let new = Self::read(path)?;
        self.models.replace(new.models);
        self.throttle.replace(new.throttle);
        Ok(())
    }
}

fn gateway(Config { models, throttle }: Config) -> Router {
    let url = format!("{}/chat/completions", models.snapshot()[0].url);
    let client = preset::llm().endpoints(models.clone()).throttle(throttle).service(hyper_client());
    let health = async move || format!("{:#?}", models.snapshot());
    Router::new()
        .route("/v1/chat/completions", post(chat))
        .route("/health", get(health))
        .with_state((client, url))
}

async fn chat(
    State((client, url)): State<(support::Client, String)>,
    incoming: Request,
) -> Response {
    let (head, body) = incoming.into_parts();
    if !head.headers.get(AUTHORIZATION).is_some_and(|key| TENANTS.iter().any(|it| key == it)) {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    // The tenant's key gives it turns of its own in the throttle. Each endpoint replaces it with the operator's.
    let mut request = Request::post(url);
    for name in [AUTHORIZATION, CONTENT_TYPE, CONTENT_LENGTH] {
        if let Some(value) = head.headers.get(&name) {
            request = request.header(name, value);
        }
    }
    match client.request(request.body(body).expect("its parts are valid")).await {
        Ok(response) => response.map(Body::new),
        Err(error) => error.into_response(),
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let down = support::serve(Router::new().fallback(async || StatusCode::BAD_GATEWAY)).await?;
    let up = support::serve(support::model::router()).await?;
    let path = std::env::temp_dir().join(format!("gateway-{}.toml", std::process::id()));
    let write = |limit: u32| {
        let text = format!(
            r#"throttle.max_requests = [{{ limit = {limit}, per = "1h" }}]
            models.ordered = [
                {{ name = "main", url = "{down}/v1", headers.authorization = "Bearer one" }},
                {{ name = "fallback", url = "{up}/v1", headers.authorization = "Bearer two", model = "small" }},
            ]"#
        );
        fs::write(&path, text)
    };
    write(2)?;
    let config = Config::read(&path)?;
    let url = support::serve(gateway(config.clone())).await?;

    let tenant = |key: &str| support::chat::Chat {
        client: preset::llm().service(hyper_client()),
        url: format!("{url}/v1"),
        model: "large".into(),
        api_key: Some(key.into()),
    };
    tenant("alpha").stream("What is the capital of France?", |text| print!("{text}")).await?;
    println!("\nOver the limit: {:?}", tenant("beta").ask("And now?").await);
    write(100)?;
    config.reload(&path)?;
    println!("After a reload: {}", tenant("beta").ask("And now?").await?);
    let health = hyper_client().get(format!("{url}/health").parse()?).await?;
    println!(
        "{}",
        String::from_utf8_lossy(
            &axum::body::to_bytes(Body::new(health.into_body()), usize::MAX).await?
        )
    );
    Ok(fs::remove_file(path)?)
}
