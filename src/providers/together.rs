//! Together, beyond OpenAI's API.

use super::Provider;
use crate::protocol::limit_headers::limit_headers;

pub(super) const PROVIDER: Provider = Provider {
    limits: &[limit_headers!("x-tokenlimit-" * "", Tokens, bucket, Seconds(1.0))],
    ..Provider::NONE
};
