//! OpenRouter, beyond OpenAI's API.

use super::{Code, ErrorReply, Provider};
use crate::protocol::classify::Findings;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub(super) const PROVIDER: Provider = Provider {
    codes: &[
        ("provider_unavailable", Code::Status(502)),
        ("provider_overloaded", Code::Status(529)),
    ],
    inspect,
    ..Provider::NONE
};

/// It puts its own limit's headers in the error, with the reset in Unix milliseconds.
fn inspect(reply: &ErrorReply<'_>, findings: &mut Findings) {
    let exhausted = reply
        .objects()
        .filter(|headers| headers.get("X-RateLimit-Remaining").is_some_and(|left| left == "0"));
    for reset in
        exhausted.filter_map(|headers| headers.get("X-RateLimit-Reset")?.as_str()?.parse().ok())
    {
        let reset = UNIX_EPOCH.checked_add(Duration::from_millis(reset));
        findings.exhausted_for =
            reset.and_then(|reset| reset.duration_since(SystemTime::now()).ok());
    }
}
