//! One deadline over a whole call.

mod future;
mod layer;
mod service;

pub use future::ResponseFuture;
pub use layer::TimeoutBudgetLayer;
pub use service::TimeoutBudget;
