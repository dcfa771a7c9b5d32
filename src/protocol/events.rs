//! Splits the start of a streamed reply into events, as its bytes arrive.

use super::body::FirstValue;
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
    /// For a stream of JSON values, or a JSON array.
    json: FirstValue,
}

impl Events {
    /// The next event in `body`, which extends that of the call before.
    pub(crate) fn next(&mut self, body: &[u8], has_ended: bool) -> Option<Event> {
        let start = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii_start();
        let begins =
            |word: &str| start.starts_with(word.as_bytes()) || word.as_bytes().starts_with(start);
        if let [b'{' | b'[', ..] = start {
            let values = start.strip_prefix(b"[").unwrap_or(start);
            let first = (!self.json.is_incomplete(values)).then(|| &values[..self.json.len()])?;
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
        // Clients take a last event that lacks its blank line.
        event.or_else(|| has_ended.then(|| self.decode(&mut &b"\n\n"[..]))?)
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
