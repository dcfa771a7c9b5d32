//! The endpoints that one call can go to, and the keys that its evidence is kept by.

use super::{Caller, choice::Standing, outage};
use crate::core::digest::digest;
use crate::layers::endpoints::{Affinity, List, Mobility, ServedBy};
use crate::layers::policy::Settings;
use crate::layers::request::Original;
use crate::limits::health::{Condition, Ejection, Health, InFlight, Status};
use crate::limits::permit::Permit;
use crate::limits::throttle::{Demand, Lane, Race, Ticket};
use crate::protocol::account::account;
#[cfg(feature = "metrics")]
use crate::protocol::observe;
use crate::providers::{self, conversation::Turn};
use http::Uri;
use http::request::Parts;
use std::sync::{Arc, OnceLock};
use tokio::time::Instant;

/// A request that is in no list has one endpoint, which is its origin.
pub(super) struct Targets {
    pub(super) settings: Arc<Settings>,
    pub(super) list: Option<Arc<List>>,
    /// The endpoint that the request is addressed to.
    pub(super) home: usize,
    pub(super) mobility: Mobility,
    /// Whether it is a prompt for a balanced list, and if so its place in a conversation.
    pub(super) spreads_prompts: bool,
    turn: Option<Turn>,
    follows_redirect: bool,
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
pub(super) fn find_list(settings: &Settings, request: &Original) -> Option<(Arc<List>, usize)> {
    // A channel ignores the URI, so only a list that has a channel for each endpoint applies.
    let lists = match request.is_grpc {
        true => request.head.extensions.get().map_or(&[][..], std::slice::from_ref),
        false => &settings.shared.lists,
    };
    if request.is_grpc
        && lists.is_empty()
        && let Some(list) = settings.shared.lists.first()
    {
        list.current().warn(0, "a gRPC call goes where its channel does; to fail over, pass the list to Grpc::with_endpoints");
    }
    List::find(lists, &request.head.uri)
}

impl Targets {
    pub(super) fn new(
        settings: &Arc<Settings>,
        request: &Original,
        found: Option<(Arc<List>, usize)>,
        follows_redirect: bool,
    ) -> Self {
        let list = found.as_ref().map(|(list, home)| (list, *home));
        let (Settings { values, hooks, shared }, head) = (&**settings, &request.head);
        let origin = if list.is_none() { values.origin(head) } else { String::new() };
        let (model, key) = (request.model(), hooks.key.as_ref().map(|key| key(head)));
        let health = match list {
            Some((list, _)) => Some(list.shared.health.get(model)),
            None => settings.watches_health().then(|| shared.health.get((&origin, model, &key))),
        };
        let only = list.and_then(|(list, home)| match head.extensions.get() {
            Some(ServedBy(shared, id)) if Arc::ptr_eq(shared, &list.shared) => list.index_of(*id),
            _ => list.redirect_target(home, &head.uri).or(follows_redirect.then_some(home)),
        });
        let guards_key = list.is_some_and(|(list, home)| {
            let mut uses = (0..list.live).map(|index| list.uses_callers_account(home, index));
            home < list.live && list.uses_callers_account(home, home) && !uses.all(|it| it)
        });
        let mobility =
            list.map_or(Mobility::Home, |(list, _)| Mobility::of(request, list, &values.routes));
        let spreads_prompts = list.is_some_and(|(list, _)| list.is_balanced)
            && matches!(mobility, Mobility::Generation | Mobility::Continuation);
        Self {
            mobility,
            spreads_prompts,
            turn: request.bytes().filter(|_| spreads_prompts).and_then(|body| Turn::read(body)),
            follows_redirect,
            only,
            guards_key,
            settings: settings.clone(),
            home: list.map_or(0, |(_, home)| home),
            list: found.map(|(list, _)| list),
            health,
            demand: shared.throttle.is_some().then(|| request.demand(values.priority)),
            origin,
            model: model.map(String::from),
            key,
            credentials: OnceLock::new(),
        }
    }

    /// The call's targets in the current version of its list, if that is not the one that it has.
    pub(super) fn renewed(&self, request: &Original) -> Option<Self> {
        let list = self.list.as_ref().filter(|list| list.is_replaced())?;
        let found = find_list(&self.settings, request)
            .filter(|(next, _)| Arc::ptr_eq(&next.shared, &list.shared))?;
        let next = Self::new(&self.settings, request, Some(found), self.follows_redirect);
        Some(Self { demand: self.demand, ..next })
    }

