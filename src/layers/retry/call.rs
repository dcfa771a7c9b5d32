//! What a call remembers between attempts, and how it ends. Nothing here waits.

use super::Ending;
use crate::core::attempts::{Attempts, Cause, StopReason};
use crate::core::failure::{Failure, Reach};
use crate::core::{alarm, deadline::Deadline, schedule::Schedule, time::expiry};
use crate::layers::gate::{Caller, FromHedge, Gate, Report};
use crate::layers::policy::{Budget, Overrides, RetryPolicy, Settings};
use crate::layers::request::Original;
use crate::protocol::body::{Replay, ReplayBody, ResponseBody, Unbuffered, Unfinished, has_type};
use crate::protocol::redirect::{self, Earlier, Hop};
use crate::protocol::repeat::{self, BeforeRedirect, DeclaredBeneath, Repeat};
use crate::protocol::{classify::is_upgrade, observe};
use crate::protocol::{routes::Routes, transport::Withheld};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Extensions, Request, Response, Uri};
use http_body::Body;
use std::cell::LazyCell;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;
use tokio::time::Instant;
use tower::BoxError;

/// A body that is no longer than this has left the server with its head.
const SHORT_BODY: usize = 64 * 1024;

pub(super) struct Call {
    pub(super) settings: Arc<Settings>,
    pub(super) request: Original,
    pub(super) deadline: Option<Deadline>,
    pub(super) gate: Gate,
    /// With no budget, the call starts at its first poll.
    started: Option<Instant>,
    /// When the clock was last read.
    now: Option<Instant>,
    /// The attempts of this layer, and the requests that they have made.
    pub(super) sent: u32,
    pub(super) count: u32,
    pub(super) may_have_run: bool,
    /// Whether no attempt can follow the latest.
    is_last: bool,
    /// How the latest attempt that has ended failed.
    pub(super) cause: Option<Cause>,
}

/// Borrows the parts of a call that its gate is told of, and leaves the gate free to be changed.
macro_rules! caller {
    ($call:ident) => {
        &Caller {
            settings: &$call.settings,
            request: &$call.request,
            deadline: $call.head_deadline(),
            elapsed: $call.elapsed(),
            now: $call.now(),
        }
    };
}

