//! What is particular to each API. A provider is one file of data, and one entry in a list below.

mod anthropic;
mod chroma;
pub(crate) mod errors;
mod gemini;
mod llama_cpp;
mod milvus;
mod ollama;
mod openai;
mod pinecone;
pub(crate) mod prompt;
mod qdrant;
mod weaviate;

use crate::protocol::{classify::Findings, repeat::Repeat, routes::Routes};
use errors::{Code, ErrorReply};

const MODELS: &[Provider] = &[
    openai::PROVIDER,
    anthropic::PROVIDER,
    gemini::PROVIDER,
    ollama::PROVIDER,
    llama_cpp::PROVIDER,
];

/// In the order of [`VectorStore`].
const STORES: &[Provider] =
    &[qdrant::PROVIDER, chroma::PROVIDER, pinecone::PROVIDER, weaviate::PROVIDER, milvus::PROVIDER];

/// Routes, grouped by what repeating them does. A route is unsafe if a repeat duplicates something,
/// if it reports a conflict with the first run, or if which it does depends on the body.
type Table = &'static [(Repeat, &'static [&'static str])];

struct Provider {
    routes: Table,
    /// Routes that are reads, unless the request's body asks for something that has effects.
    generation: &'static [&'static str],
    /// The ends of paths whose replies are streams, whatever their content type.
    streams: &'static [&'static str],
    /// Codes in JSON error bodies. A leading `*` matches any start.
    codes: &'static [(&'static str, Code)],
    /// Parts of the paths on which a successful status can hide an error.
    errors_in_success: &'static [&'static str],
    /// Reads what a code alone cannot say. It sees every provider's errors.
    inspect: fn(&ErrorReply<'_>, &mut Findings),
}

impl Provider {
    const NONE: Self = Self {
        routes: &[],
        generation: &[],
        streams: &[],
        codes: &[],
        errors_in_success: &[],
        inspect: |_, _| {},
    };

    fn all() -> impl Iterator<Item = &'static Self> {
        MODELS.iter().chain(STORES)
    }

    fn add_to(&self, table: Routes) -> Routes {
        let table = table.with_generation(self.generation);
        self.routes.iter().fold(table, |table, &(repeat, routes)| table.with(repeat, routes))
    }
}

/// Whether the reply on this path is known to be a stream.
pub(crate) fn streams(path: &str) -> bool {
    MODELS.iter().flat_map(|provider| provider.streams).any(|end| path.ends_with(end))
}

impl Routes {
    /// The routes of OpenAI-compatible servers, Azure OpenAI, Anthropic, Gemini and Ollama.
    /// Stateless inference is a read; what creates a file, a job or a stored object is unsafe.
    /// So is inference whose body asks for something that has effects, such as MCP tools.
    pub fn inference() -> Self {
        MODELS.iter().fold(Self::new(), |table, provider| provider.add_to(table))
    }
}

/// A vector store whose routes are built in. It converts into its [`Routes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum VectorStore {
    /// Qdrant, over REST and gRPC.
    Qdrant,
    /// Chroma's API v2.
    Chroma,
    /// Pinecone, over REST and gRPC.
    Pinecone,
    /// Weaviate, over REST and gRPC.
    Weaviate,
    /// Milvus, over REST v2 and gRPC.
    Milvus,
}

impl From<VectorStore> for Routes {
    fn from(store: VectorStore) -> Self {
        STORES[store as usize].add_to(Self::new())
    }
}
