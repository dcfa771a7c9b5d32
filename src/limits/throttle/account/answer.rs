//! What an account learns from each answer.

use super::super::announced::{Announced, Reading};
use super::super::claims::SHORT_HINT;
use super::super::demand::{COUNTED_REFUSALS, Cost, Demand, Unit};
use super::super::pace::{Learnt, Pace, Refusal, TIMER_SLACK};
use super::{Account, Dispatch, HEADROOM, MAX_ANNOUNCED, MEMORY, headroom};

const FEW_TURNS: f64 = 3.0;

/// How a request was answered.
#[derive(Clone, Debug)]
pub(crate) struct Answer {
    pub(crate) demand: Demand,
    pub(crate) dispatch: Dispatch,
    pub(crate) at: f64,
    pub(crate) readings: Vec<Reading>,
    /// The usual time for which an accepted call is in flight.
    pub(crate) latency: f64,
    /// Seconds for which other processes will go on sending before they hear of it.
    pub(crate) lag: f64,
    /// Whether its call has a deadline, so that a limit that is too low costs answers and not just time.
    pub(crate) is_urgent: bool,
    /// For a refusal: its hint in seconds, and the earlier calls that were still in flight.
    pub(crate) refusal: Option<(Option<f64>, usize)>,
}

/// What a throttle makes of a refusal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RefusalCause {
    /// The limit that everyone shares. The call goes first once the cooldown is over.
    Limit,
    /// The same, but the throttle had expected it, and sent the call as a test.
    Test,
    /// This call. It backs off by itself.
    Call,
    /// Nothing that is known. The call is retried as if there were no throttle.
    Chance,
    /// The request is larger than the whole limit.
    NeverFits,
}

impl Account {
    /// Learns from an answer, and says what caused it if it is a refusal.
    pub(crate) fn answered(&mut self, answer: &Answer) -> Option<RefusalCause> {
        let Answer { dispatch, at: now, .. } = *answer;
        if dispatch.created_at != self.created_at {
            return answer.refusal.map(|_| RefusalCause::Call);
        }
        if answer.refusal.is_none() {
            self.refused_since.take_if(|since| *since <= dispatch.sent_at);
            if dispatch.is_test {
                self.drop_claims(answer);
            }
        }
        let claimed =
            |account: &Self| account.claimed(&answer.demand, Cost::default(), now).max(now);
        let confirmed =
            (answer.refusal.is_none() && self.claims.is_confirmed(now)).then(|| claimed(self));
        let is_explained = self.read(answer);
        // What earlier refusals have confirmed does not cover a much longer claim.
        if confirmed.is_some_and(|until| claimed(self) > until + MEMORY) {
            self.claims.refute(now);
        }
        let (hint, level) = answer.refusal?;
        self.refused_since.get_or_insert(now);
        #[cfg(feature = "redis")]
        self.ledger.count_refusal();
        let cause = self.refused(answer, hint, level, is_explained);
        Some(if dispatch.is_test && cause == RefusalCause::Limit {
            RefusalCause::Test
        } else {
            cause
        })
    }

    /// Drops the claims that an accepted test contradicts.
    fn drop_claims(&mut self, answer: &Answer) {
        let (sent_at, now) = (answer.dispatch.sent_at, answer.at);
        let was_hinted = self.pace.cooldown_until[answer.demand.priority as usize] > sent_at;
        self.claims.refute(now);
        if was_hinted && self.claims.refutes_hint(answer.demand.cost.of(Unit::Tokens), now) {
            // What has been learnt rests on that hint too.
            self.pace = Pace::new(Learnt::default(), now);
        }
        self.keep_only_repeated(answer);
        for limit in self.announced.iter_mut().filter(|limit| limit.ruled_out(sent_at)) {
            limit.ignore(now);
        }
    }

    fn keep_only_repeated(&mut self, answer: &Answer) {
        self.announced.retain(|limit| answer.readings.iter().any(|it| it.name == limit.name));
    }

