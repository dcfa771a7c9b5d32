//! Where every call's deadline comes from.

use crate::core::deadline::Deadline;
use crate::core::time::{FOREVER, expiry};
use crate::protocol::redirect::Earlier;
use http::Extensions;
use std::time::Duration;
use tokio::time::Instant;

/// How long a call may take, and how much of it that covers.
#[derive(Clone, Copy, Debug, PartialEq)]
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

    /// The deadline of a call that starts `now`: the earliest of this budget's, the request's and
    /// the current scope's.
    #[inline]
    pub(crate) fn start(self, now: Instant, request: &Extensions) -> Option<Deadline> {
        // With no limit, a deadline still has to say that the body is not to be timed.
        let unlimited = || (self.covers == Covers::Head).then(|| now + FOREVER);
        // A later hop of a redirect keeps the deadline of the first.
        let head = expiry(now, self.limit)
            .or_else(unlimited)
            .filter(|_| request.get::<Earlier>().is_none());
        let own = head.map(|head| Deadline {
            head,
            body: (self.covers == Covers::Body).then_some(head),
            plain_body: (self.covers != Covers::Head).then_some(head),
        });
        Deadline::earliest(own, Deadline::inherited(request))
    }
}

impl Deadline {
    /// The deadline that a request inherits, from its extensions and from the current scope.
    #[inline]
    pub(crate) fn inherited(request: &Extensions) -> Option<Self> {
        Self::earliest(request.get().copied(), Self::current())
    }

    /// Passes this deadline to the layers beneath.
    #[inline]
    pub(crate) fn stamp(self, request: &mut Extensions) {
        match request.get_mut::<Self>() {
            Some(present) => *present = self.tighten(Some(*present)),
            None => drop(request.insert(self)),
        }
    }
}
