//! When a ready client replaces its pool of connections, so that it asks DNS again.
//!
//! A busy connection is otherwise kept for good, even after its name has moved to another server.

use crate::limits::table::Table;
use http::{StatusCode, Uri};
use std::time::Duration;
use tokio::time::Instant;

/// The longest that a pool is used. Each one's life is up to a fifth shorter, at random.
const MAX_LIFE: Duration = Duration::from_secs(300);
/// The server errors in a row from one origin after which its connection is left.
const MAX_FAILURES: u32 = 5;
/// The least time between renewals for failures. It doubles while they go on, since other origins pay too.
const MIN_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Renewal {
    expires: Instant,
    /// Only for origins whose latest response was a server error.
    failing: Table<Failing>,
}

struct Failing {
    count: u32,
    since: Instant,
    not_before: Instant,
}

fn expiry(now: Instant) -> Instant {
    now + MAX_LIFE.mul_f64(1.0 - fastrand::f64() / 5.0)
}

impl Renewal {
    pub(super) fn new() -> Self {
        Self { expires: expiry(Instant::now()), failing: Table::default() }
    }

    /// Counts a response, and says whether the caller is to replace the pool.
    pub(super) fn is_due_after(&mut self, uri: &Uri, status: StatusCode, now: Instant) -> bool {
        let is_due = self.keeps_failing(uri, status, now) || now >= self.expires;
        if is_due {
            self.expires = expiry(now);
        }
        is_due
    }

    fn keeps_failing(&mut self, uri: &Uri, status: StatusCode, now: Instant) -> bool {
        if !status.is_server_error() && self.failing.is_empty() {
            return false;
        }
        let id = self.failing.id(uri.authority());
        if !status.is_server_error() {
            self.failing.remove(id);
            return false;
        }
        let failing = self.failing.entry(id, || Failing {
            count: 0,
            since: now,
            not_before: now + MIN_INTERVAL,
        });
        failing.count = failing.count.saturating_add(1);
        if failing.count < MAX_FAILURES || now < failing.not_before {
            return false;
        }
        (failing.count, failing.not_before) =
            (0, now + (now - failing.since).clamp(MIN_INTERVAL, MAX_LIFE / 10));
        true
    }
}
