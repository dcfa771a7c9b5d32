//! A budget and a retry policy in one layer.

mod layer;
pub mod ready;
mod service;

pub use layer::Preset;
pub use service::Backstop;
