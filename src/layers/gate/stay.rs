//! Shows that a call is waiting out an outage, in snapshots, metrics and the log.

use super::{Caller, targets::Targets};
use crate::core::attempts::Cause;
use crate::limits::{health::Waiting, throttle::Parked};
use crate::protocol::observe;

pub(super) struct Stay {
    waiting: Waiting,
    _parked: Option<Parked>,
    #[cfg(feature = "metrics")]
    _gauge: observe::InOutage,
}

impl Stay {
    /// Keeps `stay` for as long as the call is held by an outage, which has this `cause`.
    pub(super) fn update(
        stay: &mut Option<Self>,
        targets: &Targets,
        caller: &Caller<'_>,
        cause: Option<Cause>,
    ) {
        let Some((cause, health)) = cause.zip(targets.health.as_ref()) else { return *stay = None };
        let (head, now) = (&caller.request.head, caller.now);
        let uri = caller.settings.values.upstream(&head.uri);
        let stay = stay.get_or_insert_with(|| Self {
            waiting: Waiting::new(health),
            _parked: targets.lane(targets.home, head, now).map(|(lane, demand)| lane.park(&demand)),
            #[cfg(feature = "metrics")]
            _gauge: observe::InOutage::new(uri),
        });
        if let Some(calls) = stay.waiting.due_to_log(now) {
            observe::outage(uri, calls, cause);
        }
    }
}
