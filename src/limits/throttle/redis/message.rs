//! What a process asks of `exchange.lua`, and what it is told. Times are Unix seconds on the server's clock.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Serialize)]
pub(super) struct Question {
    /// Names this process.
    pub(super) process: String,
    /// Its calls in flight, and the seconds for which they count unless it asks again.
    pub(super) in_flight: usize,
    pub(super) lease: f64,
    pub(super) max_processes: usize,
    /// Whether to begin the records afresh, because they could not be read.
    pub(super) replace: bool,
    /// The lane's own record, and then one for each of some accounts.
    pub(super) records: Vec<Known>,
    /// What it has sent without asking.
    pub(super) sent: Vec<Entry>,
    /// What it would like to send. They are granted in order, up to the first that does not fit.
    pub(super) requests: Vec<Request>,
}

/// A record as a process last saw it.
#[derive(Default, Serialize)]
pub(super) struct Known {
    /// Nothing is granted if this has changed, because the ceilings are then for other counts.
    pub(super) created: String,
    pub(super) version: u64,
    /// Replaces the record's note, unless another process has done so since `version`.
    pub(super) note: Option<String>,
    /// Replaces the record's readings, if they are older.
    pub(super) readings: Option<String>,
    pub(super) read_at: f64,
    /// Seconds for which to keep the record.
    pub(super) keep: f64,
}

#[derive(Serialize)]
pub(super) struct Request {
    pub(super) max_in_flight: Option<usize>,
    pub(super) entries: Vec<Entry>,
}

/// An amount to add to a counter.
#[derive(Serialize)]
pub(super) struct Entry {
    pub(super) record: usize,
    pub(super) counter: String,
    pub(super) amount: f64,
    /// When it leaves the counter's log, if that has one.
    pub(super) expiry: Option<String>,
    /// The most that the counter's total may be beforehand.
    pub(super) ceiling: Option<f64>,
}

#[derive(Deserialize)]
pub(super) struct Reply {
    pub(super) now: f64,
    pub(super) granted: usize,
    /// How many processes have asked lately.
    pub(super) processes: usize,
    pub(super) records: Vec<Record>,
}

/// A record as it is stored, less its list of processes.
#[derive(Default, Deserialize)]
pub(super) struct Record {
    pub(super) created: String,
    /// Whether this exchange has created it.
    pub(super) is_new: bool,
    /// All that has been added to each counter.
    pub(super) totals: BTreeMap<String, f64>,
    /// For a configured limit: how much stops counting at each time.
    pub(super) logs: BTreeMap<String, BTreeMap<String, f64>>,
    /// For an account: what its latest refusal taught.
    pub(super) note: Option<String>,
    pub(super) version: u64,
    /// For an account: its announced limits, and when they were read.
    pub(super) readings: Option<String>,
    pub(super) read_at: f64,
}

impl Record {
    pub(super) fn total(&self, counter: &str) -> f64 {
        self.totals.get(counter).copied().unwrap_or(0.0)
    }
}
