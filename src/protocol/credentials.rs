//! The parts of a request that must not reach another origin.

use http::HeaderMap;

/// Headers in which APIs take a key or a session.
pub(crate) const HEADERS: [&str; 8] = [
    "authorization",
    "proxy-authorization",
    "cookie",
    "api-key",
    "x-api-key",
    "x-goog-api-key",
    "x-amz-security-token",
    "x-chroma-token",
];

/// Removes the usual key headers, and any whose value is marked sensitive.
pub(crate) fn strip(headers: &mut HeaderMap) {
    let secret = headers
        .iter()
        .filter(|(name, value)| value.is_sensitive() || HEADERS.contains(&name.as_str()));
    for name in Vec::from_iter(secret.map(|(name, _)| name.clone())) {
        headers.remove(name);
    }
}
