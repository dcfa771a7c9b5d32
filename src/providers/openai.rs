//! OpenAI, Azure OpenAI, and the servers that follow their API.

use super::events::is_empty;
use super::{Code, ErrorReply, Provider};
use crate::protocol::repeat::Repeat::{Read, Unsafe};
use crate::protocol::{classify::Findings, limit_headers::limit_headers};
use serde_json::{Map, Value};
use std::time::Duration;

pub(super) const PROVIDER: Provider = Provider {
    generation: &["POST /v1|chat|fim/completions", "POST /deployments/*/completions"],
    ambiguous_generation: &["POST /responses|completions"],
    ambiguous_reads: &["POST /embeddings|moderations"],
    routes: &[
        (
            Read,
            &[
                "POST /rerank|tokenize|detokenize",
                "POST /v1/embeddings|moderations",
                "POST /deployments/*/embeddings",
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
                // On Azure, these run a stored agent, which has tools of its own.
                "POST /protocols/openai/responses",
                "POST /protocols/openai/chat/completions",
                "POST /protocols/openai/v1/responses",
            ],
        ),
    ],
    codes: &[
        ("insufficient_quota", Code::QuotaSpent),
        ("billing_not_active", Code::QuotaSpent),
        ("credit_balance_exhausted", Code::QuotaSpent),
        ("*_spend_limit_exceeded", Code::QuotaSpent),
        ("model_not_found", Code::UnknownModel),
        ("model_decommissioned", Code::UnknownModel),
        ("unknown_model", Code::UnknownModel),
        ("invalid_model", Code::UnknownModel),
        ("server_error", Code::Status(500)),
        ("rate_limit_exceeded", Code::Status(429)),
        ("too_many_requests", Code::Status(429)),
        ("server_is_overloaded", Code::Status(529)),
    ],
    is_opening,
    inspect,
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

fn inspect(reply: &ErrorReply<'_>, findings: &mut Findings) {
    // Only the message tells a request that is larger than the whole limit from one that has to wait.
    let message = reply.json["error"]["message"].as_str().unwrap_or_default();
    findings.permanent |= reply.status == 429 && message.starts_with("Request too large for ");

    // A plan's usage limit ends when its error says, which may be days away.
    let names_it = |error: &&Map<_, Value>| {
        ["type", "code"]
            .iter()
            .any(|&name| error.get(name).is_some_and(|code| code == "usage_limit_reached"))
    };
    if let Some(error) = reply.objects().find(names_it) {
        let resets_in =
            error.get("resets_in_seconds").and_then(Value::as_u64).map(Duration::from_secs);
        (findings.permanent, findings.hint) = (resets_in.is_none(), resets_in);
    }
}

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
