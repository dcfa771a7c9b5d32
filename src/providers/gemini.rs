//! Gemini and Vertex AI, and Google Cloud's error format.

use super::{ErrorReply, Provider};
use crate::protocol::repeat::Repeat::{Read, Unsafe};
use crate::protocol::{classify::Findings, hint};

pub(super) const PROVIDER: Provider = Provider {
    generation: &[
        "POST /models|tunedModels|endpoints/*:generateContent|*:streamGenerateContent",
        "POST /models|endpoints/*:rawPredict|*:streamRawPredict",
    ],
    embeds_too: &[":rawPredict"],
    routes: &[
        (
            Read,
            &[
                "POST /models|endpoints/*:countTokens|*:computeTokens|*:embedContent|*:batchEmbedContents",
                "POST /models/*:predict",
            ],
        ),
        (
            Unsafe,
            &[
                "POST /cachedContents|tunedModels",
                "POST /models/*:batchGenerateContent|*:asyncBatchEmbedContent|*:predictLongRunning",
            ],
        ),
    ],
    // It streams a JSON array, under JSON's content type.
    streams: &[":streamGenerateContent", ":streamRawPredict"],
    model_after: &["models", "tunedModels", "endpoints"],
    inspect,
    ..Provider::NONE
};

fn inspect(reply: &ErrorReply<'_>, findings: &mut Findings) {
    for object in reply.objects() {
        let text = |name| object.get(name).and_then(|value| value.as_str()).unwrap_or_default();
        let periods = ["PerDay", "Daily", "PerMonth", "Monthly"];
        findings.permanent |=
            reply.status == 429 && periods.iter().any(|period| text("quotaId").contains(period));
        if text("@type") == "type.googleapis.com/google.rpc.RetryInfo" {
            let delay = hint::with_units(text("retryDelay"));
            findings.hint = findings.hint.max(delay.filter(|delay| !delay.is_zero()));
        }
    }
}
