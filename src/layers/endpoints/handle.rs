//! The list as its user holds it, which can be replaced and inspected while it is in use.

use super::endpoint::{Endpoint, checked};
use super::list::List;
use crate::core::{attempts::Cause, sync::lock, time::seconds};
use http::Uri;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::time::Instant;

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
/// Clones of a list share its endpoints and what is known of their health. See [Failover](crate::guide::failover)
/// for the rules.
#[derive(Clone)]
#[must_use]
pub struct Endpoints(Arc<Mutex<Arc<List>>>);

/// The state of one of a list's [`Endpoints`] at one moment, over all the models that it has been asked for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EndpointSnapshot {
    /// Its [name](Endpoint::name), or else its origin.
    pub name: String,
    /// Its base URL.
    pub url: Uri,
    /// How it last failed, if it is ejected. A caller's own key being turned away does not count.
    pub ejected_for: Option<Cause>,
    /// The time left for which it has asked calls to wait.
    pub cooldown: Option<Duration>,
    /// The requests that it has been given, whose responses have not ended.
    pub in_flight: usize,
    /// The calls that are waiting because it is down, along with every other endpoint that they can use.
    pub waiting: usize,
    /// The usual time until a successful response, if there has been one.
    pub latency: Option<Duration>,
}

impl EndpointSnapshot {
    /// Returns whether it is neither ejected nor in a cooldown.
    pub fn is_healthy(&self) -> bool {
        self.ejected_for.is_none() && self.cooldown.is_none()
    }
}

impl Endpoints {
    /// Creates a list in order of preference. A request goes to the first endpoint that is healthy
    /// and, if there is a throttle, is within its rate limits.
    ///
    /// # Panics
    /// If there are no endpoints, or more than 256, or two with the same name.
    #[track_caller]
    pub fn ordered(endpoints: impl IntoIterator<Item = Endpoint>) -> Self {
        checked(Self::try_new(endpoints.into_iter().collect(), false))
    }

    /// Creates a list that spreads requests over its healthy endpoints, according to their latency
    /// and load. Among model servers, it keeps a conversation where its prompt is cached.
    ///
    /// # Panics
    /// If there are no endpoints, or more than 256, or two with the same name.
    #[track_caller]
    pub fn balanced(endpoints: impl IntoIterator<Item = Endpoint>) -> Self {
        checked(Self::try_new(endpoints.into_iter().collect(), true))
    }

    /// Sends a request's own credentials to every endpoint in this list, as replicas of one service
    /// need. By default they go only to the origin that the request was addressed to.
    ///
    /// It returns a new, separate list, so call it before you clone the list.
    pub fn share_credentials(self) -> Self {
        Self::of(self.current().sharing_credentials())
    }

    /// Changes this list and all of its clones to have the endpoints and settings of `new`.
    ///
    /// Endpoints that stay keep their health and limits. An attempt in flight finishes where it is, and a call that
    /// is waiting uses the new endpoints and keys. The list still answers to the base URLs that it was created
    /// with, even after their endpoints have gone.
    pub fn replace(&self, new: Self) {
        let (new, mut current) = (new.current(), lock(&self.0));
        let next = Arc::new(current.followed_by(&new));
        let old = std::mem::replace(&mut *current, next.clone());
        drop(current);
        old.retire(&next);
    }

    /// Returns the health and load of each endpoint, in the list's order.
    pub fn snapshot(&self) -> Vec<EndpointSnapshot> {
        let (list, now) = (self.current(), Instant::now());
        let groups = list.shared.health.all();
        let snapshot = |index: usize| {
            let (id, account) = (list.ids[index], list.accounts[index]);
            let reports =
                Vec::from_iter(groups.iter().map(|health| health.report(id, account, now)));
            let latencies = Vec::from_iter(reports.iter().filter_map(|report| report.latency));
            EndpointSnapshot {
                name: list.label(index),
                url: list.all[index].base.clone(),
                ejected_for: reports.iter().find_map(|report| report.ejected_for),
                cooldown: reports.iter().filter_map(|report| report.cooldown).max(),
                in_flight: reports.iter().map(|report| report.in_flight).sum(),
                waiting: reports
                    .iter()
                    .filter(|it| it.ejected_for.is_some())
                    .map(|it| it.waiting)
                    .sum(),
                latency: (!latencies.is_empty())
                    .then(|| seconds(latencies.iter().sum::<f64>() / latencies.len() as f64)),
            }
        };
        (0..list.live).map(snapshot).collect()
    }

    pub(crate) fn try_new(all: Arc<[Endpoint]>, balanced: bool) -> Result<Self, String> {
        List::new(all, balanced).map(Self::of)
    }

    fn of(list: List) -> Self {
        Self(Arc::new(Mutex::new(Arc::new(list))))
    }

    pub(crate) fn current(&self) -> Arc<List> {
        lock(&self.0).clone()
    }
}

impl fmt::Debug for Endpoints {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = self.current();
        f.debug_tuple("Endpoints").field(&&list.all[..list.live]).finish()
    }
}
