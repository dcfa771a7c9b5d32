//! One attempt's place in a lane: first in its queue, then in flight.

use super::account::{Dispatch, RefusalCause};
use super::announced::Reading;
use super::demand::Demand;
use super::lane::{Lane, POLL_GRACE};
use super::race::Race;
use crate::core::{alarm, sync::lock};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;
use tokio::time::Instant;

/// The part of a ticket that its lane holds too.
pub(super) struct Entry {
    pub(super) demand: Demand,
    pub(super) deadline: Option<Instant>,
    pub(super) race: Option<Arc<Race>>,
    pub(super) status: Mutex<(Status, Waker)>,
    /// Zero while its future is waiting for something. Otherwise one more than the sweeps for which
    /// the future could have been polled and was not.
    unpolled: AtomicU8,
}

#[derive(Clone, Copy)]
pub(super) enum Status {
    /// It could go to another lane, but this one has yet to find that it has no room.
    Arrived,
    Waiting,
    /// It may be sent `at` that time. The `number` orders the calls in flight.
    Granted {
        at: Instant,
        number: u64,
        dispatch: Dispatch,
    },
    /// It cannot be admitted before its deadline.
    TooLate,
}

/// Sweeps after which a call that is not polled no longer counts as in flight.
const MAX_UNPOLLED: u8 = 2;

impl Entry {
    pub(super) fn new(
        demand: Demand,
        deadline: Option<Instant>,
        race: Option<Arc<Race>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            demand,
            deadline,
            race,
            status: Mutex::new((Status::Waiting, Waker::noop().clone())),
            unpolled: AtomicU8::new(0),
        })
    }

    pub(super) fn set(self: &Arc<Self>, status: Status) {
        lock(&self.status).0 = status;
        self.wake_by_ref();
    }

    /// Counts a sweep, and says whether the call is still being polled.
    pub(super) fn survives_sweep(&self) -> bool {
        let next = |unpolled| (1..=MAX_UNPOLLED).contains(&unpolled).then_some(unpolled + 1);
        self.unpolled
            .fetch_update(Relaxed, Relaxed, next)
            .is_ok_and(|unpolled| unpolled < MAX_UNPOLLED)
            || self.unpolled.load(Relaxed) == 0
    }
}

impl Wake for Entry {
    fn wake(self: Arc<Self>) {
        self.unpolled.fetch_max(1, Relaxed);
        let waker = lock(&self.status).1.clone();
        waker.wake();
    }
}

/// How the wait for a ticket ends.
pub(crate) enum Admission {
    Granted,
    /// It cannot be admitted before its deadline.
    TooLate,
    /// Its turn went by while nobody polled it, so it must queue again.
    Missed,
}

/// Allows one attempt, once it has been granted. Dropping it gives its place up.
pub(crate) struct Ticket {
    pub(super) lane: Arc<Lane>,
    pub(super) entry: Arc<Entry>,
}

impl Ticket {
    /// Notes that the caller is polling, and whom to wake.
    fn note_poll(&self, cx: &Context<'_>) -> Status {
        let status = {
            let (status, waker) = &mut *lock(&self.entry.status);
            waker.clone_from(cx.waker());
            *status
        };
        if let (true, Status::Granted { number, .. }) =
            (self.entry.unpolled.swap(0, Relaxed) > MAX_UNPOLLED, status)
        {
            self.lane.count_again(number, &self.entry);
        }
        status
    }

    /// Call it inside `Alarm::poll_within`.
    pub(crate) fn poll_admit(&self, cx: &mut Context<'_>) -> Poll<Admission> {
        match self.note_poll(cx) {
            Status::Arrived | Status::Waiting => {
                self.lane.keep_running();
                Poll::Pending
            }
            Status::TooLate => Poll::Ready(Admission::TooLate),
            Status::Granted { at, .. } => {
                let now = Instant::now();
                if now < at {
                    ready!(alarm::poll_until(at));
                }
                Poll::Ready(if now <= at + POLL_GRACE {
                    Admission::Granted
                } else {
                    Admission::Missed
                })
            }
        }
    }

    /// Whether a limit of its lane has left it waiting. The caller is woken when so.
    pub(crate) fn found_no_room(&self) -> bool {
        matches!(lock(&self.entry.status).0, Status::Waiting)
    }

    pub(crate) fn accepted(&self, readings: Vec<Reading>) {
        self.lane.answered(&self.entry, self.entry.demand, readings, None);
    }

    /// Reports that the attempt was rate limited, which its call has now been `times` in all.
    pub(crate) fn rate_limited(
        &self,
        times: u32,
        readings: Vec<Reading>,
        hint: Option<Duration>,
    ) -> Option<RefusalCause> {
        let demand = Demand { refusals: times, ..self.entry.demand };
        self.lane.answered(&self.entry, demand, readings, Some(hint))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.lane.leave(&self.entry);
    }
}

/// Polls an attempt or its response body. One that is ready and goes unpolled stops counting as in
/// flight, so that a paused future cannot hold up the others.
#[inline]
pub(crate) fn watched<T>(
    ticket: Option<&Ticket>,
    cx: &mut Context<'_>,
    poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
) -> Poll<T> {
    let Some(ticket) = ticket else { return poll(cx) };
    ticket.note_poll(cx);
    let poll = poll(&mut Context::from_waker(&ticket.entry.clone().into()));
    ticket.entry.unpolled.fetch_max(poll.is_ready().into(), Relaxed);
    poll
}
