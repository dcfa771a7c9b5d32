//! The middleware, and its settings.

/// Expands to the accessors that Tower's services have, for an inner service `S` at `self.$field`.
macro_rules! accessors {
    ($($field:ident).+) => {
        /// Gets a reference to the inner service.
        pub fn get_ref(&self) -> &S {
            &self.$($field).+
        }

        /// Gets a mutable reference to the inner service.
        pub fn get_mut(&mut self) -> &mut S {
            &mut self.$($field).+
        }

        /// Consumes `self`, returning the inner service.
        pub fn into_inner(self) -> S {
            self.$($field).+
        }
    };
}
pub(crate) use accessors;

pub(crate) mod budget;
pub(crate) mod endpoints;
pub(crate) mod gate;
pub(crate) mod hedge;
pub(crate) mod policy;
pub(crate) mod preset;
pub(crate) mod request;
pub(crate) mod resume;
pub(crate) mod retry;
pub(crate) mod run;
