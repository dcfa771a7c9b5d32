//! The health of a group of interchangeable servers, and the choice among them.
//!
//! Each `server` is ejected after consecutive failures and restored by any success. Among healthy
//! servers, a balanced group takes the cheaper of two random ones by their `load`.

mod lease;
mod load;
mod server;

pub(crate) use lease::{Lease, Report};
pub(crate) use server::{CallId, Fault, MAX_INTERVAL, MIN_INTERVAL};

use crate::core::sync::lock;
use server::Server;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::{Notify, futures::OwnedNotified};
use tokio::time::Instant;

pub(crate) struct Health {
    servers: Mutex<Vec<Server>>,
    balanced: bool,
    /// Told when a probe ends or a server is restored.
    changed: Arc<Notify>,
}

/// How one call stands with one server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Untried,
    /// It has failed the call, and may be tried again from this time.
    From(Instant),
    Closed,
}

/// What a call asks of [`Health::choose`].
pub(crate) struct Criteria<'a> {
    pub(crate) standings: &'a [Standing],
    /// Whether the call can go elsewhere if it is used as a probe and fails.
    pub(crate) can_fail_over: &'a dyn Fn() -> bool,
    /// Whether a throttle sends overflow to the later servers of an ordered group.
    pub(crate) overflows: bool,
    /// While every server is down: the longest time between probes, and the longest wait for one.
    pub(crate) outage_probes: (Duration, Duration),
}

pub(crate) enum Choice {
    /// The best first.
    Healthy(Vec<usize>),
    Probe(Lease),
    LeastBad(usize),
}

/// Every server of a group is down.
#[derive(Clone, Copy)]
pub(crate) struct Outage {
    pub(crate) since: Instant,
    pub(crate) starting_up: bool,
}

fn fastest(servers: &[Server]) -> Option<f64> {
    servers
        .iter()
        .filter(|server| server.ejection.is_none())
        .filter_map(|server| server.load.latency)
        .reduce(f64::min)
}

fn outage(servers: &[Server]) -> Option<Outage> {
    let since = servers
        .iter()
        .try_fold(None, |latest, server| Some(latest.max(Some(server.outage()?.since))))??;
    let starting = Fault::Unavailable { starting_up: true };
    Some(Outage {
        since,
        starting_up: servers.iter().filter_map(Server::outage).any(|out| out.fault == starting),
    })
}

impl Health {
    pub(crate) fn new(servers: usize, balanced: bool) -> Arc<Self> {
        let servers = Mutex::new((0..servers).map(|_| Server::default()).collect());
        Arc::new(Self { servers, balanced, changed: Arc::default() })
    }

    /// Where the next attempt goes. At least one of the criteria's standings must be open at `now`.
    pub(crate) fn choose(self: &Arc<Self>, criteria: &Criteria<'_>, now: Instant) -> Choice {
        let mut servers = lock(&self.servers);
        let is_outage = outage(&servers).is_some();
        let (max_interval, max_wait) =
            if is_outage { criteria.outage_probes } else { (MAX_INTERVAL, MAX_INTERVAL) };
        let is_due = |index: usize, grace| {
            servers[index].next_probe(max_interval, max_wait).is_some_and(|due| due + grace <= now)
        };
        let is_healthy = |index: usize| servers[index].is_healthy(now);
        let is_open = |standing| {
            standing == Standing::Untried || matches!(standing, Standing::From(from) if from <= now)
        };

        let mut pool =
            Vec::from_iter((0..servers.len()).filter(|&index| is_open(criteria.standings[index])));
        let is_fresh = |&index: &usize| {
            criteria.standings[index] == Standing::Untried
                && (is_healthy(index) || is_due(index, Duration::ZERO))
        };
        if pool.iter().any(is_fresh) {
            pool.retain(is_fresh);
        }
        let mut healthy = Vec::from_iter(pool.iter().copied().filter(|&index| is_healthy(index)));
        let is_first_attempt =
            !criteria.standings.iter().any(|standing| matches!(standing, Standing::From(_)));
        // A call that a failed probe would cost its answer is used only if no other turns up.
        let is_wanted = |index| {
            is_due(index, MIN_INTERVAL)
                || (is_due(index, Duration::ZERO) && (criteria.can_fail_over)())
        };
        let probe = pool.iter().copied().find(|&index| match healthy.first() {
            None if is_outage => is_wanted(index),
            None => is_due(index, Duration::ZERO),
            Some(&first) => {
                is_first_attempt
                    && (self.balanced || criteria.overflows || index < first)
                    && is_wanted(index)
            }
        });
        if let Some(index) = probe {
            return Choice::Probe(Lease::new(self, &mut servers, index, true, now));
        }
        if healthy.is_empty() {
            let badness = |&index: &usize| {
                (
                    servers[index].outage().is_some(),
                    servers[index].cooldown_end(now),
                    servers[index].last_sent,
                )
            };
            return Choice::LeastBad(
                pool.into_iter().min_by_key(badness).expect("a standing is open"),
            );
        }
        if self.balanced && healthy.len() > 1 {
            fastrand::shuffle(&mut healthy);
            let fastest = fastest(&servers);
            let [first, second] = [0, 1].map(|n| servers[healthy[n]].load.cost(fastest, now));
            healthy.swap(0, usize::from(second < first));
        } else {
            healthy.sort_by_key(|&index| servers[index].load.is_degraded(now));
        }
        Choice::Healthy(healthy)
    }

