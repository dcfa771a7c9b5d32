//! Arithmetic on limits, where `None` means "never".

use std::time::Duration;
use tokio::time::Instant;

/// Anything longer is no limit. It keeps every sum far from overflow.
pub(crate) const FOREVER: Duration = Duration::from_secs(30 * 365 * 86_400);

/// When a limit that starts at `now` runs out.
#[inline]
pub(crate) fn expiry(now: Instant, limit: Duration) -> Option<Instant> {
    (limit < FOREVER).then(|| now + limit)
}

#[inline]
pub(crate) fn earlier(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}

/// Seconds as a duration, saturating. Negative and NaN give zero.
pub(crate) fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}

/// A duration such as `1m 30s`.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, humantime::DurationError> {
    // humantime panics on some sums at the very end of `Duration`'s range. It takes a longer text or
    // a longer number than these to get there.
    let mut numbers = text.split(|c: char| !c.is_ascii_digit() && !c.is_whitespace());
    if text.len() > 64
        || numbers.any(|number| number.bytes().filter(u8::is_ascii_digit).count() > 11)
    {
        return Err(humantime::DurationError::NumberOverflow);
    }
    humantime::parse_duration(text)
}
