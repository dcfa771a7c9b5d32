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
}

impl FirstValue {
    /// Whether `body` is the start of an object or an array that has not closed yet. Each call's
    /// `body` extends that of the one before.
    pub(crate) fn is_incomplete(&mut self, body: &[u8]) -> bool {
        while let Some(&byte) = body.get(self.scanned).filter(|_| !self.ended) {
            self.scanned += 1;
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' if self.depth > 0 => self.in_string = !self.in_string,
                _ if self.in_string || byte.is_ascii_whitespace() => {}
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth > 1 => self.depth -= 1,
                b'}' | b']' => self.ended = true,
                _ => self.ended = self.depth == 0,
            }
        }
        !self.ended
    }

    /// The length of the value, with any space before it, once it is complete.
    pub(crate) fn len(&self) -> usize {
        self.scanned
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_ends_at_its_last_byte_wherever_it_is_split() {
        for json in ["{}", " \n[[],{}]", r#"{"a":"}\"]","b":["\\",1]}"#, "d", "\"", "}"] {
            let (text, mut value) = (format!("{json}{{"), FirstValue::default());
            for end in 0..=text.len() {
                let expected = end < json.len();
                assert_eq!(value.is_incomplete(&text.as_bytes()[..end]), expected, "{json}");
                assert_eq!(FirstValue::default().is_incomplete(&text.as_bytes()[..end]), expected);
            }
        }
    }
}
