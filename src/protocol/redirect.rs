//! Keeps a call in one piece across the redirects that a layer above follows.
//!
//! Each hop reaches our layers as a new request, and tower-http drops its extensions when the
//! origin changes. So a hop that ends in a redirect leaves a [`Hop`] in the enclosing [`scope`],
//! which a budget opens, and the request that goes to that location takes it up.

use crate::core::{attempts::Attempts, schedule::Schedule};
use http::header::LOCATION;
use http::{Extensions, Method, Request, Response, StatusCode};
use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use tokio::time::Instant;

/// Where a scope keeps its hop between polls.
pub(crate) type NextHop = Option<Box<Hop>>;

thread_local! {
    /// `None` outside any scope.
    static SCOPE: RefCell<Option<NextHop>> = const { RefCell::new(None) };
}

pub(crate) struct Hop {
    method: Method,
    location: String,
    /// This crate's own extensions.
    carried: Extensions,
}

/// A request extension: how the call stands after its earlier hops.
#[derive(Clone, Copy)]
pub(crate) struct Earlier {
    pub(crate) attempts: Attempts,
    pub(crate) schedule: Schedule,
    pub(crate) started: Instant,
}

/// Runs `f`, one poll of a call, with `next` as the place for its hop.
#[inline]
pub(crate) fn scope<T>(next: &mut NextHop, f: impl FnOnce() -> T) -> T {
    /// Puts the outer scope back, also when `f` panics.
    struct Restore<'a>(&'a mut NextHop, Option<NextHop>);

    impl Drop for Restore<'_> {
        #[inline]
        fn drop(&mut self) {
            *self.0 = SCOPE.replace(self.1.take()).flatten();
        }
    }

    let outer = SCOPE.replace(Some(next.take()));
    let _restore = Restore(next, outer);
    f()
}

/// Runs `call` in a [`scope`] of its own.
pub(crate) async fn one_call<F: Future>(call: F) -> F::Output {
    let (mut call, mut next) = (pin!(call), None);
    poll_fn(|cx| scope(&mut next, || call.as_mut().poll(cx))).await
}

/// Leaves `hop` for the next request in the current scope.
#[inline]
pub(crate) fn leave(hop: NextHop) {
    if hop.is_some() {
        SCOPE.with_borrow_mut(|scope| scope.as_mut().map(|next| *next = hop));
    }
}

/// Gives `request` what the call's previous hop left, if it is the next hop.
#[inline]
pub(crate) fn rejoin<B>(request: &mut Request<B>) {
    let hop = SCOPE.with_borrow_mut(|scope| scope.as_mut()?.take_if(|hop| hop.leads_to(request)));
    if let Some(hop) = hop {
        request.extensions_mut().extend(hop.carried);
    }
}

impl Hop {
    /// The hop that follows `response`, if it is a redirect.
    #[inline]
    pub(crate) fn after<B>(
        method: &Method,
        response: &Response<B>,
        carried: impl FnOnce() -> Extensions,
    ) -> NextHop {
        let method = match response.status() {
            status if !status.is_redirection() => return None,
            StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND if method == Method::POST => {
                Method::GET
            }
            StatusCode::SEE_OTHER if method != Method::HEAD => Method::GET,
            _ => method.clone(),
        };
        let location = String::from_utf8_lossy(response.headers().get(LOCATION)?.as_bytes());
        let location = location.split(['?', '#']).next()?.to_ascii_lowercase();
        Some(Box::new(Self { method, location, carried: carried() }))
    }

    /// The attempts of the call up to this hop.
    pub(crate) fn attempts(&self) -> Option<Attempts> {
        self.carried.get().map(|earlier: &Earlier| earlier.attempts)
    }

    /// Compares only what resolving the location against the previous URL leaves as it is.
    fn leads_to<B>(&self, request: &Request<B>) -> bool {
        let uri = request.uri();
        let target =
            format!("{}{}", uri.host().unwrap_or_default(), uri.path()).to_ascii_lowercase();
        let mut words = self.location.split(['/', ':']).filter(|word| {
            let plain =
                word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
            plain && word.contains(char::is_alphabetic) && !matches!(*word, "http" | "https")
        });
        self.method == request.method()
            && (self.location.contains("..") || words.all(|word| target.contains(word)))
    }
}
