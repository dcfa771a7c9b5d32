//! Tower middleware that makes HTTP calls survive transient failure and end on time.
//!
//! This example needs the `hyper` feature.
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
//! | follow a tutorial, or test your own code | [`guide`] |
//! | start from a ready set of limits | [`preset`] |
//! | use hyper, reqwest, async-openai, tonic or axum | [`integration`] |
//! | use a client that takes no layer | [`Preset::run`] |
//! | set attempts, backoff and hooks | [`RetryLayer`], [`RetryPolicy`], [`Overrides`] |
//! | say what is safe to send twice | [`Repeat`], [`Routes`] |
//! | end on time | [`TimeoutBudgetLayer`], [`Deadline`] |
//! | share a rate limit, or cut the tail | [`Throttle`], [`HedgeLayer`] |
//! | fail over to another region, key, model or replica | [`Endpoints`] |
//! | continue a cut download | [`ResumeLayer`] |
//! | learn what happened | [`Attempts`], [`Error`] |
//!
#![doc = include_str!("../docs/composing.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod core;
pub mod integration;
mod layers;
mod limits;
mod protocol;
mod providers;

pub use self::core::attempts::{Attempts, Cause, PreviousAttempt, StopReason};
pub use self::core::deadline::Deadline;
pub use self::core::error::{Error, ErrorKind};
pub use layers::budget::{TimeoutBudget, TimeoutBudgetLayer};
pub use layers::endpoints::{Endpoint, Endpoints};
pub use layers::hedge::{Hedge, HedgeLayer};
pub use layers::policy::{Outcome, Overrides, RetryPolicy, Verdict};
pub use layers::preset;
#[doc(inline)]
pub use layers::preset::{Backstop, Preset};
pub use layers::resume::{Resume, ResumeBody, ResumeLayer};
pub use layers::retry::{Retry, RetryLayer};
pub use layers::run::{Diagnosis, Ran, RunError};
pub use limits::throttle::{Limit, LimitSource, Priority, Throttle, ThrottleSnapshot, TokenCost};
pub use protocol::body::{ReplayBody, ResponseBody};
pub use protocol::repeat::Repeat;
pub use protocol::routes::Routes;
pub use providers::VectorStore;

/// A [`RetryLayer`] inside a [`TimeoutBudgetLayer`], over the client `S`.
pub type Stack<S> = TimeoutBudget<Retry<S>>;

/// The futures that the services return.
pub mod future {
    pub use crate::core::deadline::DeadlineScope;
    pub use crate::layers::budget::ResponseFuture as BudgetFuture;
    pub use crate::layers::hedge::ResponseFuture as HedgeFuture;
    pub use crate::layers::resume::ResponseFuture as ResumeFuture;
    pub use crate::layers::retry::ResponseFuture as RetryFuture;
}

/// The pages of the manual that belong to no single type.
pub mod guide {
    #[cfg(all(feature = "axum", feature = "reqwest"))]
    #[doc = include_str!("../docs/tutorial.md")]
    pub mod tutorial {}

    #[doc = include_str!("../docs/streams.md")]
    pub mod streams {}

    #[doc = include_str!("../docs/observability.md")]
    pub mod observability {}

    #[doc = include_str!("../docs/testing.md")]
    pub mod testing {}

    #[doc = include_str!("../docs/migrating.md")]
    pub mod migrating {}
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
