//! One attempt's place in a lane: first in its queue, then in flight.

use super::account::{Dispatch, RefusalCause};
use super::announced::Reading;
use super::demand::{Demand, Patience};
use super::race::Race;
use super::{lane::Lane, task::POLL_GRACE};
use crate::core::{alarm, sync::lock};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker, ready};
use std::time::Duration;
use tokio::time::Instant;

/// The part of a ticket that its lane holds too.
pub(super) struct Entry {
    pub(super) demand: Demand,
    pub(super) patience: Patience,
    /// When it entered the queue, and its deadline, on the clock of the allowance.
    span: Option<(f64, f64)>,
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
    /// The throttle has been changed, so that it belongs in another lane.
    Displaced,
    /// It may be sent `at` that time. The `number` orders the calls in flight.
    Granted {
        at: Instant,
        number: u64,
        dispatch: Dispatch,
        stage: Stage,
    },
    /// It cannot wait for its turn, which is about this far off.
    TurnedAway(Duration),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Unsent,
    Sent,
    Accepted,
}

/// Sweeps after which a call that is not polled no longer counts as in flight.
const MAX_UNPOLLED: u8 = 2;

impl Entry {
    pub(super) fn new(
        demand: Demand,
        patience: Patience,
        span: Option<(f64, f64)>,
        race: Option<Arc<Race>>,
    ) -> Arc<Self> {
        Arc::new(Self {
            demand,
            patience,
            span,
            race,
            status: Mutex::new((Status::Waiting, Waker::noop().clone())),
            unpolled: AtomicU8::new(0),
        })
    }

    /// The latest that it can be sent with time left to finish, if calls take `latency`. This one may be
    /// quicker than most, so it can spend at least half of its time waiting.
    pub(super) fn cutoff(&self, latency: f64) -> f64 {
        self.span.map_or(f64::MAX, |(entered, end)| end - latency.min((end - entered) / 2.0))
    }

    /// The latest that it waits for on the server's word.
    pub(super) fn latest(&self, latency: f64, now: f64) -> f64 {
        self.cutoff(latency).min(now + self.patience.max_hint.as_secs_f64())
    }

    pub(super) fn status(&self) -> Status {
        lock(&self.status).0
    }

    pub(super) fn reach(&self, next: Stage) {
        if let Status::Granted { stage, .. } = &mut lock(&self.status).0 {
            *stage = next;
        }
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
    /// It cannot wait for its turn, which is about this far off.
    TurnedAway(Duration),
    /// It must queue again, as when its turn went by while nobody polled it.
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
    pub(crate) fn poll_admit(&self, cx: &mut Context<'_>, now: Instant) -> Poll<Admission> {
        match self.note_poll(cx) {
            Status::Arrived | Status::Waiting => {
                self.lane.keep_running();
                ready!(self.lane.cutoff(&self.entry).map_or(Poll::Pending, alarm::poll_until));
                self.lane.give_up(&self.entry);
                self.poll_admit(cx, now)
            }
            Status::Displaced => Poll::Ready(Admission::Missed),
            Status::TurnedAway(wait) => Poll::Ready(Admission::TurnedAway(wait)),
            Status::Granted { at, .. } if now > at + POLL_GRACE => Poll::Ready(Admission::Missed),
            // The task may have granted it since the caller read the clock.
            Status::Granted { at, .. } if at <= now || at <= Instant::now() => {
                Poll::Ready(Admission::Granted)
            }
            Status::Granted { at, .. } => alarm::poll_until(at).map(|()| Admission::Granted),
        }
    }

    /// Says whether the attempt may still be sent `now`, when the inner service is ready for it.
    pub(crate) fn confirm(&self, now: Instant) -> bool {
        self.lane.confirm(&self.entry, now)
    }

    /// Whether a limit of its lane has left it waiting. The caller is woken when so.
    pub(crate) fn found_no_room(&self) -> bool {
        matches!(self.entry.status(), Status::Waiting)
    }

    pub(crate) fn accepted(&self, readings: Vec<Reading>, now: Instant) {
        self.lane.answered(&self.entry, readings, None, now);
    }

    pub(crate) fn rate_limited(
        &self,
        readings: Vec<Reading>,
        hint: Option<Duration>,
        now: Instant,
    ) -> Option<RefusalCause> {
        self.lane.answered(&self.entry, readings, Some(hint), now)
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
