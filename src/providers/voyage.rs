//! Voyage AI, beyond OpenAI's API.

use super::Provider;
use crate::protocol::repeat::Repeat::Read;

pub(super) const PROVIDER: Provider = Provider {
    routes: &[(Read, &["POST /multimodalembeddings|contextualizedembeddings"])],
    ..Provider::NONE
};
