use crate::core::time::{FOREVER, earlier};
use http::Extensions;
use pin_project_lite::pin_project;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::time::Instant;

tokio::task_local! {
    static CURRENT: Deadline;
}

/// The time by which a call must be over.
///
/// It travels as a request extension: a budget sets it for the layers beneath, and you can set it
/// on a request yourself. It also reaches every call made inside a [`scope`](Self::scope). Of two
/// deadlines the earlier holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline {
    pub(crate) head: Instant,
    /// Never before `head`. `None` if the deadline ends at the response head.
    pub(crate) body: Option<Instant>,
}

impl Deadline {
    /// The deadline at `instant`.
    pub fn at(instant: Instant) -> Self {
        let head = instant.min(Instant::now() + FOREVER);
        Self { head, body: Some(head) }
    }

    /// The deadline `duration` from now.
    pub fn after(duration: Duration) -> Self {
        Self::at(Instant::now() + duration.min(FOREVER))
    }

    /// The deadline of the [`scope`](Self::scope) that this code runs in.
    #[inline]
    pub fn current() -> Option<Self> {
        CURRENT.try_with(|deadline| *deadline).ok()
    }

    /// When the time is up.
    pub fn instant(&self) -> Instant {
        self.head
    }

    /// The time left, which is zero once the deadline has passed.
    pub fn remaining(&self) -> Duration {
        self.head.saturating_duration_since(Instant::now())
    }

    /// A deadline that is `time` earlier, to keep that much for a fallback.
    #[must_use]
    pub fn reserve(self, time: Duration) -> Self {
        let time = time.min(self.remaining());
        Self { head: self.head - time, body: self.body.map(|body| body - time) }
    }

    /// Runs `future` so that every call it makes through these layers inherits this deadline.
    ///
    /// A scope can shorten the one around it, never lengthen it. It does not cut off `future`
    /// itself, and a spawned task starts outside it.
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

    /// Runs `f` inside this deadline's scope.
    pub(crate) fn enter<T>(self, f: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self.tighten(Self::current()), f)
    }

    #[inline]
    pub(crate) fn tighten(self, other: Option<Self>) -> Self {
        other.map_or(self, |other| Self {
            head: self.head.min(other.head),
            body: earlier(self.body, other.body),
        })
    }

    #[inline]
    pub(crate) fn earliest(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        a.map(|a| a.tighten(b)).or(b)
    }

    /// The deadline that a request inherits, from its extensions and from the current scope.
    #[inline]
    pub(crate) fn inherited(extensions: &Extensions) -> Option<Self> {
        Self::earliest(extensions.get().copied(), Self::current())
    }

    /// Writes this into `extensions`, with no allocation where one is there already.
    #[inline]
    pub(crate) fn stamp(self, extensions: &mut Extensions) {
        match extensions.get_mut::<Self>() {
            Some(present) => *present = self.tighten(Some(*present)),
            None => drop(extensions.insert(self)),
        }
    }
}

pin_project! {
    /// The future of [`Deadline::scope`].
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
