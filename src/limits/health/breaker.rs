//! A circuit breaker: whether a server, or one account at it, is healthy, in a cooldown or ejected.

use crate::core::{attempts::Cause, error::ErrorKind, failure::Failure};
use std::ops::Range;
use std::time::Duration;
use tokio::time::Instant;

/// Failures in a row that show an endpoint to be down.
const DOWN_AFTER: usize = 5;
/// Two failures in a row are enough to eject an endpoint, if they are at least this far apart.
const LASTING: Duration = Duration::from_secs(10);
/// The longest that one call's hint keeps other calls away.
const MAX_COOLDOWN: Duration = Duration::from_secs(30);

/// A failure, and how it came.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fault {
    pub(crate) failure: Failure,
    pub(crate) sent: Instant,
    pub(crate) at: Instant,
    /// How long the attempt was waited for, if it timed out. That says nothing to a call that would
    /// wait longer.
    pub(crate) patience: Duration,
    /// Whether it broke a response that had been returned, which no retry can make good.
    pub(crate) is_in_body: bool,
}

impl Fault {
    /// Whether it came after a good response head, even if the call could still be retried.
    pub(crate) fn breaks_body(&self) -> bool {
        self.is_in_body || self.failure.cause == Cause::Error(ErrorKind::ResponseBody)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Condition {
    Healthy,
    /// It has asked a call to wait until then.
    Cooldown(Instant),
    Ejected(Ejection),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Ejection {
    pub(crate) since: Instant,
    pub(crate) latest: Fault,
    /// Whether it is part of an outage, and not merely best avoided.
    pub(crate) is_down: bool,
    /// When the latest probe began or ended, and whether it is in flight.
    pub(crate) probed: Instant,
    pub(crate) is_probing: bool,
    /// The calls that have gone elsewhere since then.
    pub(crate) passed: u32,
    pub(crate) cooldown_end: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Breaker {
    streak: Option<Streak>,
    cooldown: Option<Range<Instant>>,
    /// When the newest request that it has answered well was sent.
    pub(super) proven: Option<Instant>,
}

/// The failures since the latest answer.
struct Streak {
    began: Instant,
    /// The greatest patience among them, in falling order.
    patience: Vec<Duration>,
    /// How many have come since it last turned an account away.
    unanswered: usize,
    latest: Fault,
    ejected: Option<Instant>,
    probed: Instant,
    is_probing: bool,
    passed: u32,
}

impl Streak {
    /// How many of the failures matter to a call that would wait this long.
    fn length(&self, patience: Duration) -> usize {
        self.patience.iter().filter(|&&own| own.saturating_add(own / 4) >= patience).count()
    }

    fn ejects(&self, patience: Duration) -> bool {
        let is_lasting = self.latest.at >= self.began + LASTING;
        self.length(patience) >= if is_lasting { 2 } else { DOWN_AFTER }
    }
}

impl Breaker {
    /// How it stands for a call that would wait this long for an answer.
    pub(super) fn condition(&self, patience: Duration, now: Instant) -> Condition {
        let cooldown_end = self.cooldown.as_ref().map(|it| it.end).filter(|&end| end > now);
        if let Some(streak) = self.streak.as_ref().filter(|streak| streak.ejects(patience))
            && let Streak { ejected: Some(since), latest, probed, is_probing, passed, .. } = *streak
        {
            let is_down = streak.length(patience).min(streak.unanswered) >= DOWN_AFTER
                && latest.failure.transient
                && !latest.is_in_body;
            return Condition::Ejected(Ejection {
                since,
                latest,
                is_down,
                probed,
                is_probing,
                passed,
                cooldown_end,
            });
        }
        cooldown_end.map_or(Condition::Healthy, Condition::Cooldown)
    }

    /// Whether a call whose attempt failed here at that time has a place in the current streak.
    pub(super) fn has_counted(&self, failed: Instant) -> bool {
        self.streak.as_ref().is_some_and(|streak| streak.began <= failed)
    }

    /// Counts an answer, and says whether that restores the endpoint. A response whose body is still
    /// to come proves nothing of an endpoint that has been breaking its bodies.
    pub(super) fn answered(&mut self, sent: Instant, is_whole: bool) -> bool {
        self.proven = self.proven.max(Some(sent));
        self.cooldown.take_if(|cooldown| sent > cooldown.start);
        let ended = self.streak.take_if(|streak| is_whole || !streak.latest.breaks_body());
        ended.is_some_and(|streak| streak.ejected.is_some())
    }

    /// Counts an account that it turned away. That is an answer, so there is no outage. But a gateway can
    /// give it while the server behind is down, so it restores nothing.
    pub(super) fn turned_away(&mut self) {
        if let Some(streak) = &mut self.streak {
            streak.unanswered = 0;
        }
    }

    pub(super) fn is_clear(&self, now: Instant) -> bool {
        self.streak.is_none() && self.cooldown.as_ref().is_none_or(|cooldown| cooldown.end <= now)
    }

    pub(super) fn cool_down(&mut self, hint: Duration, now: Instant) {
        self.cooldown = Some(now..now + hint.min(MAX_COOLDOWN));
    }

    /// Notes a failure, which lengthens the streak if it `counts`. Says whether that ejects the endpoint.
    pub(super) fn failed(&mut self, fault: Fault, counts: bool) -> bool {
        // A later request has succeeded since, so this one says nothing about the present.
        let is_stale = self.proven > Some(fault.sent) && !fault.is_in_body;
        if is_stale || (self.streak.is_none() && !counts) {
            return false;
        }
        let streak = self.streak.get_or_insert_with(|| Streak {
            began: fault.at,
            patience: Vec::new(),
            unanswered: 0,
            latest: fault,
            ejected: None,
            probed: fault.at,
            is_probing: false,
            passed: 0,
        });
        streak.latest = fault;
        if !counts {
            return false;
        }
        let place = streak.patience.partition_point(|&other| other >= fault.patience);
        streak.patience.insert(place, fault.patience);
        streak.patience.truncate(DOWN_AFTER);
        streak.unanswered = streak.patience.len().min(streak.unanswered + 1);
        let ejects = streak.ejected.is_none() && streak.ejects(Duration::ZERO);
        if ejects {
            (streak.ejected, streak.probed, streak.passed) = (Some(fault.at), fault.at, 0);
        }
        ejects
    }

    /// Counts a call that goes elsewhere.
    pub(super) fn pass(&mut self) {
        if let Some(streak) = &mut self.streak {
            streak.passed = streak.passed.saturating_add(1);
        }
    }

    /// Begins a probe, unless another has begun or ended since `seen` was read.
    pub(super) fn begin_probe(&mut self, seen: &Ejection, now: Instant) -> bool {
        let streak = self.streak.as_mut().filter(|streak| streak.probed == seen.probed);
        let Some(streak) = streak else { return false };
        (streak.probed, streak.is_probing, streak.passed) = (now, true, 0);
        true
    }

    /// Ends the probe that `began` then, unless a later one has taken its place.
    pub(super) fn end_probe(&mut self, began: Instant, now: Instant) {
        if let Some(streak) = self.streak.as_mut().filter(|streak| streak.probed == began) {
            (streak.probed, streak.is_probing) = (now, false);
        }
    }
}
