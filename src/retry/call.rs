//! What a call remembers between attempts, and how it makes the next request.

use super::Ending;
use super::packed::PackedHeaders;
use crate::admit::{Ticket, Token};
use crate::body::{Replay, is_stream};
use crate::budget::{Budget, Covers, is_upgrade};
use crate::policy::Settings;
use crate::policy::classify::Judgement;
use crate::policy::grpc::{self, GrpcCall};
use crate::policy::schedule::Schedule;
use crate::time::{earlier, expiry};
use crate::{Attempts, Deadline, Overrides, ReplayBody, RetryPolicy, StopReason, observe};
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Request, Response};
use http_body::Body;
use std::mem;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;
use tower::BoxError;

pub(super) struct Call {
    pub(super) settings: Arc<Settings>,
    /// Its headers are in `packed`, while that is set.
    pub(super) head: Parts,
    packed: Option<PackedHeaders>,
    pub(super) replay: Replay,
    pub(super) deadline: Option<Deadline>,
    /// A deadline for the response body that streams are spared.
    plain_body_deadline: Option<Instant>,
    pub(super) grpc: bool,
    started: Option<Instant>,
    pub(super) count: u32,
    pub(super) may_have_run: bool,
    pub(super) schedule: Schedule,
    /// Of the latest attempt that has ended.
    pub(super) judgement: Judgement,
    pub(super) token: Option<Token>,
    pub(super) ticket: Option<Box<Ticket>>,
}

impl Call {
    #[inline]
    pub(super) fn new<B>(policy: &RetryPolicy, request: Request<B>) -> Self
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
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
        let started = (budget.limit != Duration::MAX).then(Instant::now);
        let own = started.and_then(|now| budget.starting(now));
        Self {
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
            token: None,
            ticket: None,
            settings,
            head,
        }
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

    pub(super) fn is_stream(&self, response: &HeaderMap) -> bool {
        // Gemini streams this one as a JSON array, under JSON's content type.
        is_stream(response) || self.head.uri.path().ends_with(":streamGenerateContent")
    }

    /// The next request, and when its attempt timeout runs out.
    #[inline]
    pub(super) fn next_request(
        &mut self,
        mut now: Instant,
    ) -> (Request<ReplayBody>, Option<Instant>) {
        let mut head = self.copy_head();
        if let Some(deadline) = self.deadline {
            deadline.stamp(&mut head.extensions);
        }
        let body = self.replay.next_body();
        if self.grpc || self.settings.forward_deadline {
            self.tell_server(&mut head.headers, now, body.as_bytes().is_none());
        }

        self.count = self.count.saturating_add(1);
        if let Some(hook) = &self.settings.before_attempt {
            hook(self.count, &mut head);
            // gRPC's header already states this attempt's end, which must not come before ours.
            now = if self.grpc { now } else { Instant::now() };
        }
        if let Some(token) = &mut self.token {
            token.spend();
        }
        (Request::from_parts(head, body), expiry(now, self.settings.attempt_timeout))
    }

    /// A head to send. What a successful call will not look at again is moved, not cloned.
    #[inline]
    fn copy_head(&mut self) -> Parts {
        let kept = &mut self.head;
        let mut copy = Request::new(()).into_parts().0;
        (copy.method, copy.uri, copy.version) =
            (kept.method.clone(), kept.uri.clone(), kept.version);
        // The deadline, which a budget has put there, is stamped on each attempt anyway.
        let spare = kept.extensions.len() == 1 && kept.extensions.get::<Deadline>().is_some();
        copy.extensions =
            if spare { mem::take(&mut kept.extensions) } else { kept.extensions.clone() };

        let read_on_success = self.settings.predicate.is_some()
            || self.settings.key.is_some()
            || kept.uri.authority().is_none();
        copy.headers = if self.judgement.cause.is_some() || read_on_success {
            kept.headers.clone()
        } else {
            self.packed = Some(PackedHeaders::new(&kept.headers));
            mem::take(&mut kept.headers)
        };
        copy
    }

    /// Makes `head` whole again, after a failure.
    pub(super) fn unpack_head(&mut self) {
        if let Some(packed) = self.packed.take() {
            self.head.headers = packed.unpack();
        }
    }

    fn tell_server(&self, headers: &mut HeaderMap, now: Instant, uploading: bool) {
        let spares_body =
            self.deadline.is_some_and(|deadline| deadline.body != Some(deadline.head));
        let end = if self.grpc && (uploading || spares_body) {
            // A server holds a whole stream to this header, and the attempt timeout does not.
            self.deadline.and_then(|deadline| deadline.body)
        } else {
            let attempt = expiry(now, self.settings.attempt_timeout).filter(|_| !uploading);
            earlier(attempt, self.head_deadline())
        };
        if let Some(end) = end {
            headers.insert(grpc::TIMEOUT, grpc::encode_timeout(end - now));
        }
        if self.grpc && self.count > 0 {
            headers.insert(grpc::PREVIOUS_ATTEMPTS, self.count.into());
        }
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
                self.replay.release();
                if !self.is_upgrade(response) {
                    attempts.body_deadline = self.body_deadline(response.headers());
                    response.body_mut().limit(attempts, self.settings.idle_timeout());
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
