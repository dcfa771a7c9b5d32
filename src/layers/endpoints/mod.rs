//! Lists of servers that can stand in for each other.
//!
//! A user's `handle` holds the current version of a `list`, which holds each `endpoint`. A request's
//! `mobility` says which of them it may go to, `conversations` which it prefers, and `readdress` sends it
//! there. Its `destination` keeps each credential with its own server, and `redirects` keeps the next hop
//! with the server that was named.

mod conversations;
mod destination;
mod endpoint;
mod handle;
mod list;
mod mobility;
mod readdress;
mod redirects;

pub(crate) use conversations::Affinity;
pub(crate) use destination::Destination;
pub use endpoint::Endpoint;
pub use handle::{EndpointSnapshot, Endpoints};
pub(crate) use list::{List, ServedBy};
pub(crate) use mobility::Mobility;
