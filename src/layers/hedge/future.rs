use super::history::History;
use crate::core::{alarm::Alarm, sync::lock};
use crate::layers::gate::{FromHedge, HedgeGate, Hedging};
use crate::layers::hedge::HedgeLayer;
use crate::protocol::body::{ERROR_BODY_LIMIT, Replay, ReplayBody};
use crate::protocol::{grpc, observe};
use http::header::CONTENT_LENGTH;
use http::request::Parts;
use http::{Request, Response};
use pin_project_lite::pin_project;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use tokio::time::Instant;
use tower::Service;

pin_project! {
    /// The future returned by [`Hedge`](crate::Hedge).
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<S, F, T> {
        #[pin]
        first: Option<F>,
        #[pin]
        second: Option<F>,
        #[pin]
        alarm: Alarm,
        // `None` for a request that is not a read.
        plan: Option<Box<Plan<S>>>,
        // A bad answer, kept while the other copy may still bring a good one.
        failure: Option<Box<T>>,
    }
}

pub(super) struct Plan<S> {
    /// Who sends the second copy, its head, and when. `None` once it is sent or called off.
    copy: Option<(S, Parts, Instant)>,
    layer: HedgeLayer,
    replay: Replay,
    history: Arc<Mutex<History>>,
    started: Instant,
    /// The copy's body once it is due, and its admission if a retry layer above has a gate.
    due: Option<(ReplayBody, Option<Hedging>)>,
    /// Whether the copy went to another endpoint.
    is_elsewhere: bool,
}

impl<S> Plan<S> {
    pub(super) fn new(
        service: S,
        layer: HedgeLayer,
        head: Parts,
        replay: Replay,
        history: Arc<Mutex<History>>,
    ) -> Box<Self> {
        let started = Instant::now();
        let copy = lock(&history).begin().map(|threshold| (service, head, started + threshold));
        if copy.is_none() {
            replay.stop_recording();
        }
        Box::new(Self { copy, layer, replay, history, started, due: None, is_elsewhere: false })
    }

    /// Sends the second copy once it is due, if the inner service, the allowance and the gate let it.
    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        mut alarm: Pin<&mut Alarm>,
    ) -> Poll<Option<S::Future>>
    where
        S: Service<Request<ReplayBody>>,
    {
        let Some((service, head, due)) = &mut self.copy else { return Poll::Ready(None) };
        if self.due.is_none() {
            ready!(alarm.as_mut().poll_until(cx, *due));
            let is_ready = ready!(service.poll_ready(cx)).is_ok();
            let body = self.replay.snapshot().filter(|_| {
                is_ready
                    && self.layer.is_read(head, &self.replay)
                    && lock(&self.history).try_spend()
            });
            let gate = head.extensions.get::<Arc<HedgeGate>>();
            self.due = body.map(|body| (body, gate.map(|gate| gate.choose(head))));
        }
        let is_admitted = match &self.due {
            Some((_, Some(hedging))) => {
                ready!(alarm.poll_within(cx, None, |cx| hedging.poll_admit(cx))) == Some(true)
            }
            due => due.is_some(),
        };
        let copy = self.copy.take().zip(self.due.take()).filter(|_| is_admitted);
        Poll::Ready(copy.and_then(|((mut service, head, _), (body, hedging))| {
            self.is_elsewhere = hedging.as_ref().is_some_and(Hedging::is_elsewhere);
            let request = match hedging {
                Some(hedging) => hedging.send(head, body).ok()?,
                None => Request::from_parts(head, body),
            };
            observe::hedge(request.uri());
            Some(service.call(request))
        }))
    }
}

impl<S, F, T> ResponseFuture<S, F, T> {
    pub(super) fn new(first: F, plan: Option<Box<Plan<S>>>) -> Self {
        Self { first: Some(first), second: None, alarm: Alarm::default(), plan, failure: None }
    }
}

impl<S, F, R, E> Future for ResponseFuture<S, F, Result<Response<R>, E>>
where
    S: Service<Request<ReplayBody>, Future = F>,
    F: Future<Output = Result<Response<R>, E>>,
{
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        let answer = loop {
            let first = finished(this.first.as_mut(), cx);
            let is_from_copy = first.is_none();
            let is_from_elsewhere =
                is_from_copy && this.plan.as_ref().is_some_and(|plan| plan.is_elsewhere);
            let Some(mut answer) = first.or_else(|| finished(this.second.as_mut(), cx)) else {
                let Some(plan) = this.plan else { return Poll::Pending };
                let Some(second) = ready!(plan.poll_send(cx, this.alarm.as_mut())) else {
                    return Poll::Pending;
                };
                this.second.set(Some(second));
                continue;
            };
            if let (true, Ok(response)) = (is_from_copy, &mut answer) {
                response.extensions_mut().insert(FromHedge);
            }
            // Another endpoint may turn down what the first would have served.
            if answer.as_ref().is_ok_and(|response| {
                is_good(response) && (!is_from_elsewhere || response.status().is_success())
            }) {
                if let Some(plan) = this.plan {
                    lock(&plan.history).record(plan.started.elapsed());
                }
                break answer;
            }
            // Of two bad answers, a response says more than an error.
            let answer = match this.failure.take() {
                Some(earlier) if answer.is_err() || is_from_elsewhere => *earlier,
                _ => answer,
            };
            if this.first.is_none() && this.second.is_none() {
                break answer;
            }
            *this.failure = (!is_from_elsewhere && answer.as_ref().map_or(true, is_short))
                .then(|| Box::new(answer));
        };
        if let (Some(mut plan), Ok(_)) = (this.plan.take(), &answer) {
            plan.replay.release();
        }
        this.first.set(None);
        this.second.set(None);
        *this.failure = None;
        Poll::Ready(answer)
    }
}

/// Polls a copy that is in flight, and drops it once it has answered.
fn finished<F: Future>(mut copy: Pin<&mut Option<F>>, cx: &mut Context<'_>) -> Option<F::Output> {
    let Poll::Ready(answer) = copy.as_mut().as_pin_mut()?.poll(cx) else { return None };
    copy.set(None);
    Some(answer)
}

/// Whether a response can wait unread. A long one would fill an HTTP/2 connection's window.
fn is_short<R>(response: &Response<R>) -> bool {
    let length = response.headers().get(CONTENT_LENGTH);
    length.and_then(|length| length.to_str().ok()?.parse().ok()) <= Some(ERROR_BODY_LIMIT)
}

fn is_good<R>(response: &Response<R>) -> bool {
    !matches!(response.status().as_u16(), 408 | 429 | 500..)
        && grpc::failure_code(response.headers()).is_none()
}

crate::core::opaque_debug!(ResponseFuture<S, F, T>);
