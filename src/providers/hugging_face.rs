//! Hugging Face's servers for embeddings and text generation, beyond OpenAI's API.

use super::Provider;
use crate::protocol::repeat::Repeat::Read;

pub(super) const PROVIDER: Provider = Provider {
    // Their `/predict` and `/generate` are left out, since other APIs have writes of those names.
    generation: &["POST /generate_stream"],
    ambiguous_reads: &["POST /embed|similarity"],
    routes: &[(Read, &["POST /embed_all|embed_sparse"])],
    ..Provider::NONE
};
