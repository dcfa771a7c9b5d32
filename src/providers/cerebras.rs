//! Cerebras, beyond OpenAI's API.

use super::Provider;
use crate::protocol::limit_headers::limit_headers;

pub(super) const PROVIDER: Provider = Provider {
    limits: &[
        limit_headers!("x-ratelimit-" * "-requests-day", Requests, window, Seconds(86_400.0)),
        limit_headers!("x-ratelimit-" * "-tokens-minute", Tokens, window, Seconds(60.0)),
    ],
    ..Provider::NONE
};
