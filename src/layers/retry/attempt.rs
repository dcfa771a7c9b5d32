//! One try: its timeout, the look at an error body, and buffering.

use super::call::Call;
use super::decide::Attempted;
use crate::core::alarm::Alarm;
use crate::core::attempts::Cause;
use crate::core::error::{Error, ErrorKind};
use crate::core::time::{earlier, expiry};
use crate::protocol::body::{
    FirstValue, HOLD_LIMIT, Progress, ResponseBody, Unbuffered, is_stream, may_be_json,
};
use crate::protocol::classify::{Judgement, Reach};
use crate::protocol::{grpc, transport};
use http::Response;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http_body::Body;
use pin_project_lite::pin_project;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::time::Instant;
use tower::BoxError;

/// How long an error body is waited for before the status decides.
const LOOK_TIME: Duration = Duration::from_secs(1);

pin_project! {
    #[project = AttemptProj]
    pub(super) enum Attempt<F, B> {
        Head { #[pin] future: F, until: Option<Instant> },
        Look { response: Option<Box<Response<ResponseBody<B>>>>, until: Instant },
        Buffer { response: Option<Box<Response<ResponseBody<B>>>>, idle_until: Option<Instant>, json: Option<FirstValue> },
    }
}

impl<F, B, E> Attempt<F, B>
where
    F: Future<Output = Result<Response<B>, E>>,
    E: Into<BoxError>,
    B: Body<Error: Into<BoxError>>,
{
    #[inline]
    pub(super) fn poll(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        mut alarm: Pin<&mut Alarm>,
        call: &Call,
    ) -> Poll<Attempted<B>> {
        if let AttemptProj::Head { future, until } = self.as_mut().project() {
            let Poll::Ready(result) = future.poll(cx) else {
                return poll_timeout(cx, alarm, call, until).map(Err);
            };
            if call.grpc
                && result.as_ref().map_or(true, |response| grpc::is_timeout(response.headers()))
                && let Some(timeout) = timed_out(call, until, Instant::now())
            {
                // The channel or the server was quicker to act on our own `grpc-timeout`.
                return Poll::Ready(Err(timeout));
            }
            let response = result.map_err(|error| failed(call, error.into()))?;
            let (look, buffer) = (should_look(call, &response), should_buffer(call, &response));
            let response = response.map(ResponseBody::new);
            if look {
                call.replay.pause();
                let until = Instant::now() + LOOK_TIME;
                self.set(Self::Look { response: Some(Box::new(response)), until });
            } else if buffer {
                let json = (!has_length(&response)).then(FirstValue::default);
                self.set(Self::Buffer {
                    response: Some(Box::new(response)),
                    idle_until: None,
                    json,
                });
            } else {
                return Poll::Ready(Ok(response));
            }
        }

        let response = match self.project() {
            AttemptProj::Look { response: slot @ Some(_), until } => {
                let held = slot.as_mut().expect("matched above").body_mut().hold();
                if held.poll_fill(cx, HOLD_LIMIT).is_pending() {
                    let until =
                        call.head_deadline().map_or(*until, |deadline| deadline.min(*until));
                    ready!(alarm.as_mut().poll_until(cx, until));
                }
                slot
            }
            AttemptProj::Buffer { response: slot @ Some(_), idle_until, json } => {
                let response = slot.as_mut().expect("matched above");
                ready!(poll_buffer(cx, alarm, call, response, idle_until, json)).map_err(
                    |error| doubtful(error.after(Some(Cause::Status(response.status())))),
                )?;
                slot
            }
            _ => panic!("polled after completion"),
        };
        Poll::Ready(Ok(*response.take().expect("matched above")))
    }
}

#[inline]
fn should_look<B>(call: &Call, response: &Response<B>) -> bool {
    let (settings, status) = (&call.settings, response.status());
    settings.read_error_bodies
        && status.as_u16() >= 400
        && (settings.statuses.contains(status) || settings.predicate.is_some())
}

#[inline]
fn should_buffer<B: Body>(call: &Call, response: &Response<B>) -> bool {
    let (limit, headers) = (call.settings.buffer_limit, response.headers());
    limit > 0
        && response.status().is_success()
        && !response.body().is_end_stream()
        && response.body().size_hint().lower() <= limit as u64
        && !is_stream(headers.get(CONTENT_TYPE))
        && (has_length(response)
            || (may_be_json(headers.get(CONTENT_TYPE)) && !headers.contains_key(CONTENT_ENCODING)))
        && !call.is_upgrade(response)
        && !call
            .head
            .extensions
            .get()
            .is_some_and(|Unbuffered(test)| test(response.status(), headers))
}

fn has_length<B: Body>(response: &Response<B>) -> bool {
    response.body().size_hint().exact().is_some() || response.headers().contains_key(CONTENT_LENGTH)
}

/// Ready when the wait for the response head is over.
#[inline]
fn poll_timeout(
    cx: &mut Context<'_>,
    mut alarm: Pin<&mut Alarm>,
    call: &Call,
    until: &mut Option<Instant>,
) -> Poll<(Error, Judgement)> {
    while let Some(at) = earlier(*until, call.head_deadline()) {
        ready!(alarm.as_mut().poll_until(cx, at));
        if let Some(timeout) = timed_out(call, until, at) {
            return Poll::Ready(timeout);
        }
    }
    Poll::Pending
}

/// The limit that has run out by `now`, after moving `until` for any progress of the upload.
fn timed_out(call: &Call, until: &mut Option<Instant>, now: Instant) -> Option<(Error, Judgement)> {
    if let Some(progress) = call.progress.as_ref().and_then(Progress::advanced) {
        *until = expiry(progress, call.attempt_timeout());
    }
    let kind = match *until {
        _ if call.is_expired(now) => ErrorKind::DeadlineExceeded,
        Some(until) if now >= until => ErrorKind::AttemptTimeout,
        _ => return None,
    };
    Some(doubtful(Error::new(kind).after(call.judgement.cause)))
}

/// Ready when the body is whole, is over the limit, or is left to stream on.
fn poll_buffer<B: Body<Error: Into<BoxError>>>(
    cx: &mut Context<'_>,
    alarm: Pin<&mut Alarm>,
    call: &Call,
    response: &mut Response<ResponseBody<B>>,
    idle_until: &mut Option<Instant>,
    json: &mut Option<FirstValue>,
) -> Poll<Result<(), Error>> {
    let mut held = response.body_mut().hold();
    let before = held.progress();
    if held.as_mut().poll_fill(cx, call.settings.buffer_limit).is_ready() && !held.has_failed() {
        return Poll::Ready(Ok(()));
    }
    if json.as_mut().is_some_and(|json| !json.is_incomplete(held.data())) {
        if held.data().trim_ascii_end().ends_with(b"}") {
            held.settle();
        }
        return Poll::Ready(Ok(()));
    }
    if call.asks_for_stream() {
        return Poll::Ready(Ok(()));
    }
    if let Some(error) = held.as_mut().take_error() {
        return Poll::Ready(Err(Error::of_body(error)));
    }
    if idle_until.is_none() || held.progress() != before {
        *idle_until = expiry(Instant::now(), call.settings.idle_timeout());
    }
    let Some(at) = earlier(*idle_until, call.head_deadline()) else { return Poll::Pending };
    ready!(alarm.poll_until(cx, at));
    Poll::Ready(if !call.is_expired(at) {
        Err(Error::new(ErrorKind::IdleTimeout))
    } else if call.body_deadline(response.headers()) == Some(at) {
        Err(Error::new(ErrorKind::DeadlineExceeded))
    } else {
        // The budget ends at the head, which came in time.
        Ok(())
    })
}

fn failed(call: &Call, source: BoxError) -> (Error, Judgement) {
    let evidence = transport::Evidence {
        no_redirects: call.settings.assume_no_redirects
            || call.head.extensions.get::<crate::protocol::connection::OwnTransport>().is_some(),
        body_read: call.progress.as_ref().is_some_and(Progress::was_read),
    };
    let (error, judgement) = transport::judge(source, evidence);
    let Some(own) = call.replay.error() else { return (error, judgement) };
    // The transport's error only echoes the body's, but may hold the account of a layer beneath.
    let judgement = Judgement::failure(Cause::Error(own.kind()), false, Reach::MayHaveRun);
    (own.with_attempts(error.attempts()), judgement)
}

fn doubtful(error: Error) -> (Error, Judgement) {
    // A body's error carries the account of its head, which this attempt has already been given.
    let error = error.with_attempts(Error::UNCOUNTED);
    let judgement = Judgement::failure(Cause::Error(error.kind()), true, Reach::MayHaveRun);
    (error, judgement)
}
