//! Amazon Bedrock.

use super::Provider;
use crate::protocol::repeat::Repeat::{Read, Unsafe};

pub(super) const PROVIDER: Provider = Provider {
    generation: &["POST /model/*/converse|converse-stream|invoke|invoke-with-response-stream"],
    embeds_too: &["/invoke"],
    routes: &[
        (Read, &["POST /model/*/count-tokens", "POST /guardrail/*/version/*/apply"]),
        (Unsafe, &["POST /async-invoke"]),
    ],
    streams: &["/converse-stream", "/invoke-with-response-stream"],
    model_after: &["model"],
    ..Provider::NONE
};
