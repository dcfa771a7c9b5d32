//! Asking for the rest of a download.

use super::download::{Download, Mismatch};
use crate::core::error::{Error, ErrorKind};
use crate::core::failure::{Failure, Reach};
use crate::core::schedule::{Rules, Schedule, Terms};
use crate::core::{alarm, attempts::Cause, backoff::Backoff, deadline::Deadline, time::earlier};
use crate::layers::endpoints::ServedBy;
use crate::protocol::classify::{self, Reply};
use crate::protocol::observe;
use crate::protocol::{body::ReplayBody, redirect, transport};
use http::request::Parts;
use http::{Request, Response};
use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;
use tokio::time::{Instant, sleep};
use tower::{BoxError, Service};

/// The cut, and five resumes in a row that bring no byte.
const RULES: Rules = Rules {
    max_attempts: 6,
    backoff: Backoff { initial: Duration::from_millis(250), ..Backoff::DEFAULT },
    ..Rules::DEFAULT
};

/// A download between two of its responses.
#[derive(Clone)]
pub(super) struct Progress {
    pub(super) download: Download,
    /// Begins again with each byte.
    pub(super) schedule: Schedule,
}

pub(super) type Reopening<B> = Pin<Box<dyn Future<Output = Result<(B, Progress), Error>> + Send>>;
/// Continues a download that the given error has cut, or gives the error that ends it.
pub(super) type Reopen<B> = Box<dyn FnMut(Progress, Error) -> Reopening<B> + Send>;

/// The way to reopen a request, given the deadline and the endpoint that its first response shows.
pub(super) type Opener<B> = Box<dyn FnOnce(Option<Instant>, Option<ServedBy>) -> Reopen<B> + Send>;

pub(super) fn opener<S, B>(service: S, mut head: Parts) -> Opener<B>
where
    S: Service<Request<ReplayBody>, Response = Response<B>, Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + 'static,
    B: 'static,
{
    let inherited = Deadline::inherited(&head.extensions).and_then(|deadline| deadline.body);
    Box::new(move |shown, endpoint| {
        if let Some(endpoint) = endpoint {
            head.extensions.insert(endpoint);
        }
        // A deadline that ends at the head has been met, and says nothing of the body.
        head.extensions.remove::<Deadline>();
        let deadline = earlier(inherited, shown);
        if let Some(deadline) = deadline {
            head.extensions.insert(Deadline::at(deadline));
        }
        Box::new(move |progress, cut| {
            let reopening = reopen(service.clone(), head.clone(), deadline, progress, cut);
            let late = || Err(Error::new(ErrorKind::DeadlineExceeded));
            Box::pin(async move { alarm::within(deadline, reopening).await.unwrap_or_else(late) })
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
    let mut failure = Failure::new(Cause::Error(cut.kind()), true, Reach::MayHaveRun);
    loop {
        let time_left = deadline.map_or(Duration::MAX, |deadline| deadline - Instant::now());
        let terms = Terms { hint: failure.hint, ..Terms::default() };
        let next = progress.schedule.next(&RULES, terms, time_left, fastrand::f64());
        let Ok(delay) = next else { return Err(cut) };
        sleep(delay).await;
        observe::resume(&head.uri, progress.download.offset);
        poll_fn(|cx| service.poll_ready(cx)).await.map_err(|_| cut.clone())?;
        let request = Request::from_parts(head.clone(), ReplayBody::default());
        failure = match redirect::one_call(async { service.call(request).await }).await {
            Ok(response) => match classify::response(
                Reply::head(&response),
                &Default::default(),
                Default::default(),
            ) {
                Some(failure) if failure.transient => failure,
                _ => {
                    return match progress.download.accept(response.status(), response.headers()) {
                        Ok(()) => Ok((response.into_body(), progress)),
                        Err(Mismatch::Changed) => Err(Error::new(ErrorKind::ResourceChanged)),
                        Err(Mismatch::Unusable) => {
                            Err(cut.detail("the server did not send the rest"))
                        }
                    };
                }
            },
            Err(error) => match transport::judge(error, Default::default()) {
                (error, failure)
                    if failure.transient && error.kind() != ErrorKind::DeadlineExceeded =>
                {
                    failure
                }
                (error, _) => return Err(error),
            },
        };
    }
}
