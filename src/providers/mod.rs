//! What is particular to each API. A provider is one file of data, and one entry in a list below.

mod anthropic;
mod bedrock;
mod cerebras;
mod chroma;
mod cohere;
pub(crate) mod conversation;
pub(crate) mod errors;
pub(crate) mod events;
mod gemini;
mod hugging_face;
mod json;
mod llama_cpp;
mod milvus;
mod mistral;
mod ollama;
mod openai;
mod openrouter;
mod pinecone;
pub(crate) mod prompt;
mod qdrant;
mod together;
mod voyage;
mod weaviate;

use crate::limits::throttle::Reading;
use crate::protocol::limit_headers::{self, LimitHeaders};
use crate::protocol::routes::{Content, Routes, Traits};
use crate::protocol::{classify::Findings, repeat::Repeat};
use errors::{Code, ErrorReply};
use http::{HeaderMap, request::Parts};
use prompt::{MAX_MODEL_LEN, Prompt};
use std::sync::LazyLock;

const MODELS: &[Provider] = &[
    openai::PROVIDER,
    anthropic::PROVIDER,
    gemini::PROVIDER,
    ollama::PROVIDER,
    llama_cpp::PROVIDER,
    cerebras::PROVIDER,
    mistral::PROVIDER,
    together::PROVIDER,
    hugging_face::PROVIDER,
    voyage::PROVIDER,
    cohere::PROVIDER,
    bedrock::PROVIDER,
    openrouter::PROVIDER,
];

static INFERENCE: LazyLock<Routes> = LazyLock::new(|| {
    MODELS.iter().fold(Routes::new(), |table, provider| provider.add_to(table)).of_models()
});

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
    /// Generation and other reads whose paths are so general that they apply only to a prompt.
    ambiguous_generation: &'static [&'static str],
    ambiguous_reads: &'static [&'static str],
    /// The ends of generation paths that also serve embeddings, whose requests have no prompt.
    embeds_too: &'static [&'static str],
    /// The ends of paths whose replies are streams, whatever their content type.
    streams: &'static [&'static str],
    /// Whether a stream's event, given its name and its JSON, comes before any content.
    is_opening: fn(&str, &serde_json::Value) -> bool,
    /// Path segments that a model's name follows.
    model_after: &'static [&'static str],
    /// Where it announces its limits. Of two forms with the same headers, the first that fits holds.
    limits: &'static [LimitHeaders],
    /// Codes in JSON error bodies. A leading `*` matches any start.
    codes: &'static [(&'static str, Code)],
    /// Parts of the paths on which a successful status can hide an error that only `inspect` knows.
    errors_in_success: &'static [&'static str],
    /// Whether `RESOURCE_EXHAUSTED` with no hint is a rate limit, given the path and the message.
    is_grpc_rate_limit: fn(&str, &str) -> bool,
    /// Reads what a code alone cannot say. It sees every provider's errors.
    inspect: fn(&ErrorReply<'_>, &mut Findings),
}

impl Provider {
    const NONE: Self = Self {
        routes: &[],
        generation: &[],
        ambiguous_generation: &[],
        ambiguous_reads: &[],
        embeds_too: &[],
        streams: &[],
        is_opening: |_, _| false,
        model_after: &[],
        limits: &[],
        codes: &[],
        errors_in_success: &[],
        is_grpc_rate_limit: |_, _| false,
        inspect: |_, _| {},
    };

    fn all() -> impl Iterator<Item = &'static Self> {
        MODELS.iter().chain(STORES)
    }

    fn add_to(&self, table: Routes) -> Routes {
        let table = table
            .with_traits(Traits { generates: true, is_ambiguous: false }, self.generation)
            .with_traits(Traits { generates: true, is_ambiguous: true }, self.ambiguous_generation)
            .with_traits(Traits { generates: false, is_ambiguous: true }, self.ambiguous_reads);
        self.routes.iter().fold(table, |table, &(repeat, routes)| table.with(repeat, routes))
    }
}

