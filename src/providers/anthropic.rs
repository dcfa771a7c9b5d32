//! Anthropic.

use super::events::is_empty;
use super::{Code, ErrorReply, Provider};
use crate::protocol::{classify::Findings, limit_headers::limit_headers, repeat::Repeat::Read};
use serde_json::Value;

pub(super) const PROVIDER: Provider = Provider {
    ambiguous_generation: &["POST /v1/messages|complete"],
    routes: &[(Read, &["POST /v1/messages/count_tokens"])],
    codes: &[
        ("*_spend_limit_reached", Code::QuotaSpent),
        ("change_outcome_unknown", Code::OutcomeUnknown),
        ("overloaded_error", Code::Status(529)),
        ("rate_limit_error", Code::Status(429)),
        ("api_error", Code::Status(500)),
        ("timeout_error", Code::Status(504)),
    ],
    is_opening,
    inspect,
    limits: &[
        limit_headers!("anthropic-ratelimit-requests-" * "", Requests, bucket, Seconds(60.0)),
        // Output is charged as it is produced, whatever `max_tokens` allows.
        limit_headers!("anthropic-ratelimit-tokens-" * "", InputTokens, bucket, Seconds(60.0)),
        limit_headers!(
            "anthropic-ratelimit-input-tokens-" * "",
            InputTokens,
            bucket,
            Seconds(60.0)
        ),
        limit_headers!(
            "anthropic-ratelimit-output-tokens-" * "",
            OutputTokens,
            bucket,
            Seconds(60.0)
        ),
    ],
    ..Provider::NONE
};

/// An empty balance is a 400, and only its message tells it from a bad request.
fn inspect(reply: &ErrorReply<'_>, findings: &mut Findings) {
    let message = reply.json["error"]["message"].as_str().unwrap_or_default();
    findings.unserved |=
        reply.status == 400 && message.starts_with("Your credit balance is too low");
}

fn is_opening(name: &str, event: &Value) -> bool {
    let block = &event["content_block"];
    match name {
        "ping" => true,
        "message_start" => is_empty(&event["message"]["content"]),
        "content_block_start" => {
            ["text", "thinking"].iter().any(|&kind| block["type"] == kind && is_empty(&block[kind]))
        }
        _ => false,
    }
}
