//! The task that hands out a lane's tickets while anyone is waiting, so that no caller depends on
//! another's future being polled.
//!
//! Each runtime that has a waiter runs one, because another runtime may stop being driven at any time.

use super::lane::Lane;
use crate::core::{alarm, sync::lock};
use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;
use tokio::runtime::{Handle, Id};
use tokio::time::Instant;

/// How long a caller that is not being polled keeps its ticket.
pub(super) const POLL_GRACE: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

struct Task {
    lane: Arc<Lane>,
    /// Its runtime, until it has ended by itself.
    runtime: Option<Id>,
}

impl Lane {
    /// Starts the lane's task on this runtime, unless it is running.
    pub(super) fn keep_running(self: &Arc<Self>) {
        let (runtime, mut state) = (Handle::current(), lock(&self.state));
        if !state.tasks.contains(&runtime.id()) {
            state.tasks.push(runtime.id());
            drop(state);
            runtime.spawn(Task { lane: self.clone(), runtime: Some(runtime.id()) }.run());
        }
    }
}

impl Task {
    async fn run(mut self) {
        let lane = self.lane.clone();
        loop {
            let changed = lane.changed.notified();
            // Those that arrive while Redis is being asked are not in this plan.
            let arrivals = lock(&lane.state).arrivals.len();
            #[cfg(feature = "redis")]
            let exchange_at = match &lane.shared {
                Some(shared) => shared.exchange(&lane).await,
                None => None,
            };
            #[cfg(not(feature = "redis"))]
            let exchange_at = None;
            let Some(next) = self.step(arrivals, exchange_at) else { return };
            alarm::within(Some(next), changed).await;
        }
    }

    /// Grants what is due. Gives the time to look again, unless there is nothing more to do.
    fn step(&mut self, arrivals: usize, exchange_at: Option<Instant>) -> Option<Instant> {
        let (mut state, now) = (lock(&self.lane.state), Instant::now());
        let sweeps = now >= state.swept + SWEEP_INTERVAL;
        if sweeps {
            state.swept = now;
            state.calls.in_flight.retain(|_, entry| entry.survives_sweep());
        }
        let time = state.time(now);
        let next = state.grant_alone(time);
        // An exchange that is due at once has yet to find whether there is room.
        if exchange_at.is_none_or(|at| at > now) {
            state.leave_waiting(arrivals);
        }
        let is_done = state.calls.queue.is_empty() && exchange_at.is_none() && !self.has_news();
        if is_done {
            let runtime = self.runtime.take();
            state.arrivals.clear();
            state.tasks.retain(|&task| Some(task) != runtime);
        }
        let next = state.instant(next).min(state.swept + SWEEP_INTERVAL);
        drop(state);
        if sweeps || is_done {
            self.lane.record_gauges();
        }
        (!is_done).then(|| exchange_at.map_or(next, |at| at.min(next)))
    }

    fn has_news(&self) -> bool {
        #[cfg(feature = "redis")]
        return self.lane.shared.as_ref().is_some_and(super::redis::Shared::has_news);
        #[cfg(not(feature = "redis"))]
        false
    }
}

/// If its runtime shuts down first, a future that has moved to another starts a task there.
impl Drop for Task {
    fn drop(&mut self) {
        let Some(runtime) = self.runtime else { return };
        let mut state = lock(&self.lane.state);
        state.tasks.retain(|&task| task != runtime);
        state.calls.queue.entries().for_each(Wake::wake_by_ref);
    }
}
