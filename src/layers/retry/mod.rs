//! Another attempt after a transient failure.
//!
//! Start at `future`, which is the loop. It keeps a `call`, made from the caller's `request`, and
//! runs one `attempt` at a time, which may `hold` its response for `judge` to look at. The
//! call's `route` says which endpoint each attempt goes to, and `admission` when. `review` decides
//! what follows it.

mod admission;
mod attempt;
mod call;
mod failover;
mod future;
mod hold;
mod judge;
mod layer;
mod queue;
mod request;
mod review;
mod route;
mod service;

pub use future::ResponseFuture;
pub use layer::RetryLayer;
pub use service::Retry;

use crate::core::error::Error;
use crate::protocol::body::ResponseBody;
use http::Response;

/// How an attempt, or a whole call, ends.
type Ending<B> = Result<Response<ResponseBody<B>>, Error>;
