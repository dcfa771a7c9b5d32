//! Keeps a connection that has gone silent from being used again.
//!
//! Dropping an attempt closes an HTTP/1 connection, but on HTTP/2 it only resets one stream.

use crate::core::attempts::Cause;
use http::{Request, Uri, Version};
use hyper_util::client::legacy::connect::{CaptureConnection, capture_connection};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use tokio::time::Instant;

/// A transport that can replace its connections.
pub(crate) trait Pool: Send + Sync {
    /// Stops using the connection of a request for `uri`, if `cause` shows it to be useless. The request
    /// was sent, or its response began, at `heard`.
    fn retire(&self, uri: &Uri, heard: Instant, cause: Cause);
}

/// A request extension: the transport is one of this crate's, and follows no redirects.
#[derive(Clone)]
pub(crate) struct OwnTransport(pub(crate) Arc<dyn Pool>);

/// Which versions of HTTP a client has used. One that uses only HTTP/1 needs no watching.
#[derive(Debug, Default)]
pub(crate) struct Versions(AtomicU8);

impl Versions {
    const HTTP_1: u8 = 1;
    const OTHER: u8 = 2;

    /// Counts a response. A timeout, which shows no version, is `None`.
    #[inline]
    pub(crate) fn record(&self, version: Option<Version>) {
        let seen = if version.is_some_and(|version| version < Version::HTTP_2) {
            Self::HTTP_1
        } else {
            Self::OTHER
        };
        if self.0.load(Relaxed) & seen == 0 {
            self.0.fetch_or(seen, Relaxed);
        }
    }

    #[inline]
    pub(crate) fn may_multiplex(&self) -> bool {
        self.0.load(Relaxed) != Self::HTTP_1
    }
}

/// The connection that one request goes out on.
pub(crate) enum Connection {
    HyperUtil(CaptureConnection),
    Own(Box<(OwnTransport, Uri, Instant)>),
}

impl Connection {
    pub(crate) fn watch<B>(request: &mut Request<B>, now: Instant) -> Option<Self> {
        if let Some(transport) = request.extensions().get::<OwnTransport>() {
            return Some(Self::Own(Box::new((transport.clone(), request.uri().clone(), now))));
        }
        // A request has room for one capture, and the caller's own comes first.
        let theirs = mem::take(request.extensions_mut());
        let (capture, before) = (capture_connection(request), theirs.len());
        request.extensions_mut().extend(theirs);
        (request.extensions().len() > before).then_some(Self::HyperUtil(capture))
    }

    /// Notes that the response head has arrived.
    pub(crate) fn answered(&mut self) {
        if let Self::Own(own) = self {
            own.2 = Instant::now();
        }
    }

    /// Takes the connection out of its pool. Streams that are open on it go on.
    pub(crate) fn retire(&self, cause: Cause) {
        match self {
            Self::HyperUtil(capture) => {
                if let Some(connected) = &*capture.connection_metadata() {
                    connected.poison();
                }
            }
            Self::Own(own) => {
                let (OwnTransport(pool), uri, heard) = &**own;
                pool.retire(uri, *heard, cause);
            }
        }
    }
}
