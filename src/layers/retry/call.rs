//! What a call remembers between attempts, and what it decides. Nothing here waits.

use super::Ending;
use super::request::Original;
use super::route::{Route, is_unavailable};
use crate::core::attempts::{Attempts, Cause, StopReason};
use crate::core::failure::{Failure, Reach};
use crate::core::{alarm, deadline::Deadline, schedule::Schedule};
use crate::layers::endpoints::{Detoured, Endpoints};
use crate::layers::observe;
use crate::layers::policy::{Budget, Overrides, RetryPolicy, Settings};
use crate::limits::health::Turn;
use crate::limits::quota::Token;
use crate::limits::throttle::{Blame, Demand, Permit};
use crate::protocol::body::{Replay, Unbuffered};
use crate::protocol::classify::is_upgrade;
use crate::protocol::redirect::{self, Earlier, Hop};
use crate::protocol::repeat::{self, Repeat};
use crate::providers;
use bytes::Bytes;
use http::{Extensions, Request, StatusCode, Uri};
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
    pub(super) route: Option<Box<Route>>,
    pub(super) token: Option<Token>,
    /// What the throttle knows of this call, and its leave for the current attempt.
    pub(super) demand: Option<Box<Demand>>,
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
        let request = Original::new(head, Replay::new(body, settings.values.replay_limit));
        Self {
            route: Route::new(&settings, &request),
            request,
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
    pub(super) fn elapsed(&self) -> Duration {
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

    pub(super) fn list(&self) -> Option<&Endpoints> {
        self.route.as_ref()?.list.as_ref().map(|(list, _)| list)
    }

    /// A URL of the server that the latest attempt went to.
    #[inline]
    pub(super) fn upstream(&self) -> &Uri {
        self.route.as_ref().and_then(|route| route.base()).unwrap_or(&self.request.head.uri)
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

    /// Tells the endpoint's health how an attempt ended, and excuses a failure that is waited out.
    fn report_health<B>(
        &mut self,
        ending: &Ending<B>,
        failure: Option<Failure>,
    ) -> Option<Failure> {
        let now = self.now();
        let Some(route) = &mut self.route else { return failure };
        let hedge_won =
            ending.as_ref().is_ok_and(|response| response.extensions().get::<Detoured>().is_some());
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
            excused: is_waited_out && (!is_probe || is_unavailable(failure)),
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
        observe::paused(self.upstream(), delay);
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

    /// The delay before the next attempt at any endpoint. What `failure` asks for binds only its own.
    fn fail_over(&mut self, failure: &Failure, reach: Reach) -> Result<Duration, StopReason> {
        let (now, rules) = (self.now(), self.settings.values.rules);
        let backoff = now
            + self.schedule.backoff(&rules).mul_f64(1.0 - rules.backoff.jitter * fastrand::f64());
        let own = self.next_delay(failure);
        let Some(latest) = self.route.as_ref().and_then(|route| route.latest) else { return own };
        let moves_on = self.list().is_some()
            && match own {
                Err(StopReason::AttemptsUsedUp) => false,
                Err(StopReason::NotTransient) => {
                    failure.rejected
                        && self.may_repeat(reach)
                        && self.request.body.can_replay()
                        && self.schedule.try_spend(&rules)
                }
                _ => true,
            };
        // Only the server that has seen an idempotency key can honour it.
        let declared = || self.request.declared(&self.settings.values.routes);
        let is_pinned = self.may_have_run
            && repeat::has_idempotency_key(&self.request.head)
            && declared() != Some(Repeat::Read);
        let deadline = self.head_deadline();
        let route = self.route.as_mut().expect("checked above");
        if is_pinned {
            route.turns.fill(Turn::Closed);
        }
        route.turns[latest] = own.map_or(Turn::Closed, |delay| Turn::From(now + delay));
        if route.list.is_some() && !is_pinned && !route.turns.contains(&Turn::Untried) {
            route.health.doubt_cooldowns();
        }
        let next = moves_on.then(|| route.health.next_turn(&route.turns, now, backoff, deadline));
        let delay = next.flatten().map_or(own, |at| Ok(at - now))?;
        if self.settings.values.fail_fast && route.health.outage().is_some() {
            return Err(StopReason::CircuitOpen);
        }
        Ok(delay)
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

    /// Gives the call's last outcome its account, and its body its limits.
    #[inline]
    pub(super) fn finish<B>(&mut self, ending: &mut Ending<B>, stop: StopReason) {
        let (count, may_have_run, elapsed) = (self.count, self.may_have_run, self.elapsed());
        let mut attempts = Attempts {
            count,
            elapsed,
            may_have_run,
            stop,
            endpoint: self
                .list()
                .and(self.route.as_ref())
                .and_then(|route| u8::try_from(route.latest?).ok()),
            from_retry_layer: true,
            body_deadline: None,
        };
        observe::stop(&self.request.head.method, self.upstream(), &attempts, self.cause());
        let response = match ending {
            Ok(response) => response,
            Err(error) => return *error = error.clone().with_attempts(attempts),
        };
        let (method, status) = (&self.request.head.method, response.status());
        if let (true, Some(route)) = (status.is_redirection(), &self.route)
            && let (Some((list, own)), Some(latest)) = (&route.list, route.latest)
            && latest != *own
        {
            list.relocate(*own, latest, response.headers_mut());
        }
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
