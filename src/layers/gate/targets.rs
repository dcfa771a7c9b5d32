//! The endpoints that one call can go to, and the keys that its evidence is kept by.

use super::{Caller, choice::Standing, outage};
use crate::core::digest::digest;
use crate::layers::endpoints::{Endpoints, Mobility, ServedBy};
use crate::layers::policy::Settings;
use crate::layers::request::Original;
use crate::limits::health::{Condition, Ejection, Health, InFlight, Status};
use crate::limits::permit::Permit;
use crate::limits::throttle::{Demand, Race, Ticket};
use crate::protocol::account::account;
use crate::providers;
use http::Uri;
use http::request::Parts;
use std::sync::{Arc, OnceLock};
use tokio::time::Instant;

/// A request that is in no list has one endpoint, which is its origin.
pub(super) struct Targets {
    pub(super) settings: Arc<Settings>,
    pub(super) list: Option<Endpoints>,
    /// The endpoint that the request is addressed to.
    pub(super) home: usize,
    pub(super) mobility: Mobility,
    /// The only endpoint that the request may go to, as the next hop of a redirect or the rest of a download.
    only: Option<usize>,
    /// Whether home checks the caller's credentials, and another endpoint would serve it without them.
    pub(super) guards_key: bool,
    /// `None` if neither a list nor a setting has a use for it.
    pub(super) health: Option<Arc<Health>>,
    /// What it asks of the throttle, if there is one.
    pub(super) demand: Option<Demand>,
    /// Empty in a list.
    origin: String,
    model: Option<String>,
    /// What `key_by` gives.
    key: Option<String>,
    credentials: OnceLock<u64>,
}

/// The terms on which an attempt waits in the throttle.
#[derive(Default)]
pub(super) struct Wait {
    pub(super) deadline: Option<Instant>,
    /// How often its call has been rate limited.
    pub(super) refusals: u32,
    pub(super) race: Option<Arc<Race>>,
}

/// The list that a request belongs to, and the endpoint that it is addressed to.
#[inline]
pub(super) fn find_list<'a>(
    settings: &'a Settings,
    request: &'a Original,
) -> Option<(&'a Endpoints, usize)> {
    // A channel ignores the URI, so only a list that has a channel for each endpoint applies.
    let lists = match request.is_grpc {
        true => request.head.extensions.get().map_or(&[][..], std::slice::from_ref),
        false => &settings.shared.lists,
    };
    if request.is_grpc
        && lists.is_empty()
        && let Some(list) = settings.shared.lists.first()
    {
        list.warn(0, "a gRPC call goes where its channel does; to fail over, pass the list to Grpc::with_endpoints");
    }
    Endpoints::find(lists, &request.head.uri)
}

