//! What a call remembers between attempts, and what it decides. Nothing here waits.

use super::Ending;
use super::request::Original;
use crate::core::attempts::{Attempts, Cause, StopReason};
use crate::core::failure::{Failure, Reach};
use crate::core::{alarm, deadline::Deadline, schedule::Schedule};
use crate::layers::observe;
use crate::layers::policy::{Budget, Overrides, RetryPolicy, Settings};
use crate::limits::quota::Token;
use crate::limits::throttle::{Blame, Demand, Permit};
use crate::protocol::body::{Replay, Unbuffered};
use crate::protocol::redirect::{self, Earlier, Hop};
use crate::protocol::repeat::{self, Repeat};
use crate::protocol::{classify::is_upgrade, origin::origin};
use crate::providers;
use bytes::Bytes;
use http::{Extensions, Request, StatusCode};
use http_body::Body;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;
use tokio::time::Instant;
use tower::BoxError;

pub(super) struct Call {
    pub(super) settings: Arc<Settings>,
    pub(super) request: Original,
    pub(super) deadline: Option<Deadline>,
    /// With no budget, the call starts at its first poll.
    started: Option<Instant>,
    /// When the clock was last read.
    now: Option<Instant>,
    /// The attempts of this layer, and the requests that they have made.
    pub(super) sent: u32,
    pub(super) count: u32,
    pub(super) may_have_run: bool,
    schedule: Schedule,
    /// Whether no attempt can follow the latest.
    is_last: bool,
    /// Of the latest attempt that has ended.
    pub(super) failure: Option<Failure>,
    token: Option<Token>,
    /// What the throttle knows of this call, and its leave for the current attempt.
    demand: Option<Box<Demand>>,
    pub(super) permit: Option<Permit>,
}

