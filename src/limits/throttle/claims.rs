//! Tests what the server claims: that an announced limit has no room, or that a hint applies to everyone.
//!
//! A *test* is a call that is sent although a claim holds it. If it is refused, the claim holds the calls
//! that can wait, and once it is *confirmed* it turns the others away. If it is accepted, the claim is dropped.

/// Seconds between the tests of a confirmed claim. A shorter claim is simply waited out, so this is a
/// minute's window with room for its rounding.
const TEST_INTERVAL: f64 = 62.0;
/// Seconds within which a refusal is expected. Tests that get none follow each other ever faster.
const REFUSED_WITHIN: f64 = 1.0;
/// The tests that must be refused to confirm a claim, since chance could refuse a few. They must also be
/// most of those that have been sent.
const CONFIRMED_AFTER: u32 = 5;
/// The longest hint, in seconds, that holds other calls without a test.
pub(super) const SHORT_HINT: f64 = 1.0;
/// Seconds for which a kind of claim is ignored after it has proved wrong.
pub(super) const DISTRUST: f64 = 300.0;

/// All times are in seconds, on the clock of the allowance.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "redis", derive(serde::Serialize, serde::Deserialize))]
pub(super) struct Claims {
    next_test_at: f64,
    /// The tests that have gone since the latest refusal.
    tests: f64,
    /// All that the claim has had, and those of them that have been refused.
    sent_tests: u32,
    refused_tests: u32,
    /// Until when the cooldown rests on one call's hint alone.
    untested_until: f64,
    pub(super) confirmed_until: f64,
    hints_ignored_until: f64,
    /// The tokens that tests must have accepted to refute a hint, which smaller requests alone do not.
    unrefuted: f64,
}

impl Claims {
    /// When a call may go that the server's claims hold `until` then, and that cannot wait beyond `latest`.
    pub(super) fn earliest(&self, until: f64, latest: f64, now: f64) -> f64 {
        if until > latest && !self.is_confirmed(now) {
            return now;
        }
        let needs_test = now < self.untested_until || until > latest.min(now + TEST_INTERVAL);
        if needs_test { until.min(self.next_test_at) } else { until }
    }

    pub(super) fn send_test(&mut self, now: f64) {
        (self.tests, self.sent_tests) = (self.tests + 1.0, self.sent_tests.saturating_add(1));
        self.next_test_at = now + REFUSED_WITHIN / self.tests;
    }

    /// Takes note of a refusal that bears the claims out: a test's, or one that an announced limit explains.
    pub(super) fn bear_out(&mut self, is_explained: bool, now: f64) {
        (self.next_test_at, self.tests, self.untested_until) = (now + TEST_INTERVAL, 0.0, 0.0);
        self.refused_tests = self.refused_tests.saturating_add(1);
        if is_explained || self.refused_tests >= CONFIRMED_AFTER.max(self.sent_tests / 4 * 3) {
            self.confirmed_until = now + 2.0 * TEST_INTERVAL;
        }
    }

    pub(super) fn is_confirmed(&self, now: f64) -> bool {
        now < self.confirmed_until
    }

    /// Makes the claims start again from no evidence, as when a test has been accepted.
    pub(super) fn refute(&mut self, now: f64) {
        (self.next_test_at, self.confirmed_until) = (now, 0.0);
        (self.sent_tests, self.refused_tests) = (0, 0);
    }

    /// Counts the tokens of a test that was accepted during a hint, and says whether that refutes it.
    pub(super) fn refutes_hint(&mut self, tokens: f64, now: f64) -> bool {
        self.unrefuted -= tokens;
        if self.unrefuted <= 0.0 {
            (self.untested_until, self.hints_ignored_until) = (0.0, now + DISTRUST);
        }
        self.unrefuted <= 0.0
    }

    /// Takes note of the tokens of a request that was refused.
    pub(super) fn refused(&mut self, tokens: f64) {
        self.unrefuted = tokens;
    }

    /// The part of a refusal's hint that may hold other calls.
    pub(super) fn hint(&self, hint: Option<f64>, now: f64) -> Option<f64> {
        hint.filter(|&hint| hint <= SHORT_HINT || now >= self.hints_ignored_until)
    }

    /// Takes note of a hint that has begun a cooldown, and that no other refusal bears out.
    pub(super) fn suspect(&mut self, hint: f64, now: f64) {
        if hint > SHORT_HINT {
            self.refute(now);
            (self.tests, self.untested_until) = (0.0, now + hint);
        }
    }
}

#[test]
fn a_claim_is_tested_if_it_is_long_too_long_for_the_call_or_one_calls_hint() {
    let fresh = Claims::default;
    let after = |change: fn(&mut Claims)| {
        let mut claims = fresh();
        change(&mut claims);
        claims
    };
    for (claims, until, latest, at) in [
        (fresh(), 162.0, f64::MAX, 162.0),
        (fresh(), 163.0, f64::MAX, 0.0),
        (after(|it| it.bear_out(false, 100.0)), 110.0, 109.0, 100.0),
        (after(|it| it.bear_out(true, 100.0)), 110.0, 109.0, 110.0),
        (after(|it| (0..5).for_each(|_| it.bear_out(false, 100.0))), 110.0, 109.0, 110.0),
        (after(|it| it.suspect(1.0, 100.0)), 101.0, f64::MAX, 101.0),
        (after(|it| it.suspect(2.0, 100.0)), 102.0, f64::MAX, 100.0),
        (after(|it| it.send_test(100.0)), 900.0, f64::MAX, 101.0),
        (after(|it| (0..2).for_each(|_| it.send_test(100.0))), 900.0, f64::MAX, 100.5),
        (after(|it| it.bear_out(false, 100.0)), 900.0, f64::MAX, 162.0),
    ] {
        assert_eq!(claims.earliest(until, latest, 100.0), at, "{claims:?}");
    }
    let mut refuted = after(|it| it.refused(900.0));
    assert_eq!([500.0, 400.0].map(|tokens| refuted.refutes_hint(tokens, 100.0)), [false, true]);
    for (hint, now, holds) in [(1.0, 100.0, true), (2.0, 399.0, false), (2.0, 400.0, true)] {
        assert_eq!(refuted.hint(Some(hint), now).is_some(), holds);
    }
}
