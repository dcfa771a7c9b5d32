//! Errors, time, and the decision to retry. Nothing here depends on a protocol or a provider.

pub(crate) mod alarm;
pub(crate) mod attempts;
pub(crate) mod backoff;
pub(crate) mod deadline;
pub(crate) mod digest;
pub(crate) mod error;
pub(crate) mod failure;
#[cfg(feature = "metrics")]
pub(crate) mod label;
pub(crate) mod schedule;
pub(crate) mod sync;
pub(crate) mod time;

/// Implements `Debug` with only the type's name, for a type that may hold secrets or closures.
macro_rules! opaque_debug {
    ($name:ident $(<$($param:ident),*>)?) => {
        impl$(<$($param),*>)? std::fmt::Debug for $name$(<$($param),*>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}
pub(crate) use opaque_debug;
