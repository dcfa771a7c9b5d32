//! Ollama.

use super::Provider;
use crate::protocol::repeat::Repeat::{Read, Unsafe};

pub(super) const PROVIDER: Provider = Provider {
    ambiguous_generation: &["POST /api/generate|chat"],
    routes: &[
        (Read, &["POST /api/embed|embeddings|show"]),
        (Unsafe, &["POST /api/create|copy|pull|push"]),
    ],
    ..Provider::NONE
};
