use crate::core::time::{FOREVER, earlier};
use pin_project_lite::pin_project;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::time::Instant;

tokio::task_local! {
    static CURRENT: Deadline;
}

/// The time by which a call must have finished.
///
/// Run several calls in a deadline's [`scope`](Self::scope) to limit them together, or put one in a
/// request's extensions. A budget also adds one to each request, for the layers beneath it. If a
/// call has several deadlines, the earliest applies.
///
/// See [Time limits](crate::guide::time_limits) for an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    pub(crate) head: Instant,
    /// Never before `head`. `None` if the deadline ends at the response head.
    pub(crate) body: Option<Instant>,
    /// As `body`, for a response that is not a stream. Never after `body`.
    pub(crate) plain_body: Option<Instant>,
}

impl Deadline {
    /// Creates a deadline at `instant`.
    pub fn at(instant: Instant) -> Self {
        let head = instant.min(Instant::now() + FOREVER);
        Self { head, body: Some(head), plain_body: Some(head) }
    }

    /// Creates a deadline that is `duration` from now.
    pub fn after(duration: Duration) -> Self {
        Self::at(Instant::now() + duration.min(FOREVER))
    }

    /// Returns the deadline of the enclosing [`scope`](Self::scope), if there is one.
    #[inline]
    pub fn current() -> Option<Self> {
        CURRENT.try_with(|deadline| *deadline).ok()
    }

    /// Returns the instant at which the deadline passes.
    pub fn instant(&self) -> Instant {
        self.head
    }

    /// Returns the time left, which is zero once the deadline has passed.
    pub fn remaining(&self) -> Duration {
        self.head.saturating_duration_since(Instant::now())
    }

    /// Returns a deadline that is `time` earlier, to leave that much time for later work or a
    /// fallback.
    #[must_use]
    pub fn reserve(self, time: Duration) -> Self {
        let time = time.min(self.remaining());
        let [body, plain_body] = [self.body, self.plain_body].map(|at| at.map(|at| at - time));
        Self { head: self.head - time, body, plain_body }
    }

    /// Runs `future` so that every call that it makes through these layers inherits this deadline.
    ///
    /// The deadline ends those calls, but does not cancel `future` itself. A nested scope can only
    /// shorten the deadline, and a spawned task does not inherit it.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_backstop::Deadline;
    /// # #[tokio::main] async fn main() {
    /// let deadline = Deadline::after(Duration::from_secs(3));
    /// deadline.scope(async { assert_eq!(Deadline::current(), Some(deadline)) }).await;
    /// # }
    /// ```
    pub fn scope<F: Future>(self, future: F) -> DeadlineScope<F> {
        DeadlineScope { deadline: self, future }
    }

    /// When the response body must be over.
    #[inline]
    pub(crate) fn of_body(&self, is_stream: impl FnOnce() -> bool) -> Option<Instant> {
        if self.body == self.plain_body || is_stream() { self.body } else { self.plain_body }
    }

    /// Runs `f` inside this deadline's scope.
    pub(crate) fn enter<T>(self, f: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self.tighten(Self::current()), f)
    }

    #[inline]
    pub(crate) fn tighten(self, other: Option<Self>) -> Self {
        other.map_or(self, |other| Self {
            head: self.head.min(other.head),
            body: earlier(self.body, other.body),
            plain_body: earlier(self.plain_body, other.plain_body),
        })
    }

    #[inline]
    pub(crate) fn earliest(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        a.map(|a| a.tighten(b)).or(b)
    }
}

pin_project! {
    /// The future returned by [`Deadline::scope`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct DeadlineScope<F> {
        deadline: Deadline,
        #[pin]
        future: F,
    }
}

impl<F: Future> Future for DeadlineScope<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        this.deadline.enter(|| this.future.poll(cx))
    }
}
