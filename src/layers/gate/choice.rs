//! Where and when an attempt is sent. This is a plain function of state and time.

use super::outage::OnOutage;
use crate::layers::endpoints::Affinity;
use crate::limits::health::{Condition, Ejection, Fault, Status};
use std::time::Duration;
use tokio::time::Instant;

/// The time between probes is as long as the ejection has lasted, within these bounds.
pub(super) const MIN_INTERVAL: Duration = Duration::from_secs(1);
pub(super) const MAX_INTERVAL: Duration = Duration::from_secs(20);
/// A probe that hangs holds the next one back for this many of the longest intervals.
const HUNG_INTERVALS: u32 = 6;
/// The calls that must have gone elsewhere before one pays for a probe.
const CALLS_PER_PROBE: u32 = 50;
/// An endpoint is used after another whose share of failures is this much lower.
pub(super) const DEGRADED: f64 = 0.25;
/// A conversation leaves its endpoint if that has more calls in flight than the idlest has, times the first
/// number, plus the second.
const CLEARLY_BUSIER: (f64, f64) = (1.25, 3.0);

/// How one call stands with one endpoint.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Standing {
    pub(super) is_closed: bool,
    /// When it last failed there. Going to an endpoint where it has not is a failover.
    pub(super) failed: Option<Instant>,
    /// When its backoff, or the hint that it got there, is over.
    pub(super) retry_at: Option<Instant>,
}

pub(super) struct Situation<'a> {
    pub(super) standings: &'a [Standing],
    pub(super) statuses: &'a [Status],
    pub(super) home: usize,
    pub(super) is_balanced: bool,
    /// Whether the request is a prompt. Those take so long that it is worth comparing all endpoints, and not two.
    pub(super) is_prompt: bool,
    pub(super) affinity: Option<Affinity>,
    pub(super) now: Instant,
    pub(super) deadline: Option<Instant>,
    pub(super) has_retry: bool,
    pub(super) has_failover: bool,
    /// The endpoint whose probe the call already holds.
    pub(super) probing: Option<usize>,
    /// Whether the call could go on to another endpoint after such a fault.
    pub(super) survives: &'a dyn Fn(&Fault) -> bool,
    /// What it does in the outage, if there is one, and the longest time between probes then.
    pub(super) outage: Option<(OnOutage, Duration)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Candidate {
    pub(super) index: usize,
    pub(super) is_probe: bool,
    /// Whether it is ejected, and taken only because there is nothing better.
    pub(super) is_last_resort: bool,
}

#[derive(Debug, PartialEq)]
pub(super) enum Choice {
    /// Take the first of `ready` that the throttle has room for, and choose again at `next`.
    Go {
        ready: Vec<Candidate>,
        next: Option<Instant>,
    },
    /// No endpoint is left in time.
    Stop,
    CircuitOpen,
}

/// Chooses the endpoints that are ready for an attempt, with the most preferred first.
pub(super) fn choose(situation: &Situation<'_>) -> Choice {
    let Situation { now, statuses, .. } = *situation;
    let indices = || 0..statuses.len();
    let usable = indices().filter(|&index| situation.own_time(index, true).is_some());
    let Some(best) = usable.map(|index| tier(&statuses[index])).min() else { return Choice::Stop };

    let (mut ready, mut next) = (Vec::new(), None::<Instant>);
    for (at, candidate) in indices().filter_map(|index| situation.ready_at(index, best)) {
        if at <= now {
            ready.push(candidate);
        } else if situation.is_in_time(at) {
            next = Some(next.map_or(at, |next| next.min(at)));
        }
    }
    let mut probes = statuses.iter().filter_map(Status::ejection).filter(|it| it.is_probing);
    match situation.outage {
        _ if !ready.is_empty() => situation.rank(&mut ready),
        Some((OnOutage::FailFast, _)) => return Choice::CircuitOpen,
        // The wait has run out, but a probe that is quick to fail may just have found the server back.
        Some((OnOutage::Wait(end), _)) if end <= now => {
            let may_be_back = probes.any(|it| !is_slow(&it.latest));
            if !may_be_back {
                return Choice::CircuitOpen;
            }
        }
        Some((OnOutage::Wait(end), _)) if next.is_some() || probes.next().is_some() => {
            next = Some(next.map_or(end, |next| next.min(end)));
        }
        _ if next.is_none() => return Choice::Stop,
        _ => {}
    }
    Choice::Go { ready, next }
}

