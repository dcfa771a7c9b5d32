//! One timer for a whole stack of layers, and the one place where a deadline is enforced.
//!
//! Arming a tokio timer takes a lock that every thread of the runtime shares, and is the largest
//! cost of a successful call. So an [`Alarm`] acts as *host* while it polls a future: an alarm that
//! is polled inside with the same waker leaves its time with the host, which arms one timer for the
//! earliest. The host's own deadline never depends on a guest, and a guest that is polled anywhere
//! else (another task, a `FuturesUnordered`) has another waker and arms its own.

use super::time::earlier;
use pin_project_lite::pin_project;
use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, RawWakerVTable, ready};
use tokio::task::coop;
use tokio::time::{Instant, Sleep, sleep_until};

thread_local! {
    static HOST: Cell<Option<Host>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
struct Host {
    waker: WakerId,
    /// A time that is known to have passed. It spares the guests a read of the clock.
    passed: Option<Instant>,
    wake_at: Option<Instant>,
}

/// Compared, never dereferenced.
type WakerId = (*const (), *const RawWakerVTable);

#[inline]
fn waker_id(cx: &Context<'_>) -> WakerId {
    (cx.waker().data(), cx.waker().vtable())
}

/// Puts the outer host back, also when the inner future panics.
struct Restore(Option<Host>);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        HOST.set(self.0);
    }
}

pin_project! {
    /// A timer that is armed only when it has to be.
    #[derive(Debug, Default)]
    pub(crate) struct Alarm {
        #[pin]
        sleep: Option<Sleep>,
        // Kept between polls. A guest may ask again about a time that has passed, and arming the
        // timer for it would wake the task at once, every time.
        passed: Option<Instant>,
    }
}

/// Ready once `at` has passed. Only for code that [`Alarm::poll_within`] calls, with its context.
#[inline]
pub(crate) fn poll_until(at: Instant) -> Poll<()> {
    let host = HOST.get().expect("inside `poll_within`");
    if host.passed >= Some(at) {
        return Poll::Ready(());
    }
    HOST.set(Some(Host { wake_at: earlier(host.wake_at, Some(at)), ..host }));
    Poll::Pending
}

/// Runs `future`, or gives `None` once `deadline` has passed.
pub(crate) async fn within<F: Future>(deadline: Option<Instant>, future: F) -> Option<F::Output> {
    let (mut alarm, mut future) = (pin!(Alarm::default()), pin!(future));
    poll_fn(|cx| alarm.as_mut().poll_within(cx, deadline, |cx| future.as_mut().poll(cx))).await
}

impl Alarm {
    /// Ready once `at` has passed.
    #[inline]
    pub(crate) fn poll_until(self: Pin<&mut Self>, cx: &mut Context<'_>, at: Instant) -> Poll<()> {
        match HOST.get() {
            Some(host) if host.waker == waker_id(cx) => poll_until(at),
            _ => self.poll_own_timer(cx, at),
        }
    }

    #[inline]
    fn poll_own_timer(self: Pin<&mut Self>, cx: &mut Context<'_>, at: Instant) -> Poll<()> {
        let mut timer = self.project().sleep;
        if timer.is_none() {
            timer.set(Some(sleep_until(at)));
        }
        let mut sleep = timer.as_pin_mut().expect("set above");
        // A time that keeps moving later, as an idle timeout does, is set only once the timer fires.
        if at < sleep.deadline() || (at > sleep.deadline() && sleep.is_elapsed()) {
            sleep.as_mut().reset(at);
        }
        let early = sleep.deadline() < at;
        match sleep.poll(cx) {
            // An inner future that always uses up the task's budget would starve the timer.
            Poll::Pending if !coop::has_budget_remaining() && Instant::now() >= at => {
                Poll::Ready(())
            }
            Poll::Ready(()) if early => {
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            poll => poll,
        }
    }

    /// Polls `inner` as the host of its alarms. Gives `None` once `deadline` has passed.
    ///
    /// `inner` is always polled once more after that, so it can report the timeout itself.
    #[inline]
    pub(crate) fn poll_within<T>(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        deadline: Option<Instant>,
        mut inner: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Option<T>> {
        loop {
            let passed = self.passed;
            let outer = Restore(HOST.replace(Some(Host {
                waker: waker_id(cx),
                passed,
                wake_at: deadline,
            })));
            if let Poll::Ready(output) = inner(cx) {
                return Poll::Ready(Some(output));
            }
            let wake_at = HOST.get().and_then(|host| host.wake_at);
            drop(outer);

            if deadline.is_some() && passed >= deadline {
                return Poll::Ready(None);
            }
            let Some(wake_at) = wake_at else { return Poll::Pending };
            ready!(self.as_mut().poll_until(cx, wake_at));
            *self.as_mut().project().passed = Some(wake_at.max(Instant::now()));
        }
    }
}
