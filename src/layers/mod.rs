//! The middleware, and its settings.

pub(crate) mod budget;
pub(crate) mod hedge;
pub(crate) mod observe;
pub(crate) mod policy;
pub mod preset;
pub(crate) mod resume;
pub(crate) mod retry;
