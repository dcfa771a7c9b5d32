//! Looks for proof that reqwest followed no redirect to the request's own URL, which the response
//! would not show.
//!
//! reqwest keeps a body that is in memory for as long as the call lasts, in case of a 307. It lets
//! go of it sooner only when a redirect turns the request into a GET, and by then the write has run.
//! So the proof is that the body is freed by the very poll that returns the response. There is none
//! if the connection still holds the body then, or if the request has been cloned.

use bytes::Bytes;
use reqwest::Request;
use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread::{self, ThreadId};

thread_local! {
    /// How often a [`Tripwire`] has been cloned.
    static CLONES: Cell<usize> = const { Cell::new(0) };
}

/// Only a conversion, which parses a URL, can give reqwest's request an extension.
static TEMPLATE: LazyLock<Option<Request>> = LazyLock::new(|| {
    http::Request::get("a://b").extension(Tripwire).body("").ok()?.try_into().ok()
});

/// Holds the thread that freed the body, once one has.
pub(super) struct Witness(Arc<OnceLock<ThreadId>>);

struct Watched(Bytes, Arc<OnceLock<ThreadId>>);

impl AsRef<[u8]> for Watched {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.1.get_or_init(|| thread::current().id());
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
        let freed = Arc::<OnceLock<_>>::default();
        (Bytes::from_owner(Watched(body, freed.clone())), Self(freed))
    }

    /// A request to fill in, whose clones are noticed.
    pub(super) fn template(&self) -> Option<Request> {
        let clones = CLONES.get();
        TEMPLATE.as_ref()?.try_clone().inspect(|_| CLONES.set(clones))
    }

    /// Runs `call`, and says whether it is sure that there was no redirect.
    pub(super) async fn watch<T>(self, call: impl Future<Output = T>) -> (T, bool) {
        let (mut call, mut was_cloned) = (pin!(call), false);
        poll_fn(|cx| {
            let (clones, was_held) = (CLONES.get(), self.0.get().is_none());
            let poll = call.as_mut().poll(cx);
            was_cloned |= CLONES.get() != clones;
            let is_freed_here = || self.0.get() == Some(&thread::current().id());
            poll.map(|output| (output, was_held && is_freed_here() && !was_cloned))
        })
        .await
    }
}