    /// The identity of each endpoint.
    pub(super) fn ids(&self) -> &[u64] {
        self.list.as_ref().map_or(&[0], |list| &list.ids)
    }

    /// The endpoint that has the call's conversation cached, among those that it can use.
    pub(super) fn affinity(&self, standings: &[Standing], statuses: &[Status]) -> Option<Affinity> {
        let (list, turn) = self.list.as_ref().zip(self.turn)?;
        let is_usable =
            |index: usize| !standings[index].is_closed && statuses[index].ejection().is_none();
        list.shared.conversations.affinity(turn, &list.ids, is_usable)
    }

    /// Takes note that the request is sent to an endpoint.
    pub(super) fn sent(&self, index: usize) {
        if let Some((list, turn)) = self.list.as_ref().zip(self.turn) {
            list.shared.conversations.sent(turn, list.ids[index]);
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
            health.accepts(list.ids[home], credentials).map_or(can_tell, |accepts| !accepts)
        };
        let is_live = home < list.live;
        let stays_home =
            checks_key || (self.mobility == Mobility::Continuation && is_untried && is_live);
        let only = self.only.or(stays_home.then_some(home));
        let suits = |index| {
            index < list.live && (index == home || list.suits(home, index, self.mobility, request))
        };
        for (index, standing) in standings.iter_mut().enumerate() {
            // A request that can go nowhere else goes where it is addressed, even if that has left the list.
            let is_open = || suits(index) || (index == home && !(0..list.live).any(suits));
            standing.is_closed |= !only.map_or_else(is_open, |only| only == index);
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

    /// A digest of the account that the request with this `head` uses at an endpoint.
    pub(super) fn account(&self, index: usize, head: &Parts) -> u64 {
        if let Some(key) = &self.key {
            return digest([key]);
        }
        match self.list.as_ref().filter(|list| !list.uses_callers_account(self.home, index)) {
            Some(list) => list.accounts[index],
            None => self.credentials(head),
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
        health.statuses(self.ids(), &|index| self.account(index, &request.head), patience, now)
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
        let place = (endpoint, self.ids()[endpoint]);
        let in_flight = match (&self.health, probe) {
            (None, _) => None,
            (Some(health), None) => Some(InFlight::begin(health, place)),
            (Some(health), Some(seen)) => {
                Some(InFlight::probe(health, place, &seen, &|it| self.account(it, head), now)?)
            }
        };
        let name = self.list.as_ref().and_then(|list| list.all[endpoint].name.clone());
        Some(Permit {
            name,
            endpoint,
            sent: now,
            in_flight,
            ticket: self.ticket(endpoint, head, wait, now),
        })
    }

    /// Joins the throttle's queue for an endpoint, if there is a throttle.
    fn ticket(&self, index: usize, head: &Parts, wait: Wait, now: Instant) -> Option<Ticket> {
        let (lane, demand) = self.lane(index, head, now)?;
        let patience = outage::patience(&self.settings.values.rules, wait.deadline);
        Some(lane.enter(demand.after(wait.refusals), patience, wait.race, now))
    }

    /// The throttle's lane for an endpoint, and what the request asks of it.
    pub(super) fn lane(
        &self,
        index: usize,
        head: &Parts,
        now: Instant,
    ) -> Option<(Arc<Lane>, Demand)> {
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
        let label = || with_model(&self.label(index));
        let account = if self.key.is_some() { 0 } else { self.account(index, head) };
        // A server counts such requests apart, although it announces their limit under the same names.
        let account = if providers::counts_tokens(head.uri.path()) { !account } else { account };
        Some((
            throttle.lane(&key, account, label, now),
            demand.of_account(account).of_tenant(self.credentials(head)),
        ))
    }

    /// What events and metrics call an endpoint.
    fn label(&self, index: usize) -> String {
        self.list.as_ref().map_or_else(|| self.origin.clone(), |list| list.label(index))
    }

    /// Sets the gauge of an endpoint's health, for this call's model.
    #[cfg(feature = "metrics")]
    pub(super) fn gauge(&self, index: usize, now: Instant) {
        if let Some((list, health)) = self.list.as_ref().zip(self.health.as_ref()) {
            let report = health.report(list.ids[index], list.accounts[index], now);
            observe::healthy(
                &list.label(index),
                self.model.as_deref(),
                report.ejected_for.is_none(),
            );
        }
    }
}
