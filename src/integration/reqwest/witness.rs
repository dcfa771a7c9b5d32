//! Notices a redirect to the request's own URL, which the response does not show.
//!
//! reqwest keeps a body that is in memory for as long as the call lasts, in case of a 307. It lets
//! go of it sooner only when a redirect turns the request into a GET, and by then the write has run.
//! This can only add doubt: middleware further in that drops the body early costs a retry, never a
//! duplicate.

use bytes::Bytes;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};

#[derive(Default)]
pub(super) struct Witness(Option<Weak<Bytes>>);

struct Watched(Arc<Bytes>);

impl AsRef<[u8]> for Watched {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Witness {
    /// The same bytes, to be sent in place of `body`.
    pub(super) fn watch(&mut self, body: Bytes) -> Bytes {
        let body = Arc::new(body);
        self.0 = Some(Arc::downgrade(&body));
        Bytes::from_owner(Watched(body))
    }

    /// Runs `call`, and says whether it went on after the body had been let go of.
    pub(super) async fn outlived_by<T>(self, call: impl Future<Output = T>) -> (T, bool) {
        let (mut call, mut outlived) = (pin!(call), false);
        let watched = poll_fn(|cx| {
            let poll = call.as_mut().poll(cx);
            outlived |=
                poll.is_pending() && self.0.as_ref().is_some_and(|body| body.strong_count() == 0);
            poll
        });
        (watched.await, outlived)
    }
}
