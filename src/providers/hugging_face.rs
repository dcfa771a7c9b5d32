//! Hugging Face's servers for embeddings and text generation, beyond OpenAI's API.

use super::Provider;
use crate::protocol::repeat::Repeat::Read;

pub(super) const PROVIDER: Provider = Provider {
    // Their `/predict` and `/generate` are left out, since other APIs have writes of those names.
    routes: &[(Read, &["POST /embed|embed_all|embed_sparse|similarity|generate_stream"])],
    ..Provider::NONE
};
