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
}

impl Prompt {
    pub(crate) fn read(body: &[u8]) -> Self {
        let Ok(fields) = serde_json::from_slice::<Object<'_>>(body) else {
            // A server may read what we cannot: compressed JSON, or JSON with a NaN in it.
            return Self {
                has_effects: !body.is_ascii() || body.contains(&b'{'),
                ..Self::default()
            };
        };
        let tools = fields.get("tools").filter(|tools| is_set(tools));
        let tools = tools.map_or(Ok(Vec::new()), |tools| serde_json::from_str(tools.get()));
        // A stored prompt brings tools of its own.
        let stored = fields.get("prompt").is_some_and(|prompt| prompt.get().starts_with('{'));
        Self {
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
