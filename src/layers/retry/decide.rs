//! What follows an attempt. Nothing here waits.

use super::call::Call;
use crate::core::attempts::{Attempts, Cause, StopReason};
use crate::core::error::Error;
use crate::core::schedule::Setback;
use crate::layers::observe;
use crate::layers::policy::{Outcome, Verdict};
use crate::limits::table::key;
use crate::limits::throttle::{Admission, Report};
use crate::protocol::body::ResponseBody;
use crate::protocol::classify::{self, Judgement, Reach, Redirected, Reply};
use crate::protocol::connection::{self, OwnTransport};
use crate::protocol::grpc;
use crate::protocol::repeat::{self, Repeat};
use http::{Response, StatusCode};
use std::time::Duration;
use tokio::time::Instant;

/// An attempt's outcome. An error is judged where it arises; a response is judged here.
pub(super) type Attempted<B> = Result<Response<ResponseBody<B>>, (Error, Judgement)>;

impl Call {
    /// Takes note of an attempt, and gives the reason to stop if it must be the last.
    #[inline]
    pub(super) fn review<B>(
        &mut self,
        attempted: &Attempted<B>,
        now: Instant,
    ) -> Option<StopReason> {
        let (result, mut judgement, nested) = match attempted {
            Ok(response) => {
                let (reply, judgement) = self.judge(response);
                (Ok(reply), judgement, response.extensions().get::<Attempts>().copied())
            }
            Err((error, judgement)) => (Err(error), *judgement, Some(error.attempts())),
        };
        if judgement.cause.is_some() {
            self.unpack_head();
        }
        if result.is_err_and(Error::is_timeout) {
            self.connection.iter().for_each(connection::retire);
            if let (Some(OwnTransport(pool)), Some(sent)) = (self.head.extensions.get(), self.sent)
            {
                pool.retire(sent);
            }
        }
        judgement.hint = judgement.hint.filter(|_| self.settings.obey_hints);
        self.ask_predicate(result, &mut judgement);

        // One of our layers beneath may have made several requests of this attempt, or none.
        self.count = (self.count - 1).saturating_add(nested.map_or(1, |nested| nested.count));
        let nested = nested.filter(|nested| nested.settled);
        if nested.is_some_and(|nested| nested.may_have_run) {
            judgement.reach = Reach::MayHaveRun;
        }
        self.may_have_run |= match judgement.reach {
            Reach::NeverSent => false,
            Reach::Refused => self.declared() == Some(Repeat::Never),
            Reach::MayHaveRun => true,
        };
        self.judgement = judgement;

        let gave_up =
            |stop: &StopReason| !matches!(stop, StopReason::Success | StopReason::NotTransient);
        match nested.map(|nested| nested.stop).filter(gave_up) {
            Some(stop) => Some(stop),
            None if judgement.cause.is_none() => Some(StopReason::Success),
            None if result.is_err() && self.is_expired(now) => Some(StopReason::Deadline),
            None if !judgement.transient => Some(StopReason::NotTransient),
            None if !repeat::may_repeat(
                &self.settings,
                &self.head,
                self.declared(),
                judgement.reach,
            ) =>
            {
                Some(StopReason::NotRepeatable)
            }
            None if self.is_last => Some(StopReason::AttemptsUsedUp),
            None => (!self.replay.can_replay()).then_some(StopReason::BodyNotReplayable),
        }
    }

