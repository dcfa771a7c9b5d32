//! The timer of a response body that has had to wait.
//!
//! A fast stream waits before every frame, and would feel even one read of the clock each time. So
//! the timer stays armed for the earliest time that it was given, and moves only once that has
//! passed. In a burst it is set one tick ahead and stands in for the clock: a silence that begins
//! then is counted from that tick.

use crate::core::error::ErrorKind;
use crate::core::time::{earlier, expiry};
use pin_project_lite::pin_project;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep_until};

const TICK: Duration = Duration::from_millis(1);
/// This many frames within a tick are a burst.
const BURST: u8 = 32;

pin_project! {
    #[derive(Default)]
    pub(super) struct Wait {
        #[pin]
        sleep: Option<Sleep>,
        // Whom `sleep` will wake, and whether it is set to a tick.
        waker: Option<Waker>,
        ticking: bool,
        // From the read that finds nothing until the next frame: when this wait is too long.
        until: Option<Instant>,
        // Frames since `counted_from`.
        frames: u8,
        counted_from: Option<Instant>,
    }
}

impl Wait {
    fn is_armed(&self) -> bool {
        self.sleep.as_ref().is_some_and(|sleep| !sleep.is_elapsed())
    }

    /// Ready with the limit that has run out.
    #[inline]
    pub(super) fn poll(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        deadline: Option<Instant>,
        idle_timeout: Duration,
    ) -> Poll<ErrorKind> {
        let armed =
            self.is_armed() && self.waker.as_ref().is_some_and(|waker| waker.will_wake(cx.waker()));
        if armed && (self.ticking || self.until.is_some() || idle_timeout == Duration::MAX) {
            return Poll::Pending;
        }
        let (mut this, now) = (self.project(), Instant::now());
        *this.until = this.until.or_else(|| earlier(deadline, expiry(now, idle_timeout)));
        let Some(until) = *this.until else { return Poll::Pending };

        if this.counted_from.is_none_or(|from| now > from + TICK) {
            (*this.counted_from, *this.frames) = (Some(now), 0);
        }
        *this.ticking = *this.frames >= BURST && now + TICK < until;
        if *this.ticking {
            *this.counted_from = None;
        } else if armed {
            return Poll::Pending;
        }
        this.sleep.set(Some(sleep_until(if *this.ticking { now + TICK } else { until })));
        *this.waker = Some(cx.waker().clone());
        // Out of budget, a timer returns without registering the waker.
        ready!(pin!(unconstrained(this.sleep.as_pin_mut().expect("set above"))).poll(cx));
        if *this.ticking {
            // The thread was held up for a whole tick.
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(match deadline == Some(until) {
            true => ErrorKind::DeadlineExceeded,
            false => ErrorKind::IdleTimeout,
        })
    }

    /// A frame has come. Says whether the timer vouches that the deadline has not passed. Now and
    /// then it does not, since no timer fires while its thread never rests.
    #[inline]
    pub(super) fn end(self: Pin<&mut Self>) -> bool {
        let armed = self.is_armed();
        let this = self.project();
        (*this.until, *this.frames) = (None, this.frames.wrapping_add(1));
        armed && !this.frames.is_multiple_of(BURST)
    }
}
