//! Whether one server is healthy, in a cooldown or ejected, and when it is next probed.

use super::load::Load;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::time::Instant;

/// Failures in a row, each of a different call, that eject a server.
const EJECT_AFTER: usize = 5;
/// The time between probes is as long as the ejection has lasted, within these bounds.
pub(crate) const MIN_INTERVAL: Duration = Duration::from_secs(1);
pub(crate) const MAX_INTERVAL: Duration = Duration::from_secs(20);
/// The longest that one call's hint keeps other calls away.
const MAX_COOLDOWN: Duration = Duration::from_secs(30);

/// Tells one call's failures from another's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct CallId(u64);

impl CallId {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// What a failure says about its server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// It is up, but is rate limited or rejects the key.
    Refusing,
    /// It failed in a way that the request could have caused, such as a 500 or a timeout.
    Failing,
    /// It cannot be reached, or says that it is unavailable.
    Unavailable { starting_up: bool },
}

#[derive(Clone, Copy)]
pub(super) struct Ejection {
    pub(super) since: Instant,
    pub(super) fault: Fault,
    /// When the latest probe began or ended.
    probed: Instant,
    is_probing: bool,
}

#[derive(Default)]
pub(super) struct Server {
    pub(super) load: Load,
    pub(super) ejection: Option<Ejection>,
    pub(super) last_sent: Option<Instant>,
    cooldown: Option<Range<Instant>>,
    /// The different calls that have failed since its latest answer, up to [`EJECT_AFTER`].
    streak: Vec<CallId>,
    /// When the newest request that it has answered well was sent.
    proven: Option<Instant>,
}

impl Server {
    pub(super) fn cooldown_end(&self, now: Instant) -> Option<Instant> {
        self.cooldown.as_ref().map(|cooldown| cooldown.end).filter(|&end| end > now)
    }

    pub(super) fn is_healthy(&self, now: Instant) -> bool {
        self.ejection.is_none() && self.cooldown_end(now).is_none()
    }

    /// Its ejection, unless that is for refusing.
    pub(super) fn outage(&self) -> Option<Ejection> {
        self.ejection.filter(|ejection| ejection.fault != Fault::Refusing)
    }

    /// When the next probe is due. A probe that hangs holds the next one back by `max_wait`.
    pub(super) fn next_probe(&self, max_interval: Duration, max_wait: Duration) -> Option<Instant> {
        let Ejection { since, probed, is_probing, .. } = self.ejection?;
        let interval = (probed - since).max(MIN_INTERVAL).min(max_interval);
        let due = probed + if is_probing { max_wait } else { interval };
        Some(self.cooldown.as_ref().map_or(due, |cooldown| due.max(cooldown.end)))
    }

    pub(super) fn begin_probe(&mut self, now: Instant) {
        if let Some(ejection) = &mut self.ejection {
            (ejection.probed, ejection.is_probing) = (now, true);
        }
    }

    /// Ends the probe that `began` then, unless a later one has taken its place.
    pub(super) fn end_probe(&mut self, began: Instant, now: Instant) {
        if let Some(ejection) = self.ejection.as_mut().filter(|ejection| ejection.probed == began) {
            (ejection.probed, ejection.is_probing) = (now, false);
        }
    }

    pub(super) fn answered(&mut self, sent: Instant) {
        self.streak.clear();
        (self.ejection, self.proven) = (None, self.proven.max(Some(sent)));
        self.cooldown.take_if(|cooldown| sent > cooldown.start);
    }

    pub(super) fn failed(
        &mut self,
        fault: Fault,
        hint: Option<Duration>,
        call: CallId,
        sent: Instant,
        now: Instant,
    ) {
        if let Some(hint) = hint {
            self.cooldown = Some(now..now + hint.min(MAX_COOLDOWN));
        }
        // A later request has succeeded since, so this one says nothing about the present.
        if self.proven > Some(sent) {
            return;
        }
        if self.streak.len() < EJECT_AFTER && !self.streak.contains(&call) {
            self.streak.push(call);
        }
        if self.streak.len() >= EJECT_AFTER {
            let new = Ejection { since: now, fault, probed: now, is_probing: false };
            self.ejection.get_or_insert(new).fault = fault;
        }
    }

    /// Ends a cooldown that too few calls have confirmed.
    pub(super) fn cancel_cooldown(&mut self) {
        self.cooldown.take_if(|_| self.ejection.is_none());
    }
}
