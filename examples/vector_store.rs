//! A small Chroma client that shares one stack with a chat client.
//!
//! `cargo run --example vector_store` uses small servers of its own. For real ones:
//! `cargo run --example vector_store -- --url http://localhost:8000 --chat-url http://localhost:8080/v1`

mod support;

use axum::{Json, Router, routing::post};
use clap::Parser;
use http::StatusCode;
use serde_json::{Value, json};
use support::chat::Chat;
use tower::BoxError;
use tower_backstop::integration::hyper_client;
use tower_backstop::{Overrides, VectorStore, preset};

const COLLECTIONS: &str = "/api/v2/tenants/default_tenant/databases/default_database/collections";

/// Stores two facts in the collection `backstop-example`, finds one and asks a model about it.
#[derive(Parser)]
struct Args {
    /// A Chroma server
    #[arg(long)]
    url: Option<String>,
    /// An OpenAI-compatible server, up to and including /v1. A key goes in `API_KEY`
    #[arg(long)]
    chat_url: Option<String>,
    #[arg(long, default_value = "demo")]
    model: String,
}

struct Chroma {
    client: support::Client,
    url: String,
}

impl Chroma {
    async fn post(&self, path: &str, body: Value) -> Result<Value, BoxError> {
        let mut request = support::post_json(&format!("{}{COLLECTIONS}{path}", self.url), &body)?;
        // The stack's limits suit a model. A store should answer far sooner.
        let limits = Overrides::new().attempt_timeout(std::time::Duration::from_secs(5));
        request.extensions_mut().insert(limits);
        support::json(self.client.request(request).await?).await
    }
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let args = Args::parse();
    let own = support::serve(store().merge(support::model::router())).await?;

    let client = preset::llm()
        .routes(VectorStore::Chroma)
        .on_retry(support::print_retry)
        .service(hyper_client());
    let chroma = Chroma { client: client.clone(), url: args.url.unwrap_or(own.clone()) };
    let (url, api_key) = (args.chat_url.unwrap_or(own + "/v1"), std::env::var("API_KEY").ok());
    let chat = Chat { client, url, model: args.model, api_key };

    let collection =
        chroma.post("", json!({ "name": "backstop-example", "get_or_create": true })).await?;
    let id = collection["id"].as_str().ok_or("no collection id")?;

    println!("upsert, which is safe to repeat");
    let facts = ["Paris is the capital of France.", "Oslo is the capital of Norway."];
    let records =
        json!({ "ids": ["fr", "no"], "embeddings": [[1, 0], [0, 1]], "documents": facts });
    chroma.post(&format!("/{id}/upsert"), records).await?;

    let query = json!({ "query_embeddings": [[0.9, 0.1]], "n_results": 1 });
    let found = &chroma.post(&format!("/{id}/query"), query).await?["documents"][0][0];
    println!("found: {found}");
    println!("answer: {}", chat.ask(&format!("{found} What is the capital of France?")).await?);

    println!("delete with a limit, which is not");
    let delete = json!({ "where_document": { "$contains": "capital" }, "limit": 1 });
    match chroma.post(&format!("/{id}/delete"), delete).await {
        Ok(_) => println!("deleted one record"),
        Err(error) => println!("sent once, and left to the caller: {error}"),
    }
    Ok(())
}

/// A stand-in for Chroma, behind a gateway that loses some replies.
fn store() -> Router {
    let lost = support::first(1);
    let upsert = async move || if lost() { Err(StatusCode::BAD_GATEWAY) } else { Ok("{}") };
    let routes = Router::new()
        .route("/", post(Json(json!({ "id": "1" }))))
        .route("/1/upsert", post(upsert))
        .route(
            "/1/query",
            post(Json(json!({ "documents": [["Paris is the capital of France."]] }))),
        )
        .route("/1/delete", post((StatusCode::BAD_GATEWAY, "the reply was lost")));
    Router::new().nest(COLLECTIONS, routes)
}
