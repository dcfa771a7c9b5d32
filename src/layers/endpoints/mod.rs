//! Lists of servers that can stand in for each other.
//!
//! A `list` holds each `endpoint`, and can `readdress` a request to any of them.

mod endpoint;
mod list;
mod readdress;

pub use endpoint::Endpoint;
pub use list::Endpoints;

/// A request extension: the index of the endpoint that the attempt is for.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "tonic"), expect(dead_code))]
pub(crate) struct EndpointIndex(pub(crate) usize);
