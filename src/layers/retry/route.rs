//! What a call remembers about its endpoints, and tells their health.
//!
//! A request that is in no list has a route only if its policy uses health. Its one endpoint is then
//! its origin.

use super::queue::Queues;
use super::request::Original;
use crate::core::failure::{Failure, Reach};
use crate::core::{attempts::Cause, error::ErrorKind, sync::lock};
use crate::layers::endpoints::{Endpoints, Spare};
use crate::layers::policy::Settings;
use crate::limits::health::{CallId, Fault, Health, Lease, Report, Standing};
use crate::protocol::{body::ReplayBody, grpc};
use http::{Request, Uri};
use std::sync::Arc;
use tokio::time::Instant;

pub(super) struct Route {
    pub(super) health: Arc<Health>,
    /// The list, and the endpoint that the request is addressed to.
    pub(super) list: Option<(Endpoints, usize)>,
    id: CallId,
    pub(super) standings: Vec<Standing>,
    /// Endpoints with another model, which are closed until the whole body is in memory to edit.
    pub(super) needs_body: Vec<usize>,
    /// The endpoints that the next attempt may take, and its place in the queue of each.
    pub(super) candidates: Vec<usize>,
    pub(super) queues: Queues,
    /// Whether those endpoints were chosen as healthy.
    pub(super) chosen_as_healthy: bool,
    pub(super) lease: Option<Lease>,
    /// The endpoint of the latest attempt.
    pub(super) latest: Option<usize>,
    /// Whether the call has been waiting out an outage since its latest attempt.
    pub(super) has_waited: bool,
    spare: Option<Arc<Spare>>,
}

impl Route {
    #[inline]
    pub(super) fn new(settings: &Settings, request: &Original) -> Option<Box<Self>> {
        let (Settings { values, shared, .. }, head) = (settings, &request.head);
        // A channel ignores the URI, so only a list that has a channel for each endpoint applies.
        let lists = if request.is_grpc {
            head.extensions.get().map_or(&[][..], std::slice::from_ref)
        } else {
            &shared.lists
        };
        let uses_health = values.fail_fast
            || !values.rules.outage_wait.is_zero()
            || !values.rules.startup_wait.is_zero();
        if lists.is_empty() && !uses_health {
            return None;
        }
        let list = Endpoints::find(lists, &head.uri).map(|(list, own)| (list.clone(), own));
        let (health, count) = match &list {
            Some((list, _)) => (list.health.clone(), list.all.len()),
            None if uses_health => {
                let key = settings.key(head);
                let mut table = lock(&shared.health);
                let id = table.id(&key);
                (table.entry(id, || Health::new(1, false)).clone(), 1)
            }
            None => return None,
        };
        let mut standings = vec![Standing::Untried; count];
        let mut needs_body = Vec::new();
        if let Some((list, own)) = &list
            && request.body.bytes().is_none()
        {
            needs_body
                .extend((0..count).filter(|&index| list.all[index].model != list.all[*own].model));
            needs_body.iter().for_each(|&index| standings[index] = Standing::Closed);
        }
        Some(Box::new(Self {
            health,
            list,
            id: CallId::new(),
            standings,
            needs_body,
            candidates: Vec::new(),
            queues: Queues::default(),
            chosen_as_healthy: false,
            lease: None,
            latest: None,
            has_waited: false,
            spare: None,
        }))
    }

    /// The base URL of the latest attempt's endpoint, if that is in a list.
    pub(super) fn base(&self) -> Option<&Uri> {
        Some(&self.list.as_ref()?.0.all[self.latest?].base)
    }

    /// Addresses the attempt with this `number` to the endpoint that was chosen for it.
    pub(super) fn readdress(
        &mut self,
        request: Request<ReplayBody>,
        original: &Original,
        settings: &Settings,
        number: u32,
        now: Instant,
    ) -> Request<ReplayBody> {
        let lease = self.lease.as_mut().expect("it has been admitted");
        (lease.sent, self.latest, self.has_waited) = (now, Some(lease.index), false);
        let Some((list, own)) = &self.list else { return request };
        let ((mut head, body), bytes) = (request.into_parts(), original.body.bytes());
        let mut standings = self.standings.clone();
        standings[lease.index] = Standing::Closed;
        self.spare = standings.contains(&Standing::Untried).then(|| {
            Arc::new(Spare {
                list: list.clone(),
                own: *own,
                original: (head.uri.clone(), head.headers.clone(), bytes.clone()),
                standings,
                before_attempt: settings.hooks.before_attempt.clone().map(|hook| (number, hook)),
                lease: Default::default(),
            })
        });
        self.spare.clone().map(|spare| head.extensions.insert(spare));
        let edited = list.readdress(*own, lease.index, &mut head, || bytes);
        Request::from_parts(head, edited.map_or(body, Into::into))
    }

    /// Ends the lease of an attempt's hedge, or makes it the attempt's own if the hedge `won`.
    pub(super) fn settle_hedge(&mut self, won: bool, now: Instant) {
        if let Some(hedge) =
            self.spare.take().and_then(|spare| lock(&spare.lease).take()).filter(|_| won)
        {
            self.latest = Some(hedge.index);
            self.lease
                .replace(hedge)
                .map(|first| first.report(Report::Overtaken, self.id, true, now));
        }
    }

    /// Tells the endpoint's health how an attempt ended. Says whether it is now ejected, if that has
    /// changed.
    pub(super) fn report(
        &self,
        failure: Option<Failure>,
        throttled: bool,
        now: Instant,
    ) -> Option<bool> {
        let lease = self.lease.as_ref()?;
        // A failure to connect cannot be the request's doing, so each counts as another call's.
        let is_connect =
            failure.is_some_and(|failure| failure.cause == Cause::Error(ErrorKind::Connect));
        let id = if is_connect { CallId::new() } else { self.id };
        lease.report(
            self.evidence(failure, throttled)?,
            id,
            self.standings[lease.index] == Standing::Untried,
            now,
        )
    }

    /// What an attempt's ending shows about its endpoint, if anything.
    fn evidence(&self, failure: Option<Failure>, throttled: bool) -> Option<Report> {
        let Some(failure) = failure else { return Some(Report::Success) };
        let fault = match failure.cause {
            Cause::Error(ErrorKind::DeadlineExceeded) => {
                return Some(Report::OutOfTime);
            }
            _ if failure.rejected && self.list.is_some() => Fault::Refusing,
            Cause::Error(_) if !failure.transient => return None,
            _ if !failure.transient => return Some(Report::Answer),
            _ if is_unavailable(failure) => Fault::Unavailable { starting_up: failure.starting_up },
            // It failed on our side, as when load is shed.
            Cause::Error(_) if failure.reach == Reach::NeverSent => return None,
            // A rate limit is the throttle's business, and of no use where there is nowhere else to go.
            _ if failure.reach == Reach::Refused || failure.rate_limited => {
                match throttled || self.list.is_none() {
                    true => return Some(Report::Answer),
                    false => Fault::Refusing,
                }
            }
            _ => Fault::Failing,
        };
        Some(Report::Failure {
            fault,
            hint: failure.hint.filter(|_| self.list.is_some() || is_unavailable(failure)),
        })
    }
}

/// Whether the server is out of service, as opposed to failing on this request.
pub(super) fn is_unavailable(failure: Failure) -> bool {
    failure.starting_up
        || match failure.cause {
            Cause::Status(status) => matches!(status.as_u16(), 502 | 503),
            Cause::Grpc(code) => code == grpc::UNAVAILABLE,
            Cause::Error(kind) => kind == ErrorKind::Connect,
        }
}
