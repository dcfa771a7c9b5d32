//! An admitted attempt, and what its outcome teaches the throttle.

use super::lane::Lane;
use super::pace::{Refusal, Turns};
use super::slots::Mark;
use crate::core::{sync::lock, time::FOREVER};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// Tells other processes of a refusal.
pub(crate) type Report = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Leave for one attempt. It occupies a slot until it is dropped.
pub(crate) struct Ticket {
    pub(super) lane: Arc<Lane>,
    pub(super) turn: Turns,
    pub(super) mark: Mark,
    pub(super) sent: Instant,
}

impl Ticket {
    pub(crate) fn accepted(&self, now: Instant) {
        lock(&self.lane.state).slots.accepted(
            self.mark,
            (now - self.sent).as_secs_f64(),
            self.lane.clock(now),
        );
    }

    pub(crate) fn refused(&self, hint: Option<Duration>, now: Instant) -> Option<Report> {
        let (lane, clock) = (&self.lane, self.lane.clock(now));
        let hint = hint.unwrap_or_default().min(FOREVER);
        let mut state = lock(&lane.state);
        let refusal = Refusal {
            turn: self.turn,
            hint: hint.as_secs_f64(),
            latency: (now - self.sent).as_secs_f64(),
            too_fast: !state.slots.refused(self.mark, hint.as_secs_f64(), clock),
        };
        state.pace.refused(refusal, clock);
        drop(state);
        lane.hold_for(hint, now);

        #[cfg(feature = "redis")]
        if let Some(shared) = &lane.shared {
            shared.refused(refusal);
            let lane = lane.clone();
            return Some(Box::pin(async move {
                if let Some(shared) = &lane.shared {
                    shared.flush().await;
                }
            }));
        }
        None
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        lock(&self.lane.state).slots.vacate();
        self.lane.slot_freed.notify_one();
    }
}
