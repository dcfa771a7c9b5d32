//! What an event at the start of a model's stream is.

use super::{MODELS, errors, json};
use serde_json::Value;

#[derive(PartialEq)]
pub(crate) enum Kind {
    /// A keep-alive, or a preamble that says nothing of the answer.
    Opening,
    Error,
    /// Anything else, which includes whatever is unknown.
    Content,
}

pub(crate) fn kind(name: &str, data: &str) -> Kind {
    let json = json::outline(data.as_bytes()).unwrap_or_default();
    let name = json["type"].as_str().unwrap_or(name);
    if errors::within(data.as_bytes()).is_some() {
        Kind::Error
    } else if data.trim().is_empty()
        || MODELS.iter().any(|provider| (provider.is_opening)(name, &json))
    {
        Kind::Opening
    } else {
        Kind::Content
    }
}

/// Whether a value holds nothing that a caller could use.
pub(super) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        _ => false,
    }
}
