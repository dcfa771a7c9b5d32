//! The crate's behaviour, as a user sees it.

#[path = "../support/mod.rs"]
mod support;

mod architecture;
#[cfg(feature = "axum")]
mod axum_deadline;
mod backoff;
mod buffering;
mod claims;
mod composing;
#[cfg(feature = "serde")]
mod config;
mod conversations;
mod error_bodies;
mod evidence;
mod failover;
mod hedging;
mod hints;
mod hooks;
mod invariants;
mod live;
mod mobility;
#[cfg(feature = "async-openai")]
mod openai_client;
mod overload;
mod presets;
mod proxies;
mod redirects;
mod repeating;
mod replay;
mod reporting;
#[cfg(feature = "reqwest")]
mod reqwest_client;
mod resuming;
mod routes;
mod run;
mod streams;
mod throttling;
mod time_limits;
#[cfg(feature = "tonic")]
mod tonic_client;
mod transport;
mod types;
