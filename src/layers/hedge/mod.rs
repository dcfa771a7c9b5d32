//! A second copy of a read that is slower than usual.

mod future;
mod history;
mod layer;

pub use future::ResponseFuture;
pub use layer::{Hedge, HedgeLayer};
