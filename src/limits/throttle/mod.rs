//! Paces attempts to what a server accepts.

mod cycle;
mod lane;
mod noise;
mod pace;
#[cfg(feature = "redis")]
mod redis;
mod slots;
mod ticket;

pub(crate) use lane::Admission;
pub(crate) use ticket::{Report, Ticket};

use crate::core::sync::lock;
use crate::limits::table::Table;
use lane::{Lane, Start};
use std::fmt;
use std::sync::{Arc, Mutex};
use tokio::time::Instant;

/// Learns a server's limit from its refusals, and admits callers in order at a pace that it accepts.
///
/// It is a handle: clones share what it has learnt, so give one to every policy that draws on the
/// same limit. Each setter gives a new throttle, so configure it before you clone it.
///
#[doc = include_str!("../../../docs/many-callers.md")]
#[derive(Clone, Default)]
#[must_use]
pub struct Throttle {
    start: Start,
    lanes: Arc<Mutex<Table<Arc<Lane>>>>,
}

impl Throttle {
    /// A throttle that knows nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts from a known rate, in requests a second. It still follows the server from there.
    ///
    /// # Panics
    /// If `per_second` is not a positive number.
    #[track_caller]
    pub fn rate(self, per_second: f64) -> Self {
        assert!(per_second > 0.0, "rate must be over 0, not {per_second}");
        Self::starting(Start { rate: Some(per_second), ..self.start })
    }

    /// Starts from a known number of requests in flight. It still follows the server from there.
    ///
    /// # Panics
    /// If `requests` is 0.
    #[track_caller]
    pub fn concurrency(self, requests: usize) -> Self {
        assert!(requests > 0, "concurrency must be at least 1");
        Self::starting(Start { concurrency: Some(requests), ..self.start })
    }

    /// Shares the pace and the hold with every process that uses this `name` on this Redis or
    /// Valkey server. While that server is slow or down, each process paces itself.
    #[cfg(feature = "redis")]
    pub fn redis(self, client: ::redis::Client, name: &str) -> Self {
        let store = Some(Arc::new(redis::Store::new(client, name)));
        Self::starting(Start { store, ..self.start })
    }

    fn starting(start: Start) -> Self {
        Self { start, lanes: Arc::default() }
    }

    pub(crate) fn admit(&self, key: &str, deadline: Option<Instant>) -> Admission {
        let mut lanes = lock(&self.lanes);
        let id = lanes.id(key);
        let lane = lanes.entry(id, || Arc::new(Lane::new(&self.start, key))).clone();
        Box::pin(lane.admit(deadline))
    }
}

impl fmt::Debug for Throttle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Throttle")
            .field("rate", &self.start.rate)
            .field("concurrency", &self.start.concurrency)
            .finish_non_exhaustive()
    }
}
