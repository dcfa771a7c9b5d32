//! What a call remembers between attempts, and how it ends. Nothing here waits.

use super::Ending;
use super::request::Original;
use super::route::Route;
use crate::core::attempts::{Attempts, Cause, StopReason};
use crate::core::failure::{Failure, Reach};
use crate::core::{alarm, deadline::Deadline, schedule::Schedule};
use crate::layers::endpoints::Endpoints;
use crate::layers::observe;
use crate::layers::policy::{Budget, Overrides, RetryPolicy, Settings};
use crate::limits::quota::Token;
use crate::limits::throttle::{Demand, Permit};
use crate::protocol::body::{Replay, Unbuffered};
use crate::protocol::classify::is_upgrade;
use crate::protocol::redirect::{self, Earlier, Hop};
use crate::protocol::repeat::{self, BeforeRedirect, DeclaredBeneath, Repeat};
use bytes::Bytes;
use http::{Extensions, Request, Uri};
use http_body::Body;
use std::cell::LazyCell;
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
    pub(super) schedule: Schedule,
    /// Whether no attempt can follow the latest.
    pub(super) is_last: bool,
    /// Of the latest attempt that has ended.
    pub(super) failure: Option<Failure>,
    pub(super) route: Option<Box<Route>>,
    pub(super) token: Option<Token>,
    /// What the throttle knows of this call, and its permit for the current attempt.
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
        if !settings.values.routes.is_empty()
            && let Some(above) = request.head.extensions.get::<DeclaredBeneath>()
        {
            above.tell(request.declared(&settings.values.routes));
        }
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
        let uri = &self.request.head.uri;
        let endpoint = self.route.as_ref().and_then(|route| route.base());
        endpoint.or_else(|| self.settings.values.upstream_for(uri)).unwrap_or(uri)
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

    /// Gives the call's last outcome its `Attempts`, and its body its limits.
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
        let carried = |is_same_request| self.carried(attempts, is_same_request);
        if let Some(hop) = Hop::after(method, &self.request.head.uri, response, carried) {
            redirect::leave(hop);
        }
        if !is_upgrade(method, status) {
            let is_stream = LazyCell::new(|| self.request.gets_stream(response.headers()));
            attempts.body_deadline =
                self.deadline.and_then(|deadline| deadline.of_body(|| *is_stream));
            let idle_timeout = self.settings.values.idle_timeout(|| *is_stream);
            let permit = self.permit.take_if(|_| *is_stream);
            response.body_mut().limit(attempts, idle_timeout, permit, self.upstream());
        }
        response.extensions_mut().insert(attempts);
        self.request.body.release();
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
            schedule: self.schedule,
            started: self.now() - attempts.elapsed,
        });
        carried
    }
}
