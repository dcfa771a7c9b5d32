//! What a refusal does to the pace.

use super::*;

/// The most that a proven rate can be above the rate that was accepted.
const MAX_PROVEN: f64 = 1.5;
/// The same for the best rate, which only hastens the search for it.
const MAX_BEST: f64 = 3.0;
/// Seconds in which the best rate is forgotten e-fold.
const BEST_FADES: f64 = 900.0;
/// The most that a cap can be above the mean calls in flight, over an episode that includes a cooldown.
const MAX_IDLE: f64 = 16.0;
/// The shortest that a round can be, as a share of its usual length.
const MIN_ROUND: f64 = 0.2;

/// A refusal that no announced limit explains.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    pub(crate) sent_at: f64,
    pub(crate) turn: Turn,
    /// Whether its call has been refused so often that the fault is taken to be its own.
    pub(crate) is_own: bool,
    /// Whether it was sent to test a claim, which it then proves.
    pub(crate) is_test: bool,
    /// Whether its call has a deadline, so that a limit that is too low costs answers and not just time.
    pub(crate) is_urgent: bool,
    pub(crate) priority: Priority,
    /// Whether there are normal calls, which a background call's probing could get refused.
    pub(crate) shares_with_normal: bool,
    pub(crate) hint: Option<f64>,
    /// Its size over that of the average request.
    pub(crate) weight: f64,
    /// Earlier requests that were still in flight when it came back, which is how many the server
    /// was working on when it refused.
    pub(crate) level: f64,
    /// The usual time for which an accepted call is in flight.
    pub(crate) latency: f64,
    /// Seconds for which other processes will go on sending before they hear of it.
    pub(crate) lag: f64,
}

impl Pace {
    /// Learns from a refusal. Gives false if it holds no other call.
    pub(crate) fn refused(&mut self, refusal: Refusal, now: f64) -> bool {
        if refusal.is_own {
            // It can add to the evidence of a limit, but only another call's refusal acts on that.
            self.shows_limit(refusal.turn);
            self.discount(refusal.turn);
            return false;
        }
        self.episode.take_if(|last| now - last.resumed_at >= 2.0 * LAST_ROUND * ROUND_SECONDS);
        if self.tolerates(&refusal, now) {
            // A long hint is a claim, which has a test of its own.
            let hint = refusal.hint.filter(|&hint| hint > SHORT_HINT + TIMER_SLACK);
            self.cool_down(refusal.priority, now + hint.unwrap_or(0.0));
            return hint.is_some();
        }
        let now = (now + refusal.lag).max(self.last_sent_at);
        let at_cap = self.limit.in_flight.is_some_and(|cap| refusal.level >= cap);
        let mut next = Episode {
            cut_at: now,
            measured_from: now,
            resumed_at: now,
            level: refusal.level,
            accepted: self.episode.map_or(0.0, |last| last.accepted),
            ..Episode::default()
        };
        let cooldown = match self.episode {
            // It was on its way at the last cut, which has answered for it.
            Some(last) if !last.gave(refusal.turn) => {
                self.cool_down(
                    refusal.priority,
                    now + refusal.hint.filter(|_| !at_cap).unwrap_or(0.0),
                );
                return true;
            }
            // One refusal shows no rate. It only starts the measurement.
            None => {
                (self.limit, self.ramp) = (Learnt::default(), 0.0);
                self.trials.begin(now);
                refusal.hint.unwrap_or(0.0)
            }
            Some(_) if at_cap => {
                self.limit = Learnt { rate: None, in_flight: Some(refusal.level) };
                0.0
            }
            // The server is still out, so the measurement goes on and the cooldown doubles.
            Some(last) if self.is_blocked(refusal.turn) => {
                (next.measured_from, self.ramp) = (last.measured_from, 0.0);
                if self.limit.in_flight.take().is_some() {
                    self.limit.rate = Some(last.accepted / BETA).filter(|&rate| rate > 0.0);
                }
                refusal
                    .hint
                    .unwrap_or((now - last.measured_from).clamp(SLOW_START, MAX_UNHINTED_COOLDOWN))
            }
            Some(last) => {
                let cooldown = self.cut(&refusal, &last, &mut next, now);
                // No process in a fleet sees a run of refusals, so its trials are long and must be rare.
                let most = if refusal.lag > 0.0 { 1.0 } else { MAX_PROVEN } * next.accepted;
                self.trials.prove(self.limit.rate.unwrap_or(next.accepted).min(most));
                cooldown
            }
        };
        let carried = self.limit.in_flight.map(|calls| calls / refusal.latency.max(TIMER_SLACK));
        match self
            .limit
            .rate
            .or(carried)
            .and_then(|rate| self.trials.review(rate, refusal.is_urgent, now))
        {
            Some(f64::INFINITY) => (self.limit, self.ramp) = (Learnt::default(), f64::MAX),
            Some(floor) => self.limit = Learnt { rate: Some(floor), in_flight: None },
            None => {}
        }
        let faded = self.best.0 * ((self.best.1 - now) / BEST_FADES).exp();
        self.best = (faded.max(self.limit.rate.unwrap_or(0.0).min(MAX_BEST * next.accepted)), now);
        next.resumed_at += cooldown;
        next.round_calls = self.round_calls(&refusal, cooldown);
        (self.episode, self.trials.accepted) = (Some(next), 0.0);
        self.next_at = self.next_at.min(now);
        self.cool_down(refusal.priority, now + cooldown);
        true
    }

