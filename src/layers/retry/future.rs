//! The retry loop: admission, readiness, attempt, and round again.

use super::attempt::Attempt;
use super::call::Call;
use super::{Ending, judge};
use crate::core::alarm::Alarm;
use crate::core::{attempts::StopReason, deadline::Deadline, failure::Failure, schedule::Schedule};
use crate::layers::policy::{Budget, RetryPolicy};
use crate::limits::permit::watched;
use crate::protocol::{body::ReplayBody, transport};
use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tower::{BoxError, Service};

/// The most that is kept of a failed response between attempts.
const KEEP_LIMIT: usize = 256 * 1024;

pin_project! {
    /// The future returned by [`Retry`](crate::Retry) and [`Backstop`](crate::Backstop).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, F, B> {
        #[pin]
        state: State<F>,
        #[pin]
        alarm: Alarm,
        // Dropped when the call ends, so that a finished future holds nothing.
        retrying: Option<Retrying<S, B>>,
    }
}

pin_project! {
    #[project = StateProj]
    enum State<F> {
        // The body is read first. The wait for it lasts no longer than an attempt would.
        Read { length: usize, earlier: Option<Schedule> },
        Admit,
        Ready,
        Attempt { #[pin] attempt: Attempt<F> },
    }
}

struct Retrying<S, B> {
    service: S,
    call: Call,
    /// Of the latest attempt. It is returned if no other attempt happens.
    outcome: Option<Ending<B>>,
    /// Of the latest attempt at home, while others are tried. It is returned if they reject the call.
    at_home: Option<Box<Ending<B>>>,
}

impl<S, F, B> Retrying<S, B>
where
    S: Service<Request<ReplayBody>, Response = Response<B>, Error: Into<BoxError>, Future = F>
        + Clone,
    F: Future<Output = Result<Response<B>, S::Error>>,
    B: Body<Error: Into<BoxError>>,
{
    /// Ready with the reason to stop.
    #[inline]
    fn poll_loop(
        &mut self,
        mut state: Pin<&mut State<F>>,
        cx: &mut Context<'_>,
    ) -> Poll<StopReason> {
        loop {
            let next = match state.as_mut().project() {
                StateProj::Read { length, earlier } => {
                    ready!(self.call.poll_read(*length, cx));
                    self.call.open_gate(*earlier);
                    Ok(State::Admit)
                }
                StateProj::Admit if self.call.gate.is_open() => Ok(State::Ready),
                StateProj::Admit => match self.call.poll_admit(cx) {
                    Poll::Ready(admitted) => admitted.map(|()| State::Ready),
                    Poll::Pending => {
                        // An instance that has been readied may hold a permit, which must not wait with us.
                        self.service = self.service.clone();
                        return Poll::Pending;
                    }
                },
                StateProj::Ready if self.call.is_out_of_time() => Err(StopReason::Deadline),
                StateProj::Ready => {
                    let permit = self.call.gate.permit();
                    match ready!(watched(permit, cx, |cx| self.service.poll_ready(cx))) {
                        Ok(()) if !self.call.confirm() => Ok(State::Admit),
                        Ok(()) => self.send(),
                        // A service that fails to get ready may not be used again.
                        Err(error) => {
                            self.outcome.get_or_insert(Err(transport::not_ready(error.into())));
                            Err(StopReason::NotTransient)
                        }
                    }
                }
                StateProj::Attempt { attempt } => {
                    let failure = ready!(attempt.poll(cx, &self.call, &mut self.outcome));
                    self.review(failure).map(|()| State::Admit)
                }
            };
            match next {
                Ok(next) => state.set(next),
                Err(stop) => return Poll::Ready(stop),
            }
        }
    }

    #[inline]
    fn send(&mut self) -> Result<State<F>, StopReason> {
        match (self.call.gate.is_home(), self.outcome.take()) {
            ((_, true), _) => self.at_home = None,
            ((true, false), outcome) => self.at_home = outcome.map(Box::new),
            ((false, false), _) => {}
        }
        match Attempt::send(&mut self.call, |request| self.service.call(request)) {
            Ok(attempt) => Ok(State::Attempt { attempt }),
            Err(withheld) => {
                let (error, failure) = transport::judge(withheld.into(), Default::default());
                self.outcome = Some(Err(error));
                self.review(Some(failure)).map(|()| State::Admit)
            }
        }
    }

    /// Reports how an attempt ended, and gives the reason to stop if no other follows.
    #[inline]
    fn review(&mut self, failure: Option<Failure>) -> Result<(), StopReason> {
        let (call, outcome) =
            (&mut self.call, self.outcome.as_ref().expect("an attempt has ended"));
        call.read_clock();
        let failure = judge::amend(call, outcome, failure);
        call.end_attempt(outcome, failure)?;
        match outcome {
            // The response may yet be returned, and its server may still want the upload.
            Ok(_) => call.request.body.pause(),
            Err(_) => call.request.body.revoke(),
        }
        Ok(())
    }

    /// Stops, because the deadline has passed.
    fn expire(&mut self, state: Pin<&mut State<F>>) -> StopReason {
        let StateProj::Attempt { attempt } = state.project() else { return StopReason::Deadline };
        let failure = attempt.expire(&self.call, &mut self.outcome);
        self.review(failure).err().unwrap_or(StopReason::Deadline)
    }
}

impl<S, F, B> Future for ResponseFuture<S, F, B>
where
    S: Service<Request<ReplayBody>, Response = Response<B>, Error: Into<BoxError>, Future = F>
        + Clone,
    F: Future<Output = Result<Response<B>, S::Error>>,
    B: Body<Error: Into<BoxError>>,
{
    type Output = Ending<B>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Ending<B>> {
        let mut this = self.project();
        let retrying = this.retrying.as_mut().expect("polled after completion");
        if matches!(*this.state, State::Read { .. } | State::Admit) && retrying.call.sent == 0 {
            // The future may have been made outside the scope that polls it.
            retrying.call.deadline =
                Deadline::earliest(retrying.call.deadline, Deadline::current());
        }
        let deadline = retrying.call.head_deadline();
        let poll =
            this.alarm.poll_within(cx, deadline, |cx| retrying.poll_loop(this.state.as_mut(), cx));
        if !matches!(*this.state, State::Attempt { .. }) {
            retrying.call.read_clock();
            // Reading the failed response while we wait lets its connection be reused.
            if let (Poll::Pending, Some(Ok(response))) = (poll, &mut retrying.outcome) {
                response.body_mut().read_ahead().drain(cx, KEEP_LIMIT);
            }
        }
        if let (Poll::Pending, Some(Ok(response))) = (poll, retrying.at_home.as_deref_mut()) {
            response.body_mut().read_ahead().drain(cx, KEEP_LIMIT);
        }
        let stop = ready!(poll).unwrap_or_else(|| retrying.expire(this.state.as_mut()));
        if let Some(at_home) = retrying.at_home.take().filter(|_| retrying.call.gate.return_home())
        {
            retrying.outcome = Some(*at_home);
        }
        let outcome = retrying.outcome.get_or_insert_with(|| Err(retrying.call.gate.error(stop)));
        retrying.call.finish(outcome, stop);
        let outcome = retrying.outcome.take().expect("set above");
        this.state.set(State::Admit);
        *this.retrying = None;
        Poll::Ready(outcome)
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
        let (mut call, earlier) = Call::new(policy, budget, request);
        let state = match call.length_to_read() {
            Some(length) => State::Read { length, earlier },
            None => {
                call.open_gate(earlier);
                State::Admit
            }
        };
        let retrying = Some(Retrying { service, call, outcome: None, at_home: None });
        Self { state, alarm: Alarm::default(), retrying }
    }
}

crate::core::opaque_debug!(ResponseFuture<S, F, B>);
