//! Another attempt after a transient failure.

mod attempt;
mod call;
pub(crate) mod connection;
mod decide;
mod future;
mod layer;
mod outgoing;
mod packed;
mod service;

pub use future::ResponseFuture;
pub use layer::RetryLayer;
pub use service::Retry;

use crate::{Error, ResponseBody};
use http::Response;

/// How an attempt, or a whole call, ends.
type Ending<B> = Result<Response<ResponseBody<B>>, Error>;