impl Situation<'_> {
    /// When an endpoint is ready for this call, if ever. An endpoint's health holds the call back only
    /// while there is a better one, of the `best` tier, or during an outage that it waits out.
    fn ready_at(&self, index: usize, best: u8) -> Option<(Instant, Candidate)> {
        let own = self.own_time(index, true)?;
        let plain = Candidate { index, is_probe: false, is_last_resort: false };
        let ejection = match self.statuses[index].condition {
            Condition::Cooldown(end) if best == 0 => return Some((own.max(end), plain)),
            Condition::Healthy | Condition::Cooldown(_) => return Some((own, plain)),
            Condition::Ejected(ejection) => ejection,
        };
        let probe = Candidate { is_probe: true, ..plain };
        if self.probing == Some(index) {
            return Some((own, probe));
        }
        match self.outage {
            Some((OnOutage::Wait(_) | OnOutage::FailFast, longest)) => {
                // Prefer to probe with a call that has not failed yet, and that can be retried.
                let is_fit =
                    self.standings[index].failed.is_none() && (self.survives)(&ejection.latest);
                let grace = if is_fit { Duration::ZERO } else { MIN_INTERVAL };
                Some((own.max(probe_time(&ejection, longest) + grace), probe))
            }
            // A call that has failed needs its remaining attempts for itself.
            _ if best < 2 && self.standings.iter().any(|it| it.failed.is_some()) => None,
            _ if best < 2 => {
                let is_free = !is_slow(&ejection.latest) && (self.survives)(&ejection.latest);
                (is_free || ejection.passed >= CALLS_PER_PROBE)
                    .then(|| (own.max(probe_time(&ejection, MAX_INTERVAL)), probe))
            }
            _ => match self.own_time(index, false) {
                Some(retry) => Some((retry, Candidate { is_last_resort: true, ..plain })),
                // The call has no retry left, and so nothing to lose by a probe that is due.
                None => (self.outage.is_none() && probe_time(&ejection, MAX_INTERVAL) <= self.now)
                    .then_some((own, probe)),
            },
        }
    }

    /// When the call's own delay at an endpoint is over, if it may go there before its deadline.
    fn own_time(&self, index: usize, allows_failover: bool) -> Option<Instant> {
        let Standing { is_closed, failed, retry_at } = self.standings[index];
        let is_failover = allows_failover && self.has_failover && failed.is_none();
        let at = retry_at.filter(|_| !is_failover).map_or(self.now, |at| at.max(self.now));
        (!is_closed && (is_failover || self.has_retry) && self.is_in_time(at)).then_some(at)
    }

    fn is_in_time(&self, at: Instant) -> bool {
        self.deadline.is_none_or(|deadline| at < deadline)
    }

    /// Puts endpoints that are ready in order of preference.
    fn rank(&self, ready: &mut [Candidate]) {
        let status = |candidate: &Candidate| &self.statuses[candidate.index];
        let is_tried = |candidate: &Candidate| self.standings[candidate.index].failed.is_some();
        if ready.iter().all(|candidate| status(candidate).ejection().is_some()) {
            // An endpoint that has recovered stops failing, and so comes first even before it answers.
            return ready.sort_by_key(|candidate| {
                let latest = status(candidate).ejection().map(|it| it.latest);
                let is_hopeless = |it: Fault| {
                    !it.failure.transient || (is_slow(&it) && candidate.index != self.home)
                };
                (
                    latest.is_some_and(is_hopeless),
                    latest.map(|it| it.at),
                    candidate.index != self.home,
                )
            });
        }
        if !self.is_balanced {
            let is_degraded = |it: &Candidate| !it.is_probe && status(it).failures > DEGRADED;
            return ready.sort_by_key(|it| (is_tried(it), is_degraded(it)));
        }
        fastrand::shuffle(ready);
        let order = |it: &Candidate| (self.standings[it.index].failed, !it.is_probe);
        ready.sort_by_key(order);
        let equals = ready.iter().take_while(|it| order(it) == order(&ready[0])).count();
        let rivals = &mut ready[..if self.is_prompt { equals } else { equals.min(2) }];
        for other in 1..rivals.len() {
            if self.is_better(status(&rivals[other]), status(&rivals[0])) {
                rivals.swap(0, other);
            }
        }
        if let Some(Affinity { index, is_strong }) = self.affinity
            && let Some(cached) = rivals.iter().position(|it| it.index == index)
        {
            let (own, best) = (&self.statuses[index], status(&rivals[0]));
            let (factor, extra) = if is_strong { CLEARLY_BUSIER } else { (1.0, 0.0) };
            let is_busier = own.in_flight as f64 > factor * best.in_flight as f64 + extra;
            if !is_busier && own.failures <= best.failures + DEGRADED {
                rivals[..=cached].rotate_right(1);
            }
        }
    }

    fn is_better(&self, status: &Status, than: &Status) -> bool {
        if (status.failures - than.failures).abs() > DEGRADED {
            return status.failures < than.failures;
        }
        // A prompt's latency says more about its size and its luck with the cache than about its server.
        let is_cheaper = if self.is_prompt {
            status.in_flight < than.in_flight
        } else {
            status.cost < than.cost
        };
        // An endpoint that fails quickly looks idle, which must not win it more than its share.
        is_cheaper && status.has_just_failed <= than.has_just_failed
    }
}

/// Lower is better.
fn tier(status: &Status) -> u8 {
    match status.condition {
        Condition::Healthy => 0,
        Condition::Cooldown(_) => 1,
        Condition::Ejected(_) => 2,
    }
}

fn is_slow(fault: &Fault) -> bool {
    fault.at - fault.sent >= MIN_INTERVAL
}

/// When the next probe is due by the clock, if they are at most `longest` apart.
fn probe_time(ejection: &Ejection, longest: Duration) -> Instant {
    let Ejection { since, probed, is_probing, cooldown_end, .. } = *ejection;
    let interval = match is_probing {
        true => longest * HUNG_INTERVALS,
        false => (probed - since).max(MIN_INTERVAL).min(longest),
    };
    cooldown_end.map_or(probed + interval, |end| end.max(probed + interval))
}

#[cfg(test)]
mod tests;
