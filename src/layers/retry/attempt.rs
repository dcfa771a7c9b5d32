//! One attempt: its request, its timeout, and how it failed.

use super::call::Call;
use super::hold::Hold;
use super::{Ending, judge};
use crate::core::attempts::{Cause, PreviousAttempt};
use crate::core::error::{Error, ErrorKind};
use crate::core::failure::{Failure, Reach};
use crate::core::time::{earlier, expiry};
use crate::layers::endpoints::Destination;
use crate::limits::permit::watched;
use crate::protocol::body::{Progress, ReplayBody, ResponseBody};
use crate::protocol::connection::{Connection, OwnTransport};
use crate::protocol::grpc;
use crate::protocol::observe;
use crate::protocol::transport::{self, Withheld};
use http::{HeaderMap, Request, Response, StatusCode};
use http_body::Body;
use pin_project_lite::pin_project;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::time::Instant;
use tower::BoxError;
use tracing::Span;

pin_project! {
    pub(super) struct Attempt<F> {
        // `None` once the response head has come.
        #[pin]
        future: Option<F>,
        hold: Option<Hold>,
        sent: Sent,
        span: Span,
    }
}

/// What is known of the request on its way out.
struct Sent {
    at: Instant,
    timeout: Duration,
    progress: Option<Progress>,
    connection: Option<Connection>,
}

impl<F, B, E> Attempt<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    E: Into<BoxError>,
    B: Body<Error: Into<BoxError>>,
{
    #[inline]
    pub(super) fn send(
        call: &mut Call,
        send: impl FnOnce(Request<ReplayBody>) -> F,
    ) -> Result<Self, Withheld> {
        let mut now = call.now();
        let timeout = call.settings.values.attempt_timeout(|| call.request.asks_for_stream());
        let previous = call.cause.map(|cause| PreviousAttempt { number: call.sent, cause });
        let resends = call.count;
        let mut request = call.begin_attempt()?;
        let span = observe::attempt(request.method(), call.upstream(), resends);
        if call.request.is_grpc || call.settings.values.forward_deadline {
            let timeout = if request.body().is_upload() { Duration::MAX } else { timeout };
            forward_deadline(call, request.headers_mut(), now, timeout);
        }
        if call.request.is_grpc && resends > 0 {
            request.headers_mut().insert(grpc::PREVIOUS_ATTEMPTS, resends.into());
        }
        if let Some(previous) = previous {
            request.extensions_mut().insert(previous);
        }
        if let Some(hook) = &call.settings.hooks.before_attempt {
            let (mut head, body) = request.into_parts();
            hook(call.count, &mut head);
            Destination::enforce(&mut head)?;
            request = Request::from_parts(head, body);
            // gRPC's header already states this attempt's end, which must not come before ours.
            now = if call.request.is_grpc { now } else { Instant::now() };
        }
        let multiplexed = call.settings.shared.versions.may_multiplex();
        let progress =
            (multiplexed || request.body().is_upload()).then(|| request.body_mut().watch());
        let connection = multiplexed.then(|| Connection::watch(&mut request, now)).flatten();
        let future = Some(span.in_scope(|| send(request)));
        Ok(Self { future, hold: None, sent: Sent { at: now, timeout, progress, connection }, span })
    }

    /// Writes the attempt's `outcome`, and gives what the built-in rules say of it.
    #[inline]
    pub(super) fn poll(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        call: &Call,
        outcome: &mut Option<Ending<B>>,
    ) -> Poll<Option<Failure>> {
        let mut this = self.project();
        let (sent, _entered) = (&mut *this.sent, this.span.enter());
        if let Some(future) = this.future.as_mut().as_pin_mut() {
            let Poll::Ready(result) = watched(call.gate.permit(), cx, |cx| future.poll(cx)) else {
                ready!(call.poll_timeout(sent.until()));
                return Poll::Ready(sent.cut_off(
                    call,
                    Error::new(ErrorKind::AttemptTimeout),
                    outcome,
                ));
            };
            this.future.set(None);
            if call.request.is_grpc
                && result.as_ref().map_or(true, |response| grpc::is_timeout(response.headers()))
                && let Some(kind) = sent.timed_out(call, Instant::now())
            {
                // The channel or the server was quicker to act on our own `grpc-timeout`.
                return Poll::Ready(sent.cut_off(call, Error::new(kind), outcome));
            }
            match result {
                Ok(response) => {
                    call.settings.shared.versions.record(Some(response.version()));
                    if let Some(connection) = &mut sent.connection {
                        if response.status() == StatusCode::MISDIRECTED_REQUEST {
                            connection.retire(Cause::Status(response.status()));
                        }
                        connection.answered();
                    }
                    let mut response = response.map(ResponseBody::new);
                    *this.hold = Hold::new(call, &mut response);
                    *outcome = Some(Ok(response));
                }
                Err(source) => {
                    let (error, failure) = sent.failed(call, source.into());
                    *outcome = Some(Err(error));
                    return Poll::Ready(Some(failure));
                }
            }
        }
        let Some(Ok(response)) = outcome else { panic!("polled after completion") };
        if let Some(hold) = this.hold
            && let Err(error) = ready!(hold.poll(cx, call, sent.at, response.body_mut()))
        {
            return Poll::Ready(sent.cut_off(call, error, outcome));
        }
        Poll::Ready(judge::response(call, response))
    }

    /// Ends the attempt, because the call's deadline has passed.
    pub(super) fn expire(&self, call: &Call, outcome: &mut Option<Ending<B>>) -> Option<Failure> {
        if let (Some(hold), Some(Ok(response))) = (&self.hold, &outcome)
            && !hold.fails_at_deadline(call, response.headers())
        {
            // The head came in time.
            return judge::response(call, response);
        }
        self.sent.cut_off(call, Error::new(ErrorKind::DeadlineExceeded), outcome)
    }
}

