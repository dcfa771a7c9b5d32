//! Embeds thousands of texts against a rate limit, with and without the throttle.
//!
//! `cargo run --example batch`

mod support;

use axum::{Json, Router, routing::post};
use futures_util::{StreamExt, stream};
use http::StatusCode;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tower::BoxError;
use tower_backstop::integration::hyper_client;
use tower_backstop::{Preset, Routes, preset};

const TEXTS: usize = 4000;
const WORKERS: usize = 200;
/// The server's limit, which the client is not told.
const RATE: f64 = 400.0;
const BURST: f64 = 40.0;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let ideal = (TEXTS as f64 - BURST) / RATE;
    println!("{TEXTS} texts, {WORKERS} workers, {RATE} requests a second: at best {ideal:.1} s\n");
    println!("{:<22}{:>8}{:>8}{:>10}", "", "time", "lost", "refusals");
    let batch = || preset::batch().routes(Routes::inference());
    embed("3 attempts", batch().throttle(None).retry_quota(false).max_attempts(3)).await?;
    embed(
        "20 attempts",
        batch().throttle(None).retry_quota(false).max_backoff(Duration::from_secs(8)),
    )
    .await?;
    embed("20 attempts, throttle", batch()).await
}

async fn embed(name: &'static str, preset: Preset) -> Result<(), BoxError> {
    let bucket = Arc::new(Mutex::new(Bucket { tokens: BURST, at: Instant::now(), refusals: 0 }));
    let url = support::serve(server(bucket.clone())).await? + "/v1/embeddings";
    let client = preset.service(hyper_client());
    let style = ProgressStyle::with_template("{msg:22}{bar:40} {pos}/{len} {elapsed}")?;
    let bar = ProgressBar::new(TEXTS as u64).with_style(style).with_message(name);

    let embed_one = async |text: usize| {
        let request = support::post_json(&url, &json!({ "input": format!("text {text}") }))?;
        support::json(client.request(request).await?).await
    };
    let results =
        stream::iter(0..TEXTS).map(embed_one).buffer_unordered(WORKERS).inspect(|_| bar.inc(1));
    let lost = results.filter(|result| std::future::ready(result.is_err())).count().await;

    bar.finish_and_clear();
    println!("{name:<22}{:>8.1?}{lost:>8}{:>10}", bar.elapsed(), bucket.lock().unwrap().refusals);
    Ok(())
}

struct Bucket {
    tokens: f64,
    at: Instant,
    refusals: usize,
}

impl Bucket {
    fn take(&mut self) -> Result<(), StatusCode> {
        let idle = std::mem::replace(&mut self.at, Instant::now()).elapsed();
        self.tokens = (self.tokens + idle.as_secs_f64() * RATE).min(BURST);
        if self.tokens < 1.0 {
            self.refusals += 1;
            return Err(StatusCode::TOO_MANY_REQUESTS);
        }
        self.tokens -= 1.0;
        Ok(())
    }
}

fn server(bucket: Arc<Mutex<Bucket>>) -> Router {
    let embed = async move |_: String| {
        bucket.lock().unwrap().take()?;
        tokio::time::sleep(Duration::from_millis(20)).await;
        Ok::<_, StatusCode>(Json(json!({ "data": [{ "embedding": [0.6, 0.8] }] })))
    };
    Router::new().route("/v1/embeddings", post(embed))
}
