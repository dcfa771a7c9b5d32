//! What a call does while every endpoint that is open to it is down.

use super::choice::{MAX_INTERVAL, MIN_INTERVAL, Standing};
use super::{Caller, targets::Targets};
use crate::core::{failure::Failure, schedule::Rules, time::FOREVER};
use crate::limits::health::{Ejection, Status};
use crate::limits::throttle::Patience;
use std::time::Duration;
use tokio::time::Instant;

/// The longest that calls wait out the outage of a server that has never answered.
const FIRST_ANSWER_WAIT: Duration = Duration::from_secs(300);
/// A server that refuses every request for less than this may only be at the end of a minute's limit.
const MIN_REFUSED_FOR: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OnOutage {
    /// It is sent as usual.
    Send,
    /// It is sent only as a probe, and waits for one to succeed until then.
    Wait(Instant),
    /// It is sent only as a probe, and otherwise fails at once.
    FailFast,
}

/// The ejection of the endpoint that was the last to go down, if all that are open are down.
pub(super) fn find(standings: &[Standing], statuses: &[Status]) -> Option<Ejection> {
    let mut last = None::<Ejection>;
    for (_, status) in standings.iter().zip(statuses).filter(|(standing, _)| !standing.is_closed) {
        let down = status.ejection().filter(|it| it.is_down)?;
        if last.is_none_or(|last| last.since <= down.since) {
            last = Some(down);
        }
    }
    last
}

/// What a call does in this `outage`, and the longest time between probes then. This is where
/// `fail_fast`, `outage_wait` and `startup_wait` take effect.
pub(super) fn answer(
    caller: &Caller<'_>,
    outage: &Ejection,
    targets: &Targets,
    fails_alone: bool,
) -> (OnOutage, Duration) {
    let (values, rules) = (&caller.settings.values, &caller.settings.values.rules);
    if values.fail_fast {
        return (OnOutage::FailFast, MIN_INTERVAL);
    }
    let has_answered = targets.health.as_ref().is_some_and(|health| health.has_answered());
    let outage_wait = rules.outage_wait.min(if has_answered { FOREVER } else { FIRST_ANSWER_WAIT });
    let outage_end = (!outage_wait.is_zero()).then(|| outage.since + outage_wait);
    let startup_left = rules.startup_wait.saturating_sub(caller.elapsed).min(FOREVER);
    let startup_end =
        waits_for_startup(caller, &outage.latest.failure).then(|| caller.now + startup_left);
    let end = outage_end.max(startup_end).filter(|_| !fails_alone);
    let longest = rules.backoff.delay(u32::MAX, 0.0).clamp(MIN_INTERVAL, MAX_INTERVAL);
    (end.map_or(OnOutage::Send, OnOutage::Wait), longest)
}

/// Whether a failure uses up no attempt, because its server may still be starting.
pub(super) fn waits_for_startup(caller: &Caller<'_>, failure: &Failure) -> bool {
    failure.starting_up && caller.elapsed < caller.settings.values.rules.startup_wait
}

/// How long a call waits in a throttle's queue. A server that refuses every request is in an outage too.
pub(super) fn patience(rules: &Rules, deadline: Option<Instant>) -> Patience {
    let obeys_max_hint = rules.outage_wait.is_zero() && !rules.ignore_long_hints;
    Patience {
        deadline,
        max_hint: if obeys_max_hint { rules.max_hint } else { Duration::MAX },
        outage: rules.outage_wait.max(MIN_REFUSED_FOR),
    }
}
