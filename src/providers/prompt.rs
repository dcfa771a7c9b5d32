//! What the JSON body of a request to a model asks for.

use super::json;
use crate::protocol::routes::Content;
use memchr::memmem;
use serde_json::value::RawValue;

/// Fields that tie a request to something that outlives it, or bring tools that it does not list.
const STATEFUL: [&str; 9] = [
    "mcp_servers",
    "mcpServers",
    "integrations",
    "agent",
    "agent_reference",
    "container",
    "conversation",
    "conversation_id",
    "background",
];

/// Types of tool, without their versions, that the client runs itself or that only read. A tool of
/// any other type may act on the world from the server.
const HARMLESS_TOOLS: [&str; 25] = [
    "function",
    "custom",
    "namespace",
    "file_search",
    "web_search",
    "web_search_preview",
    "web_fetch",
    "google_search",
    "browser_search",
    "x_search",
    "azure_ai_search",
    "tool_search",
    "tool_search_tool_bm25",
    "tool_search_tool_regex",
    "bash",
    "text_editor",
    "computer",
    "computer_toolset",
    "computer_use_preview",
    "memory",
    "local_shell",
    "apply_patch",
    "image_generation",
    // Unless they take over a container, these two get a new one that nobody else sees.
    "code_execution",
    "code_interpreter",
];

/// Fields that hold a model's input. The first two are used by few other APIs.
const INPUTS: [&str; 8] =
    ["prompt", "inputs", "messages", "message", "input", "contents", "texts", "images"];

/// Fields, at any depth, that name something which only one server has.
const STORED: [&str; 21] = [
    "previous_response_id",
    "conversation",
    "conversation_id",
    "container",
    "thread",
    "agent",
    "agent_reference",
    "file_id",
    "file_ids",
    "fileId",
    "file_uri",
    "fileUri",
    "vector_store_ids",
    "cachedContent",
    "cached_content",
    "encrypted_content",
    "encrypted_index",
    "redactedContent",
    "signature",
    "thoughtSignature",
    "thought_signature",
];
/// Types of input that do so.
const STORED_TYPES: [&str; 2] = ["item_reference", "redacted_thinking"];

/// The longest name of a model. Bedrock's ARNs are the longest in use.
pub(super) const MAX_MODEL_LEN: usize = 160;

#[derive(Clone, Debug, Default)]
pub(crate) struct Prompt {
    /// Whether the reply is to be streamed.
    pub(crate) stream: bool,
    pub(crate) content: Content,
    pub(super) model: Option<String>,
    /// Whether the body is a JSON object, in which a model can be replaced.
    pub(crate) is_json: bool,
    /// Whether its result must be fetched later, from the server that made it.
    pub(crate) is_background: bool,
    /// Whether it uses a prompt that the server has stored.
    pub(crate) is_stored: bool,
    /// The most tokens that the reply may have.
    pub(crate) max_output: f64,
}

