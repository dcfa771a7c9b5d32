//! Makes a limit prove itself, because slowing down does not cure refusals that come at random.
//!
//! During a *trial*, a refusal holds no other call, and its turn is given back. A real limit then goes on
//! refusing, which chance does not. Once a rate has been proved, single refusals may cut the limit, but
//! only so far. Below that, there is another trial.

/// The share of the proven rate below which a limit is put on trial.
pub(super) const FLOOR: f64 = 2.0 / 3.0;
/// Trials begin at least as far apart as this many calls take, which bounds their share of the refusals,
/// unless calls have deadlines.
const CALLS_BETWEEN: f64 = 200.0;
/// The most seconds that this can be.
const MAX_BETWEEN: f64 = 1200.0;
/// Seconds for which a proof holds.
const PROOF_LASTS: f64 = 300.0;
/// The seconds, and the refusals, after which a first trial with no limit has measured the rate.
const MEASURED_AFTER: (f64, f64) = (2.0, 8.0);
/// The share of requests that a real limit refuses, once their turns are being given back.
const REFUSED_BY_LIMIT: f64 = 0.95;
/// The least and the most that chance is assumed to refuse.
const REFUSED_BY_CHANCE: (f64, f64) = (0.25, 0.75);
/// Chance is taken to be even, with the weight of this many requests, until more have been seen.
const PRIOR: f64 = 10.0;
/// How much likelier than chance a limit must be.
const ODDS: f64 = 10_000.0;

#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "redis", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Trials {
    /// The rate that the latest trial proved, or `None` while it lasts.
    proven: Option<f64>,
    began_at: f64,
    /// How many trials in a row have measured a rate that then did not hold.
    misses: i32,
    /// Whether the latest trial ended in a run of refusals.
    has_shown_limit: bool,
    /// The logarithm of the odds that the latest refusals come from a limit, and how many they are.
    evidence: f64,
    run: f64,
    /// The requests that the episode had accepted by its latest refusal.
    pub(super) accepted: f64,
}

impl Trials {
    pub(super) fn begin(&mut self, now: f64) {
        (self.proven, self.began_at) = (None, now);
    }

    pub(super) fn is_running(&self) -> bool {
        self.proven.is_none()
    }

    /// Counts a refusal that follows so many `accepted` and `refused` requests in its episode, and says
    /// whether chance cannot explain it. This is Page's CUSUM test.
    pub(super) fn shows_limit(&mut self, accepted: f64, refused: f64) -> bool {
        let since = (accepted - self.accepted).max(0.0);
        self.accepted += since;
        let earlier = (refused - self.run).max(0.0);
        let chance = (earlier + PRIOR / 2.0) / (earlier + self.accepted + PRIOR);
        let chance = chance.clamp(REFUSED_BY_CHANCE.0, REFUSED_BY_CHANCE.1);
        self.evidence += since * ((1.0 - REFUSED_BY_LIMIT) / (1.0 - chance)).ln();
        if self.evidence <= 0.0 {
            (self.evidence, self.run) = (0.0, 0.0);
        }
        self.run += 1.0;
        self.evidence = (self.evidence + (REFUSED_BY_LIMIT / chance).ln()).min(ODDS.ln());
        self.has_evidence()
    }

    pub(super) fn has_evidence(&self) -> bool {
        self.evidence >= ODDS.ln()
    }

    /// Whether a trial with no limit in force, which has had so many refusals, has lasted long enough. A few
    /// callers cannot make a long run of refusals, because each backs off by itself.
    pub(super) fn has_measured(&self, refused: f64, now: f64) -> bool {
        let seconds = (MEASURED_AFTER.0 * 4f64.powi(self.misses)).min(PROOF_LASTS);
        refused >= MEASURED_AFTER.1 && now > self.began_at + seconds
    }

    /// Takes a limit as shown, by a refusal that was foreseen.
    pub(super) fn foresaw(&mut self) {
        self.evidence = ODDS.ln();
    }

    /// Ends the trial, if one is running.
    pub(super) fn prove(&mut self, rate: f64) {
        if self.is_running() {
            (self.proven, self.has_shown_limit) = (Some(rate), self.has_evidence());
        }
    }

    /// Begins a trial if a cut to `rate` calls for one, and gives the rate to hold it at if that is higher.
    /// A limit that has twice been only measured is lifted.
    pub(super) fn review(&mut self, rate: f64, is_urgent: bool, now: f64) -> Option<f64> {
        let (proven, age) = (self.proven?, now - self.began_at);
        let is_due = !self.has_shown_limit || age >= (CALLS_BETWEEN / proven).min(MAX_BETWEEN);
        if rate < FLOOR * proven && (is_due || is_urgent) {
            self.misses = if self.has_shown_limit { 0 } else { self.misses.saturating_add(1) };
            self.begin(now);
            return Some(if self.misses < 2 { FLOOR * proven } else { f64::INFINITY });
        }
        if age >= PROOF_LASTS && is_due {
            self.misses = 0;
            self.begin(now);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_more_that_chance_refuses_the_longer_a_run_must_be() {
        for (accepted, refused, needed) in
            [(0.0, 0.0, 15), (1000.0, 0.0, 7), (500.0, 500.0, 15), (100.0, 900.0, 39)]
        {
            let mut trials = Trials::default();
            let run = (1..).find(|&n| trials.shows_limit(accepted, refused + f64::from(n - 1)));
            assert_eq!(run, Some(needed), "{accepted} {refused}");
        }
    }

    #[test]
    fn refusals_that_are_evenly_spread_show_no_limit() {
        let mut trials = Trials::default();
        assert!((0..1000).all(|n| !trials.shows_limit(f64::from(n / 2), f64::from(n))));
    }

    #[test]
    fn a_measured_rate_that_does_not_hold_is_lifted_for_ever_longer() {
        let (mut trials, mut now) = (Trials::default(), 0.0);
        for seconds in [2.0, 8.0, 32.0, 128.0, 300.0] {
            let ends = [(8.0, 0.0), (7.0, 0.1), (8.0, 0.1)]
                .map(|(refused, more)| trials.has_measured(refused, now + seconds + more));
            assert_eq!(ends, [false, false, true]);
            now += seconds;
            trials.prove(30.0);
            assert_eq!(
                trials.review(19.0, false, now),
                Some(if now == 2.0 { 20.0 } else { f64::INFINITY })
            );
        }
    }

    #[test]
    fn a_trial_begins_below_the_floor_or_when_the_proof_is_old() {
        for (rate, now, floor, is_running) in [
            (20.0, 10.0, None, false),
            (19.0, 10.0, Some(20.0), true),
            (19.0, 6.0, None, false),
            (30.0, 300.0, None, true),
        ] {
            let mut trials = Trials { evidence: ODDS.ln(), ..Trials::default() };
            trials.prove(30.0);
            assert_eq!((trials.review(rate, false, now), trials.is_running()), (floor, is_running));
        }
    }
}
