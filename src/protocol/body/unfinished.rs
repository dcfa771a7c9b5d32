//! A call whose response has been returned, and which is over only when its body is.

use crate::core::failure::{Failure, Reach};
use crate::core::{attempts::Cause, attempts::StopReason, error::ErrorKind};
use crate::limits::health::{Evidence, Fault, History};
use crate::limits::permit::Permit;
use crate::protocol::observe;
use http::Uri;
use std::time::Duration;
use tokio::time::Instant;

/// Reports how the body ended when it is dropped. A caller that stops reading has met no failure.
pub(crate) struct Unfinished {
    pub(super) permit: Option<Permit>,
    upstream: Uri,
    pub(super) error: Option<ErrorKind>,
}

impl Unfinished {
    /// `None` if nothing is waiting to hear how the body ends.
    #[inline]
    pub(crate) fn new(permit: Option<Permit>, upstream: &Uri) -> Option<Box<Self>> {
        (permit.is_some() || cfg!(feature = "metrics"))
            .then(|| Box::new(Self { permit, upstream: upstream.clone(), error: None }))
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        let reason = self.error.map_or(StopReason::Success.label(), |_| "body_failed");
        observe::ended(&self.upstream, reason);
        let Some(Permit { in_flight: Some(in_flight), sent, name, .. }) = &self.permit else {
            return;
        };
        let (sent, now, cause) = (*sent, Instant::now(), self.error.map(Cause::Error));
        let evidence = match cause {
            None => Evidence::BodyEnded { sent },
            // The server was still sending when the caller's time ran out.
            Some(Cause::Error(ErrorKind::DeadlineExceeded)) => return,
            Some(cause) => {
                let failure = Failure::new(cause, true, Reach::MayHaveRun);
                Evidence::Server(Fault {
                    failure,
                    sent,
                    at: now,
                    patience: Duration::MAX,
                    is_in_body: true,
                })
            }
        };
        // Neither kind of evidence is about an account.
        observe::health(
            &self.upstream,
            name.as_deref(),
            in_flight.report(evidence, History::default(), &|_| 0, now),
            cause,
        );
    }
}
