//! Tells one account's requests from another's, by the credentials that they carry.

use super::credentials::{is_credential, is_credential_pair};
use crate::core::digest::digest;
use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::request::Parts;

/// Parts of the names of credentials that differ between the requests of one account.
const VOLATILE: [&str; 7] =
    ["sig", "cookie", "session", "csrf", "xsrf", "security", "client-token"];

/// The parameters of a signed `Authorization` header, and the claims of a JWT, that name its owner.
const OWNER_PARAMETERS: [&str; 5] = ["credential", "keyid", "username", "oauth_consumer_key", "id"];
const OWNER_CLAIMS: [&str; 4] = ["iss", "sub", "client_id", "api_key"];

/// A digest of the account that a request is made for, which is zero if it names none.
pub(crate) fn account(request: &Parts) -> u64 {
    let headers = request.headers.iter().filter(|(name, value)| is_credential(name, value));
    let headers = headers.map(|(name, value)| (name.as_str(), value.to_str().unwrap_or_default()));
    let pairs = request.uri.query().into_iter().flat_map(|query| query.split('&'));
    let pairs =
        pairs.filter(|pair| is_credential_pair(pair)).filter_map(|pair| pair.split_once('='));
    let is_volatile = |name: &str| {
        let name = name.to_ascii_lowercase();
        VOLATILE.iter().any(|part| name.contains(part))
    };
    // A sum does not depend on the order of the headers.
    let lasting = headers.chain(pairs).filter(|(name, _)| !is_volatile(name));
    lasting.fold(0, |sum, (name, value)| sum.wrapping_add(owner(name, value)))
}

/// A digest of the part of a credential that stays the same from one request to the next.
fn owner(name: &str, value: &str) -> u64 {
    let (scheme, rest) = value.split_once(' ').unwrap_or(("", value));
    let parameter = rest.split([',', '&']).find_map(|pair| {
        let (name, value) = pair.trim().split_once('=')?;
        OWNER_PARAMETERS.iter().any(|it| it.eq_ignore_ascii_case(name)).then_some(value)
    });
    let id = match parameter.or(name.eq_ignore_ascii_case("x-amz-credential").then_some(value)) {
        // AWS puts the date and the region after the key's id.
        Some(id) => id.split(['/', '%']).next(),
        None if matches!(scheme, "AWS" | "SharedKey" | "SharedKeyLite") => rest.split(':').next(),
        None => None,
    };
    jwt_owner(rest).unwrap_or_else(|| digest([name, id.unwrap_or(value)]))
}

fn jwt_owner(token: &str) -> Option<u64> {
    let claims = URL_SAFE_NO_PAD.decode(token.strip_prefix("eyJ")?.split('.').nth(1)?).ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&claims).ok()?;
    let owner = OWNER_CLAIMS.map(|name| claims[name].as_str().unwrap_or_default());
    (owner != [""; 4]).then(|| digest(owner))
}

#[test]
fn an_account_outlasts_what_changes_with_each_request() {
    let jwt = |claims: &str| format!("Bearer eyJhbGc.{}.sig", URL_SAFE_NO_PAD.encode(claims));
    // Each has a place for the account's id and one for what changes.
    let forms: [&dyn Fn(u8, u8) -> (String, &'static str, String); 7] = [
        &|id, n| (format!("?page_token={n}"), "authorization", format!("Bearer {id}")),
        &|id, n| (format!("?key={id}"), "cookie", format!("seen={n}")),
        &|id, n| (format!("?X-Amz-Credential={id}%2F{n}&X-Amz-Signature={n}"), "a", String::new()),
        &|id, n| (format!("?n={n}"), "openai-project", id.to_string()),
        &|id, n| (String::new(), "authorization", format!("SharedKey {id}:{n}")),
        &|id, n| (String::new(), "authorization", jwt(&format!(r#"{{"sub":"{id}","iat":{n}}}"#))),
        &|id, n| {
            let signed = format!("AWS4-HMAC-SHA256 Credential={id}/{n}/eu, Signature={n}");
            (String::new(), "authorization", signed)
        },
    ];
    for form in forms {
        let [first, again, other] =
            [form(1, 1), form(1, 2), form(2, 1)].map(|(query, name, value)| {
                let request = http::Request::get(format!("/{query}")).header(name, value);
                account(&request.body(()).unwrap().into_parts().0)
            });
        assert!(first == again && first != other, "{:?}", form(1, 1));
    }
}
