//! The limit that is learnt from refusals: CUBIC, applied to a rate or to the calls in flight.
//!
//! Each refusal that counts starts an *episode*. The limit is cut to what the server accepted in
//! the episode before, returns to that along a cubic curve, and then grows ever faster. A limit may not
//! be real, so it must pass a `trial` at first, and whenever it has been cut far.

mod cut;
mod trial;

pub(super) use cut::Refusal;

use super::{claims::SHORT_HINT, demand::Priority};
use trial::{FLOOR, Trials};

/// A round is the time that the curve takes to return to the limit. It lasts this many calls, which
/// keeps refusals to about one in a hundred,
const ROUND_CALLS: f64 = 100.0;
/// or this many times the last cooldown, so that cooldowns take about a tenth of an episode of two rounds,
const ROUND_COOLDOWNS: f64 = 5.0;
/// but never longer than this many seconds, so that any limit is gone within two minutes.
const ROUND_SECONDS: f64 = 20.0;
/// Rounds after which the curve has grown several hundredfold, and the limit is dropped.
const LAST_ROUND: f64 = 5.0;
/// The share of the limit that an episode starts from.
const BETA: f64 = 0.9;
/// Seconds in which slow start grows e-fold. About a round trip, so a refusal can stop it in time.
const SLOW_START: f64 = 0.1;
/// The longest cooldown, in seconds, for a server that refuses everything and gives no hint.
const MAX_UNHINTED_COOLDOWN: f64 = 8.0;
/// Seconds without a request beyond which the client is idle, which is no evidence of a limit.
const IDLE: f64 = 1.0;
/// Seconds by which tokio's timer can be late. Requests may catch up by this much.
pub(super) const TIMER_SLACK: f64 = 0.002;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(feature = "redis", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Learnt {
    /// Requests a second.
    pub(super) rate: Option<f64>,
    pub(super) in_flight: Option<f64>,
}

/// All times are in seconds, on the clock of the allowance.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "redis", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Pace {
    /// Where the curve levels off.
    pub(super) limit: Learnt,
    /// When the next request may go.
    next_at: f64,
    /// Until when normal calls, and background calls, are in a cooldown.
    pub(super) cooldown_until: [f64; 2],
    /// Requests since slow start began.
    ramp: f64,
    /// When the last request went, and a moving average of the time between them.
    pub(super) last_sent_at: f64,
    gap: f64,
    episode: Option<Episode>,
    trials: Trials,
    /// The best limit of late, and when that was worked out.
    best: (f64, f64),
}

#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "redis", derive(serde::Serialize, serde::Deserialize))]
struct Episode {
    /// It also names the episode.
    cut_at: f64,
    /// When the server last ran out, moved later by any time spent idle since.
    measured_from: f64,
    /// When the curve starts.
    resumed_at: f64,
    round_calls: f64,
    /// Requests since the cut, and those of them that were refused and did not count.
    sent: f64,
    discounted: f64,
    /// Turns that the refusals of a trial have given back, which may be taken at once.
    refunds: f64,
    /// Calls in flight on the server at the cut.
    level: f64,
    /// The rate that the server had accepted before the cut.
    accepted: f64,
}

/// The episode in which a request was sent, and how many it had sent before.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Turn {
    episode: Option<f64>,
    position: f64,
}

impl Episode {
    fn next_turn(&mut self) -> Turn {
        self.sent += 1.0;
        Turn { episode: Some(self.cut_at), position: self.sent - 1.0 }
    }

    fn gave(&self, turn: Turn) -> bool {
        turn.episode == Some(self.cut_at)
    }

    /// The requests that were accepted before one that has just been refused. Refusals come back in
    /// about the order in which they were sent, so the earlier ones have been discounted by now.
    fn accepted_before(&self, turn: Turn) -> f64 {
        (turn.position - self.discounted).max(0.0)
    }
}

impl Pace {
    pub(super) fn new(start: Learnt, now: f64) -> Self {
        // A starting point is trusted, so it begins where the curve levels off.
        let episode = Episode {
            cut_at: now,
            measured_from: now,
            resumed_at: now - ROUND_SECONDS,
            round_calls: ROUND_CALLS,
            ..Episode::default()
        };
        let known = start != Learnt::default();
        let ramp = if known { f64::MAX } else { 0.0 };
        let mut trials = Trials::default();
        trials.begin(now);
        if known {
            trials.prove(start.rate.unwrap_or(0.0));
        }
        Self {
            trials,
            limit: start,
            next_at: now - 2.0 * SLOW_START * f64::from(!known),
            ramp,
            episode: known.then_some(episode),
            ..Self::default()
        }
    }

    /// Whether nothing has happened for so long that all of this is forgotten.
    pub(super) fn is_stale(&self, now: f64) -> bool {
        now - self.cooldown_until[1] > LAST_ROUND * ROUND_SECONDS
            && now - self.next_at > LAST_ROUND * ROUND_SECONDS
    }

    /// Whether nothing has been refused, so that only slow start holds requests back.
    pub(super) fn is_in_slow_start(&self, priority: Priority, now: f64) -> bool {
        self.episode.is_none() && self.cooldown_until[priority as usize] <= now
    }

    /// How far along the curve it is, once `more` requests have been sent. It levels off at zero.
    fn rounds(&self, now: f64, more: f64) -> f64 {
        self.episode.map_or(f64::MAX, |episode| {
            let by_time = (now - episode.resumed_at) / ROUND_SECONDS;
            by_time.max((episode.sent - episode.discounted + more) / episode.round_calls) - 1.0
        })
    }

