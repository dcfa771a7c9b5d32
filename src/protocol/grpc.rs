//! gRPC's own signals. They are all in headers.

use super::hint;
use crate::core::attempts::Cause;
use crate::core::failure::{Failure, Reach, UNAUTHENTICATED, UNAVAILABLE};
use http::{HeaderMap, HeaderName, HeaderValue};
use std::time::{Duration, SystemTime};

pub(crate) const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
pub(crate) const PREVIOUS_ATTEMPTS: HeaderName =
    HeaderName::from_static("grpc-previous-rpc-attempts");

const CANCELLED: u8 = 1;
const UNKNOWN: u8 = 2;
const DEADLINE_EXCEEDED: u8 = 4;
const RESOURCE_EXHAUSTED: u8 = 8;

/// Units of `grpc-timeout` in nanoseconds, finest first.
const UNITS: [(char, u64); 6] = [
    ('n', 1),
    ('u', 1_000),
    ('m', 1_000_000),
    ('S', 1_000_000_000),
    ('M', 60_000_000_000),
    ('H', 3_600_000_000_000),
];

/// A request extension: gRPC's rules apply to this call.
#[derive(Clone, Copy)]
pub(crate) struct GrpcCall;

/// The failure in a Trailers-Only response. Any other response is committed to.
pub(crate) fn failure_code(headers: &HeaderMap) -> Option<u8> {
    let code = headers.get("grpc-status")?.to_str().ok().and_then(|code| code.parse().ok());
    Some(code.unwrap_or(UNKNOWN)).filter(|&code| code != 0)
}

/// Whether this is how a server reports that the `grpc-timeout` ran out.
pub(crate) fn is_timeout(headers: &HeaderMap) -> bool {
    matches!(failure_code(headers), Some(CANCELLED | DEADLINE_EXCEEDED))
}

/// `is_rate_limit` says that this server means a rate limit by `RESOURCE_EXHAUSTED`, even with no hint.
pub(crate) fn judge(code: u8, headers: &HeaderMap, is_rate_limit: bool) -> Failure {
    let cause = Cause::Grpc(code);
    let hint = match headers.get("grpc-retry-pushback-ms") {
        Some(value) => match value.to_str().ok().and_then(|millis| millis.parse().ok()) {
            Some(millis) => Some(Duration::from_millis(millis)),
            // Negative or unreadable means "do not retry".
            None => return Failure::new(cause, false, Reach::MayHaveRun),
        },
        None => hint::from_headers(headers, SystemTime::now()).or_else(|| retry_info(headers)),
    };
    let (transient, reach) = match code {
        RESOURCE_EXHAUSTED if hint.is_some() || is_rate_limit => (true, Reach::Refused),
        UNAVAILABLE | DEADLINE_EXCEEDED => (true, Reach::MayHaveRun),
        UNAUTHENTICATED => (false, Reach::Refused),
        _ => (false, Reach::MayHaveRun),
    };
    Failure {
        hint: hint.filter(|hint| !hint.is_zero()),
        rate_limited: transient && reach == Reach::Refused,
        starting_up: code == UNAVAILABLE,
        ..Failure::new(cause, transient, reach)
    }
}

/// The delay in the `google.rpc.RetryInfo` among a status's details.
#[cfg(feature = "tonic")]
fn retry_info(headers: &HeaderMap) -> Option<Duration> {
    use tonic_types::StatusExt;
    let details = base64::Engine::decode(
        &base64::engine::general_purpose::STANDARD_NO_PAD,
        headers.get("grpc-status-details-bin")?.to_str().ok()?.trim_end_matches('='),
    );
    let status = tonic::Status::with_details(tonic::Code::Unknown, "", details.ok()?.into());
    status.get_details_retry_info()?.retry_delay
}

#[cfg(not(feature = "tonic"))]
fn retry_info(_: &HeaderMap) -> Option<Duration> {
    None
}

/// Rounds up, so that the server's timer never fires before ours.
pub(crate) fn encode_timeout(timeout: Duration) -> HeaderValue {
    let nanos = timeout.as_nanos().max(1);
    let mut values = UNITS.iter().map(|&(unit, size)| (nanos.div_ceil(size.into()), unit));
    let (value, unit) = values.find(|&(value, _)| value < 100_000_000).unwrap_or((99_999_999, 'H'));
    HeaderValue::try_from(format!("{value}{unit}")).expect("digits and a letter")
}

#[cfg(any(test, feature = "tonic", feature = "axum"))]
pub(crate) fn parse_timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(TIMEOUT)?.to_str().ok()?;
    let (digits, size) =
        UNITS.iter().find_map(|&(unit, size)| Some((text.strip_suffix(unit)?, size)))?;
    let well_formed = digits.len() <= 8 && digits.bytes().all(|byte| byte.is_ascii_digit());
    well_formed.then(|| Some(Duration::from_nanos(size) * digits.parse::<u32>().ok()?))?
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(value: HeaderValue) -> Option<Duration> {
        parse_timeout(&HeaderMap::from_iter([(TIMEOUT, value)]))
    }

    #[test]
    fn a_timeout_takes_the_finest_unit_that_fits_and_rounds_up() {
        assert_eq!(encode_timeout(Duration::ZERO), "1n");
        assert_eq!(encode_timeout(Duration::from_millis(100)), "100000u");
        assert_eq!(encode_timeout(Duration::new(100, 1)), "100001m");
        assert_eq!(encode_timeout(Duration::MAX), "99999999H");
    }

    #[test]
    fn only_well_formed_timeouts_are_read() {
        for (text, seconds) in
            [("2H", 7200), ("2M", 120), ("2S", 2), ("99999999H", 359_999_996_400)]
        {
            assert_eq!(parse(HeaderValue::from_static(text)), Some(Duration::from_secs(seconds)));
        }
        for text in ["", "S", "5", "-5S", "+5S", "5s", "123456789m", "1.5S"] {
            assert_eq!(parse(HeaderValue::from_static(text)), None, "{text}");
        }
    }
}
