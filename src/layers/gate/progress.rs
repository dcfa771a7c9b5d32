//! What one call has used up, and how it stands with each endpoint. No other call sees any of this.

use super::choice::{Candidate, DEGRADED, Standing};
use super::{Caller, outage, targets::Targets};
use crate::core::attempts::StopReason;
use crate::core::failure::{Failure, Reach};
use crate::core::schedule::{Rules, Schedule, Terms};
use crate::layers::request::Original;
use crate::limits::health::{History, Lesson, Status};
use std::time::Duration;
use tokio::time::Instant;

/// A call that has failed this often while others succeeded is taken to fail by itself.
const FAILS_ALONE_AFTER: u32 = 3;
/// Such a call makes no retry this long after it began, unless the user has set its attempts.
const FAILS_ALONE_FOR: Duration = Duration::from_secs(120);

pub(super) struct Progress {
    pub(super) schedule: Schedule,
    /// The schedule before the latest attempt was admitted.
    before: Schedule,
    standings: Vec<Standing>,
    /// Whether it may go only to the endpoint of its latest attempt.
    is_pinned: bool,
    /// The endpoint of the latest attempt.
    pub(super) latest: Option<usize>,
    /// The latest transient failure.
    pub(super) failure: Option<Failure>,
    /// Whether the latest attempt was rejected.
    pub(super) is_passed_over: bool,
    /// How often it has failed while others succeeded.
    failed_alone: u32,
    failing_since: Option<Instant>,
    /// How often it has been rate limited.
    pub(super) rate_limited: u32,
    /// Why the call stops if no endpoint is left.
    pub(super) stop: StopReason,
}

impl Progress {
    pub(super) fn new(endpoints: usize, schedule: Schedule) -> Self {
        Self {
            schedule,
            before: schedule,
            standings: vec![Standing::default(); endpoints],
            is_pinned: false,
            latest: None,
            failure: None,
            is_passed_over: false,
            failed_alone: 0,
            failing_since: None,
            rate_limited: 0,
            stop: StopReason::Deadline,
        }
    }

    /// The call's standings, in which the endpoints that its request cannot go to are closed.
    pub(super) fn standings(
        &self,
        targets: &Targets,
        request: &Original,
        statuses: &[Status],
    ) -> Vec<Standing> {
        let mut standings = self.standings.clone();
        targets.restrict(&mut standings, request, statuses);
        standings
    }

    /// Carries the standings over from one version of a list to the next.
    pub(super) fn renew(&mut self, old: &Targets, new: &Targets) {
        let find = |ids: &[u64], id| ids.iter().position(|&other| other == id);
        let fresh = Standing { is_closed: self.is_pinned, ..Standing::default() };
        let standings = new
            .ids()
            .iter()
            .map(|&id| find(old.ids(), id).map_or(fresh, |index| self.standings[index]));
        self.standings = standings.collect();
        self.latest =
            self.latest.map(|latest| find(new.ids(), old.ids()[latest]).unwrap_or(new.home));
    }

    pub(super) fn has_tried(&self, endpoint: usize) -> bool {
        self.standings[endpoint].failed.is_some()
    }

    /// Whether there is an endpoint left to fail over to, besides that of the latest attempt.
    pub(super) fn has_untried(&self) -> bool {
        let mut others =
            self.standings.iter().enumerate().filter(|&(index, _)| Some(index) != self.latest);
        others.any(|(_, standing)| !standing.is_closed && standing.failed.is_none())
    }

    pub(super) fn has_failover(&self, rules: &Rules) -> bool {
        self.schedule.has_failover(rules, self.caps_failover())
    }

    /// Whether a failover now counts against the cap. It does not if the request certainly did not run.
    fn caps_failover(&self) -> bool {
        self.failure.is_some_and(|failure| failure.reach == Reach::MayHaveRun)
    }

    pub(super) fn fails_alone(&self) -> bool {
        self.failed_alone >= FAILS_ALONE_AFTER
    }

    pub(super) fn history(&self, endpoint: usize) -> History {
        History {
            has_failed: self.failure.is_some(),
            failed_here: self.standings[endpoint].failed,
            failing_since: self.failing_since,
            has_failed_alone: self.failed_alone > 0,
        }
    }

