//! One deadline over a whole call.

mod future;
mod layer;
mod service;

use crate::core::deadline::Deadline;
use crate::core::time::{FOREVER, expiry};
use crate::layers::policy::Overrides;
pub use future::ResponseFuture;
pub use layer::TimeoutBudgetLayer;
pub use service::TimeoutBudget;

use http::{Extensions, Method, StatusCode};
use std::time::Duration;
use tokio::time::Instant;

/// How long a call may take, and how much of it that covers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub(crate) limit: Duration,
    pub(crate) covers: Covers,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Covers {
    Head,
    Body,
    BodyUnlessStream,
}

impl Budget {
    pub(crate) const NONE: Self = Self::new(Duration::MAX);

    pub(crate) const fn new(limit: Duration) -> Self {
        Self { limit, covers: Covers::Body }
    }

    /// This budget as a request's [`Overrides`] change it. They are used up, so that they change
    /// the outermost budget only.
    #[inline]
    pub(crate) fn for_request(self, extensions: &mut Extensions) -> Self {
        match extensions.get_mut::<Overrides>() {
            Some(overrides) => overrides.take_budget(self),
            None => self,
        }
    }

    #[inline]
    pub(crate) fn starting(self, now: Instant) -> Option<Deadline> {
        // With no limit, a deadline still has to say that the body is not to be timed.
        let unlimited = || (self.covers == Covers::Head).then(|| now + FOREVER);
        let head = expiry(now, self.limit).or_else(unlimited)?;
        Some(Deadline { head, body: (self.covers == Covers::Body).then_some(head) })
    }
}

/// Whether the connection now belongs to another protocol, which no limit of ours covers.
#[inline]
pub(crate) fn is_upgrade(method: &Method, status: StatusCode) -> bool {
    status == StatusCode::SWITCHING_PROTOCOLS || (method == Method::CONNECT && status.is_success())
}
