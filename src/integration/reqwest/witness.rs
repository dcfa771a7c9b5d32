//! Looks for proof that reqwest followed no redirect to the request's own URL, which the response
//! would not show.
//!
//! reqwest keeps a body that is in memory for as long as the call lasts, in case of a 307. It lets
//! go of it sooner only when a redirect turns the request into a GET, and by then the write has run.
//! That shows only if nobody else holds the body, so the request must not have been cloned.

use crate::protocol::classify::Redirected;
use bytes::Bytes;
use reqwest::Request;
use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, LazyLock, Weak};

thread_local! {
    /// How often a [`Tripwire`] has been cloned.
    static CLONES: Cell<usize> = const { Cell::new(0) };
}

/// Only a conversion, which parses a URL, can give reqwest's request an extension.
static TEMPLATE: LazyLock<Option<Request>> = LazyLock::new(|| {
    http::Request::get("a://b").extension(Tripwire).body("").ok()?.try_into().ok()
});

pub(super) struct Witness(Weak<Bytes>);

struct Watched(Arc<Bytes>);

impl AsRef<[u8]> for Watched {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// A request extension that notices `try_clone`.
struct Tripwire;

impl Clone for Tripwire {
    fn clone(&self) -> Self {
        CLONES.set(CLONES.get().wrapping_add(1));
        Self
    }
}

impl Witness {
    /// The same bytes, to be sent in place of `body`, and their witness.
    pub(super) fn new(body: Bytes) -> (Bytes, Self) {
        let body = Arc::new(body);
        let witness = Self(Arc::downgrade(&body));
        (Bytes::from_owner(Watched(body)), witness)
    }

    /// A request to fill in, whose clones are noticed.
    pub(super) fn template(&self) -> Option<Request> {
        let clones = CLONES.get();
        TEMPLATE.as_ref()?.try_clone().inspect(|_| CLONES.set(clones))
    }

    /// Runs `call`, and says whether it was redirected, unless it is sure that it was not.
    pub(super) async fn watch<T>(self, call: impl Future<Output = T>) -> (T, Option<Redirected>) {
        let (mut call, mut redirected) = (pin!(call), None);
        let output = poll_fn(|cx| {
            let (clones, poll) = (CLONES.get(), call.as_mut().poll(cx));
            if poll.is_pending() && self.0.strong_count() == 0 {
                redirected = Some(Redirected::Yes);
            }
            redirected = redirected.or((CLONES.get() != clones).then_some(Redirected::Possibly));
            poll
        });
        (output.await, redirected)
    }
}
