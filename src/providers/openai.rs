//! OpenAI, Azure OpenAI, and the servers that follow their API.

use super::{Code, Provider};
use crate::protocol::limit_headers::limit_headers;
use crate::protocol::repeat::Repeat::{Read, Unsafe};

pub(super) const PROVIDER: Provider = Provider {
    generation: &["POST /chat/completions", "POST /responses"],
    routes: &[
        (
            Read,
            &[
                "POST /completions|embeddings|moderations|rerank|tokenize|detokenize",
                "POST /audio/speech|transcriptions|translations",
                "POST /images/generations|edits|variations",
                "POST /responses/input_tokens",
            ],
        ),
        (
            Unsafe,
            &[
                "POST /files|batches|uploads|videos|vector_stores|file_batches",
                "POST /uploads/*/parts|complete",
                "POST /fine_tuning/jobs",
                "POST /assistants|threads|runs|conversations",
                "POST /threads/*/messages",
                "POST /conversations/*/items",
            ],
        ),
    ],
    codes: &[
        ("insufficient_quota", Code::QuotaSpent),
        ("billing_not_active", Code::QuotaSpent),
        ("credit_balance_exhausted", Code::QuotaSpent),
        ("*_spend_limit_exceeded", Code::QuotaSpent),
    ],
    model_after: &["deployments"],
    limits: &[
        limit_headers!(
            "x-ratelimit-" * "-requests",
            Requests,
            bucket,
            Header("x-ratelimit-renewalperiod-requests")
        ),
        limit_headers!(
            "x-ratelimit-" * "-tokens",
            Tokens,
            bucket,
            Header("x-ratelimit-renewalperiod-tokens")
        ),
        limit_headers!("x-ratelimit-" * "-project-tokens", Tokens, bucket),
    ],
    ..Provider::NONE
};
