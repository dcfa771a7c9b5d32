use crate::core::{attempts::Attempts, error::Error};
use std::error::Error as StdError;
use std::fmt;

/// The result of an operation that succeeded under [`Preset::run`](crate::Preset::run).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ran<T> {
    /// What the operation returned.
    pub value: T,
    /// How many attempts it took, and how long.
    pub attempts: Attempts,
}

/// Why an operation under [`Preset::run`](crate::Preset::run) did not succeed.
#[derive(Debug)]
pub enum RunError<E> {
    /// The last attempt returned this error.
    Failed(E, Attempts),
    /// The last attempt timed out, or no attempt was made.
    Stopped(Error),
}

impl<E> RunError<E> {
    /// How many attempts were made, whether any may have run, and why they stopped.
    pub fn attempts(&self) -> Attempts {
        match self {
            Self::Failed(_, attempts) => *attempts,
            Self::Stopped(error) => error.attempts(),
        }
    }
}

impl<E> fmt::Display for RunError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "operation failed ({})", self.attempts())
    }
}

impl<E: StdError + 'static> StdError for RunError<E> {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(match self {
            Self::Failed(error, _) => error,
            Self::Stopped(error) => error,
        })
    }
}
