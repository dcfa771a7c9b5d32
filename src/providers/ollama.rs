//! Ollama.

use super::Provider;
use crate::protocol::repeat::Repeat::{Read, Unsafe};

pub(super) const PROVIDER: Provider = Provider {
    routes: &[
        (Read, &["POST /api/generate|chat|embed|embeddings|show"]),
        (Unsafe, &["POST /api/create|copy|pull|push"]),
    ],
    ..Provider::NONE
};
