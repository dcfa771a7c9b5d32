//! Splits the start of a streamed reply into events, as its bytes arrive.

use super::body::FirstValue;
use serde_json::value::RawValue;
use sse_core::{SseDecoder, SseEvent};
use std::borrow::Cow;

pub(crate) enum Event {
    /// The name is empty for a JSON value, of which only the first is given.
    Message { name: Cow<'static, str>, data: String },
    /// Something that is not an event, or one that is too long.
    Unreadable,
}

#[derive(Default)]
pub(crate) struct Events {
    decoder: SseDecoder,
    decoded: usize,
    /// The length of the byte order mark and the white space that the body begins with.
    blank: usize,
    /// For a stream of JSON values, or a JSON array.
    json: FirstValue,
}

impl Events {
    /// The next event in `body`, which extends that of the call before.
    pub(crate) fn next(&mut self, body: &[u8], has_ended: bool) -> Option<Event> {
        let unread = &body[self.blank..];
        let start = unread.strip_prefix("\u{feff}".as_bytes()).unwrap_or(unread).trim_ascii_start();
        self.blank = body.len() - start.len();
        let begins =
            |word: &str| start.starts_with(word.as_bytes()) || word.as_bytes().starts_with(start);
        if let [b'{' | b'[', ..] = start {
            let values = start.strip_prefix(b"[").unwrap_or(start);
            self.json.scan(&values[self.json.len()..]);
            let first = self.json.has_ended().then(|| &values[..self.json.len()])?;
            return Some(Event::Message {
                name: "".into(),
                data: String::from_utf8_lossy(first).into(),
            });
        }
        if ![":", "data", "event", "id", "retry", "\u{feff}"].into_iter().any(begins) {
            return Some(Event::Unreadable);
        }
        let mut rest = &body[self.decoded..];
        let event = self.decode(&mut rest);
        self.decoded = body.len() - rest.len();
        if event.is_some() || !has_ended {
            return event;
        }
        // Clients take a last event that lacks its blank line, but only its JSON can show it whole.
        self.decode(&mut &b"\n\n"[..]).filter(|event| {
            matches!(event, Event::Message { data, .. }
                if data.starts_with('{') && serde_json::from_str::<&RawValue>(data).is_ok())
        })
    }

    fn decode(&mut self, bytes: &mut &[u8]) -> Option<Event> {
        loop {
            match self.decoder.next(bytes)? {
                Ok(SseEvent::Message(event)) => {
                    return Some(Event::Message { name: event.event, data: event.data });
                }
                Ok(SseEvent::Retry(_)) => {}
                Err(_) => return Some(Event::Unreadable),
            }
        }
    }
}
