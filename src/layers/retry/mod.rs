//! Another attempt after a transient failure.
//!
//! Start at `future`, which is the loop. It keeps a `call`, and runs one `attempt` at a time, which may
//! `hold` its response for `judge` to look at. The gate says where and when each attempt is sent.

mod attempt;
mod call;
mod future;
mod hold;
mod judge;
mod layer;
mod service;

pub use future::ResponseFuture;
pub use layer::RetryLayer;
pub use service::Retry;

use crate::core::error::Error;
use crate::protocol::body::ResponseBody;
use http::Response;

/// How an attempt, or a whole call, ends.
type Ending<B> = Result<Response<ResponseBody<B>>, Error>;
