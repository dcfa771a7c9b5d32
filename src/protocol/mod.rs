//! What HTTP and gRPC say about failure and repetition, and their bodies. No provider is named here.

pub(crate) mod account;
pub(crate) mod body;
pub(crate) mod classify;
pub(crate) mod connection;
pub(crate) mod credentials;
pub(crate) mod events;
pub(crate) mod grpc;
pub(crate) mod hint;
pub(crate) mod limit_headers;
pub(crate) mod observe;
pub(crate) mod origin;
pub(crate) mod redirect;
pub(crate) mod repeat;
pub(crate) mod routes;
pub(crate) mod transport;
