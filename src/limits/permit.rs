//! What an admitted attempt holds until its response body ends.

use super::health::InFlight;
use super::throttle::{self, Admission, Ticket};
use std::sync::Arc;
use std::task::{Context, Poll};
use tokio::time::Instant;

/// Dropping it frees the attempt's share of its endpoint's load and of the throttle's limits.
pub(crate) struct Permit {
    /// The index of the endpoint that it is for.
    pub(crate) endpoint: usize,
    /// That endpoint's name, for events.
    pub(crate) name: Option<Arc<str>>,
    pub(crate) sent: Instant,
    pub(crate) in_flight: Option<InFlight>,
    pub(crate) ticket: Option<Ticket>,
}

impl Permit {
    pub(crate) fn is_probe(&self) -> bool {
        self.in_flight.as_ref().is_some_and(InFlight::is_probe)
    }

    /// Ready when the throttle has decided, and at once if there is none.
    pub(crate) fn poll_admit(&self, cx: &mut Context<'_>, now: Instant) -> Poll<Admission> {
        self.ticket
            .as_ref()
            .map_or(Poll::Ready(Admission::Granted), |ticket| ticket.poll_admit(cx, now))
    }

    /// Says whether the attempt may still be sent `now`.
    pub(crate) fn confirm(&self, now: Instant) -> bool {
        self.ticket.as_ref().is_none_or(|ticket| ticket.confirm(now))
    }
}

/// Polls the attempt that holds `permit`, or its response body.
#[inline]
pub(crate) fn watched<T>(
    permit: Option<&Permit>,
    cx: &mut Context<'_>,
    poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
) -> Poll<T> {
    throttle::watched(permit.and_then(|permit| permit.ticket.as_ref()), cx, poll)
}
