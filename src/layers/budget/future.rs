use crate::core::attempts::{Attempts, StopReason};
use crate::core::error::{Error, ErrorKind};
use crate::core::{alarm::Alarm, deadline::Deadline, time::earlier};
use crate::protocol::observe;
use crate::protocol::origin::Upstream;
use crate::protocol::redirect::{self, Earlier, Hop, Hops};
use crate::protocol::{body::ResponseBody, classify::is_upgrade, transport};
use http::{Extensions, Method, Request, Response, Uri};
use pin_project_lite::pin_project;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::time::Instant;
use tower::{BoxError, Service};

pin_project! {
    /// The future returned by [`TimeoutBudget`](crate::TimeoutBudget).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, B, F> {
        #[pin]
        state: State<S, B, F>,
        #[pin]
        alarm: Alarm,
        method: Method,
        uri: Uri,
        started: Instant,
        deadline: Option<Deadline>,
        // Of the redirects that were followed above this layer, and of those beneath it.
        earlier: Option<Box<Earlier>>,
        hops: Hops,
    }
}

pin_project! {
    #[project = StateProj]
    enum State<S, B, F> {
        Ready { service: S, request: Option<Request<B>> },
        Called { #[pin] future: F },
        Done,
    }
}

impl<S, B, F> ResponseFuture<S, B, F> {
    #[inline]
    pub(super) fn new(
        service: S,
        request: Request<B>,
        started: Instant,
        deadline: Option<Deadline>,
    ) -> Self {
        Self {
            method: request.method().clone(),
            uri: request.uri().clone(),
            earlier: request.extensions().get().copied().map(Box::new),
            state: State::Ready { service, request: Some(request) },
            alarm: Alarm::default(),
            started,
            deadline,
            hops: Hops::default(),
        }
    }
}

impl<S, B, F, R> State<S, B, F>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>, Future = F>,
    F: Future<Output = Result<Response<R>, S::Error>>,
{
    /// Stays pending where the deadline has passed, for the alarm to end the call.
    #[inline]
    fn poll(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        deadline: Option<Deadline>,
    ) -> Poll<F::Output> {
        if let StateProj::Ready { service, request } = self.as_mut().project() {
            if deadline.is_some_and(|deadline| Instant::now() >= deadline.head) {
                return Poll::Pending;
            }
            ready!(service.poll_ready(cx))?;
            let mut request = request.take().expect("sent once");
            deadline.inspect(|deadline| deadline.stamp(request.extensions_mut()));
            let future = service.call(request);
            self.set(Self::Called { future });
        }
        match self.project() {
            StateProj::Called { future } => future.poll(cx),
            _ => panic!("polled after completion"),
        }
    }
}

impl<S, B, F, R> Future for ResponseFuture<S, B, F>
where
    S: Service<Request<B>, Response = Response<R>, Error: Into<BoxError>, Future = F>,
    F: Future<Output = Result<Response<R>, S::Error>>,
{
    type Output = Result<Response<ResponseBody<R>>, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if matches!(*this.state, State::Ready { .. }) {
            // The future may have been made outside the scope that polls it.
            *this.deadline = Deadline::earliest(*this.deadline, Deadline::current());
        }
        let (started, deadline) = (*this.started, *this.deadline);
        let mut outcome = None;
        let call = |cx: &mut Context<'_>| {
            this.state.as_mut().poll(cx, deadline).map(|ended| outcome = Some(ended))
        };
        let head = deadline.map(|deadline| deadline.head);
        ready!(redirect::scope(this.hops, || this.alarm.poll_within(cx, head, call)));
        let sent = matches!(*this.state, State::Called { .. });
        this.state.set(State::Done);

        let (earlier, between_hops) = (this.earlier.take(), this.hops.attempts());
        let was_redirected = earlier.is_some() || this.hops.was_redirected();
        let started = earlier.as_ref().map_or(started, |earlier| earlier.started);
        let own = |stop| {
            let single = Attempts::single(sent, started.elapsed(), stop);
            let count = single.count + earlier.as_ref().map_or(0, |earlier| earlier.attempts.count);
            between_hops.map_or(Attempts { count, ..single }, |hop| Attempts { stop, ..hop })
        };
        let error = match outcome {
            Some(Ok(mut response)) => {
                let attempts = stamp_attempts(&mut response, deadline, was_redirected, own);
                let carried = |_| {
                    let mut carried = Extensions::new();
                    if let Some(deadline) = deadline {
                        carried.insert(deadline);
                    }
                    carried.insert(Earlier { attempts, schedule: Default::default(), started });
                    carried
                };
                // The layer that follows redirects may be above this one.
                if !this.hops.pass_on()
                    && let Some(hop) = Hop::after(this.method, this.uri, &response, carried)
                {
                    redirect::leave(hop);
                }
                let body_deadline =
                    attempts.body_deadline.filter(|_| !is_upgrade(this.method, response.status()));
                let attempts = Attempts { body_deadline, ..attempts };
                let upstream = Upstream::from(std::mem::take(this.uri));
                return Poll::Ready(Ok(
                    response.map(|body| ResponseBody::timed(body, attempts, upstream))
                ));
            }
            Some(Err(error)) => Error::adopt(error.into(), |error| {
                transport::single_attempt(error, this.method, own(StopReason::AttemptsUsedUp))
            }),
            None => {
                observe::budget_exceeded(this.uri, started.elapsed());
                Error::new(ErrorKind::DeadlineExceeded).with_attempts(own(StopReason::Deadline))
            }
        };
        Poll::Ready(Err(if was_redirected { error.after_redirect() } else { error }))
    }
}

/// The response's `Attempts`, which are this layer's `own` unless a layer beneath has set them.
#[inline]
fn stamp_attempts<R>(
    response: &mut Response<R>,
    deadline: Option<Deadline>,
    was_redirected: bool,
    own: impl Fn(StopReason) -> Attempts,
) -> Attempts {
    let body_deadline = deadline.and_then(|deadline| deadline.body);
    if let Some(attempts) = response.extensions_mut().get_mut::<Attempts>() {
        attempts.body_deadline = earlier(attempts.body_deadline, body_deadline);
        attempts.may_have_run |= was_redirected;
        return *attempts;
    }
    let stop = if response.status().as_u16() < 400 {
        StopReason::Success
    } else {
        StopReason::AttemptsUsedUp
    };
    let attempts = Attempts { body_deadline, ..own(stop) };
    response.extensions_mut().insert(attempts);
    attempts
}

impl<S, B, F> fmt::Debug for ResponseFuture<S, B, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").field("deadline", &self.deadline).finish_non_exhaustive()
    }
}