impl Call {
    /// Also gives what the earlier hops of a redirect have used, for [`open_gate`](Self::open_gate).
    #[inline]
    pub(super) fn new<B>(
        policy: &RetryPolicy,
        budget: Budget,
        request: Request<B>,
    ) -> (Self, Option<Schedule>)
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (mut head, body) = request.into_parts();
        let mut settings = policy.settings.clone();
        if let Some(overrides) = head.extensions.get::<Overrides>() {
            overrides.apply(&mut settings);
        }
        let started = (budget != Budget::NONE).then(Instant::now);
        let deadline = match started {
            Some(now) => budget.start(now, &head.extensions),
            None => Deadline::inherited(&head.extensions),
        };
        let earlier = head.extensions.remove::<Earlier>();
        let request = Original::new(head, Replay::new(body, settings.values.replay_limit));
        if !settings.values.routes.is_empty()
            && let Some(above) = request.head.extensions.get::<DeclaredBeneath>()
        {
            above.tell(request.declared(&settings.values.routes));
        }
        let call = Self {
            gate: Gate::default(),
            request,
            settings,
            deadline,
            started: earlier.map(|earlier| earlier.started).or(started),
            now: None,
            sent: 0,
            count: earlier.map_or(0, |earlier| earlier.attempts.count),
            may_have_run: earlier.is_some_and(|earlier| earlier.attempts.may_have_run),
            is_last: false,
            cause: None,
        };
        (call, earlier.map(|earlier| earlier.schedule))
    }

    /// The length of a body that must be read first, because the gate or a timeout depends on what it says.
    #[inline]
    pub(super) fn length_to_read(&self) -> Option<usize> {
        let Settings { values, shared, .. } = &*self.settings;
        let is_needed = || {
            shared.throttle.is_some()
                || ((values.routes.iter().any(Routes::has_models)
                    || shared.lists.iter().any(|list| list.current().has_models()))
                    && self.request.task().is_some())
        };
        (self.request.body.is_stream() && is_needed())
            .then(|| self.request.length_to_read(values.replay_limit))?
    }

    /// Ready when that body has been read, or has taken as long as an attempt may.
    pub(super) fn poll_read(&mut self, length: usize, cx: &mut Context<'_>) -> Poll<()> {
        self.read_clock();
        if self.request.body.poll_whole(length, cx).is_ready() {
            return Poll::Ready(());
        }
        let timeout = self.settings.values.attempt_timeout(|| false);
        self.poll_timeout(self.started.and_then(|started| expiry(started, timeout)))
    }

    #[inline]
    pub(super) fn open_gate(&mut self, earlier: Option<Schedule>) {
        self.gate = Gate::new(&self.settings, &self.request, earlier);
    }

    /// Adds to a failure whether another endpoint may serve the request.
    pub(super) fn judge_rejection(&self, failure: Failure, is_direct: bool) -> Failure {
        self.gate.judge(caller!(self), failure, is_direct)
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

    /// Whether the request may be sent again, after an attempt that got so far.
    pub(super) fn may_repeat(&self, reach: Reach) -> bool {
        self.request.may_repeat(&self.settings.values, reach)
    }

    /// A URL of the server that the latest attempt went to.
    #[inline]
    pub(super) fn upstream(&self) -> &Uri {
        let own = || self.settings.values.upstream(&self.request.head.uri);
        self.gate.endpoint().map_or_else(own, |(_, base)| base)
    }

    /// Ready when the gate admits the next attempt, or with the reason why there is none.
    pub(super) fn poll_admit(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), StopReason>> {
        if self.is_out_of_time() {
            return Poll::Ready(Err(StopReason::Deadline));
        }
        let caller = caller!(self);
        std::task::ready!(self.gate.poll_admit(cx, caller))?;
        let is_replayable = self.sent == 0 || self.request.body.can_replay();
        Poll::Ready(if is_replayable { Ok(()) } else { Err(StopReason::BodyNotReplayable) })
    }

    /// Says whether the admitted attempt may still be sent.
    #[inline]
    pub(super) fn confirm(&mut self) -> bool {
        let now = self.now();
        self.gate.confirm(&self.request, now)
    }

    /// The request of the attempt that has been admitted, which is counted.
    #[inline]
    pub(super) fn begin_attempt(&mut self) -> Result<Request<ReplayBody>, Withheld> {
        let request = self.request.copy(self.deadline, &self.settings.values.routes);
        (self.sent, self.count) = (self.sent.saturating_add(1), self.count.saturating_add(1));
        let caller = caller!(self);
        let request = self.gate.send(caller, request, self.count)?;
        self.is_last = self.gate.is_last(caller);
        if self.is_last {
            self.request.body.stop_recording();
        }
        Ok(request)
    }

    /// Takes note of how an attempt ended, and gives the reason to stop if no other follows.
    #[inline]
    pub(super) fn end_attempt<B: Body<Error: Into<BoxError>>>(
        &mut self,
        ending: &Ending<B>,
        failure: Option<Failure>,
    ) -> Result<(), StopReason> {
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
        self.cause = failure.map(|failure| failure.cause);

        let response = ending.as_ref().ok();
        let report = Report {
            failure,
            headers: response.map(Response::headers),
            is_whole: response.is_some_and(|response| response.body().has_arrived()),
            is_from_hedge: !self.gate.is_open()
                && response.is_some_and(|it| it.extensions().get::<FromHedge>().is_some()),
            may_retry: self.may_retry(failure, reach, nested, ending.is_err()),
            // Only the server that has seen an idempotency key can honour it.
            is_pinned: failure.is_some()
                && self.may_have_run
                && repeat::has_idempotency_key(&self.request.head)
                && declared() != Some(Repeat::Read),
        };
        let caller = caller!(self);
        let delay = self.gate.report(caller, report)?;
        let (head, cause) = (&self.request.head, self.cause.expect("only a failure is retried"));
        observe::delayed(self.upstream(), delay);
        observe::retry(&head.method, self.upstream(), self.count, cause, delay);
        if let Some(hook) = &self.settings.hooks.on_retry {
            hook(head, self.count, cause, delay);
        }
        Ok(())
    }

    /// Whether the request may be sent again to any endpoint. Where and when is for the gate to say.
    #[inline]
    fn may_retry(
        &self,
        failure: Option<Failure>,
        reach: Reach,
        nested: Option<Attempts>,
        is_error: bool,
    ) -> Result<(), StopReason> {
        if let Some(Attempts { stop, .. }) = nested
            && !matches!(stop, StopReason::Success | StopReason::NotTransient)
        {
            return Err(stop);
        }
        let failure = failure.ok_or(StopReason::Success)?;
        if is_error && self.is_expired(self.now()) {
            return Err(StopReason::Deadline);
        }
        let can_replay = || self.is_last || self.request.body.can_replay();
        match failure.transient {
            false if failure.rejected && self.may_repeat(reach) && can_replay() => Ok(()),
            false => Err(StopReason::NotTransient),
            true if !self.may_repeat(reach) => Err(StopReason::NotRepeatable),
            true if !can_replay() => Err(StopReason::BodyNotReplayable),
            true => Ok(()),
        }
    }

    /// Gives the call's last outcome its `Attempts`, and its body its limits.
    #[inline]
    pub(super) fn finish<B: Body<Error: Into<BoxError>>>(
        &mut self,
        ending: &mut Ending<B>,
        stop: StopReason,
    ) {
        let mut attempts = Attempts {
            count: self.count,
            elapsed: self.elapsed(),
            may_have_run: self.may_have_run,
            stop,
            endpoint: self.gate.endpoint().and_then(|(index, _)| u8::try_from(index).ok()),
            from_retry_layer: true,
            body_deadline: None,
        };
        let cause = self.cause.or_else(|| self.gate.outage_cause());
        observe::stop(&self.request.head.method, self.upstream(), &attempts, cause);
        let response = match ending {
            Ok(response) => response,
            Err(error) => {
                observe::ended(self.upstream(), stop.label());
                return *error =
                    error.clone().after(cause.filter(|_| self.sent == 0)).with_attempts(attempts);
            }
        };
        if response.status().is_redirection() {
            self.gate.redirected(&self.request.head.uri, response.headers_mut(), self.now());
        }
        if !self.gate.is_open()
            && self.request.head.extensions.get::<Unbuffered>().is_some()
            && let Some(endpoint) = self.gate.served_by()
        {
            response.extensions_mut().insert(endpoint);
        }
        let head = &self.request.head;
        let carried = |is_same_request| self.carried(attempts, is_same_request);
        if let Some(hop) = Hop::after(&head.method, &head.uri, response, carried) {
            redirect::leave(hop);
        }
        let is_timed = !is_upgrade(&head.method, response.status());
        let unfinished =
            (is_timed && stop == StopReason::Success).then(|| self.unfinished(response)).flatten();
        if unfinished.is_none() {
            observe::ended(self.upstream(), stop.label());
        }
        if is_timed {
            let is_stream = LazyCell::new(|| self.request.gets_stream(response.headers()));
            attempts.body_deadline =
                self.deadline.and_then(|deadline| deadline.of_body(|| *is_stream));
            let idle_timeout = self.settings.values.idle_timeout(|| *is_stream);
            response.body_mut().limit(attempts, idle_timeout, unfinished, self.upstream());
        }
        response.extensions_mut().insert(attempts);
        self.request.body.release();
    }

    /// What the body of a successful response holds until it ends, unless it has all arrived.
    #[inline]
    fn unfinished<B: Body<Error: Into<BoxError>>>(
        &mut self,
        response: &mut Response<ResponseBody<B>>,
    ) -> Option<Box<Unfinished>> {
        if response.body().has_arrived() {
            return None;
        }
        let mut permit = self.gate.take_permit();
        // The server has finished a reply that is short or is one JSON value, so a caller that has yet
        // to read it must not hold up the throttle.
        if let Some(permit) = permit.as_mut().filter(|permit| permit.ticket.is_some())
            && !self.request.gets_stream(response.headers())
        {
            let is_json = has_type(response.headers().get(CONTENT_TYPE), "application/json");
            let body = response.body_mut();
            let is_finished = match body.size_hint().exact() {
                Some(length) => length <= SHORT_BODY as u64,
                None if is_json => true,
                None => {
                    let _ = body
                        .read_ahead()
                        .poll_fill(&mut Context::from_waker(Waker::noop()), SHORT_BODY);
                    body.has_arrived()
                }
            };
            permit.ticket.take_if(|_| is_finished);
        }
        Unfinished::new(permit, self.upstream())
    }

    /// What the next hop of a redirect needs.
    fn carried(&self, attempts: Attempts, is_same_request: bool) -> Extensions {
        let (own, mut carried) = (&self.request.head.extensions, Extensions::new());
        if let Some(&repeat) = own.get::<Repeat>() {
            carried.insert(repeat);
        } else if let Some(repeat) = self.request.declared(&self.settings.values.routes)
            && is_same_request
        {
            carried.insert(BeforeRedirect(repeat));
        }
        if let Some(overrides) = own.get::<Overrides>() {
            carried.insert(overrides.clone());
        }
        if let Some(above) = own.get::<DeclaredBeneath>() {
            carried.insert(above.clone());
        }
        if let Some(&test) = own.get::<Unbuffered>() {
            carried.insert(test);
        }
        if let Some(deadline) = self.deadline {
            carried.insert(deadline);
        }
        carried.insert(Earlier {
            attempts,
            schedule: self.gate.schedule(),
            started: self.now() - attempts.elapsed,
        });
        carried
    }
}
