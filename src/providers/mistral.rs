//! Mistral, beyond OpenAI's API.

use super::Provider;
use crate::protocol::limit_headers::limit_headers;
use crate::protocol::repeat::Repeat::{Read, Unsafe};

pub(super) const PROVIDER: Provider = Provider {
    routes: &[
        (Read, &["POST /v1/ocr|classifications", "POST /chat/classifications"]),
        // An agent can call connectors.
        (Unsafe, &["POST /agents/completions", "POST /batch/jobs"]),
    ],
    limits: &[
        limit_headers!("x-ratelimit-" * "-req-minute", Requests, bucket, Seconds(60.0)),
        limit_headers!("x-ratelimit-" * "-tokens-minute", InputTokens, bucket, Seconds(60.0)),
    ],
    ..Provider::NONE
};
