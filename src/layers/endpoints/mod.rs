//! Lists of servers that can stand in for each other.
//!
//! A `list` holds each `endpoint`, and can `aim` a request at any of them. A `detour` lets a hedge do so.

mod aim;
mod detour;
mod endpoint;
mod list;

pub(crate) use detour::{Detour, Detoured};
pub use endpoint::Endpoint;
pub use list::Endpoints;

/// A request extension: the index of the endpoint that the attempt is for.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "tonic"), expect(dead_code))]
pub(crate) struct Aimed(pub(crate) usize);
