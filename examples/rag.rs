//! An endpoint that promises an answer in 3 s, and keeps that promise when its vector store or its
//! model is slow.
//!
//! `cargo run --example rag --features axum`

mod support;

use axum::body::Body;
use axum::extract::State;
use axum::response::{Response, Sse, sse::Event};
use axum::{Json, Router, routing::post};
use futures_util::StreamExt;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use std::time::Duration;
use tower::BoxError;
use tower_backstop::integration::{DeadlineLayer, hyper_client};
use tower_backstop::{Deadline, Error, VectorStore, preset};

#[derive(Clone)]
struct App {
    client: support::Client,
    upstream: String,
}

impl App {
    async fn call(&self, path: &str, body: Value) -> Result<Value, BoxError> {
        let request = support::post_json(&format!("{}{path}", self.upstream), &body)?;
        support::json(self.client.request(request).await?).await
    }
}

async fn ask(State(app): State<App>, deadline: Deadline, Json(question): Json<String>) -> String {
    // The search must leave the model 2 s. If it cannot, the model answers without it.
    let search = app.call("/collections/docs/points/query", json!({ "query": question }));
    let context = deadline.reserve(Duration::from_secs(2)).scope(search).await.unwrap_or_default();

    // The model must leave a moment for the fallback.
    let chat =
        app.call("/v1/chat/completions", json!({ "question": question, "context": context }));
    match deadline.reserve(Duration::from_millis(200)).scope(chat).await {
        Ok(answer) => format!("answer: {answer}"),
        Err(error) => format!("no answer ({error}); closest passage: {context}"),
    }
}

/// Passes the model's tokens on. They only have to begin within the deadline.
async fn stream(State(app): State<App>) -> Result<Response, Error> {
    let url = format!("{}/stream/chat/completions", app.upstream);
    let request = support::post_json(&url, &json!({ "stream": true })).expect("a valid URL");
    Ok(app.client.request(request).await?.map(Body::new))
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let client = preset::llm().routes(VectorStore::Qdrant).service(hyper_client());
    let app = App { client: client.clone(), upstream: support::serve(upstream()).await? };
    let router = Router::new()
        .route("/ask", post(ask))
        .route("/ask/stream", post(stream))
        .layer(DeadlineLayer::new(Duration::from_secs(3)));
    let url = support::serve(router.with_state(app)).await? + "/ask";

    for question in ["all is well", "slow store", "slow model"] {
        let response = client.request(support::post_json(&url, &json!(question))?).await?;
        println!(
            "{question}: {} in {:.1?}",
            response.status(),
            support::attempts(&response).elapsed()
        );
        println!("  {}", String::from_utf8_lossy(&response.collect().await?.to_bytes()));
    }

    let mut tokens =
        client.request(support::post_json(&format!("{url}/stream"), &json!(null))?).await?;
    println!("a stream of 4 s:");
    while let Some(frame) = tokens.frame().await {
        println!("  {}", String::from_utf8_lossy(&frame?.into_data().unwrap_or_default()).trim());
    }
    Ok(())
}

/// Stand-ins for the store and the model. Each hangs when the question names it.
fn upstream() -> Router {
    let search = async |Json(request): Json<Value>| match request["query"].as_str() {
        Some("slow store") => std::future::pending().await,
        _ => Json("Paris is the capital of France."),
    };
    let chat = async |Json(request): Json<Value>| match request["question"].as_str() {
        Some("slow model") => std::future::pending().await,
        _ if request["context"].is_null() => Json("Paris, from memory."),
        _ => Json("Paris, says the passage."),
    };
    let tokens = async || {
        Sse::new(futures_util::stream::iter(["Paris", "is", "the", "capital"]).then(
            async |token| {
                tokio::time::sleep(Duration::from_secs(1)).await;
                Ok::<_, BoxError>(Event::default().data(token))
            },
        ))
    };
    Router::new()
        .route("/stream/chat/completions", post(tokens))
        .route("/collections/docs/points/query", post(search))
        .route("/v1/chat/completions", post(chat))
}
