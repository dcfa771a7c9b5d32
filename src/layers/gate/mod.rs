//! The one gate that decides where and when each attempt is sent.
//!
//! The retry loop asks the [`Gate`] to admit an attempt, and reports how it ended. A call's `passage`
//! makes the `choice` among its `targets`, from its own `progress`, their health and any `outage`. A retry
//! pays the quota's `charge`, and the throttle's `queues` say which of the chosen has room. `evidence`
//! says whom a failure is about, and `rejection` whether another endpoint may serve the
//! request. A `hedge` goes through the same choice. A `stay` shows a call that is waiting out an outage.

mod charge;
mod choice;
mod evidence;
mod hedge;
mod outage;
mod passage;
mod progress;
mod queues;
mod rejection;
mod stay;
mod targets;

pub(crate) use hedge::{FromHedge, HedgeGate, Hedging};

use crate::core::error::{Error, ErrorKind};
use crate::core::{attempts::Cause, attempts::StopReason, failure::Failure, schedule::Schedule};
use crate::layers::endpoints::ServedBy;
use crate::layers::{policy::Settings, request::Original};
use crate::limits::permit::Permit;
use crate::protocol::{body::ReplayBody, transport::Withheld};
use http::{HeaderMap, Request, Uri};
use passage::Passage;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use targets::{Targets, find_list};
use tokio::time::Instant;

/// What the gate is told of a call whenever it is asked something.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub(crate) settings: &'a Arc<Settings>,
    pub(crate) request: &'a Original,
    pub(crate) deadline: Option<Instant>,
    pub(crate) elapsed: Duration,
    pub(crate) now: Instant,
}

/// How an attempt ended.
#[derive(Clone, Copy)]
pub(crate) struct Report<'a> {
    pub(crate) failure: Option<Failure>,
    /// Those of its response, if it got one.
    pub(crate) headers: Option<&'a HeaderMap>,
    /// Whether all of that response's body has arrived.
    pub(crate) is_whole: bool,
    pub(crate) is_from_hedge: bool,
    /// Whether the request may be sent again.
    pub(crate) may_retry: Result<(), StopReason>,
    /// Whether it may be sent again only to the same endpoint.
    pub(crate) is_pinned: bool,
}

/// One call's way through the gate. A call with no list, throttle or circuit breaker has nothing to
/// be asked until it fails, so it has no [`Passage`] before then.
#[derive(Default)]
pub(crate) struct Gate(Option<Box<Passage>>);

impl Gate {
    /// `earlier` is what the earlier hops of a redirect have used.
    #[inline]
    pub(crate) fn new(
        settings: &Arc<Settings>,
        request: &Original,
        earlier: Option<Schedule>,
    ) -> Self {
        let list = find_list(settings, request);
        let is_needed = list.is_some()
            || settings.shared.throttle.is_some()
            || settings.watches_health()
            || earlier.is_some();
        Self(is_needed.then(|| {
            Passage::new(
                Targets::new(settings, request, list, earlier.is_some()),
                earlier.unwrap_or_default(),
            )
        }))
    }

