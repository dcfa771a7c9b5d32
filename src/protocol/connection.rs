//! Keeps a connection that has gone silent from being used again.
//!
//! Dropping an attempt closes an HTTP/1 connection, but on HTTP/2 it only resets one stream.

use http::Request;
use hyper_util::client::legacy::connect::{CaptureConnection, capture_connection};
use std::sync::Arc;
use tokio::time::Instant;

/// A transport that can replace its connections.
pub(crate) trait Pool: Send + Sync {
    /// Stops using the connection of a request that was sent at `sent` and has timed out.
    fn retire(&self, sent: Instant);
}

/// A request extension: the transport is one of this crate's, and follows no redirects.
#[derive(Clone)]
pub(crate) struct OwnTransport(pub(crate) Arc<dyn Pool>);

/// Asks hyper-util's client to say which connection `request` goes out on.
pub(crate) fn watch<B>(request: &mut Request<B>) -> Option<CaptureConnection> {
    // A request has room for one capture, and the caller's own comes first.
    let mut own = Request::new(());
    let capture = capture_connection(&mut own);
    let (before, theirs) = (request.extensions().len(), std::mem::take(request.extensions_mut()));
    own.extensions_mut().extend(theirs);
    *request.extensions_mut() = own.into_parts().0.extensions;
    (request.extensions().len() > before).then_some(capture)
}

/// Takes the connection out of its pool. Streams that are open on it go on.
pub(crate) fn retire(capture: &CaptureConnection) {
    if let Some(connection) = &*capture.connection_metadata() {
        connection.poison();
    }
}
