//! Anthropic.

use super::{Code, Provider};
use crate::protocol::{limit_headers::limit_headers, repeat::Repeat::Read};

pub(super) const PROVIDER: Provider = Provider {
    generation: &["POST /v1/messages"],
    routes: &[(Read, &["POST /v1/complete", "POST /v1/messages/count_tokens"])],
    codes: &[
        ("*_spend_limit_reached", Code::QuotaSpent),
        ("change_outcome_unknown", Code::OutcomeUnknown),
    ],
    limits: &[
        limit_headers!("anthropic-ratelimit-requests-" * "", Requests, bucket),
        // Output is charged as it is produced, whatever `max_tokens` allows.
        limit_headers!("anthropic-ratelimit-tokens-" * "", InputTokens, bucket),
        limit_headers!("anthropic-ratelimit-input-tokens-" * "", InputTokens, bucket),
        limit_headers!("anthropic-ratelimit-output-tokens-" * "", OutputTokens, bucket),
    ],
    ..Provider::NONE
};
