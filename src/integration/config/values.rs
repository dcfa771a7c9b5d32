//! Single values, checked as they are read so that no setter panics.

use crate::core::time::parse_duration;
use serde::Deserialize;
use std::time::Duration;

/// A duration such as `"1m 30s"`, or `"unlimited"`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Time(pub(super) Duration);

impl TryFrom<String> for Time {
    type Error = String;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text == "unlimited" {
            return Ok(Self(Duration::MAX));
        }
        parse_duration(&text).map(Self).map_err(|error| match error {
            humantime::DurationError::NumberOverflow => {
                format!("{error}; for no limit, write \"unlimited\"")
            }
            _ => error.to_string(),
        })
    }
}

/// Text that holds no placeholder, which would be sent as it is written.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Literal(pub(super) String);

impl TryFrom<String> for Literal {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_variable = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_uppercase())
                && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
        };
        let is_placeholder = |word: &str| {
            let windows = || word.strip_prefix('%')?.strip_suffix('%');
            ["${", "$(", "{{", "os.environ/"].iter().any(|opening| word.contains(opening))
                || word.strip_prefix('$').or_else(windows).is_some_and(is_variable)
        };
        if text.split_whitespace().any(is_placeholder) {
            return Err("variables are not expanded here; a header can be { env = \"NAME\" }");
        }
        Ok(Self(text))
    }
}

/// A URL with a scheme and a host.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Url(pub(super) http::Uri);

impl TryFrom<String> for Url {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = text.parse().ok().filter(|url: &http::Uri| url.scheme().is_some());
        url.map(Self).ok_or("must be a URL with a scheme and a host")
    }
}

/// Declares a wrapper that holds only the values which pass a test.
macro_rules! checked {
    ($name:ident($from:ty = $text:literal), $is_valid:expr, $message:literal) => {
        #[derive(Deserialize)]
        #[serde(try_from = $text)]
        pub(super) struct $name(pub(super) $from);

        impl TryFrom<$from> for $name {
            type Error = &'static str;

            fn try_from(value: $from) -> Result<Self, Self::Error> {
                let is_valid: fn(&$from) -> bool = $is_valid;
                is_valid(&value).then_some(Self(value)).ok_or($message)
            }
        }
    };
}

checked!(Timeout(Time = "Time"), |time| !time.0.is_zero(), "must not be zero");
checked!(Factor(f64 = "f64"), |&factor| factor >= 1.0, "must be at least 1");
checked!(Fraction(f64 = "f64"), |fraction| (0.0..=1.0).contains(fraction), "must be from 0 to 1");
checked!(Status(u16 = "u16"), |code| (100..1000).contains(code), "must be from 100 to 999");
checked!(Rate(f64 = "f64"), |&rate| rate > 0.0, "must be over 0");
