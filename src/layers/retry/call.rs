//! What a call remembers between attempts.

use super::Ending;
use super::packed::PackedHeaders;
use crate::core::attempts::{Attempts, StopReason};
use crate::core::deadline::Deadline;
use crate::core::schedule::Schedule;
use crate::core::time::earlier;
use crate::layers::budget::{Budget, Covers, is_upgrade};
use crate::layers::observe;
use crate::layers::policy::{Overrides, RetryPolicy, Settings};
use crate::limits::quota::Token;
use crate::limits::throttle::Ticket;
use crate::protocol::body::{Progress, Replay, is_stream};
use crate::protocol::classify::Judgement;
use crate::protocol::grpc::GrpcCall;
use crate::protocol::redirect::{self, Earlier, Hop};
use crate::protocol::repeat::Repeat;
use crate::providers::prompt::Prompt;
use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::request::Parts;
use http::{Extensions, HeaderMap, Request, Response, StatusCode};
use http_body::Body;
use hyper_util::client::legacy::connect::CaptureConnection;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::time::Instant;
use tower::BoxError;

pub(super) struct Call {
    pub(super) settings: Arc<Settings>,
    /// Its headers are in `packed`, while that is set.
    pub(super) head: Parts,
    pub(super) packed: Option<PackedHeaders>,
    pub(super) replay: Replay,
    prompt: OnceLock<Prompt>,
    /// Of the latest attempt's request body.
    pub(super) progress: Option<Progress>,
    /// The latest attempt's connection, if the client is hyper-util's.
    pub(super) connection: Option<CaptureConnection>,
    /// When the latest attempt was sent.
    pub(super) sent: Option<Instant>,
    pub(super) deadline: Option<Deadline>,
    /// A deadline for the response body that streams are spared.
    plain_body_deadline: Option<Instant>,
    pub(super) grpc: bool,
    started: Option<Instant>,
    pub(super) count: u32,
    pub(super) may_have_run: bool,
    pub(super) schedule: Schedule,
    /// Whether no attempt can follow the latest.
    pub(super) is_last: bool,
    /// Of the latest attempt that has ended.
    pub(super) judgement: Judgement,
    pub(super) token: Option<Token>,
    pub(super) ticket: Option<Box<Ticket>>,
}