    /// When a call can next make an attempt, if before `deadline`. A server that it has not tried is
    /// taken at once if that is healthy or due a probe, and otherwise no sooner than `backoff`.
    pub(crate) fn next_attempt(
        &self,
        standings: &[Standing],
        now: Instant,
        backoff: Instant,
        deadline: Option<Instant>,
    ) -> Option<Instant> {
        let servers = lock(&self.servers);
        let times = servers.iter().zip(standings).filter_map(|(server, &standing)| {
            let is_due =
                server.next_probe(MAX_INTERVAL, MAX_INTERVAL).is_some_and(|due| due <= now);
            let at = match standing {
                Standing::Closed => return None,
                Standing::From(from) => from,
                Standing::Untried if server.is_healthy(now) || is_due => return Some((false, now)),
                Standing::Untried => {
                    server.cooldown_end(now).map_or(backoff, |end| end.max(backoff))
                }
            };
            // Waiting for a server that is up is better than spending attempts on one that is down.
            Some((server.outage().is_some(), at))
        });
        times
            .filter(|&(_, at)| deadline.is_none_or(|deadline| at < deadline))
            .min()
            .map(|(_, at)| at)
    }

    pub(crate) fn lease(self: &Arc<Self>, index: usize, now: Instant) -> Lease {
        Lease::new(self, &mut lock(&self.servers), index, false, now)
    }

    /// A lease on a healthy server that the call has not tried, for a hedge.
    pub(crate) fn lease_spare(
        self: &Arc<Self>,
        standings: &[Standing],
        now: Instant,
    ) -> Option<Lease> {
        let mut servers = lock(&self.servers);
        let fastest = fastest(&servers);
        let cost =
            |index: usize| if self.balanced { servers[index].load.cost(fastest, now) } else { 0.0 };
        let spare = (0..servers.len()).filter(|&index| {
            standings[index] == Standing::Untried && servers[index].is_healthy(now)
        });
        let index = spare.min_by(|&a, &b| cost(a).total_cmp(&cost(b)))?;
        Some(Lease::new(self, &mut servers, index, false, now))
    }

    pub(crate) fn outage(&self) -> Option<Outage> {
        outage(&lock(&self.servers))
    }

    pub(crate) fn is_healthy(&self, index: usize, now: Instant) -> bool {
        lock(&self.servers)[index].is_healthy(now)
    }

    pub(crate) fn is_failing(&self, index: usize, now: Instant) -> bool {
        lock(&self.servers)[index].load.is_failing(now)
    }

    /// When a call that waits out an outage should look again, and what may wake it sooner.
    pub(crate) fn watch(
        &self,
        (max_interval, max_wait): (Duration, Duration),
        now: Instant,
    ) -> (Instant, OwnedNotified) {
        let servers = lock(&self.servers);
        let due = servers
            .iter()
            .map(|server| server.next_probe(max_interval, max_wait).unwrap_or(now))
            .min();
        // The jitter shares the probes out among the waiters.
        let jitter = (MIN_INTERVAL / 10).mul_f64(1.0 - fastrand::f64());
        (due.unwrap_or(now).max(now) + jitter, self.changed.clone().notified_owned())
    }

    /// One call has failed everywhere, so its hints may have been about that call alone.
    pub(crate) fn cancel_cooldowns(&self) {
        lock(&self.servers).iter_mut().for_each(Server::cancel_cooldown);
    }
}

#[cfg(test)]
mod tests;
