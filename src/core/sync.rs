//! Locking that never panics.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning: one call's panic must not fail the others, and everything kept under these
/// locks is valid between any two statements.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
