//! OpenAI, Azure OpenAI, and the servers that follow their API.

use super::events::is_empty;
use super::{Code, Provider};
use crate::protocol::limit_headers::limit_headers;
use crate::protocol::repeat::Repeat::{Read, Unsafe};
use serde_json::Value;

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
        ("server_error", Code::Status(500)),
        ("rate_limit_exceeded", Code::Status(429)),
        ("too_many_requests", Code::Status(429)),
        ("server_is_overloaded", Code::Status(529)),
    ],
    is_opening,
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

fn is_opening(name: &str, event: &Value) -> bool {
    let is_blank = |choice: &Value| {
        let mut delta = choice["delta"].as_object().into_iter().flatten();
        delta.all(|(field, value)| field == "role" || is_empty(value))
            && is_empty(&choice["text"])
            && is_empty(&choice["finish_reason"])
    };
    match name.strip_prefix("response.") {
        Some("created" | "queued" | "in_progress" | "output_item.added") => true,
        Some("content_part.added" | "reasoning_summary_part.added") => {
            is_empty(&event["part"]["text"])
        }
        Some("output_item.done") => {
            event["item"]["type"] == "reasoning" && is_empty(&event["item"]["summary"])
        }
        // Azure leaves this one's error out, and sends it in the next event.
        Some("failed") => true,
        Some(_) => false,
        // A chat's role, or Azure's content filter results.
        None => {
            name == "keepalive"
                || (event["usage"].is_null()
                    && event["choices"]
                        .as_array()
                        .is_some_and(|choices| choices.iter().all(is_blank)))
        }
    }
}
