//! Reads parts of a JSON text. A whole `Value` would take many times the memory of its text.

use serde_core::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use std::fmt;

/// The most text that an [`outline`] parses, and the most fields or items that it keeps of each
/// object or array that is longer.
const OUTLINE_BYTES: usize = 16 * 1024;
const OUTLINE_WIDTH: usize = 64;

/// Shows `visit` each field of an object, or each item of an array under an empty name. Gives `None`
/// if `json` is neither.
pub(super) fn each<'a>(json: &'a [u8], visit: impl FnMut(&str, &'a RawValue)) -> Option<()> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    reader.deserialize_any(Each(visit)).and_then(|()| reader.end()).ok()
}

/// The values of these fields of an object, other than `null`. An empty name selects an array's
/// first item.
pub(super) fn fields<'a, const N: usize>(
    json: &'a [u8],
    names: [&str; N],
) -> [Option<&'a [u8]>; N] {
    let mut values = [None; N];
    let is_valid = each(json, |name, value| {
        if let Some(index) = names.iter().position(|&wanted| wanted == name)
            && value.get() != "null"
        {
            values[index].get_or_insert(value.get().as_bytes());
        }
    });
    is_valid.map_or([None; N], |()| values)
}

/// `json` as a value of bounded size. A part that is too long to keep becomes `true`.
pub(super) fn outline(json: &[u8]) -> Option<Value> {
    outline_within(json, OUTLINE_BYTES)
}

fn outline_within(json: &[u8], budget: usize) -> Option<Value> {
    if json.len() <= budget {
        return serde_json::from_slice(json).ok();
    }
    let mut parts = Vec::new();
    each(json, |name, value| {
        if parts.len() < OUTLINE_WIDTH.min(budget / 8) && name.len() <= budget {
            parts.push((name.to_owned(), value.get().as_bytes()));
        }
    })?;
    let share = budget / parts.len().max(2);
    let parts = parts
        .into_iter()
        .map(|(name, part)| (name, outline_within(part, share).unwrap_or(Value::Bool(true))));
    Some(match json.trim_ascii_start() {
        [b'[', ..] => parts.map(|(_, item)| item).collect(),
        _ => Map::from_iter(parts).into(),
    })
}

struct Each<F>(F);

impl<'a, F: FnMut(&str, &'a RawValue)> Visitor<'a> for Each<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or an array")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut fields: A) -> Result<(), A::Error> {
        while let Some((name, value)) = fields.next_entry::<String, _>()? {
            self.0(&name, value);
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            self.0("", item);
        }
        Ok(())
    }
}

#[test]
fn an_outline_keeps_the_short_parts_of_a_long_text() {
    let long = "x".repeat(OUTLINE_BYTES);
    let text = format!(r#"{{"echo":"{long}","error":{{"message":"{long}","code":529}}}}"#);
    let expected = serde_json::json!({"echo": true, "error": {"message": true, "code": 529}});
    assert_eq!(outline(text.as_bytes()), Some(expected));
}
