//! What an attempt needs before it is sent: an endpoint, a token of the retry quota, and a permit.

use super::call::Call;
use crate::core::failure::{Failure, Reach};
use crate::core::{attempts::StopReason, time::expiry};
use crate::layers::observe;
use crate::limits::health::{Choice, Criteria, MAX_INTERVAL, MIN_INTERVAL, Outage, Standing};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::sync::futures::OwnedNotified;
use tokio::time::Instant;

/// For this long, an outage of a whole list may be a blip, and retries draw on the quota. After
/// that they are sent only as probes.
const BLIP: Duration = Duration::from_secs(2);

/// The longest that calls which wait out an outage are held back by a probe that hangs.
const MAX_PROBE_WAIT: Duration = Duration::from_secs(120);

/// A wait before admission is tried again. A change of health can end it early.
pub(super) struct Wait {
    pub(super) until: Instant,
    pub(super) changed: Option<Pin<Box<OwnedNotified>>>,
}

impl Call {
    /// Chooses the endpoints that the next attempt may take, unless the call must wait first.
    #[inline]
    pub(super) fn seek_admission(&mut self) -> Result<Option<Wait>, StopReason> {
        if self.route.is_some() || self.failure.is_some() {
            self.read_clock();
            if self.failure.is_some() && !self.request.body.can_replay() {
                return Err(StopReason::BodyNotReplayable);
            }
            if let Some(wait) = self.choose_endpoints()? {
                return Ok(Some(wait));
            }
            if let Some(failure) = self.failure.filter(|&failure| !self.ask_quota(failure)) {
                self.route.iter_mut().for_each(|route| route.lease = None);
                observe::skipped(self.upstream());
                let delay = self
                    .next_delay(&Failure { hint: None, transient: true, ..failure })
                    .map_err(|_| StopReason::Quota)?;
                observe::delayed(self.upstream(), delay);
                return Ok(Some(Wait { until: self.now() + delay, changed: None }));
            }
        }
        Ok(None)
    }

    /// Until when this call waits out `outage`, if it does.
    pub(super) fn waits_out(&self, outage: Outage) -> Option<Instant> {
        let (values, now) = (&self.settings.values, self.now());
        let startup = values.rules.startup_wait.saturating_sub(self.elapsed());
        let left = values
            .rules
            .outage_wait
            .saturating_sub(now - outage.since)
            .max(if outage.starting_up { startup } else { Duration::ZERO });
        (!left.is_zero() && !values.fail_fast)
            .then(|| expiry(now, left).unwrap_or(now + MAX_INTERVAL))
    }

    fn choose_endpoints(&mut self) -> Result<Option<Wait>, StopReason> {
        let Some(route) = &self.route else { return Ok(None) };
        let (values, now) = (&self.settings.values, self.now());
        let longest =
            values.rules.backoff.delay(u32::MAX, 0.0).clamp(MIN_INTERVAL, MAX_PROBE_WAIT / 2);
        let outage_probes = if values.fail_fast {
            (MIN_INTERVAL, MAX_INTERVAL)
        } else {
            (longest.min(MAX_INTERVAL), longest * 2)
        };
        let criteria = Criteria {
            standings: &route.standings,
            can_fail_over: &|| values.rules.max_attempts > 1 && self.may_repeat(Reach::MayHaveRun),
            overflows: self.settings.shared.throttle.is_some(),
            outage_probes,
        };
        let choice = route.health.choose(&criteria, now);
        if matches!(choice, Choice::LeastBad(_))
            && let Some(outage) = route.health.outage()
        {
            if values.fail_fast {
                return Err(StopReason::CircuitOpen);
            }
            if let Some(end) = self.waits_out(outage) {
                let (until, changed) = route.health.watch(outage_probes, now);
                self.route.iter_mut().for_each(|route| route.has_waited = true);
                return Ok(Some(Wait { until: until.min(end), changed: Some(Box::pin(changed)) }));
            }
        }
        let route = self.route.as_mut().expect("checked above");
        route.chosen_as_healthy = matches!(choice, Choice::Healthy(_));
        (route.candidates, route.lease) = match choice {
            Choice::Healthy(ranked) => (ranked, None),
            Choice::Probe(lease) => (vec![lease.index], Some(lease)),
            Choice::LeastBad(index) => (vec![index], None),
        };
        Ok(None)
    }

    /// Whether the quota allows the retry of `failure`.
    fn ask_quota(&mut self, failure: Failure) -> bool {
        let (shared, now) = (&self.settings.shared, self.now());
        // A throttle already paces the retries of rate limited calls.
        if !self.settings.values.use_quota || (shared.throttle.is_some() && failure.rate_limited) {
            return true;
        }
        let mut endpoint = 0;
        if let Some(route) = &self.route {
            let first = route.candidates[0];
            let is_healthy = route.chosen_as_healthy
                && route.standings[first] == Standing::Untried
                && !route.health.is_failing(first, now);
            // Probes are paced already, and a call that waited was no part of a retry storm.
            if is_healthy || route.lease.is_some() || route.has_waited || failure.waited_out {
                return true;
            }
            match route.health.outage().filter(|_| route.list.is_some()) {
                Some(outage) if now - outage.since > BLIP => return false,
                // The whole list draws on one bucket, as one server would.
                Some(_) => {}
                None => endpoint = first,
            }
        }
        self.token = shared.quota.take(&self.key(endpoint), now);
        self.token.is_some()
    }

    /// What the quota of one of the call's endpoints is kept by.
    pub(super) fn key(&self, endpoint: usize) -> String {
        let head = &self.request.head;
        match (self.list(), &self.settings.hooks.key) {
            (None, _) => self.settings.key(head),
            (Some(list), None) => list.keys[endpoint].clone(),
            (Some(list), Some(key)) => format!("{} {}", list.keys[endpoint], key(head)),
        }
    }

    /// Ready with true once the attempt is admitted, or with false if it must seek admission anew.
    #[inline]
    pub(super) fn poll_admit(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, StopReason>> {
        let is_queued = self.is_queued();
        let queued_for = if is_queued { Some(ready!(self.poll_permit(cx))?) } else { None };
        let Some(route) = &mut self.route else { return Poll::Ready(Ok(true)) };
        let endpoint = queued_for.unwrap_or(route.candidates[0]);
        if is_queued
            && route.chosen_as_healthy
            && !route.health.is_healthy(endpoint, Instant::now())
        {
            self.permit = None;
            return Poll::Ready(Ok(false));
        }
        route.lease.get_or_insert_with(|| route.health.lease(endpoint, Instant::now()));
        Poll::Ready(Ok(true))
    }

    #[inline]
    pub(super) fn is_queued(&self) -> bool {
        self.settings.shared.throttle.is_some()
    }
}
