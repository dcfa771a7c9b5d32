//! Which proxy a connection goes through. One that was asked for is used, or the call fails.

use crate::protocol::transport::BadProxy;
use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use std::env;

pub(super) struct Proxies {
    matcher: Matcher,
    /// Matches the URLs whose proxy variable could not be read.
    unreadable: Matcher,
}

impl Proxies {
    pub(super) fn new(matcher: Matcher) -> Self {
        Self { matcher, unreadable: Matcher::builder().build_lossy() }
    }

    /// `Matcher::from_env` would connect directly in place of a proxy that it cannot read.
    pub(super) fn from_env() -> Self {
        // Under CGI, a request's `Proxy` header arrives as `HTTP_PROXY`.
        let first = usize::from(env::var_os("REQUEST_METHOD").is_some());
        let http = variable(&["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"][first..]);
        let https = variable(&["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"]);
        let matcher = |http: &str, https: &str| {
            let except = variable(&["NO_PROXY", "no_proxy"]);
            Matcher::builder().http(http).https(https).no(except).build_lossy()
        };
        let if_unreadable = |url: &str| match Matcher::builder().all(url).build_strict() {
            Ok(_) => "",
            Err(_) => "unreadable",
        };
        Self {
            matcher: matcher(&http, &https),
            unreadable: matcher(if_unreadable(&http), if_unreadable(&https)),
        }
    }

    pub(super) fn choose(&self, uri: &Uri) -> Result<Option<Intercept>, BadProxy> {
        if self.unreadable.intercept(uri).is_some() {
            return Err(BadProxy(match uri.scheme_str() {
                Some("https") => "HTTPS_PROXY or ALL_PROXY is not a proxy's URL",
                _ => "HTTP_PROXY or ALL_PROXY is not a proxy's URL",
            }));
        }
        let Some(proxy) = self.matcher.intercept(uri) else { return Ok(None) };
        // The proxy's password must not go in the clear to a proxy that expects TLS.
        if proxy.uri().scheme_str() != Some("http") {
            return Err(BadProxy("the proxy's URL must begin with http://"));
        }
        let has_bad_port = |authority: &http::uri::Authority| {
            authority.port().is_none() && authority.as_str() != authority.host()
        };
        if proxy.uri().authority().is_some_and(has_bad_port) {
            return Err(BadProxy("the proxy's URL has an invalid port"));
        }
        Ok(Some(proxy))
    }
}

/// The first of these variables that is set, without the spaces and quotes that env files leave.
fn variable(names: &[&str]) -> String {
    let values = names.iter().filter_map(env::var_os).map(|value| {
        value
            .to_string_lossy()
            .trim_matches(|c: char| c.is_whitespace() || "\"'".contains(c))
            .into()
    });
    values.into_iter().find(|value: &String| !value.is_empty()).unwrap_or_default()
}
