//! One attempt in flight at one server.

use super::server::{CallId, Fault, Server};
use super::{Health, fastest};
use crate::core::sync::lock;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

pub(crate) struct Lease {
    health: Arc<Health>,
    pub(crate) index: usize,
    pub(crate) is_probe: bool,
    began: Instant,
    pub(crate) sent: Instant,
}

/// What an attempt has shown about its server.
#[derive(Clone, Copy)]
pub(crate) enum Report {
    Success,
    /// An answer such as a 404, which shows that it is up but not how fast it works.
    Answer,
    /// The attempt was given up for a hedge that was faster.
    Overtaken,
    /// The caller's deadline came first.
    OutOfTime,
    Failure {
        fault: Fault,
        hint: Option<Duration>,
    },
}

impl Lease {
    pub(super) fn new(
        health: &Arc<Health>,
        servers: &mut [Server],
        index: usize,
        is_probe: bool,
        now: Instant,
    ) -> Self {
        let server = &mut servers[index];
        server.load.in_flight += 1;
        server.last_sent = Some(now);
        if is_probe {
            server.begin_probe(now);
        }
        Self { health: health.clone(), index, is_probe, began: now, sent: now }
    }

    /// Says whether the server is now ejected, if that has changed. `is_first` is false if this
    /// `call` has failed here before.
    pub(crate) fn report(
        &self,
        report: Report,
        call: CallId,
        is_first: bool,
        now: Instant,
    ) -> Option<bool> {
        let mut servers = lock(&self.health.servers);
        let (fastest, took) = (fastest(&servers), now - self.sent);
        let server = &mut servers[self.index];
        let was_ejected = server.ejection.is_some();
        let (fault, hint) = match report {
            Report::Success | Report::Answer => {
                server.load.record(
                    false,
                    matches!(report, Report::Success).then_some(took),
                    fastest,
                    now,
                );
                server.answered(self.sent);
                was_ejected.then(|| self.health.changed.notify_waiters());
                return was_ejected.then_some(false);
            }
            Report::Overtaken => {
                server.load.record(false, Some(took), fastest, now);
                return None;
            }
            // One caller's short deadline is no reason to keep the others away.
            Report::OutOfTime if server.load.latency > Some(took.as_secs_f64() / 4.0) => {
                return None;
            }
            Report::OutOfTime => (Fault::Failing, None),
            Report::Failure { fault, hint } => (fault, hint),
        };
        is_first.then(|| server.load.record(true, None, fastest, now));
        server.failed(fault, hint, call, self.sent, now);
        (!was_ejected && server.ejection.is_some()).then_some(true)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let server = &mut lock(&self.health.servers)[self.index];
        server.load.in_flight -= 1;
        if self.is_probe {
            server.end_probe(self.began, Instant::now());
            self.health.changed.notify_waiters();
        }
    }
}
