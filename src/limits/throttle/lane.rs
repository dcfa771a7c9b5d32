//! One key's queue. It waits; `pace` and `slots` decide for how long.

use super::pace::{Pace, Turns, Wait};
use super::slots::Slots;
use super::ticket::Ticket;
use crate::core::sync::lock;
use crate::core::time::{FOREVER, seconds};
use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

/// Gives a ticket, or `None` as soon as it is clear that the deadline will come first.
pub(crate) type Admission = Pin<Box<dyn Future<Output = Option<Box<Ticket>>> + Send>>;

/// The longest that the head of the queue sleeps on one reading of a pace that may change.
const RECHECK: Duration = Duration::from_millis(250);

/// What each lane of a throttle starts from.
#[derive(Clone, Default)]
pub(super) struct Start {
    pub(super) rate: Option<f64>,
    pub(super) concurrency: Option<usize>,
    #[cfg(feature = "redis")]
    pub(super) store: Option<Arc<super::redis::Store>>,
}

pub(super) struct Lane {
    /// Its holder is the head of the queue, and tokio's mutex is fair. Turns that a cancelled head
    /// has drawn stay here for the next.
    queue: tokio::sync::Mutex<Turns>,
    waiting: AtomicUsize,
    pub(super) slot_freed: Notify,
    /// Until when everyone is held back.
    hold: watch::Sender<Instant>,
    pub(super) state: Mutex<State>,
    /// The zero of the local pace's clock.
    epoch: Instant,
    start_rate: Option<f64>,
    #[cfg(feature = "redis")]
    pub(super) shared: Option<super::redis::SharedPace>,
}

pub(super) struct State {
    pub(super) pace: Pace,
    pub(super) slots: Slots,
    /// Seconds between admissions at best, by the latest reading of the pace.
    interval: f64,
}

impl Lane {
    #[cfg_attr(not(feature = "redis"), expect(unused_variables))]
    pub(super) fn new(start: &Start, key: &str) -> Self {
        let epoch = Instant::now();
        let pace = Pace::new(start.rate, 0.0);
        Self {
            queue: tokio::sync::Mutex::default(),
            waiting: AtomicUsize::new(0),
            slot_freed: Notify::new(),
            hold: watch::Sender::new(epoch),
            state: Mutex::new(State {
                interval: pace.interval(),
                pace,
                slots: Slots::new(start.concurrency),
            }),
            epoch,
            start_rate: start.rate,
            #[cfg(feature = "redis")]
            shared: start.store.as_ref().map(|store| store.pace(key, start.rate)),
        }
    }

    pub(super) async fn admit(self: Arc<Self>, deadline: Option<Instant>) -> Option<Box<Ticket>> {
        let ahead = self.waiting.fetch_add(1, Relaxed);
        let _place = Place(&self.waiting);
        if deadline.is_some_and(|deadline| self.earliest_turn(ahead) >= deadline) {
            return None;
        }

        let mut held_too_long = pin!(async {
            let Some(deadline) = deadline else { return pending().await };
            drop(self.hold.subscribe().wait_for(|&hold| hold >= deadline).await);
        });
        let mut turn = pin!(self.wait_for_turn(deadline));
        poll_fn(|cx| match turn.as_mut().poll(cx) {
            Poll::Pending => held_too_long.as_mut().poll(cx).map(|()| None),
            ticket => ticket,
        })
        .await
    }

    fn earliest_turn(&self, ahead: usize) -> Instant {
        let queue_time = seconds(ahead as f64 * lock(&self.state).interval).min(FOREVER);
        Instant::now().max(*self.hold.borrow()) + queue_time
    }

    async fn wait_for_turn(self: &Arc<Self>, deadline: Option<Instant>) -> Option<Box<Ticket>> {
        let mut turns = self.queue.lock().await;
        loop {
            while !lock(&self.state).slots.has_room() {
                self.slot_freed.notified().await;
            }
            let (wait, now) = self.read_pace(&mut turns).await;
            self.hold_for(seconds(wait.hold), now);
            let remaining = {
                let mut state = lock(&self.state);
                state.interval = wait.interval;
                // This process also keeps to a hold that it could not share.
                let remaining = seconds(wait.total.max(state.slots.test_delay(self.clock(now))))
                    .max(*self.hold.borrow() - now);
                if remaining.is_zero() && state.slots.has_room() {
                    let (turn, mark) = (turns.take(), state.slots.occupy(self.clock(now)));
                    return Some(Box::new(Ticket { lane: self.clone(), turn, mark, sent: now }));
                }
                remaining.min(FOREVER)
            };
            if wait.interval > 0.0 && deadline.is_some_and(|deadline| now + remaining >= deadline) {
                return None;
            }
            let held = *self.hold.borrow() - now;
            sleep(remaining.min(RECHECK.max(held))).await;
        }
    }

    async fn read_pace(&self, turns: &mut Turns) -> (Wait, Instant) {
        #[cfg(feature = "redis")]
        if let Some(shared) = &self.shared {
            if let Some(wait) = shared.wait(turns, self.waiting.load(Relaxed)).await {
                return (wait, Instant::now());
            }
            if let Some(rate) = shared.take_own_rate() {
                lock(&self.state).pace = Pace::new(Some(rate), self.clock(Instant::now()));
            }
        }
        let now = Instant::now();
        let (pace, clock) = (&mut lock(&self.state).pace, self.clock(now));
        if !pace.is_current(clock) {
            *pace = Pace::new(self.start_rate, clock);
        }
        (pace.wait(turns, 1, clock), now)
    }

    pub(super) fn clock(&self, now: Instant) -> f64 {
        (now - self.epoch).as_secs_f64()
    }

    pub(super) fn hold_for(&self, time: Duration, now: Instant) {
        let until = now + time.min(FOREVER);
        if !time.is_zero() && until > *self.hold.borrow() {
            self.hold.send_modify(|hold| *hold = until.max(*hold));
        }
    }
}

/// Counts a caller as waiting until it is admitted, gives up or is dropped.
struct Place<'a>(&'a AtomicUsize);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