    /// The limit at `now`, once `more` requests have been sent.
    pub(super) fn limit(&self, now: f64, more: f64) -> Learnt {
        let rounds = self.rounds(now, more);
        if rounds >= LAST_ROUND - 1.0 {
            return Learnt::default();
        }
        let growth = BETA.powf(-rounds.powi(3));
        Learnt {
            rate: self.limit.rate.map(|rate| rate * growth),
            // A cap is exact, so there is nothing to gain by going under it.
            in_flight: self.limit.in_flight.map(|calls| (calls * growth.max(1.0)).round()),
        }
    }

    /// The most that the rate can be by `end`, unless it is on trial and so is not sure.
    pub(super) fn sure_rate(&self, end: f64, more: f64) -> Option<f64> {
        self.limit(end, more).rate.filter(|_| !self.trials.is_running())
    }

    pub(super) fn interval(&self, now: f64) -> f64 {
        self.limit(now, 0.0).rate.map_or(0.0, f64::recip).max(SLOW_START / self.ramp.max(1.0))
    }

    /// When the next turn is, cooldowns aside. A request that `borrows` takes it early, if it is far off.
    pub(super) fn earliest(&self, borrows: bool, now: f64) -> f64 {
        let early = if borrows { (self.interval(now) - SLOW_START).max(0.0) } else { 0.0 };
        // However slow the rate, the curve moves on.
        let end = self.episode.map_or(f64::MAX, |it| it.resumed_at + LAST_ROUND * ROUND_SECONDS);
        if self.episode.is_some_and(|episode| episode.refunds > 0.0) {
            return now;
        }
        (self.next_at - early).min(end.max(now + SLOW_START))
    }

    pub(super) fn send(&mut self, now: f64) -> Turn {
        if let Some(episode) = self.episode.as_mut().filter(|episode| episode.refunds > 0.0) {
            episode.refunds -= 1.0;
            self.last_sent_at = self.last_sent_at.max(now);
            return episode.next_turn();
        }
        self.ramp += 1.0;
        let gap = (now - self.last_sent_at.max(self.cooldown_until[1]))
            .clamp(0.0, IDLE.max(self.interval(now)));
        self.gap += (gap - self.gap) / self.ramp.min(8.0);
        self.last_sent_at = now;
        let idle = (now - self.next_at.max(self.cooldown_until[1]) - IDLE).max(0.0);
        // The first few go at once.
        let slack = if self.episode.is_none() {
            (2.0 * SLOW_START / self.ramp).max(TIMER_SLACK)
        } else {
            TIMER_SLACK
        };
        self.next_at =
            self.next_at.max(now - slack) + self.interval(now).min(LAST_ROUND * ROUND_SECONDS);
        self.episode.as_mut().map_or(Turn::default(), |episode| {
            episode.measured_from += idle;
            episode.next_turn()
        })
    }

    /// When the current episode began, if there is one.
    pub(super) fn cut_at(&self) -> f64 {
        self.episode.map_or(f64::MIN, |episode| episode.cut_at)
    }

    /// Whether a trial is running that has not shown a limit.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.trials.is_running() && !self.trials.has_evidence()
    }

    /// Takes note of a refusal that says nothing of the limit.
    pub(super) fn discount(&mut self, turn: Turn) {
        if let Some(episode) = self.episode.as_mut().filter(|episode| episode.gave(turn)) {
            episode.discounted += 1.0;
        }
    }

    /// Whether every request of this episode so far has been refused.
    pub(super) fn is_blocked(&self, turn: Turn) -> bool {
        self.episode
            .is_some_and(|episode| episode.gave(turn) && episode.accepted_before(turn) < 1.0)
    }

    /// Counts the requests that other processes have sent, and had refused, from `since` until `now`.
    #[cfg(feature = "redis")]
    pub(super) fn sent_elsewhere(&mut self, sent: f64, refused: f64, since: f64, now: f64) {
        if sent > 0.0 {
            let from = since.max(now - IDLE);
            let recent = if from > since { sent * IDLE / (now - since) } else { sent };
            self.gap += ((now - from) / recent - self.gap) * (sent / 8.0).min(1.0);
            // Each process has a slow start of its own until something is refused.
            if self.episode.is_some() {
                self.ramp += sent;
                self.next_at = self.next_at.max(from) + recent * self.interval(now);
            }
            self.last_sent_at = self.last_sent_at.max(now).max(self.next_at - self.interval(now));
        }
        if let Some(episode) = &mut self.episode {
            (episode.sent, episode.discounted) =
                (episode.sent + sent, episode.discounted + refused);
        }
    }

    /// How many more turns there are until `end`, if the rate is limited.
    #[cfg(feature = "redis")]
    pub(super) fn turns_until(&self, end: f64, now: f64) -> Option<f64> {
        self.limit(now, 0.0).rate.map(|_| (end - self.next_at) / self.interval(now) + 1.0)
    }

    /// Goes on with a multiple of the rate, as when a process is left alone with its share or rejoins the others.
    #[cfg(feature = "redis")]
    pub(super) fn scale(&mut self, factor: f64, now: f64) {
        if let Some(rate) = self.limit(now, 0.0).rate.filter(|_| factor != 1.0) {
            let start = Learnt { rate: Some(rate * factor), in_flight: None };
            *self = Self { cooldown_until: self.cooldown_until, ..Self::new(start, now) };
        }
    }

    pub(super) fn shorten_cooldown(&mut self, until: f64) {
        self.cooldown_until = self.cooldown_until.map(|cooldown| cooldown.min(until));
    }

    pub(super) fn cool_down(&mut self, priority: Priority, until: f64) {
        // A background call's refusal does not hold up a user who is waiting.
        for cooldown in &mut self.cooldown_until[priority as usize..] {
            *cooldown = cooldown.max(until);
        }
    }
}

#[cfg(test)]
mod tests;
