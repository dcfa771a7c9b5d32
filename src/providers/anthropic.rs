//! Anthropic.

use super::{Code, Provider};
use crate::protocol::repeat::Repeat::Read;

pub(super) const PROVIDER: Provider = Provider {
    generation: &["POST /v1/messages"],
    routes: &[(Read, &["POST /v1/complete", "POST /v1/messages/count_tokens"])],
    codes: &[
        ("*_spend_limit_reached", Code::QuotaSpent),
        ("change_outcome_unknown", Code::OutcomeUnknown),
    ],
    ..Provider::NONE
};
