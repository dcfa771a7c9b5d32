//! What a group's health shows to its user.

use super::{Condition, Health, Server};
use crate::core::{attempts::Cause, sync::lock};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// How often the calls that are waiting out an outage are logged.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// How an endpoint stands for calls that use its own account.
#[derive(Default)]
pub(crate) struct Report {
    /// Its latest failure, if it is ejected.
    pub(crate) ejected_for: Option<Cause>,
    pub(crate) cooldown: Option<Duration>,
    pub(crate) in_flight: usize,
    pub(crate) latency: Option<f64>,
    /// The calls that are waiting out an outage of the whole group.
    pub(crate) waiting: usize,
}

/// Counts one call as waiting out an outage, until it is dropped.
pub(crate) struct Waiting(Arc<Health>);

impl Health {
    pub(crate) fn report(&self, endpoint: u64, account: u64, now: Instant) -> Report {
        let state = &mut *lock(&self.state);
        let of_account = state
            .account((0, endpoint), &|_| account)
            .map(|it| it.1.condition(Duration::ZERO, now));
        let Some(Server { breaker, load }) = state.servers.get(&endpoint) else {
            return Report::default();
        };
        let mut report = Report {
            in_flight: load.in_flight,
            latency: load.latency,
            waiting: state.waiting,
            ..Report::default()
        };
        for condition in of_account.into_iter().chain([breaker.condition(Duration::ZERO, now)]) {
            match condition {
                Condition::Healthy => {}
                Condition::Cooldown(end) => report.cooldown = report.cooldown.max(Some(end - now)),
                Condition::Ejected(ejection) => {
                    report.ejected_for = Some(ejection.latest.failure.cause)
                }
            }
        }
        report
    }
}

impl Waiting {
    pub(crate) fn new(health: &Arc<Health>) -> Self {
        lock(&health.state).waiting += 1;
        Self(health.clone())
    }

    /// How many calls are waiting, if it is time to log that.
    pub(crate) fn due_to_log(&self, now: Instant) -> Option<usize> {
        let mut state = lock(&self.0.state);
        if state.logged.is_some_and(|at| now < at + LOG_INTERVAL) {
            return None;
        }
        state.logged = Some(now);
        Some(state.waiting)
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        lock(&self.0.state).waiting -= 1;
    }
}
