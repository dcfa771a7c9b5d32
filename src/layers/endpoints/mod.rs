//! Lists of servers that can stand in for each other.
//!
//! A `list` holds each `endpoint`. A request's `mobility` says which of them it may go to, and
//! `readdress` sends it there. Its `destination` keeps each credential with its own server, and
//! `redirects` keeps the next hop with the server that was named.

mod destination;
mod endpoint;
mod list;
mod mobility;
mod readdress;
mod redirects;

pub(crate) use destination::Destination;
pub use endpoint::Endpoint;
pub use list::Endpoints;
pub(crate) use list::ServedBy;
pub(crate) use mobility::Mobility;
