//! Keeps a call in one piece across the redirects that a layer above follows.
//!
//! Each hop reaches our layers as a new request, and tower-http drops its extensions when the
//! origin changes. So a hop that ends in a redirect leaves a [`Hop`] in the enclosing [`scope`],
//! which a budget opens, and the request that goes to that exact location takes it up.

use super::origin::origin_of;
use super::repeat::Repeat;
use crate::core::{attempts::Attempts, deadline::Deadline, error::Error, schedule::Schedule};
use http::header::LOCATION;
use http::{Extensions, Method, Request, Response, StatusCode, Uri};
use iri_string::types::{UriReferenceStr, UriStr};
use std::cell::RefCell;
use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use tokio::time::Instant;
use tower::BoxError;

/// The most redirects that a scope remembers while they wait to be followed.
const MAX_HOPS: usize = 1024;

thread_local! {
    /// `None` outside any scope.
    static SCOPE: RefCell<Option<Hops>> = const { RefCell::new(None) };
}

/// What a scope keeps between polls. It is `None` until a request in the scope is redirected.
#[derive(Default)]
pub(crate) struct Hops(Option<Vec<Hop>>);

pub(crate) struct Hop {
    method: Method,
    /// `None` if the location is malformed, because clients repair those in different ways.
    target: Option<String>,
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

/// Runs `f`, one poll of a call, with `hops` as the place for its redirects.
#[inline]
pub(crate) fn scope<T>(hops: &mut Hops, f: impl FnOnce() -> T) -> T {
    /// Puts the outer scope back, also when `f` panics.
    struct Restore<'a>(&'a mut Hops, Option<Hops>);

    impl Drop for Restore<'_> {
        #[inline]
        fn drop(&mut self) {
            *self.0 = SCOPE.replace(self.1.take()).unwrap_or_default();
        }
    }

    let outer = SCOPE.replace(Some(mem::take(hops)));
    let _restore = Restore(hops, outer);
    f()
}

/// Runs `call` in a [`scope`] of its own.
pub(crate) async fn one_call<T, E: Into<BoxError>>(
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, BoxError> {
    let (mut call, mut hops) = (pin!(call), Hops::default());
    let result = poll_fn(|cx| scope(&mut hops, || call.as_mut().poll(cx))).await;
    result.map_err(|error| match error.into().downcast::<Error>() {
        Ok(error) if hops.was_redirected() => error.after_redirect().into(),
        Ok(error) => error as BoxError,
        Err(other) => other,
    })
}

/// Leaves `hop` for the request that follows it in the current scope.
pub(crate) fn leave(hop: Hop) {
    SCOPE.with_borrow_mut(|scope| {
        if let Some(Hops(hops)) = scope {
            let hops = hops.get_or_insert_default();
            hops.drain(..(hops.len() + 1).saturating_sub(MAX_HOPS));
            hops.push(hop);
        }
    });
}

/// Gives `request` what the call's previous hop left, if it is the next hop.
#[inline]
pub(crate) fn rejoin<B>(request: &mut Request<B>) {
    let hop = SCOPE.with_borrow_mut(|scope| {
        let hops = scope.as_mut()?.0.as_mut()?;
        let own = Some(normalise(&request.uri().to_string()));
        let find = |target: &Option<String>| {
            hops.iter().position(|hop| hop.method == request.method() && hop.target == *target)
        };
        let index = find(&own).or_else(|| find(&None))?;
        Some(hops.remove(index))
    });
    let Some(Hop { carried, .. }) = hop else { return };
    // The request's own extensions take precedence, except that the earlier deadline applies.
    let deadline = carried.get::<Deadline>().copied();
    let own = mem::replace(request.extensions_mut(), carried);
    let deadline = Deadline::earliest(deadline, own.get().copied());
    request.extensions_mut().extend(own);
    if let Some(deadline) = deadline {
        request.extensions_mut().insert(deadline);
    }
}

impl Hops {
    /// Whether a request in the scope was redirected, which means that it may have run.
    pub(crate) fn was_redirected(&self) -> bool {
        self.0.is_some()
    }

    /// The attempts of the call up to a redirect that has not been followed yet.
    pub(crate) fn attempts(&self) -> Option<Attempts> {
        self.0.as_ref()?.last()?.carried.get().map(|earlier: &Earlier| earlier.attempts)
    }

    /// Passes the redirects that were not followed on to the enclosing scope. Says if there were any.
    #[inline]
    pub(crate) fn pass_on(&mut self) -> bool {
        let Some(hops) = self.0.take().filter(|hops| !hops.is_empty()) else { return false };
        hops.into_iter().for_each(leave);
        true
    }
}

impl Hop {
    /// The hop that follows a request's `response`, if that is a redirect. `carried` is told whether
    /// the hop sends the same request again, and not a GET of its result.
    #[inline]
    pub(crate) fn after<B>(
        method: &Method,
        uri: &Uri,
        response: &Response<B>,
        carried: impl FnOnce(bool) -> Extensions,
    ) -> Option<Self> {
        let next = match response.status() {
            status if !status.is_redirection() => return None,
            StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND if method == Method::POST => {
                Method::GET
            }
            StatusCode::SEE_OTHER if method != Method::HEAD => Method::GET,
            _ => method.clone(),
        };
        let target = resolve(uri, response.headers().get(LOCATION)?.as_bytes());
        let mut carried = carried(next == method);
        if target.is_none() {
            // Any request with this method may take it up, so it must not make one repeatable.
            let mut kept = Extensions::new();
            if let Some(repeat) = Repeat::carried(&carried).filter(|it| it.is_unsafe()) {
                kept.insert(repeat);
            }
            if let Some(deadline) = carried.remove::<Deadline>() {
                kept.insert(deadline);
            }
            if let Some(earlier) = carried.remove::<Earlier>() {
                kept.insert(earlier);
            }
            carried = kept;
        }
        Some(Self { method: next, target, carried })
    }
}

pub(crate) fn resolve(base: &Uri, location: &[u8]) -> Option<String> {
    let (base, location) = (base.to_string(), str::from_utf8(location).ok()?);
    let location = UriReferenceStr::new(location).ok()?;
    let target = location.resolve_against(UriStr::new(&base).ok()?.to_absolute());
    Some(normalise(&target.to_string()))
}

/// `url` without the differences that come from how a client spells it.
pub(crate) fn normalise(url: &str) -> String {
    let normal = UriStr::new(url).map_or_else(|_| url.into(), |url| url.normalize().to_string());
    let Ok(uri) = normal.parse::<Uri>() else { return normal };
    let query = uri.query().unwrap_or_default().replace('\'', "%27");
    format!("{}{}?{query}", origin_of(&uri), uri.path())
}
