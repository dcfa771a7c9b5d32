use crate::core::error::chain;
use crate::protocol::transport::Judged;
use http::{Response, StatusCode};
use std::error::Error as StdError;
use std::time::Duration;

/// Explains an operation's error to [`Preset::run_with`](crate::Preset::run_with).
///
/// The error is then handled like an HTTP response with the same status. For example, a 429 is
/// retried for any operation except `Repeat::Never`, a 500 is retried if the operation is
/// repeatable, and a 400 is not retried.
#[derive(Debug)]
#[must_use]
pub struct Diagnosis(pub(super) Result<Response<String>, Judged>);

impl Diagnosis {
    /// Says that the server responded with this HTTP status.
    pub fn status(status: StatusCode) -> Self {
        let mut response = Response::default();
        *response.status_mut() = status;
        Self(Ok(response))
    }

    /// Says that the call ended with this gRPC status. A hint in its metadata is used too.
    #[cfg(feature = "tonic")]
    pub fn grpc(status: &tonic::Status) -> Self {
        let transport = status.source().and_then(Judged::new);
        Self(transport.map_or_else(|| Ok(status.clone().into_http()), Err))
    }

    /// Adds the delay that the server asked for before the next attempt.
    pub fn retry_after(mut self, wait: Duration) -> Self {
        if let Ok(response) = &mut self.0 {
            let millis = u64::try_from(wait.as_millis()).unwrap_or(u64::MAX);
            response.headers_mut().insert("retry-after-ms", millis.into());
        }
        self
    }

    /// What the known errors in the chain say. If there are none, the error is final.
    pub(super) fn of(error: &(dyn StdError + 'static)) -> Self {
        chain(error)
            .find_map(Self::of_answer)
            .unwrap_or_else(|| Self(Err(Judged::new(error).unwrap_or_else(Judged::permanent))))
    }

    #[cfg_attr(not(any(feature = "reqwest", feature = "tonic")), expect(unused_variables))]
    fn of_answer(error: &(dyn StdError + 'static)) -> Option<Self> {
        #[cfg(feature = "tonic")]
        if let Some(status) = error.downcast_ref() {
            return Some(Self::grpc(status));
        }
        #[cfg(feature = "reqwest")]
        if let Some(error) = error.downcast_ref::<reqwest::Error>() {
            return error.status().map(Self::status);
        }
        None
    }
}
