use crate::core::digest::digest;
use crate::protocol::{credentials, origin::origin_of};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use std::{fmt, sync::Arc};

/// One server in a list of [`Endpoints`](super::Endpoints). It has a base URL, and optionally its
/// own headers and model name.
#[derive(Clone)]
#[must_use]
pub struct Endpoint {
    pub(crate) base: Uri,
    pub(super) origin: String,
    pub(crate) headers: HeaderMap,
    pub(crate) model: Option<String>,
    pub(crate) name: Option<Arc<str>>,
}

impl Endpoint {
    /// Creates an endpoint with a base URL such as `https://api.example/v1`.
    ///
    /// # Panics
    /// If `base` is not an HTTP or HTTPS URL with a host, or if it has a query or a user name.
    #[track_caller]
    pub fn new(base: Uri) -> Self {
        checked(Self::try_new(base))
    }

    /// Sets a header, such as an API key, on every request to this endpoint. It replaces the
    /// request's own header of that name, and is marked sensitive.
    ///
    /// # Panics
    /// If the name or the value is not valid in a header.
    #[track_caller]
    pub fn header(self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        checked(self.try_header(name.as_ref(), value.as_ref()))
    }

    /// Replaces the model that a request for generation names, in its JSON body or in its path, when
    /// it goes to this endpoint. Embeddings are not moved here, unless the base URL ends in their route.
    ///
    /// # Panics
    /// If `model` is empty.
    #[track_caller]
    pub fn model(self, model: impl Into<String>) -> Self {
        checked(self.try_model(model.into()))
    }

    /// Names the endpoint in events, metrics and snapshots. The name is also its identity, so it keeps its
    /// health and limits when its list is [replaced](super::Endpoints::replace), even if its URL changes.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into().into()), ..self }
    }

    // No message repeats its input, which may hold a key.
    pub(crate) fn try_new(base: Uri) -> Result<Self, &'static str> {
        let authority = base.authority().map_or("", |authority| authority.as_str());
        let host = base.host().unwrap_or_default();
        if !matches!(base.scheme_str(), Some("http" | "https")) || host.is_empty() {
            return Err("an endpoint's base URL must begin with http:// or https:// and a host");
        }
        if base.query().is_some() || authority.contains('@') {
            return Err(
                "an endpoint's base URL must have no query or user name; put a key in a header",
            );
        }
        if authority != host && base.port().is_none() {
            return Err("an endpoint's base URL has an invalid port");
        }
        Ok(Self {
            origin: origin_of(&base),
            base,
            headers: HeaderMap::new(),
            model: None,
            name: None,
        })
    }

    pub(crate) fn try_header(mut self, name: &str, value: &[u8]) -> Result<Self, String> {
        let name =
            HeaderName::try_from(name).map_err(|_| "an endpoint's header has an invalid name")?;
        let mut value = HeaderValue::from_bytes(value)
            .map_err(|_| format!("an endpoint's header {name} has an invalid value"))?;
        value.set_sensitive(true);
        self.headers.insert(name, value);
        Ok(self)
    }

    pub(crate) fn try_model(self, model: String) -> Result<Self, &'static str> {
        (!model.is_empty())
            .then(|| Self { model: Some(model), ..self })
            .ok_or("an endpoint's model must not be empty")
    }

    /// Whether it has credentials of its own. All of its headers are sensitive, so only their names tell.
    pub(super) fn has_key(&self) -> bool {
        self.headers.keys().any(|name| credentials::is_secret(name.as_str()))
    }

    /// A digest of its own headers, which is zero if it has none.
    pub(super) fn account(&self) -> u64 {
        let headers =
            self.headers.iter().map(|(name, value)| digest([name.as_ref(), value.as_bytes()]));
        headers.fold(0, u64::wrapping_add)
    }

    /// A digest of its name, or else of its base URL and model.
    pub(super) fn identity(&self) -> u64 {
        match &self.name {
            Some(name) => digest([&**name]),
            None => digest([&self.origin, self.path(), self.model.as_deref().unwrap_or_default()]),
        }
    }

    /// The same server, with nothing of its own that a request would take on.
    pub(super) fn bare(&self) -> Self {
        Self { headers: HeaderMap::new(), model: None, ..self.clone() }
    }

    /// The base path, with no slash at its end.
    pub(super) fn path(&self) -> &str {
        self.base.path().trim_end_matches('/')
    }

    /// What follows the base in `path`, if `path` is under it.
    pub(super) fn rest<'a>(&self, path: &'a str) -> Option<&'a str> {
        path.strip_prefix(self.path())
            .filter(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
    }

    /// The URL of `path` on this endpoint's origin.
    pub(super) fn url(&self, path: impl fmt::Display) -> String {
        let authority = self.base.authority().expect("checked when it was made");
        format!("{}://{authority}{path}", self.base.scheme_str().unwrap_or_default())
    }
}

#[track_caller]
pub(super) fn checked<T>(result: Result<T, impl fmt::Display>) -> T {
    match result {
        Ok(value) => value,
        Err(message) => panic!("{message}"),
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint")
            .field("name", &self.name)
            .field("origin", &self.origin)
            .field("model", &self.model)
            .finish_non_exhaustive()
    }
}
