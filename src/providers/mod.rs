//! What is particular to one API.

pub(crate) mod error_body;
pub(crate) mod inference;
pub(crate) mod prompt;
pub(crate) mod stores;
