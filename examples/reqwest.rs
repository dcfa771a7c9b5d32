//! A reqwest client under a preset.
//!
//! `cargo run --example reqwest --features reqwest`

mod support;

use serde_json::{Value, json};
use tower_backstop::{integration::reqwest_client, preset};

#[tokio::main]
async fn main() -> Result<(), tower::BoxError> {
    let url = support::serve(support::model::router()).await? + "/v1/chat/completions";

    let preset = preset::llm().on_retry(support::print_retry);
    let client = reqwest_client(preset);

    let question = json!({ "messages": [{ "role": "user", "content": "The capital of France?" }] });
    let reply: Value =
        client.post(url).json(&question).send().await?.error_for_status()?.json().await?;
    println!("{}", reply["choices"][0]["message"]["content"]);
    Ok(())
}
