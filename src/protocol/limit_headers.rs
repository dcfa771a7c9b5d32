//! Reads the limits that a response announces. Values that make no sense are ignored.

use super::hint;
use crate::core::digest::digest;
use crate::limits::throttle::{Reading, Reset, Unit};
use http::HeaderMap;
use http::header::DATE;
use std::time::{SystemTime, UNIX_EPOCH};

/// A number of seconds that is larger than this is a Unix time, and no limit lasts so long.
const MAX_SECONDS: f64 = 400.0 * 86_400.0;

/// The headers in which one limit is announced.
#[derive(Clone, Copy)]
pub(crate) struct LimitHeaders {
    /// Of the limit, what remains of it, and its reset.
    pub(crate) names: [&'static str; 3],
    pub(crate) unit: Unit,
    /// Whether it refills steadily until the reset, and not all at once then.
    pub(crate) is_bucket: bool,
    pub(crate) period: Period,
}

/// What states the time that a limit is for. Otherwise it is worked out from the resets.
#[derive(Clone, Copy)]
pub(crate) enum Period {
    Unstated,
    /// The headers' own names do.
    Seconds(f64),
    Header(&'static str),
}

/// The [`LimitHeaders`] whose names have `limit`, `remaining` and `reset` between the two strings.
macro_rules! limit_headers {
    ($before:literal * $after:literal, $unit:ident, $refill:ident $(, $period:ident($value:expr))?) => {
        $crate::protocol::limit_headers::LimitHeaders {
            names: [
                concat!($before, "limit", $after),
                concat!($before, "remaining", $after),
                concat!($before, "reset", $after),
            ],
            unit: $crate::limits::throttle::Unit::$unit,
            is_bucket: matches!(stringify!($refill).as_bytes(), b"bucket"),
            period: [
                $($crate::protocol::limit_headers::Period::$period($value),)?
                $crate::protocol::limit_headers::Period::Unstated,
            ][0],
        }
    };
}
pub(crate) use limit_headers;

/// The forms that no one provider owns.
const COMMON: [LimitHeaders; 2] = [
    limit_headers!("x-ratelimit-" * "", Requests, window),
    limit_headers!("ratelimit-" * "", Requests, window),
];

/// The headers that say which of several limits the others are about.
const SCOPES: [&str; 2] = ["x-ratelimit-resource", "x-ratelimit-bucket"];

pub(crate) fn read<'a>(
    headers: &HeaderMap,
    known: impl Iterator<Item = &'a LimitHeaders>,
) -> Vec<Reading> {
    // Every form has this word in its names, and one pass is quicker than looking each of them up.
    if !headers.keys().any(|name| name.as_str().contains("limit")) {
        return Vec::new();
    }
    let mut readings =
        Vec::from_iter(known.copied().chain(COMMON).filter_map(|form| triple(headers, form)));
    readings.extend(ietf(headers));
    readings.retain(|reading| {
        // A window with no end would never open again.
        (reading.is_bucket || reading.reset.is_some())
            && reading.limit.is_none_or(|limit| limit > 0.0 && reading.remaining <= limit)
    });
    let mut names = Vec::new();
    readings.retain(|reading| {
        !names.contains(&reading.name) && {
            names.push(reading.name.clone());
            true
        }
    });
    readings
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

/// The number that `text` starts with, before any list or parameters.
fn amount(text: &str) -> Option<f64> {
    hint::number(text.split([',', ';']).next()?.trim()).filter(|&amount| amount < 1e15)
}

fn seconds(text: &str) -> Option<f64> {
    amount(text).filter(|&seconds| seconds <= MAX_SECONDS)
}

fn triple(headers: &HeaderMap, form: LimitHeaders) -> Option<Reading> {
    let [limit, remaining, reset] = form.names;
    let left = amount(text(headers, remaining)?)?;
    let scope = SCOPES.iter().find_map(|&name| headers.get(name)).map_or(0, |it| digest([it]));
    Some(Reading {
        remaining: left,
        name: remaining.into(),
        scope,
        unit: form.unit,
        limit: text(headers, limit).and_then(amount),
        reset: text(headers, reset).and_then(|text| self::reset(headers, text)),
        period: match form.period {
            Period::Unstated => None,
            Period::Seconds(seconds) => Some(seconds),
            Period::Header(name) => {
                text(headers, name).and_then(seconds).filter(|&period| period > 0.0)
            }
        },
        is_bucket: form.is_bucket,
    })
}

/// Seconds, a duration with units, a Unix time in seconds or milliseconds, or an RFC 3339 time.
fn reset(headers: &HeaderMap, text: &str) -> Option<Reset> {
    let unix = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
    let at = match amount(text) {
        Some(seconds) if seconds <= MAX_SECONDS => return Some(Reset::AfterRequest(seconds)),
        Some(millis) if millis > 1e11 => millis / 1000.0,
        Some(seconds) => seconds,
        None => match humantime::parse_rfc3339_weak(text) {
            Ok(time) => unix(time),
            Err(_) => {
                return hint::with_units(text)
                    .map(|time| time.as_secs_f64())
                    .filter(|&seconds| seconds <= MAX_SECONDS)
                    .map(Reset::AfterRequest);
            }
        },
    };
    // Measuring from the server's own clock cancels any skew.
    let seconds = at - unix(hint::date(headers, DATE).unwrap_or_else(SystemTime::now));
    (seconds.abs() <= MAX_SECONDS).then_some(Reset::AfterResponse(seconds))
}

/// The IETF drafts' `RateLimit` field: `limit=100, remaining=9, reset=5` up to draft 7, and since
/// then `"api";r=9;t=5` beside `RateLimit-Policy: "api";q=100;w=60`.
///
/// Servers send policies that are not valid structured fields, so a strict parser would not do.
fn ietf(headers: &HeaderMap) -> impl Iterator<Item = Reading> {
    let lines = |name| headers.get_all(name).into_iter().filter_map(|line| line.to_str().ok());
    let items = move |name| {
        lines(name).flat_map(|line| {
            let is_list = !line.contains("remaining=");
            line.split_inclusive(move |c| c == ',' && is_list)
        })
    };
    fn parameter<'a>(item: &'a str, names: &[&str]) -> Option<&'a str> {
        let mut pairs = item.split([',', ';']).filter_map(|pair| pair.trim().split_once('='));
        pairs.find_map(|(name, value)| names.contains(&name).then_some(value))
    }
    items("ratelimit").take(8).filter_map(move |item| {
        let name = item.split_once(';').map_or("", |(name, _)| name.trim());
        let policy = items("ratelimit-policy")
            .find(|policy| name.is_empty() || policy.split(';').any(|part| part.trim() == name))
            .unwrap_or_default();
        // Bytes and calls in flight are left to be learnt.
        parameter(policy, &["qu"])
            .is_none_or(|unit| unit.trim_matches('"').starts_with("request"))
            .then_some(Reading {
                name: format!("ratelimit {name:.32}").into(),
                scope: 0,
                unit: Unit::Requests,
                limit: parameter(item, &["limit"]).or(parameter(policy, &["q"])).and_then(amount),
                remaining: amount(parameter(item, &["r", "remaining"])?)?,
                reset: parameter(item, &["t", "reset"]).and_then(seconds).map(Reset::AfterRequest),
                period: parameter(policy, &["w"]).and_then(seconds).filter(|&period| period > 0.0),
                is_bucket: false,
            })
    })
}
