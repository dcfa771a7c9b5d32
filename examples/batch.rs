//! Embeds texts of mixed sizes against a token limit, while a user's calls go on beside it.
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
use tower_backstop::integration::{HyperClient, hyper_client};
use tower_backstop::{Backstop, Routes, Throttle, preset};

const TEXTS: usize = 1000;
const WORKERS: usize = 64;
/// The server allows this many tokens a second, and says so only in its headers.
const LIMIT: f64 = 100_000.0;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    println!("{TEXTS} texts of 20 to 1,000 tokens, {WORKERS} workers, {LIMIT} tokens a second\n");
    println!("{:<14}{:>8}{:>6}{:>10}{:>22}", "", "time", "lost", "refusals", "user's slowest call");
    run("no throttle", None).await?;
    run("throttle", Some(Throttle::new())).await
}

async fn run(name: &'static str, throttle: Option<Throttle>) -> Result<(), BoxError> {
    let bucket = Arc::new(Mutex::new(Bucket { used: 0.0, at: Instant::now(), refusals: 0 }));
    let url = support::serve(server(bucket.clone())).await? + "/v1/embeddings";
    // Both draw on one limit, so they share one throttle. The batch has background priority.
    let bulk = preset::batch().routes(Routes::inference()).throttle(throttle.clone());
    let bulk = bulk.retry_quota(false).max_backoff(Duration::from_secs(2)).service(hyper_client());
    let user = preset::llm().throttle(throttle).service(hyper_client());

    let style = ProgressStyle::with_template("{msg:14}{bar:40} {pos}/{len} {elapsed}")?;
    let bar = ProgressBar::new(TEXTS as u64).with_style(style).with_message(name);
    let results = stream::iter(0..TEXTS).map(|_| embed(&bulk, &url, fastrand::usize(20..1000)));
    let results = results.buffer_unordered(WORKERS).inspect(|_| bar.inc(1));
    let mut slowest = Duration::ZERO;
    let lost = tokio::select! {
        lost = results.filter(|result| std::future::ready(result.is_err())).count() => lost,
        _ = async {
            for _ in 0..600 {
                let start = Instant::now();
                let _ = embed(&user, &url, 500).await;
                slowest = slowest.max(start.elapsed());
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        } => return Err("the batch took over a minute".into()),
    };

    bar.finish_and_clear();
    let refusals = bucket.lock().unwrap().refusals;
    println!("{name:<14}{:>8.1?}{lost:>6}{refusals:>10}{slowest:>22.0?}", bar.elapsed());
    Ok(())
}

async fn embed(client: &Backstop<HyperClient>, url: &str, tokens: usize) -> Result<(), BoxError> {
    let body = json!({ "model": "small", "input": "the ".repeat(tokens) });
    support::json(client.request(support::post_json(url, &body)?).await?).await.map(drop)
}

struct Bucket {
    used: f64,
    at: Instant,
    refusals: usize,
}

impl Bucket {
    /// The status for a request of so many tokens, and headers in OpenAI's form.
    fn take(&mut self, tokens: f64) -> (StatusCode, [(&'static str, String); 3]) {
        let idle = std::mem::replace(&mut self.at, Instant::now()).elapsed();
        self.used = (self.used - idle.as_secs_f64() * LIMIT).max(0.0);
        let fits = self.used + tokens <= LIMIT;
        self.used += if fits { tokens } else { 0.0 };
        self.refusals += usize::from(!fits);
        let headers = [
            ("x-ratelimit-limit-tokens", LIMIT.to_string()),
            ("x-ratelimit-remaining-tokens", (LIMIT - self.used).floor().to_string()),
            ("x-ratelimit-reset-tokens", format!("{:.0}ms", 1000.0 * self.used / LIMIT)),
        ];
        (if fits { StatusCode::OK } else { StatusCode::TOO_MANY_REQUESTS }, headers)
    }
}

fn server(bucket: Arc<Mutex<Bucket>>) -> Router {
    let embed = async move |body: String| {
        let (status, headers) = bucket.lock().unwrap().take(body.len() as f64 / 4.0);
        tokio::time::sleep(Duration::from_millis(20)).await;
        (status, headers, Json(json!({ "data": [{ "embedding": [0.6, 0.8] }] })))
    };
    Router::new().route("/v1/embeddings", post(embed))
}
