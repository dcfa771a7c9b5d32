//! Finds where the first JSON value of a body ends, as its bytes arrive.
//!
//! It only matches brackets. Whether the text is valid is for whoever parses it.

#[derive(Debug, Default)]
pub(crate) struct FirstValue {
    scanned: usize,
    depth: usize,
    in_string: bool,
    escaped: bool,
    ended: bool,
    /// Whether it has met a character that JSON cannot have, as in a log line that begins with `[`.
    is_other_text: bool,
}

impl FirstValue {
    /// Reads the next bytes of the body, up to the end of the value.
    pub(crate) fn scan(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.ended {
                return;
            }
            self.scanned += 1;
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' if self.depth > 0 => self.in_string = !self.in_string,
                _ if self.in_string || byte.is_ascii_whitespace() => {}
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth > 1 => self.depth -= 1,
                b'}' | b']' => self.ended = true,
                _ if self.depth == 0 => self.ended = true,
                b'0'..=b'9' | b',' | b':' | b'.' | b'-' | b'+' => {}
                _ => self.is_other_text |= !b"truefalsenullENaInfinity".contains(&byte),
            }
        }
    }

    /// Whether the value has closed, or has turned out to be neither an object nor an array.
    pub(crate) fn has_ended(&self) -> bool {
        self.ended
    }

    /// Whether there has been nothing but white space.
    pub(crate) fn is_blank(&self) -> bool {
        !self.ended && self.depth == 0
    }

    /// Whether a body that ended here would be cut in the middle of an object or an array.
    pub(crate) fn is_open(&self) -> bool {
        !self.ended && self.depth > 0 && !self.is_other_text
    }

    /// How much has been read. Once the value has ended, that is its length and any space before it.
    pub(crate) fn len(&self) -> usize {
        self.scanned
    }
}

#[test]
fn a_value_ends_at_its_last_byte_wherever_it_is_split() {
    for json in ["{}", " \n[[],{}]", r#"{"a":"}\"]","b":["\\",1]}"#, "d", "\"", "}"] {
        let text = format!("{json}{{");
        for split in 0..=text.len() {
            let (mut value, (start, rest)) =
                (FirstValue::default(), text.as_bytes().split_at(split));
            value.scan(start);
            assert_eq!(value.has_ended(), split >= json.len(), "{json}");
            value.scan(rest);
            assert_eq!((value.has_ended(), value.len()), (true, json.len()), "{json}");
        }
    }
}