    #[inline]
    fn judge<'a, B>(&self, response: &'a Response<ResponseBody<B>>) -> (Reply<'a>, Judgement) {
        let (status, headers) = (response.status(), response.headers());
        let reply = Reply { status, headers, body: response.body().complete() };
        let mut judgement = match self.grpc.then(|| grpc::failure_code(headers)).flatten() {
            Some(code) => grpc::judge(code, headers),
            None => {
                let findings = self
                    .settings
                    .read_error_bodies
                    .then(|| crate::providers::errors::read(self.head.uri.path(), reply));
                classify::response(reply, &self.settings.statuses, findings.unwrap_or_default())
            }
        };
        if judgement.cause.is_some() {
            let (method, path) = (&self.head.method, self.head.uri.path());
            let redirected = match response.extensions().get() {
                // The APIs in a table are known not to answer a write with a redirect.
                Some(Redirected::Possibly) => {
                    self.settings.routes.iter().all(|table| table.get(method, path).is_none())
                }
                redirected => redirected.is_some(),
            };
            if redirected && !self.settings.assume_no_redirects {
                judgement.reach = Reach::MayHaveRun;
            }
            // The server is still working on the attempt whose reply was lost.
            judgement.transient |= status == StatusCode::CONFLICT
                && self.may_have_run
                && repeat::has_idempotency_key(&self.head)
                && !headers.contains_key("x-should-retry");
        }
        (reply, judgement)
    }

    #[inline]
    fn ask_predicate(&self, result: Result<Reply<'_>, &Error>, judgement: &mut Judgement) {
        let Some(predicate) = &self.settings.predicate else { return };
        let verdict = match (judgement.transient, judgement.hint) {
            (false, _) => Verdict::Final,
            (true, None) => Verdict::Transient,
            (true, Some(hint)) => Verdict::TransientAfter(hint),
        };
        let verdict =
            predicate(&Outcome { attempt: self.count, request: &self.head, result, verdict });
        judgement.transient = verdict != Verdict::Final;
        if let Verdict::TransientAfter(delay) = verdict {
            judgement.hint = judgement.hint.max(Some(delay));
        }
        if let (true, Ok(reply)) = (judgement.transient, result) {
            judgement.cause.get_or_insert(Cause::Status(reply.status));
        }
    }

    /// Tells the quota and the throttle how the reviewed attempt went.
    #[inline]
    pub(super) fn report(&mut self, now: Instant) -> Option<Report> {
        let Judgement { cause, transient, hint, .. } = self.judgement;
        let token = self.token.take();
        let answered = !transient && !matches!(cause, Some(Cause::Error(_)));
        if self.settings.use_quota && (transient || answered) {
            self.settings.quota.record(|| self.key(), answered, token.is_some(), now);
        }
        let ticket = self.ticket.take()?;
        if self.was_refused() {
            // A hint that nobody would obey must not hold the others back either.
            return ticket.refused(hint.filter(|&hint| hint <= self.settings.max_hint), now);
        }
        ticket.accepted(now);
        None
    }

    fn was_refused(&self) -> bool {
        self.judgement.transient && self.judgement.rate_limited
    }

    fn key(&self) -> String {
        key(self.settings.key.as_ref(), &self.head)
    }

    /// The pause after a failed attempt.
    pub(super) fn pause(&mut self, now: Instant) -> Result<Duration, StopReason> {
        let pause = self.next_slot(self.judgement.hint, now)?;
        let cause = self.judgement.cause.expect("only a failure is retried");
        observe::retry(&self.head, self.count, cause, pause);
        if let Some(hook) = &self.settings.on_retry {
            hook(self.count, cause, pause);
        }
        Ok(pause)
    }

    /// At the end of a pause: a further pause if the quota skips this retry, or none.
    pub(super) fn resume(&mut self, now: Instant) -> Result<Option<Duration>, StopReason> {
        if !self.replay.can_replay() {
            return Err(StopReason::BodyNotReplayable);
        }
        // A throttle already paces the retries of refusals.
        if !self.settings.use_quota || (self.settings.throttle.is_some() && self.was_refused()) {
            return Ok(None);
        }
        self.token = self.settings.quota.take(&self.key(), now);
        if self.token.is_some() {
            return Ok(None);
        }
        observe::skipped(&self.head);
        self.next_slot(None, now).map(Some).map_err(|_| StopReason::Quota)
    }

    fn next_slot(&mut self, hint: Option<Duration>, now: Instant) -> Result<Duration, StopReason> {
        let setback = Setback {
            hint,
            starting_up: self.judgement.starting_up,
            elapsed: self.elapsed(now),
            time_left: self.head_deadline().map(|deadline| deadline - now),
        };
        self.schedule.next(&self.settings, setback, fastrand::f64())
    }

    /// The wait for the throttle, if there is one.
    #[inline]
    pub(super) fn admission(&self) -> Option<Admission> {
        Some(self.settings.throttle.as_ref()?.admit(&self.key(), self.head_deadline()))
    }
}
