//! The parts of a request that must not reach another origin.

use http::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue};

/// Words that make a name a credential's.
const SECRETS: [&str; 17] = [
    "key",
    "token",
    "secret",
    "auth",
    "authorization",
    "authentication",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "credentials",
    "signature",
    "sig",
    "cookie",
    "session",
    "jwt",
    "bearer",
];

/// Words that are often joined to one of those with nothing between, as in `apikey`.
const PREFIXES: [&str; 9] =
    ["api", "access", "auth", "o", "secret", "private", "client", "subscription", "security"];

/// Words after which `key` or `token` means something that is not secret, as in `page_token`.
const QUALIFIERS: [&str; 11] = [
    "idempotency",
    "websocket",
    "page",
    "pagination",
    "next",
    "continuation",
    "sync",
    "cache",
    "partition",
    "routing",
    "sort",
];

/// Words of headers that name an account. In a query, these are usually filters.
const ACCOUNTS: [&str; 5] = ["organization", "organisation", "org", "project", "account"];

/// Whether a header or a query parameter of this name holds a credential.
pub(crate) fn is_secret(name: &str) -> bool {
    let mut previous = &b""[..];
    words(name).any(|word| {
        let qualifier = std::mem::replace(&mut previous, word);
        let is_secret = SECRETS.iter().any(|secret| {
            let (start, end) = word.split_at(word.len().saturating_sub(secret.len()));
            end.eq_ignore_ascii_case(secret.as_bytes())
                && (start.is_empty() || is_in(&PREFIXES, start))
        });
        is_secret && !is_in(&QUALIFIERS, qualifier)
    })
}

fn is_in(list: &[&str], word: &[u8]) -> bool {
    list.iter().any(|it| word.eq_ignore_ascii_case(it.as_bytes()))
}

/// The words of a name in any of the usual styles, such as `x-api-key` or `accessToken`.
fn words(name: &str) -> impl Iterator<Item = &[u8]> {
    let joins = |a: &u8, b: &u8| match a.is_ascii_lowercase() {
        true => b.is_ascii_lowercase(),
        false => a.is_ascii_uppercase() && b.is_ascii_alphabetic(),
    };
    name.as_bytes().chunk_by(joins).filter(|word| word[0].is_ascii_alphabetic())
}

/// Whether a header holds a credential, or names the account that one belongs to.
pub(crate) fn is_credential(name: &HeaderName, value: &HeaderValue) -> bool {
    // Nearly every request has these, which spares reading their words.
    static PLAIN: [HeaderName; 5] =
        [CONTENT_TYPE, CONTENT_LENGTH, ACCEPT, ACCEPT_ENCODING, USER_AGENT];
    let has_word = |name: &str| is_secret(name) || words(name).any(|word| is_in(&ACCOUNTS, word));
    value.is_sensitive() || (!PLAIN.contains(name) && has_word(name.as_str()))
}

/// Whether one `name=value` pair of a query holds a credential.
pub(crate) fn is_credential_pair(pair: &str) -> bool {
    is_secret(pair.split('=').next().unwrap_or_default())
}

pub(crate) fn strip(headers: &mut HeaderMap) {
    let secret = headers.iter().filter(|(name, value)| is_credential(name, value));
    for name in Vec::from_iter(secret.map(|(name, _)| name.clone())) {
        headers.remove(name);
    }
}

/// `query` without its credentials.
pub(crate) fn strip_query(query: &str) -> String {
    Vec::from_iter(query.split('&').filter(|pair| !is_credential_pair(pair))).join("&")
}

#[test]
fn a_credential_is_known_by_the_words_in_its_name() {
    let is_header = |name: &str| is_credential(&name.parse().unwrap(), &HeaderValue::from(1));
    let secrets = "authorization proxy-authorization cookie cookie2 xi-api-key x-aws-secret-key \
        x-aws-access-key x-databricks-token helicone-auth private-token x-vault-token x-apikey \
        x-access-token cf-aig-authorization ocp-apim-subscription-key api_token X-Goog-Signature \
        key sig accessToken client_secret x-oauth";
    for name in secrets.split(' ') {
        assert!(is_header(name) && is_credential_pair(&format!("{name}=1")), "{name}");
    }
    assert!(is_credential_pair("AWSAccessKeyId=1"));
    let others = "idempotency-key x-idempotency-key sec-websocket-key page_token continuation-token \
        max_tokens keyword monkey author keep-alive content-type anthropic-version";
    for name in others.split(' ') {
        assert!(!is_header(name) && !is_credential_pair(&format!("{name}=key")), "{name}");
    }
    for name in ["openai-organization", "openai-project", "x-goog-user-project"] {
        assert!(is_header(name) && !is_credential_pair(name), "{name}");
    }
    assert!(!is_credential_pair("nextPageToken=1"));
}
