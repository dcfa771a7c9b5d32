//! llama.cpp's server, beyond OpenAI's API.

use super::{Code, Provider};
use crate::protocol::repeat::Repeat::Read;

pub(super) const PROVIDER: Provider = Provider {
    generation: &["POST /infill"],
    ambiguous_generation: &["POST /completion"],
    routes: &[(Read, &["POST /embedding|reranking|apply-template"])],
    // It is loading its model, or has no free slot.
    codes: &[("unavailable_error", Code::Refused)],
    ..Provider::NONE
};
