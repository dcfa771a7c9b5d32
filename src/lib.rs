//! Tower middleware that makes HTTP calls survive transient failure and end on time.
//!
//! It retries with backoff, obeys `Retry-After`, and keeps one deadline over the whole call. The
//! quickest way to start is to wrap a client in a [`preset`]. This example needs the `hyper` feature.
//!
//! ```
//! use tower_backstop::{Attempts, integration::hyper_client, preset};
//!
//! # async fn call(request: http::Request<String>) -> Result<(), tower_backstop::Error> {
//! // Up to 3 attempts of 10 s each, within 30 s.
//! let client = preset::api().service(hyper_client());
//!
//! let response = client.request(request).await?;
//! let attempts = response.extensions().get::<Attempts>().unwrap();
//! println!("{} after {} attempts", response.status(), attempts.count());
//! # Ok(()) }
//! ```
//!
//! A preset is a [`RetryLayer`] inside a [`TimeoutBudgetLayer`], which you can also use directly.
//! **A POST that may have run is not retried** unless you [declare it safe](guide::repeating).
//!
//! # Where to look
//!
//! | To | Read | And use |
//! |---|---|---|
//! | build a first service | [Tutorial](guide::tutorial) | |
//! | start from ready settings | [Presets](guide::presets) | [`preset`] |
//! | use hyper, reqwest, async-openai, tonic or axum | [Integrations](guide::integrations) | [`integration`] |
//! | use an SDK, even one that takes no layer | [Popular clients](guide::clients) | [`Preset::run`] |
//! | set attempts, backoff and hooks | [Retry policy](guide::policy), [Configuration files](guide::configuration) | [`RetryPolicy`], [`Overrides`] |
//! | say what may be sent twice | [What is safe to retry](guide::repeating) | [`Repeat`], [`Routes`] |
//! | call model APIs and vector stores | [Providers](guide::providers), [Errors inside a stream](guide::streams) | [`VectorStore`] |
//! | end on time | [Time limits](guide::time_limits) | [`TimeoutBudgetLayer`], [`Deadline`] |
//! | combine layers, or resume a download | [Composing layers](guide::composing) | [`Stack`], [`ResumeLayer`] |
//! | stay within a rate limit | [The throttle](guide::throttle), [Redis](guide::redis) | [`Throttle`] |
//! | limit retry storms, or cut tail latency | [Retry storms and hedging](guide::many_callers) | [`HedgeLayer`] |
//! | use another region, key, model or replica | [Failover](guide::failover) | [`Endpoints`] |
//! | see what happened | [Errors, tracing and metrics](guide::observability) | [`Attempts`], [`Error`] |
//! | test your own code | [Testing](guide::testing) | |
//! | compare it with other libraries | [Migrating](guide::migrating), [Performance](guide::performance) | |
//!
//! # Feature flags
//!
//! No feature is on by default.
//!
//! - `hyper`, `reqwest`, `async-openai`, `tonic` and `axum` each add an adapter to [`integration`].
//! - `serde` reads a [`Preset`] from a configuration file.
//! - `metrics` records metrics through the `metrics` crate.
//! - `redis` lets processes share a [`Throttle`].

#![cfg_attr(docsrs, feature(doc_cfg))]

mod core;
pub mod guide;
pub mod integration;
mod layers;
mod limits;
mod protocol;
mod providers;

pub use self::core::attempts::{Attempts, Cause, PreviousAttempt, StopReason};
pub use self::core::deadline::Deadline;
pub use self::core::error::{Error, ErrorKind};
pub use layers::budget::{TimeoutBudget, TimeoutBudgetLayer};
pub use layers::endpoints::{Endpoint, EndpointSnapshot, Endpoints};
pub use layers::hedge::{Hedge, HedgeLayer};
pub use layers::policy::{Outcome, Overrides, RetryPolicy, Verdict};
pub use layers::preset::{Backstop, Preset, ready as preset};
pub use layers::resume::{Resume, ResumeBody, ResumeLayer};
pub use layers::retry::{Retry, RetryLayer};
pub use layers::run::{Diagnosis, Ran, RunError};
pub use limits::throttle::{Limit, LimitSource, Priority, Throttle, ThrottleSnapshot, TokenCost};
pub use protocol::body::{ReplayBody, ResponseBody};
pub use protocol::repeat::Repeat;
pub use protocol::routes::Routes;
pub use providers::VectorStore;

/// The type of a client `S` that is wrapped in a [`RetryLayer`] and then a [`TimeoutBudgetLayer`].
pub type Stack<S> = TimeoutBudget<Retry<S>>;

/// Future types.
pub mod future {
    pub use crate::core::deadline::DeadlineScope;
    pub use crate::layers::budget::ResponseFuture as BudgetFuture;
    pub use crate::layers::hedge::ResponseFuture as HedgeFuture;
    pub use crate::layers::resume::ResponseFuture as ResumeFuture;
    pub use crate::layers::retry::ResponseFuture as RetryFuture;
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
