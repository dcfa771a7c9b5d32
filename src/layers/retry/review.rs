//! What follows an attempt: who is told how it ended, and when the next is made.

use super::Ending;
use super::call::Call;
use super::route::is_unavailable;
use crate::core::attempts::{Attempts, Cause, StopReason};
use crate::core::failure::{Failure, Reach};
use crate::layers::{endpoints::FromSpare, observe, policy::Settings};
use crate::limits::throttle::RefusalCause;
use crate::protocol::repeat::Repeat;
use crate::providers;
use std::time::Duration;
use tokio::time::Instant;

impl Call {
    /// Tells the health, the quota and the throttle how an attempt ended. The throttle may amend the failure.
    #[inline]
    pub(super) fn report<B>(
        &mut self,
        ending: &Ending<B>,
        failure: Option<Failure>,
    ) -> Option<Failure> {
        let is_probe = self
            .route
            .as_ref()
            .is_some_and(|route| route.lease.as_ref().is_some_and(|lease| lease.is_probe));
        let failure =
            if self.route.is_some() { self.report_health(ending, failure) } else { failure };
        let (Settings { values, shared, .. }, token) = (&*self.settings, self.token.take());
        let transient = failure.is_some_and(|failure| failure.transient);
        let answered =
            !transient && failure.is_none_or(|failure| !matches!(failure.cause, Cause::Error(_)));
        if values.use_quota && (transient || answered) {
            let endpoint = || self.route.as_ref().and_then(|route| route.latest).unwrap_or(0);
            shared.quota.record(|| self.key(endpoint()), answered, token.is_some(), self.now());
        }
        // A failed probe shows an outage, and nothing about a rate limit.
        let permit = self.permit.as_ref().filter(|_| !(is_probe && transient));
        let (Some(permit), Some(demand)) = (permit, &mut self.demand) else { return failure };
        let readings =
            ending.as_ref().map_or(Vec::new(), |response| providers::readings(response.headers()));
        let Some(mut failure) = failure.filter(|failure| failure.transient && failure.rate_limited)
        else {
            permit.accepted(readings);
            return failure;
        };
        // A hint that nobody would obey must not hold the others back either.
        match permit.refused(
            demand,
            readings,
            failure.hint.filter(|&hint| hint <= values.rules.max_hint),
        ) {
            Some(RefusalCause::NeverFits) => failure.transient = false,
            Some(RefusalCause::Call) => {
                // The backoff takes a hint's place only if it is longer whatever the jitter.
                let shortest = self.schedule.backoff(&values.rules, 1.0);
                failure.hint = failure.hint.filter(|&hint| hint > shortest);
            }
            Some(RefusalCause::Limit) => failure.queued = true,
            None => {}
        }
        Some(failure)
    }

    /// Tells the endpoint's health how an attempt ended, and notes whether the call waits the failure out.
    fn report_health<B>(
        &mut self,
        ending: &Ending<B>,
        failure: Option<Failure>,
    ) -> Option<Failure> {
        let now = self.now();
        let Some(route) = &mut self.route else { return failure };
        let hedge_won = ending
            .as_ref()
            .is_ok_and(|response| response.extensions().get::<FromSpare>().is_some());
        route.settle_hedge(hedge_won, now);
        // The permit is for the endpoint that did not answer.
        self.permit.take_if(|_| hedge_won);
        let change = route.report(failure, self.settings.shared.throttle.is_some(), now);
        let lease = route.lease.take();
        let outage = failure.and_then(|_| route.health.outage());
        change.inspect(|&is_ejected| observe::health(self.upstream(), is_ejected));
        // A probe that its own request may have failed does count, so that a bad request still ends.
        let is_probe = lease.is_some_and(|lease| lease.is_probe);
        let is_waited_out = outage.and_then(|outage| self.waits_out(outage)).is_some();
        failure.map(|failure| Failure {
            waited_out: is_waited_out && (!is_probe || is_unavailable(failure)),
            ..failure
        })
    }

    /// Takes note of how an attempt ended. Gives the time of the next, or the reason to stop.
    #[inline]
    pub(super) fn decide<B>(
        &mut self,
        ending: &Ending<B>,
        failure: Option<Failure>,
    ) -> Result<Instant, StopReason> {
        // One of our layers beneath may have made several requests of this attempt, or none.
        let nested = match ending {
            Ok(response) => response.extensions().get::<Attempts>().copied(),
            Err(error) => Some(error.attempts()),
        };
        self.count = (self.count - 1).saturating_add(nested.map_or(1, |nested| nested.count));
        let nested = nested.filter(|nested| nested.from_retry_layer);
        let reach = match failure {
            Some(failure) if !nested.is_some_and(|nested| nested.may_have_run) => failure.reach,
            _ => Reach::MayHaveRun,
        };
        let declared = || self.request.declared(&self.settings.values.routes);
        self.may_have_run |= reach == Reach::MayHaveRun
            || (reach == Reach::Refused && declared() == Some(Repeat::Never));
        self.failure = failure;

        let gave_up =
            |stop: &StopReason| !matches!(stop, StopReason::Success | StopReason::NotTransient);
        nested.map(|nested| nested.stop).filter(gave_up).map_or(Ok(()), Err)?;
        let failure = failure.ok_or(StopReason::Success)?;
        if ending.is_err() && self.is_expired(self.now()) {
            return Err(StopReason::Deadline);
        }
        if failure.transient && !self.may_repeat(reach) {
            return Err(StopReason::NotRepeatable);
        }
        if failure.transient && !self.is_last && !self.request.body.can_replay() {
            return Err(StopReason::BodyNotReplayable);
        }
        let delay = self.fail_over(&failure, reach)?;
        observe::delayed(self.upstream(), delay);
        self.permit = None;
        observe::retry(
            &self.request.head.method,
            self.upstream(),
            self.count,
            failure.cause,
            delay,
        );
        self.settings
            .hooks
            .on_retry
            .iter()
            .for_each(|hook| hook(&self.request.head, self.count, failure.cause, delay));
        Ok(self.now() + delay)
    }

    pub(super) fn next_delay(&mut self, failure: &Failure) -> Result<Duration, StopReason> {
        let elapsed = self.elapsed();
        let time_left =
            self.head_deadline().map_or(Duration::MAX, |deadline| deadline - self.now());
        self.schedule.next(
            &self.settings.values.rules,
            failure,
            elapsed,
            time_left,
            fastrand::f64(),
        )
    }
}
