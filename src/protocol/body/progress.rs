//! What the transport has done with one attempt's request body.

use crate::core::sync::lock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use tokio::time::Instant;

/// The largest frame that a transport is given. It takes the next one only when it has room, which
/// is how a long upload shows progress.
pub(super) const CHUNK: usize = 64 * 1024;

/// A handle that an attempt shares with its request body.
#[derive(Clone, Default)]
pub(crate) struct Progress(Arc<State>);

#[derive(Default)]
struct State {
    read: AtomicBool,
    advanced: Mutex<Option<Instant>>,
    /// The attempt of a retry layer further out, which this attempt is part of.
    outer: Option<Progress>,
}

impl Progress {
    pub(super) fn within(outer: Option<Self>) -> Self {
        Self(Arc::new(State { outer, ..State::default() }))
    }

    /// Whether the transport has taken any of the body.
    pub(crate) fn was_read(&self) -> bool {
        self.0.read.load(Ordering::Acquire)
    }

    /// When the upload last advanced, if it has more than one frame.
    pub(crate) fn advanced(&self) -> Option<Instant> {
        *lock(&self.0.advanced)
    }

    pub(super) fn note_read(&self) {
        self.0.read.store(true, Ordering::Release);
        self.0.outer.iter().for_each(Self::note_read);
    }

    pub(crate) fn advance(&self, to: Instant) {
        let mut advanced = lock(&self.0.advanced);
        *advanced = advanced.max(Some(to));
        self.0.outer.iter().for_each(|outer| outer.advance(to));
    }
}
