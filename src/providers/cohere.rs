//! Cohere.

use super::Provider;
use crate::protocol::repeat::Repeat::{Read, Unsafe};

pub(super) const PROVIDER: Provider = Provider {
    ambiguous_generation: &["POST /v1|v2/chat"],
    routes: &[(Read, &["POST /v1/classify"]), (Unsafe, &["POST /v1/embed-jobs|datasets"])],
    ..Provider::NONE
};
