//! Notices middleware that was added after the one that sends the request, and so could never run.
//!
//! `Next` does not say what it holds. But it returns a future of one particular type when it holds no
//! more middleware, and that future does nothing unless it is polled.

use http::{Extensions, Method};
use reqwest::{Client, Request, Response, Url};
use reqwest_middleware::{ClientWithMiddleware, Middleware, Next, Result};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Waker};

/// What the end of a chain of middleware looks like.
#[derive(Default)]
pub(super) struct EndOfChain(OnceLock<u64>);

impl EndOfChain {
    pub(super) fn new(client: Client) -> Arc<Self> {
        let end = Arc::<Self>::default();
        let chain = ClientWithMiddleware::new(client, [end.clone() as Arc<dyn Middleware>]);
        let request = Request::new(Method::GET, "unsent:".parse().expect("a valid URL"));
        let _ = pin!(chain.execute(request)).poll(&mut Context::from_waker(Waker::noop()));
        end
    }

    pub(super) fn is(&self, next: Next<'_>, url: &Url) -> bool {
        self.0.get() == Some(&future_type(next, url))
    }
}

#[async_trait::async_trait]
impl Middleware for EndOfChain {
    async fn handle(
        &self,
        request: Request,
        _: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response> {
        self.0.get_or_init(|| future_type(next, request.url()));
        std::future::pending().await
    }
}

/// A hash of the future's vtable. Inlining could give each caller a vtable of its own.
#[inline(never)]
fn future_type(next: Next<'_>, url: &Url) -> u64 {
    let mut extensions = Extensions::new();
    let future = next.run(Request::new(Method::GET, url.clone()), &mut extensions);
    BuildHasherDefault::<DefaultHasher>::new().hash_one(std::ptr::from_ref(&*future).with_addr(0))
}
