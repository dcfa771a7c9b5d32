//! What a refusal does to the pace.

use super::noise::Evidence;
use super::*;

/// A refusal that no announced limit explains.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    pub(crate) sent_at: f64,
    pub(crate) turn: Turn,
    /// Whether its call has been refused so often that the fault is taken to be its own.
    pub(crate) is_own: bool,
    pub(crate) priority: Priority,
    /// Whether there are normal calls, which a background call's probing could get refused.
    pub(crate) shares_with_normal: bool,
    pub(crate) hint: Option<f64>,
    /// Its size over that of the average request.
    pub(crate) weight: f64,
    /// Earlier requests that were still in flight when it came back, which is how many the server
    /// was working on when it refused.
    pub(crate) level: f64,
    /// The usual time of a call that is accepted.
    pub(crate) latency: f64,
}

impl Pace {
    /// Learns from a refusal. Gives false if it was taken for noise, or is its call's own.
    pub(crate) fn refused(&mut self, refusal: Refusal, now: f64) -> bool {
        if self.tolerates(&refusal, now) || refusal.is_own {
            self.discount(refusal.turn);
            return false;
        }
        let last = self.episode.filter(|last| now - last.resumed_at < LAST_ROUND * ROUND_SECONDS);
        // Processes that share a pace take their turns a little ahead, and those will still be used.
        let now = now.max(self.last_sent_at);
        let at_cap = self.limit.in_flight.is_some_and(|cap| refusal.level >= cap);
        let mut next = Episode {
            cut_at: now,
            measured_from: now,
            resumed_at: now,
            level: refusal.level,
            accepted: last.map_or(0.0, |last| last.accepted),
            ..Episode::default()
        };
        let cooldown = match last {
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
                    self.limit.rate = Some(last.accepted).filter(|&rate| rate > 0.0);
                }
                refusal
                    .hint
                    .unwrap_or((now - last.measured_from).clamp(SLOW_START, MAX_UNHINTED_COOLDOWN))
            }
            Some(last) => {
                let Some(cooldown) = self.cut(&refusal, &last, &mut next, now) else {
                    // The test begins where the curve levels off, and goes in short rounds.
                    self.episode = Some(Episode {
                        resumed_at: now - ROUND_SECONDS,
                        round_calls: ROUND_CALLS / 4.0,
                        ..next
                    });
                    return false;
                };
                cooldown
            }
        };
        next.resumed_at += cooldown;
        let round = if refusal.shares_with_normal {
            ROUND_SECONDS
        } else {
            ROUND_COOLDOWNS * cooldown.max(2.0 * SLOW_START)
        };
        next.round_calls = ROUND_CALLS.max(round * self.limit.rate.unwrap_or(0.0));
        self.episode = Some(next);
        self.next_at = self.next_at.min(now);
        self.cool_down(refusal.priority, now + cooldown);
        true
    }

    /// Whether a refusal is taken for noise. If so, its turn is refunded.
    fn tolerates(&mut self, refusal: &Refusal, now: f64) -> bool {
        let is_below_limit = match self.limit {
            Learnt { in_flight: Some(cap), .. } => refusal.level < cap,
            Learnt { rate, .. } => rate.is_some() && self.rounds(now, 0.0) < 0.0,
        };
        let Some(episode) = self.episode.as_mut().filter(|episode| episode.gave(refusal.turn))
        else {
            return false;
        };
        let by_time = self.limit.rate.map_or(f64::MAX, |rate| rate * ROUND_SECONDS);
        let evidence = Evidence {
            accepted: episode.accepted_before(refusal.turn),
            // A limit on tokens can refuse a large request at any rate.
            is_unexpected: is_below_limit && refusal.weight <= 1.0,
            is_own: refusal.is_own,
            round_calls: episode.round_calls.min(by_time),
        };
        let is_tolerated = self.noise.tolerates(evidence, now);
        episode.refunds += f64::from(is_tolerated);
        is_tolerated
    }

    /// Sets the limit from the episode that a refusal ends. Gives the cooldown, or `None` for noise.
    fn cut(
        &mut self,
        refusal: &Refusal,
        last: &Episode,
        next: &mut Episode,
        now: f64,
    ) -> Option<f64> {
        let accepted = last.accepted_before(refusal.turn)
            / (refusal.sent_at - last.measured_from).max(TIMER_SLACK);
        let refused = self.limit(now, 0.0).rate.unwrap_or(f64::MAX).min(self.gap.max(1e-9).recip());
        next.accepted = accepted.min(refused);
        // A cap refuses at the same level each time, and by Little's law cannot have let more through.
        if refusal.level == last.level
            && refusal.level > 0.0
            && refusal.level >= accepted * refusal.latency
        {
            self.limit = Learnt { rate: None, in_flight: Some(refusal.level) };
            return Some(0.0);
        }
        if let Some(best) = self.noise.cut(next.accepted, refused, now) {
            (self.limit, self.ramp) = (Learnt { rate: Some(best), in_flight: None }, f64::MAX);
            return None;
        }
        // The limit is at least what was accepted, and at most the rate that was refused.
        let rate = (next.accepted * refused).sqrt();
        self.limit = Learnt { rate: Some(rate), in_flight: None };
        // The server regains room for this request and one more, which evens out their sizes.
        Some(
            refusal
                .hint
                .unwrap_or(0.0)
                .max(((refusal.weight + 1.0) / rate).min(MAX_UNHINTED_COOLDOWN)),
        )
    }
}
