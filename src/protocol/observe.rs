//! What the layers say to `tracing` and `metrics`.
//!
//! Of a request, only the method, the host and the port appear. A path can hold a token as a query can.

use crate::core::attempts::{Attempts, Cause, StopReason};
use crate::limits::health::Lesson;
use crate::protocol::origin::port;
use http::{Method, Uri};
use std::time::Duration;
use tracing::level_filters::LevelFilter;
use tracing::{Span, field};

/// The span of an attempt that follows `resends` others.
#[inline]
pub(crate) fn attempt(method: &Method, uri: &Uri, resends: u32) -> Span {
    #[cfg(feature = "metrics")]
    metrics::counter!("backstop_attempts_total", "upstream" => upstream(uri)).increment(1);
    // With tracing's `log` feature, even a disabled span has its fields worked out.
    if LevelFilter::current() < LevelFilter::DEBUG {
        return Span::none();
    }
    tracing::debug_span!(
        "attempt",
        http.request.method = %method,
        server.address = uri.host(), server.port = port(uri),
        // OpenTelemetry leaves this off the first request.
        http.request.resend_count = (resends > 0).then_some(resends),
    )
}

pub(crate) fn retry(method: &Method, uri: &Uri, attempt: u32, cause: Cause, delay: Duration) {
    #[cfg(feature = "metrics")]
    metrics::counter!("backstop_retries_total", "cause" => label(cause), "upstream" => upstream(uri)).increment(1);
    tracing::info!(
        method = %method,
        host = uri.host(), port = port(uri),
        attempt,
        %cause,
        ?delay,
        "retrying",
    );
}

#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
pub(crate) fn delayed(uri: &Uri, delay: Duration) {
    #[cfg(feature = "metrics")]
    metrics::histogram!("backstop_pause_seconds", "upstream" => upstream(uri)).record(delay);
}

pub(crate) fn skipped(uri: &Uri) {
    tracing::debug!(host = uri.host(), port = port(uri), "retry skipped: the retry quota is empty");
}

/// Counts a call that is over, by the `reason` that it stopped.
#[inline]
#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
pub(crate) fn ended(uri: &Uri, reason: &'static str) {
    #[cfg(feature = "metrics")]
    metrics::counter!("backstop_stops_total", "reason" => reason, "upstream" => upstream(uri))
        .increment(1);
}

#[inline]
pub(crate) fn stop(method: &Method, uri: &Uri, attempts: &Attempts, cause: Option<Cause>) {
    let help = match attempts.stop {
        // An ordinary answer, such as a 404, is the caller's to report.
        StopReason::Success => return,
        StopReason::NotTransient if !matches!(cause, Some(Cause::Error(_))) => return,
        StopReason::NotRepeatable => Some(
            "if it is safe to run twice, insert Repeat::Idempotent into the request's extensions, \
             or use RetryPolicy::routes or RetryPolicy::assume_repeatable",
        ),
        _ => None,
    };
    tracing::warn!(
        method = %method,
        host = uri.host(), port = port(uri),
        attempts = attempts.count,
        cause = cause.map(field::display),
        reason = attempts.stop.label(),
        help,
        "giving up",
    );
}

pub(crate) fn health(uri: &Uri, endpoint: Option<&str>, lesson: Lesson, cause: Option<Cause>) {
    let Some(is_ejected) = lesson.is_ejected else { return };
    let (host, port) = (uri.host(), port(uri));
    match is_ejected {
        true => tracing::warn!(
            host,
            port,
            cause = cause.map(field::display),
            endpoint,
            "endpoint ejected"
        ),
        false => tracing::info!(host, port, endpoint, "endpoint restored"),
    }
}

#[cfg(feature = "metrics")]
pub(crate) fn healthy(endpoint: &str, model: Option<&str>, is_healthy: bool) {
    let [endpoint, model] = [endpoint, model.unwrap_or_default()].map(crate::core::label::bounded);
    metrics::gauge!("backstop_endpoint_healthy", "upstream" => endpoint, "model" => model)
        .set(u8::from(is_healthy));
}

pub(crate) fn outage(uri: &Uri, calls: usize, cause: Cause) {
    tracing::warn!(host = uri.host(), port = port(uri), calls, %cause, "waiting out an outage");
}

/// Counts a call in the gauge of those that are waiting out an outage, until it is dropped.
#[cfg(feature = "metrics")]
pub(crate) struct InOutage(metrics::Gauge);

#[cfg(feature = "metrics")]
impl InOutage {
    pub(crate) fn new(uri: &Uri) -> Self {
        let gauge = metrics::gauge!("backstop_outage_waiting", "upstream" => upstream(uri));
        gauge.increment(1);
        Self(gauge)
    }
}

#[cfg(feature = "metrics")]
impl Drop for InOutage {
    fn drop(&mut self) {
        self.0.decrement(1);
    }
}

pub(crate) fn unused(endpoint: &Uri, help: &'static str) {
    tracing::warn!(host = endpoint.host(), port = port(endpoint), help, "endpoint not used");
}

pub(crate) fn hedge(uri: &Uri) {
    #[cfg(feature = "metrics")]
    metrics::counter!("backstop_hedges_total", "upstream" => upstream(uri)).increment(1);
    tracing::debug!(host = uri.host(), port = port(uri), "hedging");
}

pub(crate) fn resume(uri: &Uri, offset: u64) {
    #[cfg(feature = "metrics")]
    metrics::counter!("backstop_resumes_total", "upstream" => upstream(uri)).increment(1);
    tracing::info!(host = uri.host(), port = port(uri), offset, "resuming a download");
}

/// A budget ran out with no retry layer beneath it to say so.
pub(crate) fn budget_exceeded(uri: &Uri, elapsed: Duration) {
    let reason = StopReason::Deadline.label();
    ended(uri, reason);
    tracing::warn!(host = uri.host(), port = port(uri), ?elapsed, reason, "giving up");
}

#[cfg(feature = "metrics")]
fn upstream(uri: &Uri) -> &'static str {
    uri.host().map_or("unknown", |_| {
        crate::core::label::bounded(&crate::protocol::origin::origin_of(uri))
    })
}

/// One of a fixed few, whatever the server sends.
#[cfg(feature = "metrics")]
fn label(cause: Cause) -> &'static str {
    use crate::core::error::ErrorKind;
    match cause {
        Cause::Status(status) => match status.as_u16() {
            408 => "408",
            429 => "429",
            500 => "500",
            502 => "502",
            503 => "503",
            504 => "504",
            529 => "529",
            _ => "other_status",
        },
        Cause::Grpc(_) => "grpc",
        Cause::Error(ErrorKind::Connect) => "connect",
        Cause::Error(ErrorKind::AttemptTimeout | ErrorKind::DeadlineExceeded) => "timeout",
        Cause::Error(ErrorKind::IdleTimeout | ErrorKind::ResponseBody) => "response_body",
        Cause::Error(_) => "transport",
    }
}