    /// Takes on an answer's readings, and says whether one that is trusted lacks room for its request.
    fn read(&mut self, answer: &Answer) -> bool {
        let Answer { demand, dispatch, at: now, .. } = *answer;
        let mut is_exhausted = false;
        for reading in &answer.readings {
            let known = self.announced.iter().position(|limit| limit.name == reading.name);
            if known.is_none() && self.announced.len() < MAX_ANNOUNCED {
                self.announced.push(Announced::new(reading));
            } else if known.is_none() {
                continue;
            }
            let index = known.unwrap_or(self.announced.len() - 1);
            let limit = &mut self.announced[index];
            limit.read(reading, dispatch.sent_at, dispatch.spent, answer.refusal.is_some(), now);
            is_exhausted |= limit.is_trusted(now) && reading.remaining < limit.charge(demand.cost);
        }
        is_exhausted
    }

    fn refused(
        &mut self,
        answer: &Answer,
        hint: Option<f64>,
        level: usize,
        is_explained: bool,
    ) -> RefusalCause {
        let Answer { demand, dispatch, at: now, .. } = *answer;
        if answer.readings.iter().any(|reading| is_too_large(&demand, reading)) {
            self.pace.discount(dispatch.turn);
            // A prompt that the server has cached can cost far less than its estimate.
            return if demand.is_stated { RefusalCause::NeverFits } else { RefusalCause::Call };
        }
        self.claims.refused(demand.cost.of(Unit::Tokens));
        let is_blocked = self.pace.is_blocked(dispatch.turn);
        if is_explained || dispatch.is_test {
            self.claims.bear_out(is_explained, now);
        }
        // A refusal bears out only what it says itself.
        if is_explained {
            self.keep_only_repeated(answer);
        }
        if let Some(hint) = hint.filter(|_| dispatch.is_test) {
            self.pace.shorten_cooldown(now + hint);
        }
        let is_own = demand.refusals >= COUNTED_REFUSALS
            && !dispatch.is_test
            && (hint.is_some() || !is_blocked);
        let hint = if is_explained { hint } else { self.claims.hint(hint, now) };
        // The refused call is back in the queue by the time that the cooldown ends.
        let cooldown = hint.map(|hint| hint + TIMER_SLACK);
        if is_explained {
            self.pace.discount(dispatch.turn);
            if is_own {
                return RefusalCause::Call;
            }
            self.pace.cool_down(demand.priority, now + cooldown.unwrap_or(0.0));
            return RefusalCause::Limit;
        }
        let average = self.spent.of(Unit::Tokens) / self.spent.requests;
        let was_holding = self.pace.cooldown_until[1] > now + SHORT_HINT;
        let refusal = Refusal {
            sent_at: dispatch.sent_at,
            turn: dispatch.turn,
            is_own,
            is_test: dispatch.is_test,
            priority: demand.priority,
            shares_with_normal: headroom(demand.priority, self.last_normal_at, now) > 0.0,
            hint: cooldown,
            weight: (demand.cost.of(Unit::Tokens) / average).max(1.0),
            level: level as f64,
            latency: answer.latency,
            lag: answer.lag,
            is_urgent: answer.is_urgent,
        };
        if !self.pace.refused(refusal, now) {
            return if self.pace.is_in_doubt() { RefusalCause::Chance } else { RefusalCause::Call };
        }
        // A hint that holds back only a few turns is not worth the refusal that a test may cost.
        let rate = self.pace.sure_rate(now, 0.0).unwrap_or(f64::MAX);
        if let Some(hint) =
            hint.filter(|hint| !was_holding && !dispatch.is_test && hint * rate > FEW_TURNS)
        {
            self.claims.suspect(hint, now);
        }
        RefusalCause::Limit
    }
}

/// Whether a request is larger than a whole limit that had all its room.
fn is_too_large(demand: &Demand, reading: &Reading) -> bool {
    reading.limit.is_some_and(|whole| {
        matches!(reading.unit, Unit::Tokens | Unit::InputTokens)
            && demand.cost.of(reading.unit) > whole
            && reading.remaining >= (1.0 - HEADROOM) * whole
    })
}
