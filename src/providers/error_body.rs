//! What providers say in JSON error bodies. Only codes are matched, never prose.

use crate::protocol::hint;
use http::request::Parts;
use serde_json::{Map, Value};
use std::time::Duration;

/// The fields in which providers put a code.
const CODE_FIELDS: [&str; 5] = ["code", "type", "reason", "error_code", "errorCode"];

/// Codes of a 429 that waiting does not cure. So is any that ends in one of [`SPENT_SUFFIXES`].
const SPENT: [&str; 5] = [
    "insufficient_quota",       // OpenAI
    "billing_not_active",       // OpenAI
    "credit_balance_exhausted", // OpenAI
    "MONTHLY_LIMIT_EXCEEDED",   // Pinecone
    "USAGE_LIMIT_EXCEEDED",     // Weaviate
];
const SPENT_SUFFIXES: [&str; 2] = [
    "_spend_limit_exceeded", // OpenAI
    "_spend_limit_reached",  // Anthropic
];

#[derive(Debug, Default)]
pub(crate) struct Findings {
    pub(crate) quota_spent: bool,
    /// The request may be partly applied, whatever the status suggests.
    pub(crate) outcome_unknown: bool,
    /// The server turned the request away before it began on it.
    pub(crate) not_started: bool,
    pub(crate) hint: Option<Duration>,
    qdrant_envelope: bool,
}

/// Finds nothing in a body that is not JSON, which includes a compressed one.
pub(crate) fn read(body: &[u8]) -> Findings {
    let mut findings = Findings::default();
    if let Ok(json) = serde_json::from_slice::<Value>(body) {
        findings.qdrant_envelope = json["status"]["error"].is_string() && json["time"].is_number();
        findings.visit(&json);
    }
    findings
}

impl Findings {
    /// Qdrant gives its own meaning to some statuses. A proxy in front of it does not.
    pub(crate) fn is_from_qdrant(&self, request: &Parts) -> bool {
        self.qdrant_envelope && request.uri.path().contains("/collections/")
    }

    /// Providers nest the same fields at different depths. `serde_json` bounds the depth at 128.
    fn visit(&mut self, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.visit(item)),
            Value::Object(fields) => {
                self.inspect(fields);
                fields.values().for_each(|field| self.visit(field));
            }
            _ => {}
        }
    }

    fn inspect(&mut self, fields: &Map<String, Value>) {
        let text = |name: &str| fields.get(name).and_then(Value::as_str);
        for code in CODE_FIELDS.into_iter().filter_map(text) {
            self.quota_spent |= SPENT.contains(&code);
            self.quota_spent |= SPENT_SUFFIXES.iter().any(|suffix| code.ends_with(suffix));
            self.not_started |= code == "unavailable_error"; // llama.cpp
            self.outcome_unknown |= code == "change_outcome_unknown";
        }
        if let Some(id) = text("quotaId") {
            let periods = ["PerDay", "Daily", "PerMonth", "Monthly"];
            self.quota_spent |= periods.iter().any(|period| id.contains(period));
        }
        if text("@type") == Some("type.googleapis.com/google.rpc.RetryInfo") {
            let delay = text("retryDelay").and_then(hint::with_units);
            self.hint = self.hint.max(delay.filter(|delay| !delay.is_zero()));
        }
    }
}

/// Milvus reports its rate limit under status 200.
pub(crate) fn is_milvus_refusal(request: &Parts, body: &[u8]) -> bool {
    const RATE_LIMITED: u64 = 1807;
    // An error is short, and results are not worth parsing twice.
    const MAX_LEN: usize = 4096;
    body.len() <= MAX_LEN
        && request.uri.path().contains("/v2/vectordb/")
        && serde_json::from_slice::<Value>(body).is_ok_and(|json| json["code"] == RATE_LIMITED)
}
