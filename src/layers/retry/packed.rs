//! A copy of a request's headers that is cheap to make and to throw away.
//!
//! Cloning a `HeaderMap` takes and later gives back a reference count on every value, which is most
//! of what a successful call would cost. Copying their bytes into one buffer takes none, and a map
//! is built from it only if the call fails.

use http::{HeaderMap, HeaderName, HeaderValue};

pub(super) struct PackedHeaders {
    /// Each value's name, its length, and whether it is sensitive.
    entries: Vec<(HeaderName, usize, bool)>,
    values: Vec<u8>,
}

impl PackedHeaders {
    #[inline]
    pub(super) fn new(headers: &HeaderMap) -> Self {
        let mut entries = Vec::with_capacity(headers.len());
        let mut values = Vec::with_capacity(headers.len() * 64);
        for (name, value) in headers {
            entries.push((name.clone(), value.len(), value.is_sensitive()));
            values.extend_from_slice(value.as_bytes());
        }
        Self { entries, values }
    }

    pub(super) fn unpack(self) -> HeaderMap {
        let (mut headers, mut rest) = (HeaderMap::new(), &self.values[..]);
        for (name, length, sensitive) in self.entries {
            let bytes = rest.split_off(..length).expect("the lengths add up");
            let mut value = HeaderValue::from_bytes(bytes).expect("it was a header value");
            value.set_sensitive(sensitive);
            headers.append(name, value);
        }
        headers
    }
}