impl Targets {
    pub(super) fn new(
        settings: &Arc<Settings>,
        request: &Original,
        list: Option<(&Endpoints, usize)>,
        follows_redirect: bool,
    ) -> Self {
        let (Settings { values, hooks, shared }, head) = (&**settings, &request.head);
        let origin = if list.is_none() { values.origin(head) } else { String::new() };
        let (model, key) = (request.model(), hooks.key.as_ref().map(|key| key(head)));
        let health = match list {
            Some((list, _)) => Some(list.shared.health.get(model, list.all.len())),
            None => settings.watches_health().then(|| shared.health.get((&origin, model, &key), 1)),
        };
        let only = list.and_then(|(list, home)| match head.extensions.get() {
            Some(ServedBy(shared, index)) if Arc::ptr_eq(shared, &list.shared) => Some(*index),
            _ => list.redirect_target(home, &head.uri).or(follows_redirect.then_some(home)),
        });
        let guards_key = list.is_some_and(|(list, home)| {
            let mut uses = (0..list.all.len()).map(|index| list.uses_callers_account(home, index));
            list.uses_callers_account(home, home) && !uses.all(|it| it)
        });
        Self {
            mobility: list
                .map_or(Mobility::Home, |(list, _)| Mobility::of(request, list, &values.routes)),
            only,
            guards_key,
            settings: settings.clone(),
            list: list.map(|(list, _)| list.clone()),
            home: list.map_or(0, |(_, home)| home),
            health,
            demand: shared.throttle.is_some().then(|| request.demand(values.priority)),
            origin,
            model: model.map(String::from),
            key,
            credentials: OnceLock::new(),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.list.as_ref().map_or(1, |list| list.all.len())
    }

    pub(super) fn is_balanced(&self) -> bool {
        self.list.as_ref().is_some_and(|list| list.is_balanced)
    }

    /// Closes the endpoints that the request may not go to now.
    pub(super) fn restrict(
        &self,
        standings: &mut [Standing],
        request: &Original,
        statuses: &[Status],
    ) {
        let (Some(list), Some(health), home) = (&self.list, &self.health, self.home) else {
            return;
        };
        let is_untried = standings[home].failed.is_none() && !standings[home].is_closed;
        // Another endpoint's key must not serve a caller whose own would be denied at home.
        let checks_key = self.guards_key && {
            let credentials = self.credentials(&request.head);
            let can_tell = credentials != 0
                && is_untried
                && matches!(statuses[home].condition, Condition::Healthy);
            health.accepts(home, credentials).map_or(can_tell, |accepts| !accepts)
        };
        let stays_home = checks_key || (self.mobility == Mobility::Continuation && is_untried);
        let only = self.only.or(stays_home.then_some(home));
        for (index, standing) in standings.iter_mut().enumerate() {
            let suits = || index == home || list.suits(home, index, self.mobility, request);
            standing.is_closed |= !only.map_or_else(suits, |only| only == index);
        }
    }

    /// A digest of the request's own credentials, which is zero if it has none.
    pub(super) fn credentials(&self, head: &Parts) -> u64 {
        *self.credentials.get_or_init(|| account(head))
    }

    /// The base URL of an endpoint in a list.
    pub(super) fn base(&self, index: usize) -> Option<&Uri> {
        Some(&self.list.as_ref()?.all[index].base)
    }

    /// A digest of the account that the request with this `head` uses at an endpoint. It is zero for
    /// the endpoint's own.
    pub(super) fn account(&self, index: usize, head: &Parts) -> u64 {
        if let Some(key) = &self.key {
            return digest([key]);
        }
        match self.list.as_ref().is_none_or(|list| list.uses_callers_account(self.home, index)) {
            true => self.credentials(head),
            false => 0,
        }
    }

    /// The quota's buckets for the server's failures, and for the account's. A list draws on the buckets
    /// of its home, as one server would.
    pub(super) fn buckets(&self, head: &Parts) -> [u64; 2] {
        let server = match &self.key {
            Some(key) => digest([key]),
            None => digest([self.name(self.home), self.model.as_deref().unwrap_or_default()]),
        };
        [server, digest([server, self.account(self.home, head)].map(u64::to_le_bytes))]
    }

    fn name(&self, index: usize) -> &str {
        self.list.as_ref().map_or(&self.origin, |list| &list.keys[index])
    }

    /// How each endpoint stands for this call.
    pub(super) fn statuses(&self, caller: &Caller<'_>) -> Vec<Status> {
        let Caller { settings, request, deadline, now, .. } = *caller;
        let Some(health) = &self.health else { return vec![Status::UNKNOWN] };
        let timeout = settings.values.attempt_timeout(|| request.asks_for_stream());
        let patience = deadline.map_or(timeout, |deadline| timeout.min(deadline - now));
        health.statuses(&|index| self.account(index, &request.head), patience, now)
    }

    /// Asks for a permit at an endpoint, as the `probe` of its ejection if one is given. That fails if
    /// another call has just taken the probe.
    pub(super) fn join(
        &self,
        endpoint: usize,
        probe: Option<Ejection>,
        head: &Parts,
        wait: Wait,
        now: Instant,
    ) -> Option<Permit> {
        let in_flight = match (&self.health, probe) {
            (None, _) => None,
            (Some(health), None) => Some(InFlight::begin(health, endpoint)),
            (Some(health), Some(seen)) => {
                Some(InFlight::probe(health, endpoint, &seen, &|it| self.account(it, head), now)?)
            }
        };
        Some(Permit {
            endpoint,
            sent: now,
            in_flight,
            ticket: self.ticket(endpoint, head, wait, now),
        })
    }

    /// Joins the throttle's queue for an endpoint, if there is a throttle.
    fn ticket(&self, index: usize, head: &Parts, wait: Wait, now: Instant) -> Option<Ticket> {
        let (throttle, demand) = self.settings.shared.throttle.as_ref().zip(self.demand)?;
        let list = self
            .list
            .as_ref()
            .filter(|list| list.renames(self.home, self.mobility, head.uri.path()));
        let own_model = list.and_then(|list| list.all[index].model.as_deref());
        let with_model = |name: &str| match own_model.or(self.model.as_deref()) {
            Some(model) => [name, " ", model].concat(),
            None => name.to_owned(),
        };
        let key = match (&self.key, &self.list) {
            (None, _) => with_model(self.name(index)),
            (Some(key), None) => key.clone(),
            (Some(key), Some(_)) => [self.name(index), " ", key].concat(),
        };
        let label = || match &self.list {
            Some(list) => with_model(&list.label(index)),
            None => with_model(&self.origin),
        };
        let account = if self.key.is_some() { 0 } else { self.account(index, head) };
        // A server counts such requests apart, although it announces their limit under the same names.
        let account = if providers::counts_tokens(head.uri.path()) { !account } else { account };
        let patience = outage::patience(&self.settings.values.rules, wait.deadline);
        Some(throttle.enter(
            &key,
            label,
            demand.of_account(account).after(wait.refusals),
            patience,
            wait.race,
            now,
        ))
    }
}
