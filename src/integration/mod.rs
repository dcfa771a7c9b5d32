//! Adapters for hyper, reqwest, async-openai, tonic and axum.
//!
//! Each is behind the Cargo feature of its crate's name. [Integrations](crate::guide::integrations)
//! shows how to use them.

#[cfg(feature = "axum")]
mod axum;
#[cfg(feature = "serde")]
mod config;
#[cfg(feature = "hyper")]
mod hyper;
#[cfg(feature = "async-openai")]
mod openai;
#[cfg(feature = "reqwest")]
mod reqwest;
#[cfg(feature = "tonic")]
mod tonic;

#[cfg(feature = "axum")]
pub use self::axum::{DeadlineFuture, DeadlineLayer, DeadlineService};
#[cfg(feature = "hyper")]
pub use self::hyper::{Connector, HyperClient, hyper_client};
#[cfg(feature = "async-openai")]
pub use self::openai::OpenAi;
#[cfg(feature = "reqwest")]
pub use self::reqwest::{ReqwestBuilder, ReqwestTransport, reqwest_client};
#[cfg(feature = "tonic")]
pub use self::tonic::{Channels, Grpc, GrpcChannel, GrpcFuture};
#[cfg(any(feature = "hyper", feature = "reqwest"))]
mod renewal;