    /// Counts the admission of an attempt, if that is a failover.
    pub(super) fn admit(&mut self, rules: &Rules, candidate: Candidate) {
        let is_capped = self.caps_failover() || candidate.is_last_resort;
        let is_failover = self.failure.is_some() && !self.has_tried(candidate.index);
        self.before = self.schedule;
        if is_failover && self.schedule.has_failover(rules, is_capped) {
            self.schedule.fail_over(rules, is_capped);
        }
    }

    pub(super) fn undo_admission(&mut self) {
        self.schedule = self.before;
    }

    /// Takes note of how the attempt at `endpoint` ended.
    pub(super) fn learn(&mut self, endpoint: usize, lesson: Lesson, failure: Option<Failure>) {
        (self.latest, self.is_passed_over) = (Some(endpoint), false);
        self.failed_alone = self.failed_alone.saturating_add(lesson.failed_alone.into());
        self.failing_since.take_if(|_| lesson.failed_alone);
        self.rate_limited =
            self.rate_limited.saturating_add(failure.is_some_and(|it| it.rate_limited).into());
    }

    pub(super) fn close(&mut self, endpoint: usize, stop: StopReason) {
        (self.standings[endpoint].is_closed, self.stop) = (true, stop);
    }

    /// Closes every endpoint but that of the latest attempt.
    pub(super) fn pin(&mut self) {
        self.is_pinned = true;
        for (index, standing) in self.standings.iter_mut().enumerate() {
            standing.is_closed |= index != self.latest.unwrap_or(0);
        }
    }

    /// Closes the latest attempt's endpoint, which will not serve this call. Otherwise the call goes on
    /// as if that attempt had not been made.
    pub(super) fn pass_over(&mut self, caller: &Caller<'_>, is_home: bool) {
        self.schedule = self.before.passed_over(&caller.settings.values.rules);
        self.standings[self.latest.unwrap_or(0)] =
            Standing { is_closed: true, failed: Some(caller.now), retry_at: None };
        self.is_passed_over = true;
        if is_home || self.failure.is_none() {
            self.stop = StopReason::NotTransient;
        }
    }

    /// Counts the transient failure of the latest attempt. Its endpoint is ready again after a delay, unless the
    /// call may not wait so long.
    pub(super) fn fail(
        &mut self,
        caller: &Caller<'_>,
        failure: Failure,
        terms: Terms,
        statuses: &[Status],
    ) {
        let latest = self.latest.unwrap_or(0);
        self.failing_since.get_or_insert(caller.now);
        let is_hopeless = self.fails_alone()
            && statuses[latest].failures <= DEGRADED
            && !failure.rate_limited
            && !caller.settings.values.rules.counts_failovers;
        let retry = match self.back_off(caller, terms) {
            Ok(delay) if is_hopeless && caller.elapsed + delay > FAILS_ALONE_FOR => {
                Err(StopReason::AttemptsUsedUp)
            }
            retry => retry,
        };
        let retry_at = retry.ok().map(|delay| caller.now + delay);
        self.standings[latest] =
            Standing { is_closed: retry.is_err(), failed: Some(caller.now), retry_at };
        (self.failure, self.stop) = (Some(failure), retry.err().unwrap_or(StopReason::Deadline));
    }

    /// Uses up an attempt on a retry that the quota has denied, and gives the delay before the next.
    pub(super) fn skip_retry(&mut self, caller: &Caller<'_>) -> Result<Duration, StopReason> {
        let is_free =
            self.failure.is_some_and(|failure| outage::waits_for_startup(caller, &failure));
        self.stop = StopReason::Quota;
        self.back_off(caller, Terms { is_free, ..Terms::default() }).or(Err(self.stop))
    }

    /// Counts a failure in the schedule, and gives its own delay. The endpoints may share the failure, so
    /// the call also backs off from all of them, as it would from one server, if it has the time.
    fn back_off(&mut self, caller: &Caller<'_>, terms: Terms) -> Result<Duration, StopReason> {
        let rules = &caller.settings.values.rules;
        let time_left = caller.deadline.map_or(Duration::MAX, |deadline| deadline - caller.now);
        let backoff = self.schedule.backoff(rules, fastrand::f64());
        let delay = self.schedule.next(rules, terms, time_left, fastrand::f64());
        let backoff = delay.map_or(backoff, |delay| delay.min(backoff));
        if backoff < time_left {
            for standing in &mut self.standings {
                standing.retry_at = standing.retry_at.max(Some(caller.now + backoff));
            }
        }
        delay
    }
}