/// Whether the reply on this path is known to be a stream.
pub(crate) fn streams(path: &str) -> bool {
    MODELS.iter().flat_map(|provider| provider.streams).any(|end| path.ends_with(end))
}

/// Whether a request on this path only counts tokens. That spends none, and has a rate limit of its own.
pub(crate) fn counts_tokens(path: &str) -> bool {
    ["/count_tokens", ":countTokens", "/count-tokens", "/input_tokens"]
        .iter()
        .any(|end| path.ends_with(end))
}

/// What a request asks of a model server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Task {
    Generation,
    /// Embedding, reranking, counting tokens, or anything else that only one model can answer.
    Reading,
    /// Creating a file, a job or another stored object.
    Storing,
}

/// The task of a request, if it is on one of the routes of model servers.
pub(crate) fn task(request: &Parts, content: impl Fn() -> Content) -> Option<Task> {
    let path = request.uri.path();
    let (repeat, traits) = INFERENCE.find(&request.method, path, &content)?;
    let mut mixed = MODELS.iter().flat_map(|provider| provider.embeds_too);
    let embeds = mixed.any(|end| path.ends_with(end)) && content() == Content::Other;
    Some(match repeat {
        Repeat::Read if traits.generates && !embeds => Task::Generation,
        Repeat::Read => Task::Reading,
        _ => Task::Storing,
    })
}

/// The model that a request on a model's route names. This appears in events and metrics, so it is
/// taken only if it looks like a name.
pub(crate) fn model<'a>(path: &'a str, prompt: impl Fn() -> Option<&'a Prompt>) -> Option<&'a str> {
    let name = model_in(path).or_else(|| prompt()?.model.as_deref())?;
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:/@%+".contains(&byte);
    (name.len() <= MAX_MODEL_LEN && name.bytes().all(is_allowed)).then_some(name)
}

/// The model that a path names.
pub(crate) fn model_in(path: &str) -> Option<&str> {
    let precedes_model =
        |segment: &str| MODELS.iter().any(|provider| provider.model_after.contains(&segment));
    let name = path.split('/').skip_while(|segment| !precedes_model(segment)).nth(1)?;
    // Azure AI Foundry and Vertex AI have these words there, and name the model in the body.
    if matches!(name, "chat" | "embeddings" | "openapi") {
        return None;
    }
    // A method follows the name, as in `models/name:generateContent`.
    Some(
        name.rsplit_once(':')
            .filter(|(_, method)| method.starts_with(char::is_alphabetic))
            .map_or(name, |(name, _)| name),
    )
}

/// The limits that a response announces.
pub(crate) fn readings(headers: &HeaderMap) -> Vec<Reading> {
    limit_headers::read(headers, MODELS.iter().flat_map(|provider| provider.limits))
}

pub(crate) fn is_grpc_rate_limit(path: &str, headers: &HeaderMap) -> bool {
    let message =
        headers.get("grpc-message").and_then(|text| text.to_str().ok()).unwrap_or_default();
    STORES.iter().any(|provider| (provider.is_grpc_rate_limit)(path, message))
}

impl Routes {
    /// Returns the routes of model APIs and embedding servers, such as OpenAI's, Anthropic's and
    /// Gemini's.
    ///
    /// Inference is a read, unless its body asks for something with side effects, such as MCP
    /// tools. A request that creates a file, a job or a stored object is an unsafe write.
    pub fn inference() -> Self {
        INFERENCE.clone()
    }
}

/// A vector store that has a built-in table of [`Routes`]. You can pass it wherever a table is
/// expected.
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

#[test]
fn every_limit_header_has_the_word_that_responses_are_searched_for() {
    let mut names = MODELS.iter().flat_map(|provider| provider.limits).map(|form| form.names[1]);
    assert!(names.all(|remaining| remaining.contains("limit")));
}
