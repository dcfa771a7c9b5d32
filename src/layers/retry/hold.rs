//! Holds a response back while the start of its body is read, because that may show a failure.

use super::call::Call;
use crate::core::error::{Error, ErrorKind};
use crate::core::{alarm, failure::Reach, time::expiry};
use crate::limits::permit::watched;
use crate::protocol::body::{
    ERROR_BODY_LIMIT, FirstValue, ReadAhead, ResponseBody, Unbuffered, has_type, is_stream,
    may_be_json,
};
use crate::protocol::classify::is_upgrade;
use crate::protocol::events::{Event, Events};
use crate::providers::{self, events::Kind};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, Response, StatusCode};
use http_body::Body;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::time::Instant;
use tower::BoxError;

/// How long an error body is waited for before the status decides.
const ERROR_BODY_TIME: Duration = Duration::from_secs(1);

/// The most that is held of a stream. Opening events can echo a whole prompt.
const OPENING_LIMIT: usize = 1024 * 1024;

pub(super) struct Hold {
    rule: Rule,
    limit: usize,
    /// When the body has taken too long.
    until: Option<Instant>,
}

/// What the body is read for.
enum Rule {
    /// Its error code. Whatever else happens to it, the status decides.
    ErrorBody,
    /// All of its declared length.
    Length,
    /// The first value of JSON whose length is unknown. What follows that is a stream.
    Json,
    /// The first event of a stream that is content or an error.
    Content(Box<Events>),
}

impl Hold {
    /// How `response` is held, if it is.
    #[inline]
    pub(super) fn new<B: Body<Error: Into<BoxError>>>(
        call: &Call,
        response: &mut Response<ResponseBody<B>>,
    ) -> Option<Self> {
        let hold = Self::choose(call, response)?;
        if matches!(hold.rule, Rule::Json | Rule::Content(_)) && is_bare_json(response) {
            response.body_mut().read_ahead().expect_json();
        }
        Some(hold)
    }

    #[inline]
    fn choose<B: Body>(call: &Call, response: &Response<B>) -> Option<Self> {
        let (values, request) = (&call.settings.values, &call.request.head);
        let (status, headers, body) = (response.status(), response.headers(), response.body());
        if status.as_u16() >= 400 {
            // In a list, the body of any error may show that another endpoint can serve the request.
            let wanted = values.statuses.contains(status)
                || call.settings.hooks.predicate.is_some()
                || call.gate.endpoint().is_some();
            return (values.read_error_bodies && wanted).then(|| {
                call.request.body.pause();
                Self {
                    rule: Rule::ErrorBody,
                    limit: ERROR_BODY_LIMIT,
                    until: Some(Instant::now() + ERROR_BODY_TIME),
                }
            });
        }
        if values.wait_for_content
            && status == StatusCode::OK
            && has_events(call, headers)
            && call.request.generates()
            && call.may_repeat(Reach::MayHaveRun)
        {
            return Some(Self {
                rule: Rule::Content(Box::default()),
                limit: OPENING_LIMIT,
                until: None,
            });
        }
        let limit = values.buffer_limit;
        if limit == 0
            || !status.is_success()
            || body.is_end_stream()
            || body.size_hint().lower() > limit as u64
            || is_stream(headers.get(CONTENT_TYPE))
            || is_upgrade(&request.method, status)
            || request.extensions.get().is_some_and(|Unbuffered(test)| test(status, headers))
        {
            return None;
        }
        let rule = if has_length(response) {
            Rule::Length
        } else if is_bare_json(response) {
            Rule::Json
        } else {
            return None;
        };
        Some(Self { rule, limit, until: None })
    }

    /// Whether the call fails if its deadline comes during the hold. It does if the deadline is
    /// also the body's, and a body is not a stream until it has content.
    pub(super) fn fails_at_deadline(&self, call: &Call, headers: &HeaderMap) -> bool {
        let is_stream = match self.rule {
            Rule::ErrorBody => return false,
            Rule::Length | Rule::Json => call.request.gets_stream(headers),
            Rule::Content(_) => false,
        };
        call.deadline.and_then(|deadline| deadline.of_body(|| is_stream)) == call.head_deadline()
    }

