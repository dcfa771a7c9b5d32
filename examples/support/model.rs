//! A stand-in for an OpenAI-compatible server. It is overloaded at first.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router, routing::post};
use futures_util::{StreamExt, stream};
use http::StatusCode;
use serde_json::{Value, json};
use std::convert::Infallible;
use std::time::Duration;

const ANSWER: &str = "The capital of France is Paris.";

pub fn router() -> Router {
    let overloaded = super::first(1);
    let chat =
        async move |Json(request): Json<Value>| match (overloaded(), request["stream"] == true) {
            (true, _) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
            (false, true) => streamed(),
            (false, false) => Json(completion("message", ANSWER)).into_response(),
        };
    Router::new().route("/v1/chat/completions", post(chat))
}

fn completion(part: &str, text: &str) -> Value {
    let choice = json!({ "index": 0, part: { "role": "assistant", "content": text } });
    json!({ "id": "1", "object": "chat.completion", "created": 0, "model": "demo", "choices": [choice] })
}

fn streamed() -> Response {
    let chunks = ANSWER.split_inclusive(' ').map(|word| completion("delta", word).to_string());
    let events = stream::iter(chunks.chain(["[DONE]".into()])).then(async |data| {
        tokio::time::sleep(Duration::from_millis(100)).await;
        Ok::<_, Infallible>(format!("data: {data}\n\n"))
    });
    ([("content-type", "text/event-stream")], Body::from_stream(events)).into_response()
}