impl Call {
    #[inline]
    pub(super) fn new<B>(policy: &RetryPolicy, mut request: Request<B>) -> Self
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        redirect::rejoin(&mut request);
        let (mut head, body) = request.into_parts();
        let mut settings = policy.settings.clone();
        if let Some(overrides) = head.extensions.get::<Overrides>() {
            overrides.apply(&mut settings);
        }
        let budget = match settings.budget {
            Some(budget) => budget.for_request(&mut head.extensions),
            // With no budget of its own, this layer leaves the override for one that may lie beneath.
            None => head
                .extensions
                .get()
                .map_or(Budget::NONE, |overrides: &Overrides| overrides.budget_over(Budget::NONE)),
        };
        let started =
            (budget.limit != Duration::MAX || budget.covers == Covers::Head).then(Instant::now);
        let own = started.and_then(|now| budget.starting(now));
        let earlier = head.extensions.remove::<Earlier>();
        let own = own.filter(|_| earlier.is_none());
        let mut call = Self {
            replay: Replay::new(body, settings.replay_limit),
            deadline: Deadline::earliest(own, Deadline::inherited(&head.extensions)),
            plain_body_deadline: own
                .filter(|_| budget.covers == Covers::BodyUnlessStream)
                .map(|own| own.head),
            grpc: cfg!(feature = "tonic") && head.extensions.get::<GrpcCall>().is_some(),
            started,
            count: 0,
            may_have_run: false,
            schedule: Schedule::default(),
            judgement: Judgement::SUCCESS,
            packed: None,
            progress: None,
            sent: None,
            prompt: OnceLock::new(),
            is_last: false,
            connection: None,
            token: None,
            ticket: None,
            settings,
            head,
        };
        if let Some(earlier) = earlier {
            call.plain_body_deadline = earlier.plain_body_deadline;
            (call.count, call.may_have_run) =
                (earlier.attempts.count, earlier.attempts.may_have_run);
            (call.started, call.schedule) = (Some(earlier.started), earlier.schedule);
        }
        call
    }

    /// What the next hop of a redirect needs.
    fn carried(&self, attempts: Attempts, status: StatusCode, now: Instant) -> Extensions {
        let (own, mut carried) = (&self.head.extensions, Extensions::new());
        // A 307 or a 308 moves the request to a route that the tables may not have.
        let moved = matches!(status.as_u16(), 307 | 308);
        let mark = if moved { self.declared() } else { own.get().copied() };
        mark.map(|mark| carried.insert(mark));
        own.get::<Overrides>().map(|overrides| carried.insert(overrides.clone()));
        own.get::<crate::protocol::body::Unbuffered>().map(|&test| carried.insert(test));
        self.deadline.map(|deadline| carried.insert(deadline));
        carried.insert(Earlier {
            attempts,
            schedule: self.schedule,
            started: self.started.unwrap_or(now),
            plain_body_deadline: self.plain_body_deadline,
        });
        carried
    }

    /// The first poll, which may be inside a scope that the future was made outside of.
    #[inline]
    pub(super) fn start(&mut self, now: Instant) {
        self.started.get_or_insert(now);
        self.deadline = Deadline::earliest(self.deadline, Deadline::current());
    }

    #[inline]
    pub(super) fn elapsed(&self, now: Instant) -> Duration {
        self.started.map_or(Duration::ZERO, |started| now - started)
    }

    #[inline]
    pub(super) fn head_deadline(&self) -> Option<Instant> {
        self.deadline.map(|deadline| deadline.head)
    }

    #[inline]
    pub(super) fn is_expired(&self, now: Instant) -> bool {
        self.deadline.is_some_and(|deadline| now >= deadline.head)
    }

    #[inline]
    pub(super) fn body_deadline(&self, response: &HeaderMap) -> Option<Instant> {
        let plain = self.plain_body_deadline.filter(|_| !self.is_stream(response));
        earlier(self.deadline.and_then(|deadline| deadline.body), plain)
    }

    /// What the request's body asks for, if it is in memory.
    fn prompt(&self) -> Option<&Prompt> {
        self.prompt.get().or_else(|| {
            let body = self.replay.bytes()?;
            Some(self.prompt.get_or_init(|| Prompt::read(&body)))
        })
    }

    pub(super) fn declared(&self) -> Option<Repeat> {
        let has_effects = || self.prompt().is_none_or(|prompt| prompt.has_effects);
        Repeat::declared(&self.head, &self.settings.routes, has_effects)
    }

    pub(super) fn is_stream(&self, response: &HeaderMap) -> bool {
        is_stream(response.get(CONTENT_TYPE)) || self.asks_for_stream()
    }

    pub(super) fn attempt_timeout(&self) -> Duration {
        let for_stream = self.settings.stream_attempt_timeout.filter(|_| self.asks_for_stream());
        for_stream.unwrap_or(self.settings.attempt_timeout)
    }

    pub(super) fn asks_for_stream(&self) -> bool {
        let Parts { uri, headers, .. } = &self.head;
        let in_query = |pair| matches!(pair, "stream=true" | "watch=true" | "watch=1" | "alt=sse");
        let in_body = || {
            (self.prompt.get().is_some()
                || self.replay.bytes().is_some_and(|body| Prompt::may_stream(&body)))
                && self.prompt().is_some_and(|prompt| prompt.stream)
        };
        crate::providers::streams(uri.path())
            || uri.query().is_some_and(|query| query.split('&').any(in_query))
            || is_stream(headers.get(ACCEPT))
            || in_body()
    }

    /// Gives the call's last outcome its account, and its body its limits.
    #[inline]
    pub(super) fn finish<B>(&mut self, ending: &mut Ending<B>, stop: StopReason, now: Instant) {
        let mut attempts = Attempts {
            count: self.count,
            elapsed: self.elapsed(now),
            may_have_run: self.may_have_run,
            stop,
            settled: true,
            body_deadline: None,
        };
        observe::stop(&self.head, &attempts, self.judgement.cause);
        match ending {
            Ok(response) => {
                let carried = || self.carried(attempts, response.status(), now);
                redirect::leave(Hop::after(&self.head.method, response, carried));
                self.replay.release();
                if !self.is_upgrade(response) {
                    attempts.body_deadline = self.body_deadline(response.headers());
                    let for_stream = self
                        .settings
                        .stream_idle_timeout
                        .filter(|_| self.is_stream(response.headers()));
                    response
                        .body_mut()
                        .limit(attempts, for_stream.unwrap_or(self.settings.idle_timeout()));
                }
                response.extensions_mut().insert(attempts);
            }
            Err(error) => *error = error.clone().with_attempts(attempts),
        }
    }

    #[inline]
    pub(super) fn is_upgrade<B>(&self, response: &Response<B>) -> bool {
        is_upgrade(&self.head.method, response.status())
    }
}
