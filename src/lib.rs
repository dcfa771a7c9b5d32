//! Tower middleware that makes HTTP calls survive transient failure and end on time.
//!
//! ```
//! use tower_backstop::{Attempts, integration::hyper_client, preset};
//!
//! # async fn call(request: http::Request<String>) -> Result<(), tower_backstop::Error> {
//! let client = preset::api().service(hyper_client());
//! let response = client.request(request).await?;
//! let tries = response.extensions().get::<Attempts>().unwrap().count();
//! # Ok(()) }
//! ```
//!
//! | To | See |
//! |---|---|
//! | start from a ready set of limits | [`preset`] |
//! | use hyper, reqwest, async-openai, tonic or axum | [`integration`] |
//! | set attempts, backoff and hooks | [`RetryLayer`], [`RetryPolicy`], [`Overrides`] |
//! | say what is safe to send twice | [`Repeat`], [`Routes`] |
//! | end on time | [`TimeoutBudgetLayer`], [`Deadline`] |
//! | share a rate limit, or cut the tail | [`Throttle`], [`HedgeLayer`] |
//! | continue a cut download | [`ResumeLayer`] |
//! | learn what happened | [`Attempts`], [`Error`] |
//!
#![doc = include_str!("../docs/composing.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod admit;
mod alarm;
mod attempts;
mod body;
mod budget;
#[cfg(feature = "reqwest")]
mod credentials;
mod error;
mod hedge;
pub mod integration;
mod observe;
mod policy;
pub mod preset;
mod redirect;
mod resume;
mod retry;
mod routes;
mod sync;
mod time;

pub use admit::Throttle;
pub use attempts::{Attempts, Cause, StopReason};
pub use body::{ReplayBody, ResponseBody};
pub use budget::{Deadline, TimeoutBudget, TimeoutBudgetLayer};
pub use error::{Error, ErrorKind};
pub use hedge::{Hedge, HedgeLayer};
pub use policy::{Outcome, Overrides, Repeat, RetryPolicy, Verdict};
#[doc(inline)]
pub use preset::{Backstop, Preset};
pub use resume::{Resume, ResumeBody, ResumeLayer};
pub use retry::{Retry, RetryLayer};
pub use routes::{Routes, VectorStore};

/// A [`RetryLayer`] inside a [`TimeoutBudgetLayer`], over the client `S`.
pub type Stack<S> = TimeoutBudget<Retry<S>>;

/// The futures that the services return.
pub mod future {
    pub use crate::budget::{DeadlineScope, ResponseFuture as BudgetFuture};
    pub use crate::hedge::ResponseFuture as HedgeFuture;
    pub use crate::resume::ResponseFuture as ResumeFuture;
    pub use crate::retry::ResponseFuture as RetryFuture;
}

/// The pages that no item includes, so that their examples are tested too.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/observability.md")]
#[doc = include_str!("../docs/migrating.md")]
struct Manual;
