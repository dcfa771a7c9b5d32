//! The request that each attempt sends.

use super::call::Call;
use super::packed::PackedHeaders;
use crate::core::deadline::Deadline;
use crate::core::time::{earlier, expiry};
use crate::protocol::body::ReplayBody;
use crate::protocol::{connection, grpc};
use http::request::Parts;
use http::{HeaderMap, Request};
use std::mem;
use tokio::time::Instant;

impl Call {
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
        let body;
        (body, self.progress) = self.replay.next_watched_body();
        self.is_last = self.schedule.is_last(&self.settings, self.elapsed(now));
        if self.is_last {
            self.replay.stop_recording();
        }
        if self.grpc || self.settings.forward_deadline {
            self.tell_server(&mut head.headers, now, body.is_upload());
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
        let mut request = Request::from_parts(head, body);
        self.sent = Some(now);
        self.connection = connection::watch(&mut request);
        (request, expiry(now, self.attempt_timeout()))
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
            || self.settings.budget.is_some()
            || self.settings.buffer_limit > 0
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
            let attempt = expiry(now, self.attempt_timeout()).filter(|_| !uploading);
            earlier(attempt, self.head_deadline())
        };
        if let Some(end) = end {
            headers.insert(grpc::TIMEOUT, grpc::encode_timeout(end - now));
        }
        if self.grpc && self.count > 0 {
            headers.insert(grpc::PREVIOUS_ATTEMPTS, self.count.into());
        }
    }
}
