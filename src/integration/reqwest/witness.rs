//! Looks for proof that reqwest followed no redirect to the request's own URL, which the response
//! would not show.
//!
//! reqwest keeps a body that is in memory for as long as the call lasts, in case of a 307. It lets
//! go of it sooner only when a redirect turns the request into a GET, and by then the write has run.
//! That shows only if nobody else holds the body, so the request must not have been cloned.

use crate::protocol::classify::Redirected;
use bytes::Bytes;
use reqwest::Request;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

pub(super) struct Witness {
    body: Weak<Bytes>,
    cloned: Arc<AtomicBool>,
}

struct Watched(Arc<Bytes>);

impl AsRef<[u8]> for Watched {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// A request extension that notices `try_clone`.
struct Tripwire(Arc<AtomicBool>);

impl Clone for Tripwire {
    fn clone(&self) -> Self {
        self.0.store(true, Relaxed);
        Self(self.0.clone())
    }
}

impl Witness {
    /// A request with `body` and a placeholder for a URL, and its witness.
    pub(super) fn request(body: Bytes) -> (Request, Self) {
        let (body, cloned) = (Arc::new(body), Arc::<AtomicBool>::default());
        let witness = Self { body: Arc::downgrade(&body), cloned: cloned.clone() };
        // Only this conversion can give reqwest's request an extension.
        let request = http::Request::get(http::Uri::from_static("a://b"))
            .extension(Tripwire(cloned))
            .body(Bytes::from_owner(Watched(body)));
        (request.expect("a valid URI").try_into().expect("a valid URL"), witness)
    }

    /// Runs `call`, and says whether it was redirected, unless it is sure that it was not.
    pub(super) async fn watch<T>(self, call: impl Future<Output = T>) -> (T, Option<Redirected>) {
        let (mut call, mut outlived_body) = (pin!(call), false);
        let output = poll_fn(|cx| {
            let poll = call.as_mut().poll(cx);
            outlived_body |= poll.is_pending() && self.body.strong_count() == 0;
            poll
        });
        let output = output.await;
        let unknown = self.cloned.load(Relaxed).then_some(Redirected::Possibly);
        (output, if outlived_body { Some(Redirected::Yes) } else { unknown })
    }
}