impl Sent {
    /// When the attempt timeout runs out. Progress of an upload restarts it.
    #[inline]
    fn until(&self) -> Option<Instant> {
        expiry(self.progress.as_ref().and_then(Progress::advanced).unwrap_or(self.at), self.timeout)
    }

    fn timed_out(&self, call: &Call, now: Instant) -> Option<ErrorKind> {
        let attempt = self.until().filter(|&until| now >= until).map(|_| ErrorKind::AttemptTimeout);
        call.is_expired(now).then_some(ErrorKind::DeadlineExceeded).or(attempt)
    }

    /// The attempt ran out of time, or its response body broke.
    fn cut_off<B>(
        &self,
        call: &Call,
        error: Error,
        outcome: &mut Option<Ending<B>>,
    ) -> Option<Failure> {
        if error.is_timeout() {
            call.settings.shared.versions.record(None);
            if let Some(connection) = &self.connection {
                connection.retire(Cause::Error(error.kind()));
            }
        }
        let failure = Failure::new(Cause::Error(error.kind()), true, Reach::MayHaveRun);
        let status =
            outcome.take().and_then(Result::ok).map(|response| Cause::Status(response.status()));
        // A body's error carries the `Attempts` of its head, which have been counted already.
        *outcome = Some(Err(error.after(status.or(call.cause)).with_attempts(Error::UNCOUNTED)));
        Some(failure)
    }

    /// The inner service gave an error.
    fn failed(&self, call: &Call, source: BoxError) -> (Error, Failure) {
        let own_transport = call.request.head.extensions.get::<OwnTransport>().is_some();
        let evidence = transport::Evidence {
            no_redirects: own_transport || call.settings.values.assume_no_redirects,
            body_read: self.progress.as_ref().is_some_and(Progress::was_read),
        };
        let (error, failure) = transport::judge(source, evidence);
        let Some(own) = call.request.body.error() else { return (error, failure) };
        // The transport's error only echoes the body's, but may hold the `Attempts` of a layer beneath.
        let failure = Failure::new(Cause::Error(own.kind()), false, Reach::MayHaveRun);
        (own.with_attempts(error.attempts()), failure)
    }
}

/// Tells the server how long this attempt has.
fn forward_deadline(call: &Call, headers: &mut HeaderMap, now: Instant, timeout: Duration) {
    let end = match call.deadline {
        // A gRPC server holds a whole stream to this header, and the attempt timeout does not.
        Some(deadline)
            if call.request.is_grpc
                && (deadline.body.is_none() || deadline.plain_body != Some(deadline.head)) =>
        {
            deadline.body
        }
        _ => earlier(expiry(now, timeout), call.head_deadline()),
    };
    if let Some(end) = end {
        headers.insert(grpc::TIMEOUT, grpc::encode_timeout(end - now));
    }
}
