//! The routes of model APIs.

use crate::protocol::repeat::Repeat::{Read, Unsafe};
use crate::protocol::routes::Data;

/// Reads, unless the body asks for something that has effects.
pub(crate) const GENERATION: &[&str] = &[
    "POST /chat/completions",
    "POST /responses",
    "POST /v1/messages",
    "POST /models/*:generateContent|*:streamGenerateContent",
];

pub(crate) const ROUTES: Data = &[
    (
        Read,
        &[
            // OpenAI, Azure OpenAI, and servers that follow them.
            "POST /completions|embeddings|moderations|rerank|tokenize|detokenize",
            "POST /audio/speech|transcriptions|translations",
            "POST /images/generations|edits|variations",
            "POST /responses/input_tokens",
            // llama.cpp's own.
            "POST /completion|embedding|infill|reranking|apply-template",
            // Anthropic.
            "POST /v1/complete",
            "POST /v1/messages/count_tokens",
            // Gemini.
            "POST /models/*:countTokens|*:embedContent|*:batchEmbedContents",
            // Ollama.
            "POST /api/generate|chat|embed|embeddings|show",
        ],
    ),
    (
        Unsafe,
        &[
            "POST /files|batches|uploads|videos|vector_stores|file_batches|cachedContents|tunedModels",
            "POST /uploads/*/parts|complete",
            "POST /fine_tuning/jobs",
            "POST /assistants|threads|runs|conversations",
            "POST /threads/*/messages",
            "POST /conversations/*/items",
            "POST /models/*:batchGenerateContent|*:asyncBatchEmbedContent|*:predictLongRunning",
            "POST /api/create|copy|pull|push",
        ],
    ),
];
