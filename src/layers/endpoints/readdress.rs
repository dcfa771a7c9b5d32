//! Turns a request that is addressed to one endpoint into a request for another.

use super::{EndpointIndex, Endpoints};
use crate::protocol::credentials;
use crate::providers::{self, prompt};
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST, LOCATION};
use http::request::Parts;
use http::{HeaderMap, HeaderValue};

impl Endpoints {
    /// Readdresses `head` from the endpoint `own` to the endpoint `to`, and gives the body to send
    /// if that changes. A request whose URL would be invalid there stays as it is.
    pub(crate) fn readdress(
        &self,
        own: usize,
        to: usize,
        head: &mut Parts,
        body: impl FnOnce() -> Option<Bytes>,
    ) -> Option<Bytes> {
        let (from, target) = (&self.all[own], &self.all[to]);
        let changes_origin = from.origin != target.origin;
        let keeps_credentials = self.shares_credentials || !changes_origin;
        if own != to || target.model.is_some() {
            let mut rest = from.rest(head.uri.path())?.to_owned();
            if let (Some(new), Some(old)) = (&target.model, providers::model_in(&rest)) {
                let start = old.as_ptr().addr() - rest.as_ptr().addr();
                rest.replace_range(start..start + old.len(), &new.replace('/', "%2F"));
            }
            let query = head.uri.query().map(|query| {
                if keeps_credentials { query.to_owned() } else { credentials::strip_query(query) }
            });
            rest.extend(
                query.iter().filter(|query| !query.is_empty()).flat_map(|query| ["?", query]),
            );
            head.uri = target.url(format_args!("{}{rest}", target.path())).try_into().ok()?;
        }
        if changes_origin {
            head.headers.remove(HOST);
        }
        if !keeps_credentials {
            credentials::strip(&mut head.headers);
        }
        for (name, value) in &target.headers {
            head.headers.insert(name, value.clone());
        }
        head.extensions.insert(EndpointIndex(to));

        let body = Bytes::from(
            target.model.as_ref().and_then(|model| prompt::with_model(&body()?, model))?,
        );
        if let Some(length) = head.headers.get_mut(CONTENT_LENGTH) {
            *length = body.len().into();
        }
        Some(body)
    }

    /// Makes a redirect from the endpoint `answered` mean the same to a caller that addressed `own`,
    /// as a reverse proxy does.
    pub(crate) fn relocate(&self, own: usize, answered: usize, headers: &mut HeaderMap) {
        let (own, answered) = (&self.all[own], &self.all[answered]);
        let relocated = |location: &HeaderValue| {
            let location = location.to_str().ok()?;
            let path = location.strip_prefix(&answered.url("")).unwrap_or(location);
            (path.starts_with('/') && !path.starts_with("//")).then_some(())?;
            let url = answered.rest(path).map_or_else(
                || answered.url(path),
                |rest| own.url(format_args!("{}{rest}", own.path())),
            );
            url.try_into().ok()
        };
        if let Some(location) = headers.get(LOCATION).and_then(relocated) {
            headers.insert(LOCATION, location);
        }
    }
}
