//! Lists of servers that can stand in for each other.
//!
//! A `list` holds each `endpoint`, and can `readdress` a request to any of them. `spare` lets a hedge
//! send its copy to another one.

mod endpoint;
mod list;
mod readdress;
mod spare;

pub use endpoint::Endpoint;
pub use list::Endpoints;
pub(crate) use spare::{FromSpare, Spare};

/// A request extension: the index of the endpoint that the attempt is for.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "tonic"), expect(dead_code))]
pub(crate) struct EndpointIndex(pub(crate) usize);
