//! Which conversation a prompt belongs to.

use super::json;
use serde_json::Value;
use siphasher::sip::SipHasher13;
use std::hash::Hasher;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Turn {
    /// A digest of the caller's key for it, or else of its system prompt and first user message.
    pub(crate) conversation: u64,
    pub(crate) is_named: bool,
    /// How many replies it has had.
    pub(crate) number: u32,
}

impl Turn {
    pub(crate) fn read(body: &[u8]) -> Option<Self> {
        let names = [
            "prompt_cache_key",
            "session_id",
            "system",
            "instructions",
            "systemInstruction",
            "messages",
            "input",
            "contents",
        ];
        let [key, session, system, instructions, instruction, messages, input, contents] =
            json::fields(body, names);
        let (key, mut hasher) = (key.or(session), SipHasher13::new());
        let (mut is_opening, mut number, mut was_reply) = (key.is_none(), 0u32, false);
        if let Some(json) = key.or(system).or(instructions).or(instruction) {
            hash_text(json, &mut hasher);
        }
        let is_list = messages.or(input).or(contents).and_then(|list| {
            json::each(list, |_, message| {
                let message = message.get().as_bytes();
                let [role, kind] = json::fields(message, ["role", "type"]);
                if is_opening {
                    hash_text(message, &mut hasher);
                    is_opening = role != Some(b"\"user\"");
                }
                let is_reply = matches!(role, Some(b"\"assistant\"" | b"\"model\""))
                    || kind == Some(b"\"function_call\"");
                number = number.saturating_add((is_reply && !was_reply).into());
                was_reply = is_reply;
            })
        });
        (key.is_some() || is_list.is_some()).then(|| Self {
            conversation: hasher.finish(),
            is_named: key.is_some(),
            number,
        })
    }
}

/// Hashes only the text of a message, because clients move their cache markers from one turn to the next.
fn hash_text(json: &[u8], hasher: &mut SipHasher13) {
    fn visit(value: &Value, hasher: &mut SipHasher13) {
        match value {
            Value::String(text) => hasher.write(text.as_bytes()),
            Value::Array(parts) => parts.iter().for_each(|part| visit(part, hasher)),
            _ => ["content", "parts", "text"]
                .iter()
                .filter_map(|name| value.get(name))
                .for_each(|it| visit(it, hasher)),
        }
    }
    // A whole `Value` of a long message could take many times its size.
    match serde_json::from_slice(if json.len() <= MAX_PARSED { json } else { &[] }) {
        Ok(value) => visit(&value, hasher),
        Err(_) => hasher.write(&json[..json.len().min(MAX_PARSED)]),
    }
}

const MAX_PARSED: usize = 256 * 1024;

#[test]
fn turns_belong_together_if_they_have_the_same_key_or_the_same_opening() {
    let read = |body: &str| Turn::read(body.as_bytes()).unwrap();
    let first = read(
        r#"{"system":"s","messages":[{"role":"user","content":[{"text":"a","cache_control":{}}]}]}"#,
    );
    let reply = r#"{"role":"assistant","content":"r"},{"role":"user","content":"b"}"#;
    for (system, opening, is_same) in [("s", "a", true), ("t", "a", false), ("s", "c", false)] {
        let next = read(&format!(
            r#"{{"system":"{system}","messages":[{{"role":"user","content":"{opening}"}},{reply}]}}"#
        ));
        assert_eq!(
            (next.conversation == first.conversation, first.number, next.number),
            (is_same, 0, 1)
        );
    }
    let [a, b] =
        ["a", "b"].map(|input| read(&format!(r#"{{"prompt_cache_key":"k","input":"{input}"}}"#)));
    assert!(a == b && a.is_named && Turn::read(br#"{"prompt":"a"}"#).is_none());
}