    /// Whether the next attempt is admitted without a question.
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.0.is_none()
    }

    /// Ready when the next attempt may be sent, or with the reason why none will be.
    pub(crate) fn poll_admit(
        &mut self,
        cx: &mut Context<'_>,
        caller: &Caller<'_>,
    ) -> Poll<Result<(), StopReason>> {
        self.0.as_mut().map_or(Poll::Ready(Ok(())), |passage| passage.poll_admit(cx, caller))
    }

    /// Says whether the admitted attempt may still be sent, now that the inner service is ready. If not,
    /// it must be admitted again.
    #[inline]
    pub(crate) fn confirm(&mut self, request: &Original, now: Instant) -> bool {
        self.0.as_mut().is_none_or(|passage| passage.confirm(request, now))
    }

    /// Addresses the admitted attempt, which has this `number`, to its endpoint.
    #[inline]
    pub(crate) fn send(
        &mut self,
        caller: &Caller<'_>,
        request: Request<ReplayBody>,
        number: u32,
    ) -> Result<Request<ReplayBody>, Withheld> {
        match &mut self.0 {
            Some(passage) => passage.send(caller, request, number),
            None => Ok(request),
        }
    }

    /// Adds to a failure whether another endpoint may serve the request.
    pub(crate) fn judge(&self, caller: &Caller<'_>, failure: Failure, is_direct: bool) -> Failure {
        self.0.as_ref().map_or(failure, |it| {
            rejection::judge(caller, &it.targets, &it.progress, failure, is_direct)
        })
    }

    /// Whether the latest attempt went to the endpoint that the request is addressed to, and whether the
    /// one that has been admitted does.
    #[inline]
    pub(crate) fn is_home(&self) -> (bool, bool) {
        let Some(Passage { targets, progress, permit: Some(permit), .. }) = self.0.as_deref()
        else {
            return (true, true);
        };
        (progress.latest == Some(targets.home), permit.endpoint == targets.home)
    }

    /// Makes home the latest endpoint again, if the latest attempt was rejected. Says whether it was.
    pub(crate) fn return_home(&mut self) -> bool {
        let Some(Passage { targets, progress, .. }) =
            self.0.as_deref_mut().filter(|it| it.progress.is_passed_over)
        else {
            return false;
        };
        progress.latest = Some(targets.home);
        true
    }

    /// Takes note of how the attempt ended. Gives the delay before the next, or the reason to stop.
    #[inline]
    pub(crate) fn report(
        &mut self,
        caller: &Caller<'_>,
        report: Report<'_>,
    ) -> Result<Duration, StopReason> {
        let Caller { settings, request, .. } = *caller;
        let is_of_interest =
            report.failure.is_some_and(|it| it.transient) || settings.shared.quota.is_listening();
        if self.0.is_none() && is_of_interest {
            self.0 = Some(Passage::new(
                Targets::new(settings, request, None, false),
                Schedule::default(),
            ));
        }
        match &mut self.0 {
            Some(passage) => passage.report(caller, report),
            None => Err(report.may_retry.err().unwrap_or(StopReason::NotTransient)),
        }
    }

    /// Whether the attempt that is being sent is the last, however it ends.
    #[inline]
    pub(crate) fn is_last(&self, caller: &Caller<'_>) -> bool {
        let rules = &caller.settings.values.rules;
        self.schedule().is_last(rules, caller.elapsed)
            && (rules.counts_failovers
                || self.0.as_ref().is_none_or(|passage| !passage.progress.has_untried()))
    }

    #[inline]
    pub(crate) fn schedule(&self) -> Schedule {
        self.0.as_ref().map_or(Schedule::default(), |passage| passage.progress.schedule)
    }

    /// The permit of the admitted attempt.
    #[inline]
    pub(crate) fn permit(&self) -> Option<&Permit> {
        self.0.as_ref()?.permit.as_ref()
    }

    #[inline]
    pub(crate) fn take_permit(&mut self) -> Option<Permit> {
        self.0.as_mut()?.permit.take()
    }

    /// The index and the base URL of the latest attempt's endpoint, if that is in a list.
    #[inline]
    pub(crate) fn endpoint(&self) -> Option<(usize, &Uri)> {
        let passage = self.0.as_ref()?;
        let latest = passage.progress.latest?;
        Some((latest, passage.targets.base(latest)?))
    }

    /// Takes note of a redirect with these `headers`, so that its next hop goes where it says.
    pub(crate) fn redirected(&self, uri: &Uri, headers: &mut HeaderMap, now: Instant) {
        if let Some(Passage { targets, progress, .. }) = self.0.as_deref()
            && let Some((list, latest)) = targets.list.as_ref().zip(progress.latest)
        {
            list.redirected(targets.home, latest, uri, headers, now);
        }
    }

    pub(crate) fn served_by(&self) -> Option<ServedBy> {
        let passage = self.0.as_ref()?;
        let list = passage.targets.list.as_ref()?;
        Some(ServedBy(list.shared.clone(), list.ids[passage.progress.latest?]))
    }

    /// The error of a call that was stopped before it had any outcome.
    pub(crate) fn error(&self, stop: StopReason) -> Error {
        match stop {
            StopReason::CircuitOpen => Error::new(ErrorKind::CircuitOpen),
            StopReason::RateLimited => {
                Error::rate_limited(self.0.as_ref().and_then(|it| it.retry_after))
            }
            _ => Error::new(ErrorKind::DeadlineExceeded),
        }
    }

    /// How the endpoints have been failing, if that is why the call was stopped.
    pub(crate) fn outage_cause(&self) -> Option<Cause> {
        self.0.as_ref()?.outage_cause
    }
}
