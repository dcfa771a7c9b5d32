//! A cut download goes on from where it stopped.

mod body;
mod download;
mod layer;
mod reopen;

pub use body::ResumeBody;
pub use layer::{ResponseFuture, Resume, ResumeLayer};
