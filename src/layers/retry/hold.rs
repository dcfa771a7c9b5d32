//! Holds a response back while the start of its body is read, because that may show a failure.

use super::call::Call;
use crate::core::error::{Error, ErrorKind};
use crate::core::{alarm, time::expiry};
use crate::limits::throttle::watched;
use crate::protocol::body::{
    ERROR_BODY_LIMIT, FirstValue, ResponseBody, Unbuffered, is_stream, may_be_json,
};
use crate::protocol::classify::is_upgrade;
use http::Response;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http_body::Body;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::time::Instant;
use tower::BoxError;

/// How long an error body is waited for before the status decides.
const ERROR_BODY_TIME: Duration = Duration::from_secs(1);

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
    Json(FirstValue),
}

impl Hold {
    /// How `response` is held, if it is.
    #[inline]
    pub(super) fn new<B: Body>(call: &Call, response: &Response<B>) -> Option<Self> {
        let (values, request) = (&call.settings.values, &call.request.head);
        let (status, headers, body) = (response.status(), response.headers(), response.body());
        if status.as_u16() >= 400 {
            let wanted =
                values.statuses.contains(status) || call.settings.hooks.predicate.is_some();
            return (values.read_error_bodies && wanted).then(|| {
                call.request.body.pause();
                Self {
                    rule: Rule::ErrorBody,
                    limit: ERROR_BODY_LIMIT,
                    until: Some(Instant::now() + ERROR_BODY_TIME),
                }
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
        let rule = if body.size_hint().exact().is_some() || headers.contains_key(CONTENT_LENGTH) {
            Rule::Length
        } else if may_be_json(headers.get(CONTENT_TYPE)) && !headers.contains_key(CONTENT_ENCODING)
        {
            Rule::Json(FirstValue::default())
        } else {
            return None;
        };
        Some(Self { rule, limit, until: None })
    }

    /// Whether a body that is not finished by the deadline fails its attempt.
    pub(super) fn needs_whole_body(&self) -> bool {
        !matches!(self.rule, Rule::ErrorBody)
    }

    /// Ready when the response can go on, or its body has failed the attempt.
    #[inline]
    pub(super) fn poll<B: Body<Error: Into<BoxError>>>(
        &mut self,
        cx: &mut Context<'_>,
        call: &Call,
        body: &mut ResponseBody<B>,
    ) -> Poll<Result<(), Error>> {
        let mut body = body.read_ahead();
        let before = body.progress();
        let stopped =
            watched(&call.permit, cx, |cx| body.as_mut().poll_fill(cx, self.limit)).is_ready();
        let enough = match &mut self.rule {
            _ if stopped && !body.has_failed() => true,
            Rule::ErrorBody if stopped => true,
            Rule::ErrorBody => return self.until.map_or(Poll::Pending, alarm::poll_until).map(Ok),
            Rule::Length => false,
            Rule::Json(value) => body.as_mut().end_message_if(|data| !value.is_incomplete(data)),
        };
        if enough || call.request.asks_for_stream() {
            return Poll::Ready(Ok(()));
        }
        if let Some(error) = body.as_mut().take_error() {
            return Poll::Ready(Err(Error::of_body(error)));
        }
        if self.until.is_none() || body.progress() != before {
            self.until = expiry(Instant::now(), call.settings.values.idle_timeout(|| false));
        }
        ready!(call.poll_timeout(self.until));
        Poll::Ready(Err(Error::new(ErrorKind::IdleTimeout)))
    }
}
