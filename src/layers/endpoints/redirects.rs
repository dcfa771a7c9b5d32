//! Sends the next hop of a redirect to exactly the server that was named.
//!
//! Whoever follows the redirect may make a new request that shows no sign of it. So a list remembers
//! the URLs that its endpoints have just named.

use super::List;
use crate::core::sync::lock;
use crate::protocol::redirect;
use http::header::LOCATION;
use http::{HeaderMap, HeaderValue, Uri};
use std::time::Duration;
use tokio::time::Instant;

/// How long after a redirect a request for its target is taken to follow it.
const FOLLOWED_WITHIN: Duration = Duration::from_secs(5);

impl List {
    /// Takes note of a redirect with these `headers`, from the endpoint `answered`, to a request for `uri`.
    ///
    /// A location at that endpoint is put under the base URL of `home`, as a reverse proxy would, so that
    /// the next hop keeps the caller's credentials.
    pub(crate) fn redirected(
        &self,
        home: usize,
        answered: usize,
        uri: &Uri,
        headers: &mut HeaderMap,
        now: Instant,
    ) {
        let Some(location) = headers.get(LOCATION) else { return };
        let relocated =
            (answered != home).then(|| self.relocate(home, answered, location)).flatten();
        let is_relative =
            location.to_str().is_ok_and(|it| !it.starts_with('/') && !it.contains("://"));
        let stays =
            is_relative || relocated.as_ref().is_some_and(|&(_, is_under_base)| is_under_base);
        if let Some((location, _)) = relocated {
            headers.insert(LOCATION, location);
        }
        if let Some(target) = redirect::resolve(uri, headers[LOCATION].as_bytes()) {
            let (named, mut targets) =
                ((stays.then_some(self.ids[answered]), now), lock(&self.shared.redirects));
            let id = targets.id(target);
            *targets.entry(id, || named) = named;
        }
    }

    /// The endpoint that a request which is addressed to `home` must go to, if it follows a redirect.
    pub(crate) fn redirect_target(&self, home: usize, uri: &Uri) -> Option<usize> {
        let mut targets = lock(&self.shared.redirects);
        let id =
            (!targets.is_empty()).then(|| targets.id(redirect::normalise(&uri.to_string())))?;
        let &mut (endpoint, at) = targets.get(id)?;
        if at.elapsed() > FOLLOWED_WITHIN {
            targets.remove(id);
            return None;
        }
        endpoint.map_or(Some(home), |id| self.index_of(id))
    }

    /// The location as the caller must see it, and whether it is under the base URL.
    fn relocate(
        &self,
        home: usize,
        answered: usize,
        location: &HeaderValue,
    ) -> Option<(HeaderValue, bool)> {
        let (home, answered, location) =
            (&self.all[home], &self.all[answered], location.to_str().ok()?);
        let path = location.strip_prefix(&answered.url("")).unwrap_or(location);
        (path.starts_with('/') && !path.starts_with("//")).then_some(())?;
        let url = match answered.rest(path) {
            Some(rest) => home.url(format_args!("{}{rest}", home.path())),
            None => answered.url(path),
        };
        Some((url.try_into().ok()?, answered.rest(path).is_some()))
    }
}
