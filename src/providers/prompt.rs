//! What the JSON body of a request to a model asks for.

use serde_json::value::RawValue;
use std::collections::BTreeMap;

/// An object's fields, with their values unparsed.
type Object<'a> = BTreeMap<String, &'a RawValue>;

/// Fields that tie a request to something that outlives it.
const STATEFUL: [&str; 6] =
    ["mcp_servers", "mcpServers", "container", "conversation", "conversation_id", "background"];

/// Parts of the `type` of tools that the client runs itself, or that only read. A tool of any other
/// type may act on the world from the server.
const HARMLESS_TOOLS: [&str; 14] = [
    "function",
    "custom",
    "namespace",
    "search",
    "fetch",
    "bash",
    "text_editor",
    "computer",
    "memory",
    "local_shell",
    "apply_patch",
    "image_generation",
    // Unless they name a container, these two get a new one that nobody else sees.
    "code_execution",
    "code_interpreter",
];

#[derive(Clone, Debug, Default)]
pub(crate) struct Prompt {
    /// Whether the reply is to be streamed.
    pub(crate) stream: bool,
    /// Whether running it twice could do something twice.
    pub(crate) has_effects: bool,
    pub(crate) model: Option<String>,
    /// The most tokens that the reply may have.
    pub(crate) max_output: f64,
}

impl Prompt {
    pub(crate) fn read(body: &[u8]) -> Self {
        let Ok(fields) = serde_json::from_slice::<Object<'_>>(body) else {
            // A server may read what we cannot: compressed JSON, or JSON with a NaN in it.
            return Self {
                has_effects: !body.is_ascii() || memchr::memchr(b'{', body).is_some(),
                ..Self::default()
            };
        };
        let tools = fields.get("tools").filter(|tools| is_set(tools));
        let tools = tools.map_or(Ok(Vec::new()), |tools| serde_json::from_str(tools.get()));
        // A stored prompt brings tools of its own.
        let stored = fields.get("prompt").is_some_and(|prompt| prompt.get().starts_with('{'));
        let outputs = ["max_tokens", "max_completion_tokens", "max_output_tokens"].iter();
        Self {
            model: fields.get("model").and_then(|model| serde_json::from_str(model.get()).ok()),
            max_output: outputs
                .filter_map(|&name| fields.get(name)?.get().parse::<u32>().ok())
                .max()
                .map_or(0.0, f64::from),
            stream: fields.get("stream").is_some_and(|value| is_set(value)),
            has_effects: stored
                || is_stateful(&fields)
                || !tools.is_ok_and(|tools| tools.iter().all(is_harmless)),
        }
    }

    /// A quick test that spares most bodies from being parsed for [`stream`](Self::stream).
    pub(crate) fn may_stream(body: &[u8]) -> bool {
        memchr::memmem::find(body, b"\"stream\"").is_some()
    }
}

/// `body` with another `model`, if it is a JSON object that names one. Every other byte stays.
pub(crate) fn with_model(body: &[u8], model: &str) -> Option<Vec<u8>> {
    let old = serde_json::from_slice::<Object<'_>>(body).ok()?.remove("model")?.get();
    let start = old.as_ptr().addr() - body.as_ptr().addr();
    Some([&body[..start], &serde_json::to_vec(model).ok()?, &body[start + old.len()..]].concat())
}

/// A guess at the tokens in a JSON body, which announced limits then correct.
pub(crate) fn input_tokens(body: &[u8]) -> f64 {
    const BYTES_PER_TOKEN: f64 = 4.0;
    // An image or a file is charged about this many tokens, however long its base64 is.
    const ATTACHMENT: f64 = 1000.0;
    let is_base64 = |text: &[u8]| {
        text.last_chunk::<256>().is_some_and(|end| {
            end.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte))
                && end.iter().any(u8::is_ascii_digit)
        })
    };
    let mut start = 0;
    let ends = memchr::memchr_iter(b'"', body).chain([body.len()]);
    let tokens = ends.map(|end| {
        let text = &body[std::mem::replace(&mut start, end)..end];
        let tokens = text.len() as f64 / BYTES_PER_TOKEN;
        if is_base64(text) { tokens.min(ATTACHMENT) } else { tokens }
    });
    // Any other body, such as a recording, is not charged by its length.
    if body.trim_ascii_start().starts_with(b"{") { tokens.sum() } else { 0.0 }
}

fn is_set(value: &RawValue) -> bool {
    !matches!(value.get(), "null" | "false" | "[]")
}

fn is_stateful(fields: &Object<'_>) -> bool {
    STATEFUL.iter().any(|&name| fields.get(name).is_some_and(|value| is_set(value)))
}

fn is_harmless(tool: &Object<'_>) -> bool {
    let Some(kind) = tool.get("type").map(|kind| kind.get()) else { return !is_stateful(tool) };
    // A container that is to be made is an object. One that exists is its id.
    let reuses = tool.get("container").is_some_and(|container| container.get().starts_with('"'));
    !reuses && !kind.contains("mcp") && HARMLESS_TOOLS.iter().any(|part| kind.contains(part))
}
