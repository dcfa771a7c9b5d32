//! Which server a request is for.

use http::Uri;
use http::header::HOST;
use http::request::Parts;
use http::uri::{Authority, Scheme};

/// The request's scheme, host and port, without any credentials.
pub(crate) fn origin(request: &Parts) -> String {
    let host = request.uri.host().or_else(|| request.headers.get(HOST)?.to_str().ok());
    with_host(&request.uri, host.unwrap_or_default())
}

pub(crate) fn origin_of(uri: &Uri) -> String {
    with_host(uri, uri.host().unwrap_or_default())
}

/// The port that a request for `uri` goes to, if it names a host.
pub(crate) fn port(uri: &Uri) -> Option<u16> {
    let usual = if uri.scheme_str() == Some("https") { 443 } else { 80 };
    uri.host().map(|_| uri.port_u16().unwrap_or(usual))
}

/// The part of a URI that names its server, kept for an event that may be emitted later.
#[derive(Default)]
pub(crate) struct Upstream(Option<(Scheme, Authority)>);

impl From<Uri> for Upstream {
    #[inline]
    fn from(uri: Uri) -> Self {
        let parts = uri.into_parts();
        Self(parts.scheme.zip(parts.authority))
    }
}

impl Upstream {
    #[inline]
    pub(crate) fn of(uri: &Uri) -> Self {
        Self(uri.scheme().cloned().zip(uri.authority().cloned()))
    }

    pub(crate) fn uri(&self) -> Uri {
        let uri = self.0.clone().and_then(|(scheme, authority)| {
            Uri::builder().scheme(scheme).authority(authority).path_and_query("/").build().ok()
        });
        uri.unwrap_or_default()
    }
}

fn with_host(uri: &Uri, host: &str) -> String {
    let scheme = uri.scheme_str().unwrap_or("http");
    let (port, usual) = (uri.port(), if scheme == "https" { "443" } else { "80" });
    let mut origin =
        [scheme, "://", host, ":", port.as_ref().map_or(usual, |port| port.as_str())].concat();
    origin.make_ascii_lowercase();
    origin
}

#[test]
fn an_origin_is_normalised_and_holds_no_credentials() {
    let origin = |uri| origin(&http::Request::get(uri).body(()).unwrap().into_parts().0);
    assert_eq!(origin("https://me:secret@API.example/a?b"), "https://api.example:443");
    assert_eq!(origin("https://api.example:443"), "https://api.example:443");
    assert_eq!(origin("http://api.example:81"), "http://api.example:81");
}