impl Prompt {
    pub(crate) fn read(body: &[u8]) -> Self {
        let mut prompt = Self::default();
        let (mut has_effects, mut has_input, mut is_for_model) = (false, false, false);
        let (mut interprets_code, mut continues, mut input) = (false, false, "");
        let is_json = json::each(body, |name, value| {
            if !is_set(value) {
                return;
            }
            let text = value.get();
            has_effects |= STATEFUL.contains(&name);
            has_input |= INPUTS.contains(&name);
            is_for_model |= INPUTS[..2].contains(&name);
            match name {
                "stream" => prompt.stream = true,
                "model" => {
                    is_for_model = true;
                    let text = Some(text).filter(|text| text.len() <= 2 * MAX_MODEL_LEN);
                    prompt.model = text.and_then(|text| serde_json::from_str(text).ok());
                }
                "max_tokens" | "max_completion_tokens" | "max_output_tokens" => {
                    is_for_model = true;
                    prompt.max_output =
                        prompt.max_output.max(text.parse::<u32>().map_or(0.0, f64::from));
                }
                "inferenceConfig" | "generationConfig" => {
                    let limits = json::fields(text.as_bytes(), ["maxTokens", "maxOutputTokens"]);
                    let limit = limits.into_iter().flatten().next();
                    let limit = limit.and_then(|text| serde_json::from_slice::<u32>(text).ok());
                    prompt.max_output = limit.map_or(prompt.max_output, f64::from);
                }
                // A stored prompt brings tools of its own.
                "prompt" => prompt.is_stored = text.starts_with('{'),
                "background" => prompt.is_background = text == "true",
                // A response in a thread can be continued only once.
                "thread" => {
                    has_effects |= json::fields(text.as_bytes(), ["type"])[0] != Some(b"\"create\"")
                }
                "previous_response_id" => continues = true,
                "input" => input = text,
                "tools" => {
                    let is_list = json::each(text.as_bytes(), |_, tool| {
                        let kind = harmless_type(tool);
                        has_effects |= kind.is_none();
                        interprets_code |= kind == Some("code_interpreter");
                    });
                    has_effects |= is_list.is_none();
                }
                _ => {}
            }
        });
        prompt.is_json = is_json.is_some();
        has_effects |= prompt.is_stored;
        // A server may read what we cannot: compressed JSON, or JSON with a NaN in it.
        has_effects |= is_json.is_none() && (!body.is_ascii() || body.contains(&b'{'));
        // An automatic container is the live one of an earlier turn, if there was any.
        let recalls = |item: &str| memmem::find(input.as_bytes(), item.as_bytes()).is_some();
        has_effects |= interprets_code
            && (continues || recalls("\"code_interpreter_call\"") || recalls("\"item_reference\""));
        prompt.content = match (has_effects, has_input && is_for_model) {
            (true, _) => Content::Effects,
            (false, true) => Content::Prompt,
            (false, false) => Content::Other,
        };
        prompt
    }

    /// A quick test that spares most bodies from being parsed for [`stream`](Self::stream).
    pub(crate) fn may_stream(body: &[u8]) -> bool {
        memmem::find(body, b"\"stream\"").is_some()
    }
}

/// `body` with another `model`, if it is a JSON object that names one. Every other byte stays.
pub(crate) fn with_model(body: &[u8], model: &str) -> Option<Vec<u8>> {
    let old = json::fields(body, ["model"])[0]?;
    let start = old.as_ptr().addr() - body.as_ptr().addr();
    Some([&body[..start], &serde_json::to_vec(model).ok()?, &body[start + old.len()..]].concat())
}

/// Whether a JSON body names something that a server has stored or has signed. Inside a string every
/// quote is escaped, so the text of a prompt cannot match.
pub(crate) fn names_stored(body: &[u8]) -> bool {
    let mut start = 0;
    memchr::memchr_iter(b'"', body).any(|end| {
        let word = &body[std::mem::replace(&mut start, end + 1)..end];
        let is_in = |names: &[&str]| names.iter().any(|name| name.as_bytes() == word);
        let value =
            || body[end + 1..].trim_ascii_start().strip_prefix(b":").map(<[u8]>::trim_ascii_start);
        is_in(&STORED_TYPES)
            || (is_in(&STORED) && value().is_some_and(|value| !value.starts_with(b"null")))
    })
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

/// The type of a tool that cannot act on the world, which is empty if it has none.
fn harmless_type(tool: &RawValue) -> Option<&str> {
    let (mut kind, mut is_stateful) = (None, false);
    json::each(tool.get().as_bytes(), |name, value| match name {
        "type" => kind = Some(value.get().trim_matches('"')),
        // A container that is to be made is an object. One that exists is its id.
        "container" => is_stateful |= value.get().starts_with('"'),
        _ => is_stateful |= STATEFUL.contains(&name) && is_set(value),
    })
    .filter(|()| !is_stateful)?;
    let Some(mut kind) = kind else { return Some("") };
    while let Some((name, version)) = kind.rsplit_once('_')
        && version.bytes().all(|byte| byte.is_ascii_digit())
    {
        kind = name;
    }
    HARMLESS_TOOLS.contains(&kind).then_some(kind)
}