impl Call {
    #[inline]
    pub(super) fn new<B>(policy: &RetryPolicy, budget: Budget, request: Request<B>) -> Self
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (mut head, body) = request.into_parts();
        let mut settings = policy.settings.clone();
        head.extensions.get().inspect(|overrides: &&Overrides| overrides.apply(&mut settings));
        let started = (budget != Budget::NONE).then(Instant::now);
        let deadline = match started {
            Some(now) => budget.start(now, &head.extensions),
            None => Deadline::inherited(&head.extensions),
        };
        let earlier = head.extensions.remove::<Earlier>();
        Self {
            request: Original::new(head, Replay::new(body, settings.values.replay_limit)),
            settings,
            deadline,
            started: earlier.map(|earlier| earlier.started).or(started),
            now: None,
            sent: 0,
            count: earlier.map_or(0, |earlier| earlier.attempts.count),
            may_have_run: earlier.is_some_and(|earlier| earlier.attempts.may_have_run),
            schedule: earlier.map(|earlier| earlier.schedule).unwrap_or_default(),
            is_last: false,
            failure: None,
            token: None,
            demand: None,
            permit: None,
        }
    }

    /// The loop reads the clock after each wait, and everything up to the next goes by that.
    #[inline]
    pub(super) fn read_clock(&mut self) {
        self.now = Some(Instant::now());
        self.started = self.started.or(self.now);
    }

    #[inline]
    pub(super) fn now(&self) -> Instant {
        self.now.expect("the clock has been read")
    }

    #[inline]
    fn elapsed(&self) -> Duration {
        self.started.map_or(Duration::ZERO, |started| self.now() - started)
    }

    #[inline]
    pub(super) fn is_out_of_time(&mut self) -> bool {
        self.read_clock();
        self.is_expired(self.now())
    }

    #[inline]
    pub(super) fn head_deadline(&self) -> Option<Instant> {
        self.deadline.map(|deadline| deadline.head)
    }

    #[inline]
    pub(super) fn is_expired(&self, now: Instant) -> bool {
        self.deadline.is_some_and(|deadline| now >= deadline.head)
    }

    /// Ready at `until`, unless the deadline comes first.
    #[inline]
    pub(super) fn poll_timeout(&self, until: Option<Instant>) -> Poll<()> {
        until.filter(|&until| !self.is_expired(until)).map_or(Poll::Pending, alarm::poll_until)
    }

    #[inline]
    pub(super) fn cause(&self) -> Option<Cause> {
        self.failure.map(|failure| failure.cause)
    }

    /// Whether the request may be sent again, after an attempt that got so far.
    pub(super) fn may_repeat(&self, reach: Reach) -> bool {
        let values = &self.settings.values;
        repeat::may_repeat(
            &self.request.head,
            self.request.declared(&values.routes),
            values.assume_repeatable,
            reach,
        )
    }

    fn key(&self) -> String {
        let head = &self.request.head;
        self.settings.hooks.key.as_ref().map_or_else(|| origin(head), |key| key(head))
    }

    /// Joins the throttle's queue, if there is a throttle.
    #[inline]
    pub(super) fn join_queue(&mut self) {
        let Some(throttle) = &self.settings.shared.throttle else { return };
        let label = || {
            let mut label = origin(&self.request.head);
            label.extend(self.request.model().iter().flat_map(|&model| [" ", model]));
            label
        };
        let key =
            self.settings.hooks.key.as_ref().map_or_else(label, |key| key(&self.request.head));
        let demand = self
            .demand
            .as_deref()
            .copied()
            .unwrap_or_else(|| self.request.demand(self.settings.values.priority));
        let permit = throttle.enter(&key, label, demand, self.head_deadline());
        (self.demand, self.permit) = (Some(Box::new(permit.demand())), Some(permit));
    }

    /// Counts an attempt that is being sent.
    #[inline]
    pub(super) fn begin_attempt(&mut self) {
        (self.sent, self.count) = (self.sent.saturating_add(1), self.count.saturating_add(1));
        self.token.iter_mut().for_each(Token::spend);
        self.is_last = self.schedule.is_last(&self.settings.values.rules, self.elapsed());
        if self.is_last {
            self.request.body.stop_recording();
        }
    }

    /// Tells the quota and the throttle how an attempt ended. The throttle may amend the failure.
    #[inline]
    pub(super) fn report<B>(
        &mut self,
        ending: &Ending<B>,
        failure: Option<Failure>,
    ) -> Option<Failure> {
        let (Settings { values, shared, .. }, token) = (&*self.settings, self.token.take());
        let transient = failure.is_some_and(|failure| failure.transient);
        let answered =
            !transient && failure.is_none_or(|failure| !matches!(failure.cause, Cause::Error(_)));
        if values.use_quota && (transient || answered) {
            shared.quota.record(|| self.key(), answered, token.is_some(), self.now());
        }
        let (Some(permit), Some(demand)) = (&self.permit, &mut self.demand) else { return failure };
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
            Some(Blame::NeverFits) => failure.transient = false,
            Some(Blame::Call) => {
                failure.hint =
                    failure.hint.filter(|&hint| hint > self.schedule.backoff(&values.rules))
            }
            Some(Blame::Limit) => failure.queued = true,
            None => {}
        }
        Some(failure)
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
        let delay = self.next_delay(&failure)?;
        self.permit = None;
        observe::retry(&self.request.head, self.count, failure.cause, delay);
        self.settings.hooks.on_retry.iter().for_each(|hook| hook(self.count, failure.cause, delay));
        Ok(self.now() + delay)
    }

    /// At the end of a delay: the end of another if the quota skips this retry, or none.
    pub(super) fn ask_quota(&mut self) -> Result<Option<Instant>, StopReason> {
        self.read_clock();
        let Settings { values, shared, .. } = &*self.settings;
        let failure = self.failure.expect("only a failure is retried");
        if !self.request.body.can_replay() {
            return Err(StopReason::BodyNotReplayable);
        }
        // A throttle already paces the retries of rate limited calls.
        if !values.use_quota || (shared.throttle.is_some() && failure.rate_limited) {
            return Ok(None);
        }
        self.token = shared.quota.take(&self.key(), self.now());
        if self.token.is_some() {
            return Ok(None);
        }
        observe::skipped(&self.request.head);
        self.next_delay(&Failure { hint: None, ..failure })
            .map(|delay| Some(self.now() + delay))
            .map_err(|_| StopReason::Quota)
    }

    fn next_delay(&mut self, failure: &Failure) -> Result<Duration, StopReason> {
        let elapsed = self.elapsed();
        let time_left =
            self.head_deadline().map_or(Duration::MAX, |deadline| deadline - self.now());
        self.schedule
            .next(&self.settings.values.rules, failure, elapsed, time_left, fastrand::f64())
            .inspect(|&delay| observe::paused(delay))
    }

    /// Gives the call's last outcome its account, and its body its limits.
    #[inline]
    pub(super) fn finish<B>(&mut self, ending: &mut Ending<B>, stop: StopReason) {
        let (count, may_have_run, elapsed) = (self.count, self.may_have_run, self.elapsed());
        let mut attempts = Attempts {
            count,
            elapsed,
            may_have_run,
            stop,
            from_retry_layer: true,
            body_deadline: None,
        };
        observe::stop(&self.request.head, &attempts, self.cause());
        let response = match ending {
            Ok(response) => response,
            Err(error) => return *error = error.clone().with_attempts(attempts),
        };
        let (method, status) = (&self.request.head.method, response.status());
        redirect::leave(Hop::after(method, response, || self.carried(attempts, status)));
        if !is_upgrade(method, status) {
            let is_stream = || self.request.gets_stream(response.headers());
            attempts.body_deadline = self.deadline.and_then(|deadline| deadline.of_body(is_stream));
            let idle_timeout = self.settings.values.idle_timeout(is_stream);
            let permit = self.permit.take_if(|_| is_stream());
            response.body_mut().limit(attempts, idle_timeout, permit);
        }
        response.extensions_mut().insert(attempts);
        self.request.body.release();
    }

    /// What the next hop of a redirect needs.
    fn carried(&self, attempts: Attempts, status: StatusCode) -> Extensions {
        let (own, mut carried) = (&self.request.head.extensions, Extensions::new());
        // A 307 or a 308 moves the request to a route that the tables may not have.
        let tables = if matches!(status.as_u16(), 307 | 308) {
            &self.settings.values.routes[..]
        } else {
            &[]
        };
        self.request.declared(tables).map(|mark| carried.insert(mark));
        own.get::<Overrides>().map(|overrides| carried.insert(overrides.clone()));
        own.get::<Unbuffered>().map(|&test| carried.insert(test));
        self.deadline.map(|deadline| carried.insert(deadline));
        carried.insert(Earlier {
            attempts,
            schedule: self.schedule,
            started: self.now() - attempts.elapsed,
        });
        carried
    }
}
