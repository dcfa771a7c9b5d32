//! Admits a hedge that is beneath the retry layer, by the same choice and the same throttle.

use super::choice::{self, Choice, Situation, Standing};
use super::targets::{Targets, Wait};
use crate::core::sync::lock;
use crate::layers::endpoints::Destination;
use crate::limits::health::{Condition, Evidence, History, Status};
use crate::limits::permit::Permit;
use crate::limits::throttle::{Admission, Race};
use crate::protocol::{body::ReplayBody, transport::Withheld};
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Request, Uri};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::time::Instant;

/// How the call stands with each endpoint, and its request as the caller made it.
type Elsewhere = (Vec<Standing>, Uri, HeaderMap, Option<Bytes>);

/// A request extension, in an `Arc`, on an attempt that went through a list or a throttle.
pub(crate) struct HedgeGate {
    targets: Arc<Targets>,
    /// The endpoint of the attempt, and its number.
    first: usize,
    number: u32,
    /// `None` if the call has no other endpoint to try.
    elsewhere: Option<Elsewhere>,
    /// Of the copy, once it has been sent.
    permit: Mutex<Option<Permit>>,
}

/// A hedge that has its endpoint, and is waiting to hear whether the throttle has room.
pub(crate) struct Hedging {
    gate: Arc<HedgeGate>,
    permit: Permit,
}

/// A response extension: this answers the copy that a [`HedgeGate`] admitted.
#[derive(Clone, Copy)]
pub(crate) struct FromHedge;

impl HedgeGate {
    pub(super) fn new(
        targets: Arc<Targets>,
        first: usize,
        number: u32,
        elsewhere: Option<Elsewhere>,
    ) -> Arc<Self> {
        Arc::new(Self { targets, first, number, elsewhere, permit: Mutex::default() })
    }

    /// Ends the copy's permit, or puts it in place of the attempt's `own` if the copy `won`.
    pub(super) fn settle(&self, own: &mut Option<Permit>, won: bool, now: Instant) {
        let permit = lock(&self.permit).take();
        if let Some(permit) = permit.filter(|_| won)
            && let Some(Permit { in_flight: Some(first), sent, .. }) = own.replace(permit)
        {
            first.report(Evidence::Overtaken { sent }, History::default(), &|_| 0, now);
        }
    }

    /// Chooses an endpoint for the copy: a healthy one that the call has not tried, or else the same.
    pub(crate) fn choose(self: &Arc<Self>, head: &Parts) -> Hedging {
        let mut original = head.clone();
        let mut endpoint = self.first;
        if let Some((standings, uri, headers, _)) = &self.elsewhere {
            (original.uri, original.headers) = (uri.clone(), headers.clone());
            endpoint = self.untried(standings, &original).unwrap_or(self.first);
        }
        // A ticket that is in a race is told when there is no room.
        let wait = Wait { race: Some(Race::new(1)), ..Wait::default() };
        let permit = self.targets.join(endpoint, None, &original, wait, Instant::now());
        Hedging {
            gate: self.clone(),
            permit: permit.expect("only a probe can be taken by another call"),
        }
    }

    fn untried(&self, standings: &[Standing], head: &Parts) -> Option<usize> {
        let (targets, now) = (&self.targets, Instant::now());
        let accounts = |index| targets.account(index, head);
        let statuses =
            targets.health.as_ref()?.statuses(targets.ids(), &accounts, Duration::ZERO, now);
        let standing = |(index, (standing, status)): (usize, (&Standing, &Status))| {
            let is_fit = index != self.first && matches!(status.condition, Condition::Healthy);
            Standing { is_closed: standing.is_closed || !is_fit, ..*standing }
        };
        let choice = choice::choose(&Situation {
            standings: &Vec::from_iter(standings.iter().zip(&statuses).enumerate().map(standing)),
            statuses: &statuses,
            home: targets.home,
            is_balanced: targets.is_balanced(),
            now,
            deadline: None,
            has_retry: false,
            has_failover: true,
            probing: None,
            is_prompt: false,
            affinity: None,
            survives: &|_| false,
            outage: None,
        });
        let Choice::Go { ready, .. } = choice else { return None };
        Some(ready.first()?.index)
    }
}

impl Hedging {
    /// Ready with whether the copy may be sent. A hedge does not wait for a limit to have room.
    pub(crate) fn poll_admit(&self, cx: &mut Context<'_>) -> Poll<bool> {
        let Some(ticket) = &self.permit.ticket else { return Poll::Ready(true) };
        let now = Instant::now();
        match ticket.poll_admit(cx, now) {
            Poll::Pending if ticket.found_no_room() => Poll::Ready(false),
            poll => {
                poll.map(|admission| matches!(admission, Admission::Granted) && ticket.confirm(now))
            }
        }
    }

    pub(crate) fn is_elsewhere(&self) -> bool {
        self.permit.endpoint != self.gate.first
    }

    /// Addresses the copy to its endpoint, and leaves its permit with the gate.
    pub(crate) fn send(
        self,
        mut head: Parts,
        mut body: ReplayBody,
    ) -> Result<Request<ReplayBody>, Withheld> {
        let (gate, targets) = (&self.gate, &self.gate.targets);
        if let (true, Some(list), Some((_, uri, headers, bytes))) =
            (self.is_elsewhere(), &targets.list, &gate.elsewhere)
        {
            (head.uri, head.headers) = (uri.clone(), headers.clone());
            let edited = list.readdress(
                targets.home,
                self.permit.endpoint,
                targets.mobility,
                &targets.settings.values,
                &mut head,
                bytes.as_ref(),
            )?;
            body = edited.or_else(|| bytes.clone()).map_or(body, Into::into);
            if let Some(hook) = &targets.settings.hooks.before_attempt {
                hook(gate.number, &mut head);
                Destination::enforce(&mut head)?;
            }
        }
        *lock(&gate.permit) = Some(self.permit);
        Ok(Request::from_parts(head, body))
    }
}
