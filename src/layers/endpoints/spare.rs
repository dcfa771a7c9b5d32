//! Lets a hedge beneath the retry layer send its copy to another endpoint.

use super::Endpoints;
use crate::core::sync::lock;
use crate::layers::policy::BeforeAttempt;
use crate::limits::health::{Lease, Standing};
use crate::protocol::body::ReplayBody;
use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, Request, Uri};
use std::sync::Mutex;
use tokio::time::Instant;

/// A request extension, in an `Arc`, on an attempt that has other endpoints left to try.
pub(crate) struct Spare {
    pub(crate) list: Endpoints,
    pub(crate) own: usize,
    /// The request as its caller made it.
    pub(crate) original: (Uri, HeaderMap, Option<Bytes>),
    pub(crate) standings: Vec<Standing>,
    pub(crate) before_attempt: Option<(u32, BeforeAttempt)>,
    /// Of the copy, once it has been sent.
    pub(crate) lease: Mutex<Option<Lease>>,
}

/// A response extension: this answers the copy that went to a spare endpoint.
#[derive(Clone, Copy)]
pub(crate) struct FromSpare;

impl Spare {
    /// The copy for another endpoint, or as it was if none is healthy, and which of these it is.
    pub(crate) fn take(&self, mut head: Parts, body: ReplayBody) -> (Request<ReplayBody>, bool) {
        let Some(lease) = self.list.health.lease_spare(&self.standings, Instant::now()) else {
            return (Request::from_parts(head, body), false);
        };
        let bytes;
        (head.uri, head.headers, bytes) = self.original.clone();
        let edited = self.list.readdress(self.own, lease.index, &mut head, || bytes.clone());
        self.before_attempt.iter().for_each(|(number, hook)| hook(*number, &mut head));
        *lock(&self.lease) = Some(lease);
        (Request::from_parts(head, edited.or(bytes).map_or(body, Into::into)), true)
    }
}
