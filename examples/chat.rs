//! A chat call, plain and streamed.
//!
//! `cargo run --example chat` uses a small server of its own. For a real one:
//! `cargo run --example chat -- --url http://localhost:11434/v1 --model llama3.2 --local`

mod support;

use clap::Parser;
use std::io::Write;
use support::chat::Chat;
use tower::BoxError;
use tower_backstop::integration::hyper_client;
use tower_backstop::preset;

/// Asks a model one question, twice. A key, if one is needed, goes in `API_KEY`.
#[derive(Parser)]
struct Args {
    #[arg(default_value = "What is the capital of France?")]
    question: String,
    /// An OpenAI-compatible server, up to and including /v1
    #[arg(long)]
    url: Option<String>,
    #[arg(long, default_value = "demo")]
    model: String,
    /// The server is local, and may still be loading its model
    #[arg(long)]
    local: bool,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let Args { question, url, model, local } = Args::parse();
    let url = match url {
        Some(url) => url,
        None => support::serve(support::model::router()).await? + "/v1",
    };
    let preset = if local { preset::local_llm() } else { preset::llm() };
    let client = preset.on_retry(support::print_retry).service(hyper_client());
    let chat = Chat { client, url, model, api_key: std::env::var("API_KEY").ok() };

    println!("plain:    {}", chat.ask(&question).await?);
    print!("streamed: ");
    let show = |text: &str| {
        print!("{text}");
        let _ = std::io::stdout().flush();
    };
    chat.stream(&question, show).await?;
    println!();
    Ok(())
}
