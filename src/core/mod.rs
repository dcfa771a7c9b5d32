//! Errors, time, and the decision to retry. Nothing here depends on a protocol or a provider.

pub(crate) mod alarm;
pub(crate) mod attempts;
pub(crate) mod backoff;
pub(crate) mod deadline;
pub(crate) mod error;
pub(crate) mod failure;
pub(crate) mod schedule;
pub(crate) mod sync;
pub(crate) mod time;
