use super::endpoint::{Endpoint, checked};
use crate::core::digest::digest;
use crate::limits::{health::Groups, table::Table};
use crate::protocol::{observe, origin::origin_of};
use http::Uri;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use tokio::time::Instant;

const MAX_ENDPOINTS: usize = 256;

/// A list of servers that can serve the same requests, such as regions, API keys, models or
/// replicas.
///
/// When an attempt fails, the call goes at once to an endpoint that it has not tried. Later calls
/// avoid an endpoint that keeps failing.
///
/// ```
/// use tower_backstop::{Endpoint, Endpoints, preset};
///
/// let models = preset::llm().endpoints(Endpoints::ordered([
///     Endpoint::new("https://east.example/v1".parse()?),
///     Endpoint::new("https://west.example/v1".parse()?).model("small"),
/// ]));
/// # Ok::<(), http::uri::InvalidUri>(())
/// ```
///
/// Clones of a list share what is known about its health. See [Failover](crate::guide::failover)
/// for the rules.
#[derive(Clone)]
#[must_use]
pub struct Endpoints {
    pub(crate) all: Arc<[Endpoint]>,
    /// What a throttle keeps each endpoint's configured limits by.
    pub(crate) keys: Arc<[String]>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) is_balanced: bool,
    pub(super) shares_credentials: bool,
}

/// What the clones of a list learn together.
#[derive(Default)]
pub(crate) struct Shared {
    /// For each model that requests name.
    pub(crate) health: Groups,
    /// The latest targets of redirects: the endpoint of each, unless its URL names that, and its time.
    pub(super) redirects: Mutex<Table<(Option<usize>, Instant)>>,
    has_warned: AtomicBool,
}

impl Shared {
    pub(super) fn warn(&self, endpoint: &Endpoint, why: &'static str) {
        if !self.has_warned.swap(true, Relaxed) {
            observe::unused(&endpoint.base, why);
        }
    }
}

/// The endpoint that sent a response. As a request extension, it keeps the request there.
#[derive(Clone)]
pub(crate) struct ServedBy(pub(crate) Arc<Shared>, pub(crate) usize);

impl Endpoints {
    /// Creates a list in order of preference. A request goes to the first endpoint that is healthy
    /// and, if there is a throttle, is within its rate limits.
    ///
    /// # Panics
    /// If there are no endpoints, or more than 256.
    #[track_caller]
    pub fn ordered(endpoints: impl IntoIterator<Item = Endpoint>) -> Self {
        checked(Self::try_new(endpoints.into_iter().collect(), false))
    }

    /// Creates a list that spreads requests over its healthy endpoints, according to their latency
    /// and load.
    ///
    /// # Panics
    /// If there are no endpoints, or more than 256.
    #[track_caller]
    pub fn balanced(endpoints: impl IntoIterator<Item = Endpoint>) -> Self {
        checked(Self::try_new(endpoints.into_iter().collect(), true))
    }

    /// Sends a request's own credentials to every endpoint in this list, as replicas of one service
    /// need. By default they go only to the origin that the request was addressed to.
    pub fn share_credentials(self) -> Self {
        Self { shares_credentials: true, ..self }
    }

    pub(crate) fn try_new(all: Arc<[Endpoint]>, balanced: bool) -> Result<Self, String> {
        if !(1..=MAX_ENDPOINTS).contains(&all.len()) {
            return Err(format!(
                "a list must have from 1 to {MAX_ENDPOINTS} endpoints, not {}",
                all.len()
            ));
        }
        let keys = all.iter().map(|endpoint| key(endpoint, &all)).collect();
        Ok(Self {
            shared: Arc::default(),
            is_balanced: balanced,
            keys,
            all,
            shares_credentials: false,
        })
    }

    /// The list that `uri` belongs to, and the endpoint with the longest base that it is under. Of
    /// equal bases, the last list's first wins.
    pub(crate) fn find<'a>(lists: &'a [Self], uri: &Uri) -> Option<(&'a Self, usize)> {
        let origin = (!lists.is_empty()).then(|| origin_of(uri))?;
        let all =
            lists.iter().flat_map(|list| (0..list.all.len()).rev().map(move |index| (list, index)));
        all.filter(|&(list, index)| {
            list.all[index].origin == origin && list.all[index].rest(uri.path()).is_some()
        })
        .max_by_key(|&(list, index)| list.all[index].path().len())
    }

    /// Whether an endpoint is sent the credentials of a request that is addressed to `home`, and has
    /// no key of its own.
    pub(crate) fn uses_callers_account(&self, home: usize, index: usize) -> bool {
        self.keeps_credentials(home, index) && !self.all[index].has_key()
    }

    pub(super) fn keeps_credentials(&self, home: usize, index: usize) -> bool {
        self.shares_credentials || self.all[index].origin == self.all[home].origin
    }

    pub(crate) fn has_models(&self) -> bool {
        self.all.iter().any(|endpoint| endpoint.model.is_some())
    }

    /// Says why a call cannot use this list, the first time that happens.
    pub(crate) fn warn(&self, index: usize, why: &'static str) {
        self.shared.warn(&self.all[index], why);
    }

    /// What events and metrics call an endpoint.
    pub(crate) fn label(&self, index: usize) -> String {
        let Endpoint { origin, .. } = &self.all[index];
        if is_shared(origin, &self.all) { format!("{origin}#{index}") } else { origin.clone() }
    }
}

/// An endpoint's key is the same in every process. It is just the origin, unless that would not tell
/// the endpoint from another one, or from another API key's use of that origin.
fn key(endpoint: &Endpoint, all: &[Endpoint]) -> String {
    if endpoint.headers.is_empty() && !is_shared(&endpoint.origin, all) {
        return endpoint.origin.clone();
    }
    let headers =
        endpoint.headers.iter().map(|(name, value)| digest([name.as_ref(), value.as_bytes()]));
    let digest = headers.fold(digest([endpoint.path()]), u64::wrapping_add);
    format!("{}#{digest:016x}", endpoint.origin)
}

fn is_shared(origin: &str, all: &[Endpoint]) -> bool {
    all.iter().filter(|endpoint| endpoint.origin == origin).count() > 1
}

impl fmt::Debug for Endpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoints").field(&self.all).finish()
    }
}
