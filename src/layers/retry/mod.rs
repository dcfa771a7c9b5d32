//! Another attempt after a transient failure.

mod attempt;
mod call;
mod decide;
mod future;
mod layer;
mod outgoing;
mod packed;
mod service;

pub use future::ResponseFuture;
pub use layer::RetryLayer;
pub use service::Retry;

use crate::core::error::Error;
use crate::protocol::body::ResponseBody;
use http::Response;

/// How an attempt, or a whole call, ends.
type Ending<B> = Result<Response<ResponseBody<B>>, Error>;
