use crate::core::attempts::{Attempts, StopReason};
use crate::core::error::{Error, chain};
use crate::protocol::transport::{self, Evidence, Judged};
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
pub struct Diagnosis(Result<Response<String>, Judged>);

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
        let transport = status.source().and_then(|source| Judged::new(source, Evidence::default()));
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
    pub(super) fn of(error: &(dyn StdError + 'static), evidence: Evidence) -> Self {
        chain(error).find_map(Self::of_answer).unwrap_or_else(|| {
            Self(Err(Judged::new(error, evidence).unwrap_or_else(Judged::permanent)))
        })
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

    /// How the attempt that failed with `error` ends, as a nested retry layer would report it.
    ///
    /// An error describes only the last request of an operation. It proves that nothing ran only if
    /// the operation `is_one_request`, and that request cannot have been redirected.
    pub(super) fn into_ending(
        self,
        error: &(dyn StdError + 'static),
        is_one_request: bool,
        evidence: Evidence,
    ) -> Result<Response<String>, Judged> {
        let unknown = Attempts::single(false, Duration::ZERO, StopReason::NotTransient);
        let mut attempts = Error::find(error).map_or(Attempts { count: 1, ..unknown }, |ours| {
            let attempts = ours.attempts();
            // A layer that makes one attempt has not given up on retrying.
            let stop = if attempts.from_retry_layer { attempts.stop } else { unknown.stop };
            Attempts { stop, ..attempts }
        });
        let is_opaque =
            Error::find(error).is_none() && transport::may_be_redirected(error, evidence);
        attempts.may_have_run |= !is_one_request || is_opaque;
        attempts.from_retry_layer = true;
        let mut response = self.0.map_err(|judged| judged.with_attempts(attempts))?;
        response.extensions_mut().insert(attempts);
        Ok(response)
    }
}
