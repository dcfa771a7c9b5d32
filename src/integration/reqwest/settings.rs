//! The settings of a `reqwest::ClientBuilder` that the ready client has to apply itself.
//!
//! reqwest has no getters for them, and shows them only in the builder's `Debug` output.

use crate::core::time::parse_duration;
use crate::protocol::credentials::is_credential;
use http::{HeaderName, HeaderValue};
use std::time::Duration;

/// reqwest's default.
const MAX_REDIRECTS: usize = 10;

pub(super) struct Settings {
    /// `None` if a redirect is to be returned, and not followed.
    pub(super) max_redirects: Option<usize>,
    pub(super) timeout: Option<Duration>,
}

impl Settings {
    /// Fails for a setting that the ready client cannot honour.
    pub(super) fn of(builder: &reqwest::ClientBuilder) -> Result<Self, String> {
        let text = format!("{builder:#?}");
        if let Some(name) = field(&text, "default_headers").into_iter().find_map(credential) {
            return Err(format!(
                "reqwest would send the default header {name} to any origin that a redirect names; \
                 set it with ReqwestBuilder::default_headers instead"
            ));
        }
        let max_redirects = match field(&text, "redirect_policy")[..] {
            [] => Some(MAX_REDIRECTS),
            [_, "None", ..] => None,
            [_, "Limit(", limit, ..] => limit.parse().ok(),
            _ => {
                return Err("the ready client follows redirects itself, and cannot run a custom \
                            policy; use Policy::limited, or Policy::none and a FollowRedirectLayer"
                    .into());
            }
        };
        let timeout = field(&text, "timeout").first().map(|text| parse_duration(text));
        Ok(Self { max_redirects, timeout: timeout.map(|parsed| parsed.unwrap_or(Duration::MAX)) })
    }
}

/// The lines of one field's value, without their indentation and commas.
fn field<'a>(text: &'a str, name: &str) -> Vec<&'a str> {
    let Some((_, rest)) = text.split_once(&format!("\n    {name}: ")) else { return Vec::new() };
    let mut lines = rest.lines();
    let value = lines.next().into_iter().chain(lines.take_while(|line| line.starts_with("     ")));
    value.map(|line| line.trim().trim_end_matches(',')).collect()
}

/// The name of the header on this line, if that is a credential.
fn credential(line: &str) -> Option<HeaderName> {
    let (name, shown) = line.strip_prefix('"')?.split_once("\": ")?;
    let (name, mut value) = (name.parse().ok()?, HeaderValue::from_static(""));
    value.set_sensitive(shown == "Sensitive");
    is_credential(&name, &value).then_some(name)
}
