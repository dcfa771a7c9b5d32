//! Any async operation under a preset. It goes through the retry loop as a request would.

mod diagnosis;
mod result;

pub use diagnosis::Diagnosis;
pub use result::{Ran, RunError};

use crate::core::{error::Error, sync::lock};
use crate::layers::preset::Preset;
use crate::protocol::transport::{Evidence, Judged};
use crate::protocol::{body::ReplayBody, grpc::GrpcCall, repeat::Repeat};
use http::{Request, Response};
use std::error::Error as StdError;
use std::sync::Mutex;
use std::task::{Context, Poll};
use tower::Service;

impl Preset {
    /// Retries any async operation, with this preset's budget, attempt timeout, backoff, retry
    /// quota and throttle.
    ///
    /// Use it with a client that has no place for a layer. `repeat` says whether the operation is
    /// safe to run twice:
    ///
    /// - [`Repeat::Read`] and [`Repeat::Idempotent`] are retried after any transient failure.
    /// - [`Repeat::Unsafe`] is for a single write. It is retried if its error proves that the write
    ///   did not run. An error of plain reqwest never does, because it may follow a redirect, unless
    ///   you call [`assume_no_redirects`](Self::assume_no_redirects).
    /// - [`Repeat::Never`] is for anything else, such as several writes. It runs at most once,
    ///   because an error describes only its last step.
    ///
    /// ```
    /// use tower_backstop::{Repeat, preset};
    ///
    /// # async fn count() -> std::io::Result<u64> { Ok(7) }
    /// # #[tokio::main] async fn main() -> Result<(), tower::BoxError> {
    /// let ran = preset::api().run(Repeat::Read, || count()).await?;
    /// assert_eq!((ran.value, ran.attempts.count()), (7, 1));
    /// # Ok(()) }
    /// ```
    ///
    /// An error is retried if its [`source`](StdError::source) chain includes a network failure or
    /// a transient status. To explain other errors, use [`run_with`](Self::run_with). If the operation
    /// uses a client that has this crate's retry layer, the operation ends when that layer gives up.
    ///
    /// All of a preset's operations share one retry quota and throttle key, unless you name their
    /// servers with [`upstream`](Self::upstream). [Popular clients](crate::guide::clients) has
    /// recipes for Qdrant and Chroma.
    pub async fn run<T, E, F>(
        &self,
        repeat: Repeat,
        operation: impl FnMut() -> F,
    ) -> Result<Ran<T>, RunError<E>>
    where
        F: Future<Output = Result<T, E>>,
        E: StdError + 'static,
    {
        self.run_with(repeat, |_| None, operation).await
    }

    /// Like [`run`](Self::run), but asks `diagnose` about each error first. If it returns `None`, the
    /// error's source chain decides.
    pub async fn run_with<T, E, F>(
        &self,
        repeat: Repeat,
        diagnose: impl Fn(&E) -> Option<Diagnosis>,
        operation: impl FnMut() -> F,
    ) -> Result<Ran<T>, RunError<E>>
    where
        F: Future<Output = Result<T, E>>,
        E: StdError + 'static,
    {
        let (operation, latest) = (Mutex::new(operation), Mutex::new(None));
        let (diagnose, latest) = (&diagnose, &latest);
        let no_redirects = self.settings().values.assume_no_redirects;
        let evidence = Evidence { no_redirects, ..Evidence::default() };
        let attempt = || {
            *lock(latest) = None;
            let running = lock(&operation)();
            async move {
                let result = running.await;
                let reply = match &result {
                    Ok(_) => Ok(Response::default()),
                    Err(error) => diagnose(error)
                        .unwrap_or_else(|| Diagnosis::of(error, evidence))
                        .into_ending(error, repeat == Repeat::Unsafe, evidence),
                };
                *lock(latest) = Some(result);
                reply
            }
        };
        let mut request = Request::new(String::new());
        request.extensions_mut().insert(repeat);
        // So that a gRPC status is read as one.
        request.extensions_mut().insert(GrpcCall);
        let ending = self.clone().service(Attempt(&attempt)).request(request).await;
        let attempts = ending.as_ref().map_or_else(Error::attempts, |response| {
            *response.extensions().get().expect("every response has it")
        });
        match lock(latest).take() {
            Some(Ok(value)) => Ok(Ran { value, attempts }),
            Some(Err(error)) => Err(RunError::Failed(error, attempts)),
            None => {
                Err(RunError::Stopped(ending.expect_err("a response comes only with a result")))
            }
        }
    }
}

#[derive(Clone)]
struct Attempt<A>(A);

impl<A: Fn() -> F, F: Future<Output = Result<Response<String>, Judged>>>
    Service<Request<ReplayBody>> for Attempt<A>
{
    type Response = Response<String>;
    type Error = Judged;
    type Future = F;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Judged>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<ReplayBody>) -> F {
        self.0()
    }
}
