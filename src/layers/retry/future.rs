//! The retry loop: admission, readiness, attempt, backoff, and round again.

use super::attempt::{Attempt, Attempted};
use super::call::Call;
use super::{Ending, judge};
use crate::core::alarm::{self, Alarm};
use crate::core::attempts::StopReason;
use crate::core::deadline::Deadline;
use crate::core::error::{Error, ErrorKind};
use crate::layers::observe;
use crate::layers::policy::{Budget, RetryPolicy};
use crate::limits::throttle::{Admission, Report};
use crate::protocol::body::ReplayBody;
use crate::protocol::transport;
use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use std::fmt;
use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::time::Instant;
use tower::{BoxError, Service};

/// The most that is kept of a failed response between attempts.
const KEEP_LIMIT: usize = 256 * 1024;

pin_project! {
    /// The future of [`Retry`](crate::Retry) and [`Backstop`](crate::Backstop).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, F, B> {
        #[pin]
        state: State<F, B>,
        #[pin]
        alarm: Alarm,
        // Dropped when the call ends, so that a finished future holds nothing.
        retrying: Option<Retrying<S, B>>,
    }
}

pin_project! {
    #[project = StateProj]
    enum State<F, B> {
        Start,
        Admit { admission: Admission },
        Ready,
        Attempt { #[pin] attempt: Attempt<F, B> },
        Backoff { until: Instant, report: Option<Report> },
    }
}

struct Retrying<S, B> {
    service: S,
    call: Call,
    /// The latest failure, which is returned if no other attempt happens.
    last: Option<Box<Ending<B>>>,
}

impl<S, F, B> Retrying<S, B>
where
    S: Service<Request<ReplayBody>, Response = Response<B>, Error: Into<BoxError>, Future = F>
        + Clone,
    F: Future<Output = Result<Response<B>, S::Error>>,
    B: Body<Error: Into<BoxError>>,
{
    #[inline]
    fn poll_loop(
        &mut self,
        mut state: Pin<&mut State<F, B>>,
        cx: &mut Context<'_>,
    ) -> Poll<Ending<B>> {
        loop {
            let next = match state.as_mut().project() {
                StateProj::Start => self.admit(),
                StateProj::Admit { admission } => {
                    self.call.ticket = ready!(admission.as_mut().poll(cx));
                    if self.call.ticket.is_none() {
                        return Poll::Ready(self.give_up(StopReason::Deadline));
                    }
                    State::Ready
                }
                StateProj::Ready => {
                    let now = Instant::now();
                    if self.call.is_expired(now) {
                        return Poll::Ready(self.give_up(StopReason::Deadline));
                    }
                    // A service that fails to get ready may not be used again.
                    if let Err(error) = ready!(self.service.poll_ready(cx)) {
                        let error = transport::not_ready(error.into());
                        return Poll::Ready(self.last_or(error, StopReason::NotTransient));
                    }
                    self.last = None;
                    let send = |request| self.service.call(request);
                    State::Attempt { attempt: Attempt::send(&mut self.call, now, send) }
                }
                StateProj::Attempt { attempt } => {
                    match self.review(ready!(attempt.poll(cx, &self.call))) {
                        ControlFlow::Continue(backoff) => backoff,
                        ControlFlow::Break(ending) => return Poll::Ready(ending),
                    }
                }
                StateProj::Backoff { until, report } => {
                    report.take_if(|report| report.as_mut().poll(cx).is_ready());
                    ready!(alarm::poll_until(*until));
                    let now = Instant::now();
                    match self.call.ask_quota(now) {
                        Ok(None) => self.admit(),
                        Ok(Some(delay)) => backoff(now, delay, None),
                        Err(stop) => return Poll::Ready(self.give_up(stop)),
                    }
                }
            };
            state.set(next);
        }
    }

    #[inline]
    fn admit(&mut self) -> State<F, B> {
        let Some(admission) = self.call.admission() else { return State::Ready };
        // An instance that has been readied may hold a permit, which must not wait in the queue.
        self.service = self.service.clone();
        State::Admit { admission }
    }

    /// Ends the call with this attempt, or keeps its outcome and backs off.
    #[inline]
    fn review(
        &mut self,
        (mut ending, failure): Attempted<B>,
    ) -> ControlFlow<Ending<B>, State<F, B>> {
        let (call, now) = (&mut self.call, Instant::now());
        let failure = judge::ask_predicate(call, &ending, failure);
        let report = call.report(failure, now);
        let delay = match call.decide(&ending, failure, now) {
            Ok(delay) => delay,
            Err(stop) => {
                call.finish(&mut ending, stop, now);
                return ControlFlow::Break(ending);
            }
        };
        match ending {
            // The response may yet be returned, and its server may still want the upload.
            Ok(_) => call.request.body.pause(),
            Err(_) => call.request.body.revoke(),
        }
        self.last = Some(Box::new(ending));
        ControlFlow::Continue(backoff(now, delay, report))
    }

    /// Ends the call, because its deadline has passed.
    fn expire(&mut self, state: Pin<&mut State<F, B>>) -> Ending<B> {
        if let StateProj::Attempt { attempt } = state.project()
            && let ControlFlow::Break(ending) = self.review(attempt.expire(&self.call))
        {
            return ending;
        }
        self.give_up(StopReason::Deadline)
    }

    fn give_up(&mut self, stop: StopReason) -> Ending<B> {
        self.last_or(Error::new(ErrorKind::DeadlineExceeded), stop)
    }

    fn last_or(&mut self, error: Error, stop: StopReason) -> Ending<B> {
        let mut ending = self.last.take().map_or(Err(error), |last| *last);
        self.call.finish(&mut ending, stop, Instant::now());
        ending
    }
}

fn backoff<F, B>(now: Instant, delay: Duration, report: Option<Report>) -> State<F, B> {
    observe::paused(delay);
    State::Backoff { until: now + delay, report }
}

impl<S, F, B> Future for ResponseFuture<S, F, B>
where
    S: Service<Request<ReplayBody>, Response = Response<B>, Error: Into<BoxError>, Future = F>
        + Clone,
    F: Future<Output = Result<Response<B>, S::Error>>,
    B: Body<Error: Into<BoxError>>,
{
    type Output = Ending<B>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Ending<B>> {
        let mut this = self.project();
        let retrying = this.retrying.as_mut().expect("polled after completion");
        if matches!(*this.state, State::Start) {
            // The future may have been made outside the scope that polls it.
            retrying.call.deadline =
                Deadline::earliest(retrying.call.deadline, Deadline::current());
        }
        let deadline = retrying.call.head_deadline();
        let poll =
            this.alarm.poll_within(cx, deadline, |cx| retrying.poll_loop(this.state.as_mut(), cx));
        if poll.is_pending() {
            retrying.call.start();
            // Reading the failed response lets its connection be reused.
            if let Some(Ok(response)) = retrying.last.as_deref_mut() {
                response.body_mut().read_ahead().drain(cx, KEEP_LIMIT);
            }
        }
        let ending = ready!(poll).unwrap_or_else(|| retrying.expire(this.state.as_mut()));
        this.state.set(State::Start);
        *this.retrying = None;
        Poll::Ready(ending)
    }
}

impl<S, F, B> ResponseFuture<S, F, B> {
    #[inline]
    pub(crate) fn new<Q>(
        service: S,
        policy: &RetryPolicy,
        budget: Budget,
        request: Request<Q>,
    ) -> Self
    where
        Q: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let retrying =
            Some(Retrying { service, call: Call::new(policy, budget, request), last: None });
        Self { state: State::Start, alarm: Alarm::default(), retrying }
    }
}

impl<S, F, B> fmt::Debug for ResponseFuture<S, F, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
