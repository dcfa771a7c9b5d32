//! A preset under async-openai, for a plain and a streamed call.
//!
//! `cargo run --example openai --features async-openai`

mod support;

use async_openai::Client;
use async_openai::config::OpenAIConfig;
use async_openai::types::chat::{
    ChatCompletionRequestUserMessage, CreateChatCompletionRequestArgs,
};
use futures_util::TryStreamExt;
use tower_backstop::integration::OpenAi;
use tower_backstop::preset;

#[tokio::main]
async fn main() -> Result<(), tower::BoxError> {
    let url = support::serve(support::model::router()).await? + "/v1";
    let config = OpenAIConfig::new().with_api_base(url).with_api_key("unused");

    let preset = preset::llm().on_retry(support::print_retry);
    let client = Client::with_config(config).with_http_service(OpenAi::new(preset));

    let question = ChatCompletionRequestUserMessage::from("The capital of France?");
    let request = CreateChatCompletionRequestArgs::default()
        .model("demo")
        .messages([question.into()])
        .build()?;
    let reply = client.chat().create(request.clone()).await?;
    println!("plain:    {}", reply.choices[0].message.content.as_deref().unwrap_or_default());

    let chunks = client.chat().create_stream(request).await?;
    let words = chunks.map_ok(|chunk| chunk.choices[0].delta.content.clone().unwrap_or_default());
    println!("streamed: {:?}", words.try_collect::<Vec<_>>().await?);
    Ok(())
}
