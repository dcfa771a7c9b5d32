//! Keeps each credential with its own server, whoever has added it to the request.

use super::list::Shared;
use super::{Endpoint, List, Mobility};
use crate::protocol::transport::Withheld;
use crate::protocol::{credentials, origin::origin_of};
use http::request::Parts;
use http::{HeaderMap, Uri};
use std::sync::Arc;

/// A request extension: the endpoint that an attempt is for.
#[derive(Clone)]
pub(crate) struct Destination {
    pub(crate) all: Arc<[Endpoint]>,
    shared: Arc<Shared>,
    index: usize,
    /// Whether the endpoint may be sent the credentials that were meant for the request's home.
    keeps_credentials: bool,
    /// Whether the request would mean something else without them.
    is_exact: bool,
    /// Whether the user has said that no client beneath follows redirects.
    pub(crate) is_direct: bool,
}

impl List {
    pub(super) fn destination(&self, home: usize, index: usize, mobility: Mobility) -> Destination {
        Destination {
            all: self.all.clone(),
            shared: self.shared.clone(),
            index,
            keeps_credentials: self.keeps_credentials(home, index),
            is_direct: false,
            is_exact: mobility == Mobility::OtherApi,
        }
    }
}

impl Destination {
    /// Applies the destination of a request, if it has one. Call it after anything that may add a header.
    pub(crate) fn enforce(head: &mut Parts) -> Result<(), Withheld> {
        let Some(this) = head.extensions.get::<Self>().cloned() else { return Ok(()) };
        let endpoint = this.endpoint();
        if (this.keeps_credentials && endpoint.headers.is_empty()) || this.is_for(&head.uri) {
            return this.apply(head);
        }
        // A layer has sent it elsewhere, as by following a redirect.
        endpoint.headers.keys().for_each(|name| drop(head.headers.remove(name)));
        Ok(())
    }

    /// Replaces the credentials that are not for this endpoint with its own.
    pub(super) fn apply(&self, head: &mut Parts) -> Result<(), Withheld> {
        self.check(head)?;
        if !self.keeps_credentials {
            credentials::strip(&mut head.headers);
            if let Some(query) = head.uri.query().filter(|_| has_credential(&head.uri)) {
                let url = [head.uri.path(), "?", &credentials::strip_query(query)].concat();
                let url = self.endpoint().url(url.trim_end_matches('?'));
                head.uri = url.try_into().expect("it is part of a valid URL");
            }
        }
        self.add_headers(&mut head.headers);
        Ok(())
    }

    pub(crate) fn add_headers(&self, headers: &mut HeaderMap) {
        for (name, value) in &self.endpoint().headers {
            headers.insert(name, value.clone());
        }
    }

    /// Fails if the request would lose something that it needs.
    pub(super) fn check(&self, head: &Parts) -> Result<(), Withheld> {
        if self.keeps_credentials || !self.is_exact {
            return Ok(());
        }
        let endpoint = self.endpoint();
        let is_lost = |(name, value)| {
            credentials::is_credential(name, value) && !endpoint.headers.contains_key(name)
        };
        if has_credential(&head.uri) || (!endpoint.has_key() && head.headers.iter().any(is_lost)) {
            return Err(self.withhold(
                "a request was not sent to an endpoint, because it has credentials for another; \
                 call Endpoints::share_credentials, or give the endpoint a key of its own",
            ));
        }
        Ok(())
    }

    pub(crate) fn is_for(&self, uri: &Uri) -> bool {
        origin_of(uri) == self.endpoint().origin
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.all[self.index]
    }

    /// Gives the error of an attempt that is not sent, and warns the first time.
    pub(crate) fn withhold(&self, why: &'static str) -> Withheld {
        self.shared.warn(self.endpoint(), why);
        Withheld(why)
    }
}

fn has_credential(uri: &Uri) -> bool {
    uri.query().is_some_and(|query| query.split('&').any(credentials::is_credential_pair))
}