    /// Ready when the response can go on, or its body has failed the attempt that was `sent` then.
    #[inline]
    pub(super) fn poll<B: Body<Error: Into<BoxError>>>(
        &mut self,
        cx: &mut Context<'_>,
        call: &Call,
        sent: Instant,
        body: &mut ResponseBody<B>,
    ) -> Poll<Result<(), Error>> {
        let (values, mut body) = (&call.settings.values, body.read_ahead());
        let before = body.progress();
        let stopped = watched(call.gate.permit(), cx, |cx| body.as_mut().poll_fill(cx, self.limit))
            .is_ready();
        let (is_whole, is_stream) =
            (stopped && !body.has_failed(), matches!(self.rule, Rule::Content(_)));
        let is_blank = body.json().map_or(body.data().is_empty(), FirstValue::is_blank);
        let enough = match &mut self.rule {
            Rule::ErrorBody if stopped => true,
            Rule::ErrorBody => return self.until.map_or(Poll::Pending, alarm::poll_until).map(Ok),
            Rule::Content(events) => {
                finds_content(events, body.as_mut()) || (is_whole && !body.has_ended())
            }
            Rule::Length => is_whole || call.request.asks_for_stream(),
            Rule::Json => {
                let is_first_value = !is_whole && body.json().is_some_and(FirstValue::has_ended);
                if is_first_value && body.data().trim_ascii_end().ends_with(b"}") {
                    body.as_mut().end_message();
                }
                // A model sends white space to keep the connection open, and never as its answer.
                let is_filler = || is_blank && !body.data().is_empty() && call.request.generates();
                is_first_value
                    || (is_whole && !(body.has_ended() && is_filler()))
                    || call.request.asks_for_stream()
            }
        };
        if enough {
            return Poll::Ready(Ok(()));
        }
        if stopped {
            let empty = || Error::new(ErrorKind::ResponseBody).detail("ended before any content");
            return Poll::Ready(Err(body.take_error().map_or_else(empty, Error::of_body)));
        }
        if self.until.is_none() || body.progress() != before {
            self.until = expiry(Instant::now(), values.idle_timeout(|| is_stream));
        }
        let content_due =
            expiry(sent, values.first_content_timeout).filter(|_| is_stream || is_blank);
        if call.poll_timeout(content_due).is_ready() {
            return Poll::Ready(Err(
                Error::new(ErrorKind::AttemptTimeout).detail("no content came")
            ));
        }
        ready!(call.poll_timeout(self.until));
        Poll::Ready(Err(Error::new(ErrorKind::IdleTimeout)))
    }
}

fn has_length<B: Body>(response: &Response<B>) -> bool {
    response.body().size_hint().exact().is_some() || response.headers().contains_key(CONTENT_LENGTH)
}

/// Whether the body may be JSON from its start, with nothing but its text to show where it ends.
fn is_bare_json<B: Body>(response: &Response<B>) -> bool {
    let headers = response.headers();
    !has_length(response)
        && may_be_json(headers.get(CONTENT_TYPE))
        && !headers.contains_key(CONTENT_ENCODING)
        && response.status() != StatusCode::PARTIAL_CONTENT
}

/// Whether the response is a stream in a form whose events can be read.
fn has_events(call: &Call, headers: &HeaderMap) -> bool {
    let content_type = headers.get(CONTENT_TYPE);
    !headers.contains_key(CONTENT_ENCODING)
        && (has_type(content_type, "text/event-stream")
            || (content_type.is_some()
                && may_be_json(content_type)
                && call.request.gets_stream(headers)))
}

/// Whether the body has reached content, or an error, which then becomes its message.
fn finds_content<B>(events: &mut Events, body: Pin<&mut ReadAhead<B>>) -> bool {
    while let Some(event) = events.next(body.data(), body.has_ended()) {
        let Event::Message { name, data } = event else { return true };
        match providers::events::kind(&name, &data) {
            Kind::Opening if !name.is_empty() => continue,
            Kind::Error => body.set_message(data),
            // What follows the content is not judged.
            _ => body.set_message(""),
        }
        return true;
    }
    false
}
