//! The parts of a request that must not reach another origin.

use http::HeaderMap;

pub(crate) const HEADERS: [&str; 11] = [
    "authorization",
    "proxy-authorization",
    "cookie",
    "api-key",
    "apikey",
    "x-api-key",
    "x-auth-token",
    "x-goog-api-key",
    "x-amz-security-token",
    "x-chroma-token",
    "ocp-apim-subscription-key",
];

/// Query parameters, in lower case and without `-` or `_`.
const PARAMETERS: [&str; 14] = [
    "key",
    "apikey",
    "token",
    "accesstoken",
    "authtoken",
    "authorization",
    "password",
    "secret",
    "clientsecret",
    "subscriptionkey",
    "sig",
    "xamzsignature",
    "xamzcredential",
    "xamzsecuritytoken",
];

/// Removes the usual credential headers, and any header whose value is marked sensitive.
pub(crate) fn strip(headers: &mut HeaderMap) {
    let is_known = |name: &str| HEADERS.contains(&name) || name.ends_with("-api-key");
    let secret =
        headers.iter().filter(|(name, value)| value.is_sensitive() || is_known(name.as_str()));
    for name in Vec::from_iter(secret.map(|(name, _)| name.clone())) {
        headers.remove(name);
    }
}

/// `query` without the usual credential parameters.
pub(crate) fn strip_query(query: &str) -> String {
    let is_secret = |pair: &str| {
        let name = pair.split('=').next().unwrap_or_default().replace(['-', '_'], "");
        PARAMETERS.contains(&name.to_ascii_lowercase().as_str())
    };
    Vec::from_iter(query.split('&').filter(|pair| !is_secret(pair))).join("&")
}
