//! Turns a request that is addressed to one endpoint into a request for another.

use super::{List, Mobility};
use crate::layers::policy::Values;
use crate::protocol::transport::Withheld;
use crate::providers::{self, prompt};
use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST};
use http::request::Parts;
use iri_string::percent_encode::PercentEncodedForUri;

impl List {
    /// Readdresses `head` from the endpoint `home` to the endpoint `to`, and gives the body to send
    /// if that changes.
    pub(crate) fn readdress(
        &self,
        home: usize,
        to: usize,
        mobility: Mobility,
        values: &Values,
        head: &mut Parts,
        body: Option<&Bytes>,
    ) -> Result<Option<Bytes>, Withheld> {
        let (from, target, mut destination) =
            (&self.all[home], &self.all[to], self.destination(home, to, mobility));
        let model = target.model.as_ref().filter(|_| self.renames(home, mobility, head.uri.path()));
        if home != to || model.is_some() {
            let mut rest = from.rest(head.uri.path()).unwrap_or_default().to_owned();
            if let Some((new, old)) = model.and_then(|new| Some((new, providers::model_in(&rest)?)))
            {
                let start = old.as_ptr().addr() - rest.as_ptr().addr();
                let new = PercentEncodedForUri::from_path_segment(new).to_string();
                rest.replace_range(start..start + old.len(), &new);
            }
            rest.extend(head.uri.query().into_iter().flat_map(|query| ["?", query]));
            let url = target.url(format_args!("{}{rest}", target.path()));
            head.uri = url
                .try_into()
                .map_err(|_| destination.withhold("a URL is too long for an endpoint"))?;
        }
        // Replicas are one service, so they share a `Host` unless it only repeats the URL.
        if from.origin != target.origin
            && let Some(host) = head.headers.get(HOST)
            && (!self.shares_credentials
                || from.base.authority().is_some_and(|own| own.as_str() == host))
        {
            head.headers.remove(HOST);
        }
        destination.apply(head)?;
        destination.is_direct = values.assume_no_redirects;
        head.extensions.insert(destination);

        let body = model.zip(body).and_then(|(model, body)| prompt::with_model(body, model));
        if let Some((body, length)) = body.as_ref().zip(head.headers.get_mut(CONTENT_LENGTH)) {
            *length = body.len().into();
        }
        Ok(body.map(Bytes::from))
    }
}
