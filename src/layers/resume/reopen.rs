//! Asking for the rest of a download.

use super::download::{Download, Mismatch};
use crate::core::backoff::Backoff;
use crate::core::deadline::Deadline;
use crate::core::error::{Error, ErrorKind};
use crate::core::time::earlier;
use crate::layers::observe;
use crate::protocol::body::ReplayBody;
use crate::protocol::{classify, hint, redirect, transport};
use http::request::Parts;
use http::{Request, Response};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::time::{Duration, SystemTime};
use tokio::time::{Instant, sleep, timeout_at};
use tower::{BoxError, Service};

/// Resumes in a row that may bring no byte.
const MAX_FRUITLESS: u32 = 5;
const BACKOFF: Backoff = Backoff { initial: Duration::from_millis(250), ..Backoff::DEFAULT };
const MAX_HINT: Duration = Duration::from_secs(60);

/// A download between two of its responses.
#[derive(Clone)]
pub(super) struct Progress {
    pub(super) download: Download,
    /// Resumes since the last byte.
    pub(super) fruitless: u32,
}

pub(super) type Reopening<B> = Pin<Box<dyn Future<Output = Result<(B, Progress), Error>> + Send>>;
/// Continues a download that the given error has cut, or gives the error that ends it.
pub(super) type Reopen<B> = Box<dyn FnMut(Progress, Error) -> Reopening<B> + Send>;

/// The way to reopen a request, given the deadline that its first response shows.
pub(super) type Opener<B> = Box<dyn FnOnce(Option<Instant>) -> Reopen<B> + Send>;

pub(super) fn opener<S, B>(service: S, mut head: Parts) -> Opener<B>
where
    S: Service<Request<ReplayBody>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: 'static,
{
    let inherited = Deadline::inherited(&head.extensions).and_then(|deadline| deadline.body);
    Box::new(move |shown| {
        // A deadline that ends at the head has been met, and says nothing of the body.
        head.extensions.remove::<Deadline>();
        let deadline = earlier(inherited, shown);
        if let Some(deadline) = deadline {
            head.extensions.insert(Deadline::at(deadline));
        }
        Box::new(move |progress, cut| {
            let reopening = reopen(service.clone(), head.clone(), deadline, progress, cut);
            Box::pin(async move {
                let Some(deadline) = deadline else { return reopening.await };
                let late = |_| Err(Error::new(ErrorKind::DeadlineExceeded));
                timeout_at(deadline, reopening).await.unwrap_or_else(late)
            })
        })
    })
}

async fn reopen<S, B>(
    mut service: S,
    mut head: Parts,
    deadline: Option<Instant>,
    mut progress: Progress,
    cut: Error,
) -> Result<(B, Progress), Error>
where
    S: Service<Request<ReplayBody>, Response = Response<B>, Error: Into<BoxError>>,
{
    progress.download.ask(&mut head.headers);
    let mut hint = None;
    while progress.fruitless < MAX_FRUITLESS && hint <= Some(MAX_HINT) {
        let pause =
            hint.take().unwrap_or_else(|| BACKOFF.pause(progress.fruitless, fastrand::f64()));
        if deadline.is_some_and(|deadline| Instant::now() + pause >= deadline) {
            break;
        }
        sleep(pause).await;
        progress.fruitless += 1;
        observe::resume(&head, progress.download.offset);
        if poll_fn(|cx| service.poll_ready(cx)).await.is_err() {
            break;
        }
        let request = Request::from_parts(head.clone(), ReplayBody::default());
        let mut hop = None;
        let mut call = pin!(redirect::scope(&mut hop, || service.call(request)));
        let result = poll_fn(|cx| redirect::scope(&mut hop, || call.as_mut().poll(cx))).await;
        match result {
            Ok(response) if classify::is_passing(response.status()) => {
                hint = hint::from_headers(response.headers(), SystemTime::now());
            }
            Ok(response) => {
                return match progress.download.accept(response.status(), response.headers()) {
                    Ok(()) => Ok((response.into_body(), progress)),
                    Err(Mismatch::Changed) => Err(Error::new(ErrorKind::ResourceChanged)),
                    Err(Mismatch::Unusable) => Err(cut.detail("the server did not send the rest")),
                };
            }
            Err(error) => {
                let (error, judgement) = transport::judge(error.into(), Default::default());
                if !judgement.transient || error.kind() == ErrorKind::DeadlineExceeded {
                    return Err(error);
                }
            }
        }
    }
    Err(cut)
}
