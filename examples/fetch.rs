//! Tries the layers on a server of yours.
//!
//! `cargo run --example fetch -- http://localhost:8080/ --attempts 5 --budget 20s`

use clap::Parser;
use http::{HeaderName, HeaderValue, Method, Request, Uri};
use http_body_util::BodyExt;
use std::io::{IsTerminal, Write, stderr};
use std::num::NonZeroU32;
use std::process::ExitCode;
use std::time::Duration;
use tower::{BoxError, ServiceBuilder};
use tower_backstop::integration::hyper_client;
use tower_backstop::{Attempts, ResumeLayer, RetryLayer, RetryPolicy, TimeoutBudgetLayer};

/// Fetches a URL. The body goes to standard output, and what happened to standard error.
#[derive(Parser)]
struct Args {
    /// An http or https URL
    #[arg(value_parser = url)]
    url: Uri,
    /// The method [default: GET, or POST with --data]
    #[arg(short = 'X', long)]
    method: Option<Method>,
    /// A header, as "name: value"
    #[arg(short = 'H', long, value_parser = header)]
    header: Vec<(HeaderName, HeaderValue)>,
    /// The request body
    #[arg(short, long)]
    data: Option<String>,
    /// The most attempts, counting the first
    #[arg(long, default_value = "3")]
    attempts: NonZeroU32,
    /// The limit on the whole call
    #[arg(long, default_value = "30s", value_parser = duration)]
    budget: Duration,
    /// The limit on each attempt, and on silence in the body
    #[arg(long, default_value = "10s", value_parser = duration)]
    attempt_timeout: Duration,
    /// The first delay
    #[arg(long, default_value = "500ms", value_parser = duration)]
    backoff: Duration,
    /// The longest Retry-After to obey
    #[arg(long, default_value = "60s", value_parser = duration)]
    max_hint: Duration,
    /// Declare the request safe to run twice
    #[arg(long)]
    repeatable: bool,
}

fn url(text: &str) -> Result<Uri, BoxError> {
    let url: Uri = text.parse()?;
    let valid = matches!(url.scheme_str(), Some("http" | "https"));
    valid.then_some(url).ok_or("must start with http:// or https://".into())
}

fn header(text: &str) -> Result<(HeaderName, HeaderValue), BoxError> {
    let (name, value) = text.split_once(':').ok_or("must be \"name: value\"")?;
    Ok((name.parse()?, value.trim().parse()?))
}

fn duration(text: &str) -> Result<Duration, BoxError> {
    Some(humantime::parse_duration(text)?)
        .filter(|time| !time.is_zero())
        .ok_or("must not be zero".into())
}

#[tokio::main]
async fn main() -> ExitCode {
    let log = tracing_subscriber::fmt().with_writer(stderr).with_ansi(stderr().is_terminal());
    log.with_target(false).init();
    fetch(Args::parse()).await.unwrap_or_else(|error| {
        eprintln!("error: {error}");
        std::iter::successors(error.source(), |cause| cause.source())
            .for_each(|cause| eprintln!("  caused by: {cause}"));
        ExitCode::FAILURE
    })
}

async fn fetch(args: Args) -> Result<ExitCode, BoxError> {
    let policy = RetryPolicy::default()
        .max_attempts(args.attempts.get())
        .attempt_timeout(args.attempt_timeout)
        .initial_backoff(args.backoff)
        .max_hint(args.max_hint);
    let client = ServiceBuilder::new()
        .layer(TimeoutBudgetLayer::new(args.budget))
        .layer(ResumeLayer::default())
        .layer(RetryLayer::new(if args.repeatable { policy.assume_repeatable() } else { policy }))
        .service(hyper_client());

    let method =
        args.method.unwrap_or(if args.data.is_some() { Method::POST } else { Method::GET });
    let mut request =
        Request::builder().method(method).uri(args.url).body(args.data.unwrap_or_default())?;
    request.headers_mut().extend(args.header);

    let mut response = client.request(request).await?;
    eprintln!("{} ({})", response.status(), response.extensions().get::<Attempts>().unwrap());
    while let Some(frame) = response.frame().await {
        std::io::stdout().write_all(&frame?.into_data().unwrap_or_default())?;
        std::io::stdout().flush()?;
    }
    Ok(if response.status().as_u16() < 400 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
