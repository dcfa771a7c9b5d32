//! What the end of an attempt shows, and whom it is about.

use super::{Caller, Report, targets::Targets};
use crate::core::failure::{Failure, Reach};
use crate::core::{attempts::Cause, error::ErrorKind};
use crate::limits::health::{Evidence, Fault, History, Lesson};
use crate::limits::{permit::Permit, throttle::RefusalCause};
use crate::providers;
use std::time::Duration;
use tokio::time::Instant;

/// Whether a failure is about the credentials that were sent, and not about the server.
pub(super) fn is_about_account(failure: &Failure) -> bool {
    let is_answer = !matches!(failure.cause, Cause::Error(_));
    let is_turned_away = failure.rate_limited || failure.reach == Reach::Refused;
    is_answer
        && !failure.is_unavailable()
        && (failure.bars_access() || (failure.transient && is_turned_away))
}

/// What the failure of an attempt that was `sent` then shows about its endpoint's health, if anything.
fn of_failure(
    targets: &Targets,
    failure: Failure,
    sent: Instant,
    now: Instant,
) -> Option<Evidence> {
    let is_timeout = matches!(
        failure.cause,
        Cause::Error(ErrorKind::AttemptTimeout | ErrorKind::DeadlineExceeded)
    );
    let patience = if is_timeout { now - sent } else { Duration::MAX };
    let fault = Fault { failure, sent, at: now, patience, is_in_body: false };
    if is_about_account(&failure) {
        // A rate limit is the throttle's business, and of no use where there is nowhere else to go.
        let is_kept = targets.list.is_some() && !(failure.transient && targets.demand.is_some());
        return Some(Evidence::Account(is_kept.then_some(fault)));
    }
    match failure.cause {
        Cause::Error(ErrorKind::Connect) => Some(Evidence::Server(fault)),
        // It failed on our side, as when the request is invalid or load is shed.
        Cause::Error(_) if !failure.transient || failure.reach == Reach::NeverSent => None,
        _ if failure.transient => Some(Evidence::Server(fault)),
        // Replicas get the same requests, so one that gives more such answers than the others is at fault.
        _ => Some(Evidence::Answer { sent, is_suspect: targets.is_balanced() }),
    }
}

/// Tells the endpoint's health how the attempt that holds `permit` ended.
pub(super) fn tell_health(
    targets: &Targets,
    permit: &Permit,
    caller: &Caller<'_>,
    report: &Report<'_>,
    history: History,
) -> Lesson {
    let Permit { in_flight: Some(ref in_flight), sent, .. } = *permit else {
        return Lesson::default();
    };
    if let Some(health) =
        targets.health.as_ref().filter(|_| targets.guards_key && permit.endpoint == targets.home)
        && report.failure.is_none_or(|failure| failure.denies_credentials())
    {
        health.set_accepts(
            targets.ids()[targets.home],
            targets.credentials(&caller.request.head),
            report.failure.is_none(),
        );
    }
    let evidence = match report.failure {
        Some(failure) => of_failure(targets, failure, sent, caller.now),
        None => Some(Evidence::Success { sent, is_whole: report.is_whole }),
    };
    let Some(evidence) = evidence else { return Lesson::default() };
    in_flight.report(
        evidence,
        history,
        &|index| targets.account(index, &caller.request.head),
        caller.now,
    )
}

/// Tells the throttle, and gives its explanation if the attempt was rate limited.
pub(super) fn tell_throttle(
    permit: &Permit,
    caller: &Caller<'_>,
    report: &Report<'_>,
) -> Option<RefusalCause> {
    let ticket = permit.ticket.as_ref()?;
    let readings = report.headers.map_or(Vec::new(), providers::readings);
    match report.failure.filter(|failure| failure.transient) {
        // A failed probe shows an outage, and nothing about a rate limit.
        Some(failure) if permit.is_probe() && failure.is_unavailable() => None,
        Some(failure) if failure.rate_limited => {
            ticket.rate_limited(readings, failure.hint, caller.now)
        }
        _ => {
            ticket.accepted(readings, caller.now);
            None
        }
    }
}
