//! The retry loop: pause, admission, readiness, attempt. It waits and calls; `decide` decides.

use super::Ending;
use super::attempt::Attempt;
use super::call::Call;
use crate::core::alarm::Alarm;
use crate::core::attempts::StopReason;
use crate::core::error::{Error, ErrorKind};
use crate::layers::observe;
use crate::layers::policy::RetryPolicy;
use crate::limits::throttle::{Admission, Report};
use crate::protocol::body::{KEEP_LIMIT, ReplayBody};
use crate::protocol::transport;
use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use pin_project_lite::pin_project;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::time::Instant;
use tower::{BoxError, Service};
use tracing::Span;

pin_project! {
    /// The future of [`Retry`](crate::Retry) and [`Backstop`](crate::Backstop).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, F, B> {
        #[pin]
        state: State<F, B>,
        #[pin]
        alarm: Alarm,
        // Dropped when the call ends, so that a finished future holds nothing.
        live: Option<Live<S, B>>,
    }
}

struct Live<S, B> {
    service: S,
    call: Call,
    /// The failure before this pause, kept in case no other attempt happens.
    last: Option<Box<Ending<B>>>,
}

pin_project! {
    #[project = StateProj]
    enum State<F, B> {
        Start,
        Pause { until: Instant, report: Option<Report> },
        Admit { admission: Admission },
        Ready,
        Attempt { #[pin] attempt: Attempt<F, B>, span: Span },
    }
}

impl<S, F, B> ResponseFuture<S, F, B> {
    #[inline]
    pub(super) fn new<Q>(service: S, policy: &RetryPolicy, request: Request<Q>) -> Self
    where
        Q: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let live = Some(Live { service, call: Call::new(policy, request), last: None });
        Self { state: State::Start, alarm: Alarm::default(), live }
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

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Ending<B>> {
        let mut this = self.project();
        let live = this.live.as_mut().expect("polled after completion");
        // The clock is read at most once between two waits.
        let mut clock = None;
        let (mut ending, stop) = loop {
            let mut now = || *clock.get_or_insert_with(Instant::now);
            let next = match this.state.as_mut().project() {
                StateProj::Start => {
                    live.call.start(now());
                    live.admit()
                }
                StateProj::Pause { until, report } => {
                    report.take_if(|report| report.as_mut().poll(cx).is_ready());
                    live.drain(cx);
                    ready!(this.alarm.as_mut().poll_until(cx, *until));
                    match live.call.resume(now()) {
                        Ok(None) => live.admit(),
                        Ok(Some(pause)) => State::pause(now(), pause, None),
                        Err(stop) => break (live.give_up(), stop),
                    }
                }
                StateProj::Admit { admission } => {
                    match ready!(live.within_deadline(cx, this.alarm.as_mut(), |_, cx| {
                        admission.as_mut().poll(cx)
                    })) {
                        Some(Some(ticket)) => live.call.ticket = Some(ticket),
                        _ => break (live.give_up(), StopReason::Deadline),
                    }
                    State::Ready
                }
                StateProj::Ready if live.call.is_expired(now()) => {
                    break (live.give_up(), StopReason::Deadline);
                }
                StateProj::Ready => {
                    match ready!(live.within_deadline(cx, this.alarm.as_mut(), S::poll_ready)) {
                        Some(Ok(())) => {
                            live.last = None;
                            let span = observe::attempt(&live.call.head, live.call.count);
                            let (request, until) = live.call.next_request(now());
                            let future = span.in_scope(|| live.service.call(request));
                            State::Attempt { attempt: Attempt::Head { future, until }, span }
                        }
                        // A service that fails to get ready may not be used again.
                        Some(Err(error)) => {
                            break (
                                live.last_or(transport::not_ready(error.into())),
                                StopReason::NotTransient,
                            );
                        }
                        None => break (live.give_up(), StopReason::Deadline),
                    }
                }
                StateProj::Attempt { attempt, span } => {
                    let attempted =
                        ready!(span.in_scope(|| attempt.poll(cx, this.alarm.as_mut(), &live.call)));
                    let now = *clock.insert(Instant::now());
                    let stop = live.call.review(&attempted, now);
                    let report = live.call.report(now);
                    let ending = attempted.map_err(|(error, _)| error);
                    match stop.map_or_else(|| live.call.pause(now), Err) {
                        Ok(pause) => live.keep(ending, State::pause(now, pause, report)),
                        Err(stop) => break (ending, stop),
                    }
                }
            };
            // This also drops a finished inner future, and with it any permit that it holds.
            this.state.set(next);
        };
        this.state.set(State::Start);
        live.call.finish(&mut ending, stop, clock.unwrap_or_else(Instant::now));
        *this.live = None;
        Poll::Ready(ending)
    }
}

impl<F, B> State<F, B> {
    fn pause(now: Instant, pause: Duration, report: Option<Report>) -> Self {
        observe::paused(pause);
        Self::Pause { until: now + pause, report }
    }
}

impl<S: Clone, B: Body<Error: Into<BoxError>>> Live<S, B> {
    #[inline]
    fn admit<F>(&mut self) -> State<F, B> {
        let Some(admission) = self.call.admission() else { return State::Ready };
        // An instance that has been readied may hold a permit, which must not wait in the queue.
        self.service = self.service.clone();
        State::Admit { admission }
    }

    fn keep<F>(&mut self, ending: Ending<B>, pause: State<F, B>) -> State<F, B> {
        match ending {
            // The response may yet be returned, and its server may still want the upload.
            Ok(_) => self.call.replay.pause(),
            Err(_) => self.call.replay.revoke(),
        }
        self.last = Some(Box::new(ending));
        pause
    }

    /// Reads the failed response while we wait anyway, so that its connection can be reused.
    fn drain(&mut self, cx: &mut Context<'_>) {
        if let Some(Ok(response)) = self.last.as_deref_mut() {
            response.body_mut().hold().drain(cx, KEEP_LIMIT);
        }
    }

    /// Polls `step`, and gives `None` if the deadline comes first.
    #[inline]
    fn within_deadline<T>(
        &mut self,
        cx: &mut Context<'_>,
        alarm: Pin<&mut Alarm>,
        step: impl FnOnce(&mut S, &mut Context<'_>) -> Poll<T>,
    ) -> Poll<Option<T>> {
        if let Poll::Ready(output) = step(&mut self.service, cx) {
            return Poll::Ready(Some(output));
        }
        self.drain(cx);
        self.call
            .head_deadline()
            .map_or(Poll::Pending, |at| alarm.poll_until(cx, at).map(|()| None))
    }

    fn give_up(&mut self) -> Ending<B> {
        self.last_or(Error::new(ErrorKind::DeadlineExceeded))
    }

    fn last_or(&mut self, error: Error) -> Ending<B> {
        self.last.take().map_or(Err(error), |last| *last)
    }
}

impl<S, F, B> fmt::Debug for ResponseFuture<S, F, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
