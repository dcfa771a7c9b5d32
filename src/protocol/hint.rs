//! How long a server asks us to wait.

use crate::core::time::{parse_duration, seconds};
use http::header::{DATE, RETRY_AFTER};
use http::{HeaderMap, HeaderName};
use jiff::{civil::DateTime, fmt::rfc2822::DateTimeParser, tz::Offset};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

const DAY: f64 = 86_400.0;

/// The first positive hint among the headers, in their order of precedence.
pub(crate) fn from_headers(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let millis = |text: &str| number(text).map(|millis| seconds(millis / 1000.0));
    longest(headers, HeaderName::from_static("retry-after-ms"), millis)
        .or_else(|| longest(headers, HeaderName::from_static("x-ms-retry-after-ms"), millis))
        .or_else(|| {
            // Measuring from the server's own clock cancels any skew.
            let now = date(headers, DATE).unwrap_or(now);
            longest(headers, RETRY_AFTER, |text| retry_after(text, now))
        })
}

pub(crate) fn date(headers: &HeaderMap, name: HeaderName) -> Option<SystemTime> {
    parse_date(headers.get(name)?.to_str().ok()?)
}

/// Any RFC 2822 date, of which HTTP's is one, or either of HTTP's two obsolete forms.
fn parse_date(text: &str) -> Option<SystemTime> {
    const RFC_2822: DateTimeParser = DateTimeParser::new().relaxed_weekday(true);
    let obsolete = |form| {
        DateTime::strptime(form, text).ok().and_then(|time| Offset::UTC.to_timestamp(time).ok())
    };
    let time = RFC_2822
        .parse_timestamp(text)
        .ok()
        .or_else(|| ["%A, %d-%b-%y %T GMT", "%a %b %e %T %Y"].into_iter().find_map(obsolete));
    time.filter(|time| time.as_second() >= 0)?.try_into().ok()
}

/// The longest positive value, whether they come on several lines or are joined with commas.
fn longest(
    headers: &HeaderMap,
    name: HeaderName,
    parse: impl Fn(&str) -> Option<Duration>,
) -> Option<Duration> {
    let lines = headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
    let values = lines.flat_map(|line| {
        // A comma that follows the name of a weekday is part of a date.
        let mut word_only = true;
        line.split(move |c: char| {
            let splits = c == ',' && !word_only;
            word_only = splits || (word_only && (c.is_ascii_alphabetic() || c == ' '));
            splits
        })
    });
    values.filter_map(|value| parse(value.trim())).max().filter(|wait| !wait.is_zero())
}

fn retry_after(text: &str, now: SystemTime) -> Option<Duration> {
    if let Some(number) = number(text) {
        let from_now = number - now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        return Some(seconds(if from_now.abs() <= DAY { from_now } else { number }));
    }
    parse_date(text).map_or_else(|| with_units(text), |date| date.duration_since(now).ok())
}

/// A decimal number with no sign. Words that `f64` would accept, such as `inf`, are not one.
pub(super) fn number(text: &str) -> Option<f64> {
    text.starts_with(|c: char| c.is_ascii_digit() || c == '.').then(|| text.parse().ok())?
}

/// A duration such as `30s`, `1m0s` or `34.07s`.
pub(crate) fn with_units(text: &str) -> Option<Duration> {
    parse_duration(text).ok().or_else(|| {
        // Too large to hold is still a hint, and over any ceiling.
        let unit = text.trim_start_matches('0').trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = text.trim_start_matches('0').len() - unit.len();
        (digits > 10 && matches!(unit, "ms" | "s" | "m" | "h" | "d")).then_some(Duration::MAX)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sun, 06 Nov 1994 08:49:37 GMT.
    const NOW: u64 = 784_111_777;

    fn hint(headers: &[(&'static str, &str)]) -> Option<u128> {
        let pairs = headers.iter().map(|&(n, v)| (HeaderName::from_static(n), v.parse().unwrap()));
        let now = UNIX_EPOCH + Duration::from_secs(NOW);
        from_headers(&pairs.collect(), now).map(|wait| wait.as_millis())
    }

    #[test]
    fn reads_every_form_that_servers_send() {
        for (text, millis) in [
            ("2", 2000),
            (" 2 ", 2000),
            ("1.5", 1500),
            (".25", 250),
            ("30s", 30_000),
            ("1m0s", 60_000),
            ("12ms", 12),
            ("34.07s", 34_070),
            ("784111787", 10_000),
            ("784198177", 86_400_000),
            ("Sun, 06 Nov 1994 08:49:47 GMT", 10_000),
            ("Sunday, 06-Nov-94 08:49:47 GMT", 10_000),
            ("Sun Nov  6 08:49:47 1994", 10_000),
            ("Sun, 6 Nov 1994 08:49:47 UTC", 10_000),
            ("Mon, 6 Nov 1994 09:49:47 +0100", 10_000),
            ("3, 7,5", 7000),
            ("3s, 7s", 7000),
            ("3, Sun, 06 Nov 1994 08:49:47 GMT, Sun, 06 Nov 1994 08:49:57 GMT", 20_000),
        ] {
            assert_eq!(hint(&[("retry-after", text)]), Some(millis), "{text}");
        }
    }

    #[test]
    fn zero_past_negative_and_unreadable_are_no_hint() {
        let past = "Sun, 06 Nov 1994 08:49:30 GMT";
        let edge = "18446744073709551615s 1000000000ns";
        for text in [
            "0",
            "0s",
            "-5",
            "",
            ",",
            "soon",
            "123456x",
            "NaN",
            "inf",
            "1.2.3",
            "784111700",
            past,
            edge,
        ] {
            assert_eq!(hint(&[("retry-after", text)]), None, "{text}");
        }
    }

    #[test]
    fn huge_values_saturate() {
        let nines = "9".repeat(5000);
        for text in [&nines, &format!("{nines}s"), "1e400", "99999999999999999999h"] {
            assert_eq!(hint(&[("retry-after", text)]), Some(Duration::MAX.as_millis()), "{text}");
        }
        assert_eq!(hint(&[("retry-after-ms", &nines)]), Some(Duration::MAX.as_millis()));
    }

    #[test]
    fn milliseconds_come_first_and_bad_ones_are_passed_over() {
        let (ms, azure, plain) = ("retry-after-ms", "x-ms-retry-after-ms", "retry-after");
        assert_eq!(hint(&[(plain, "9"), (azure, "20"), (ms, "10.5")]), Some(10));
        assert_eq!(hint(&[(plain, "9"), (azure, "20"), (ms, "x")]), Some(20));
        assert_eq!(hint(&[(plain, "2"), (plain, "9"), (plain, "4"), (ms, "0")]), Some(9000));
    }

    #[test]
    fn dates_are_measured_from_the_servers_clock() {
        let date = ("date", "Sun, 06 Nov 1994 09:49:37 GMT");
        assert_eq!(hint(&[date, ("retry-after", "Sun, 06 Nov 1994 09:49:40 GMT")]), Some(3000));
        assert_eq!(hint(&[date, ("retry-after", "784115380")]), Some(3000));
    }
}