    /// Counts a refusal towards a trial, and says whether that goes on.
    fn tolerates(&mut self, refusal: &Refusal, now: f64) -> bool {
        let shows_limit = self.shows_limit(refusal.turn);
        if refusal.is_test {
            self.trials.foresaw();
            return false;
        }
        let is_lifted = self.limit(now, 0.0) == Learnt::default();
        let Some(episode) = self.episode.as_mut().filter(|it| it.gave(refusal.turn)) else {
            return false;
        };
        let is_measured = is_lifted && self.trials.has_measured(episode.discounted, now);
        if !self.trials.is_running() || shows_limit || is_measured {
            return false;
        }
        // Two turns for each refusal make a real limit show quickly, and die out under chance.
        (episode.refunds, episode.discounted) = (episode.refunds + 2.0, episode.discounted + 1.0);
        true
    }

    fn shows_limit(&mut self, turn: Turn) -> bool {
        let episode = self.episode.filter(|episode| episode.gave(turn));
        episode.is_some_and(|it| self.trials.shows_limit(it.accepted_before(turn), it.discounted))
    }

    fn round_calls(&self, refusal: &Refusal, cooldown: f64) -> f64 {
        let Some(rate) = self.limit.rate else { return ROUND_CALLS };
        let seconds = match refusal.shares_with_normal {
            true => ROUND_SECONDS,
            false => ROUND_COOLDOWNS * cooldown.max(2.0 * SLOW_START),
        };
        // A limit that has fallen far below its best may soon rise again.
        ROUND_CALLS.max(seconds * rate) * (rate / (FLOOR * self.best.0)).clamp(MIN_ROUND, 1.0)
    }

    /// Sets the limit from the episode that a refusal ends. Gives the cooldown.
    fn cut(&mut self, refusal: &Refusal, last: &Episode, next: &mut Episode, now: f64) -> f64 {
        let accepted = last.accepted_before(refusal.turn)
            / (refusal.sent_at - last.measured_from).max(TIMER_SLACK);
        let refused = self.limit(now, 0.0).rate.unwrap_or(f64::MAX).min(self.gap.max(1e-9).recip());
        next.accepted = accepted.min(refused);
        // A cap refuses at the same level each time, and by Little's law cannot have let more through,
        // nor far less.
        let carried = accepted * refusal.latency;
        if refusal.level == last.level
            && refusal.level > 0.0
            && (carried..=MAX_IDLE * carried).contains(&refusal.level)
        {
            self.limit = Learnt { rate: None, in_flight: Some(refusal.level) };
            return 0.0;
        }
        // The limit is at least what was accepted, and at most the rate that was refused.
        let rate = (next.accepted * refused).sqrt();
        self.limit = Learnt { rate: Some(rate), in_flight: None };
        // The server regains room for this request and one more, which evens out their sizes.
        let regained = ((refusal.weight + 1.0) / rate).min(MAX_UNHINTED_COOLDOWN);
        refusal.hint.unwrap_or(0.0).max(regained)
    }
}
