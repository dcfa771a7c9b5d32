//! Mistral, beyond OpenAI's API.

use super::Provider;
use crate::protocol::limit_headers::limit_headers;

pub(super) const PROVIDER: Provider = Provider {
    limits: &[
        limit_headers!("x-ratelimit-" * "-req-minute", Requests, bucket, Seconds(60.0)),
        limit_headers!("x-ratelimit-" * "-tokens-minute", InputTokens, bucket, Seconds(60.0)),
    ],
    ..Provider::NONE
};
