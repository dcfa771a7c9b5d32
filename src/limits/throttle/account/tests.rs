use super::super::{announced::Reading, rounded};
use super::*;
use Priority::{Background, Normal};
use RefusalCause::{Call, Chance, Limit, NeverFits};

const NOW: f64 = 10.0;

fn demand(tokens: f64, priority: Priority) -> Demand {
    Demand { is_stated: true, ..Demand::new(tokens, 0.0, priority) }
}

fn reading(name: &str, remaining: f64) -> Reading {
    Reading {
        name: name.to_owned().into(),
        scope: 0,
        unit: Unit::Tokens,
        limit: Some(1000.0),
        remaining,
        reset: None,
        period: Some(100.0),
        is_bucket: true,
    }
}

/// Sends a request of so many tokens, and describes its answer.
fn sent(account: &mut Account, tokens: f64) -> Answer {
    let demand = demand(tokens, Normal);
    let dispatch = account.send(&demand, false, NOW);
    Answer {
        demand,
        dispatch,
        at: NOW,
        readings: Vec::new(),
        latency: 1.0,
        lag: 0.0,
        is_urgent: false,
        refusal: None,
    }
}

#[test]
fn a_refusal_teaches_the_pace_only_if_nothing_else_explains_it() {
    // The call's earlier refusals and tokens, the hint, and the tokens announced as left. Then the cause, the
    // cooldown, and whether an episode begins.
    for (refusals, tokens, hint, left, expected) in [
        (0, 100.0, None, None, (Limit, 0.0, true)),
        (1, 100.0, Some(5.0), None, (Limit, 5.002, true)),
        (2, 100.0, Some(5.0), None, (Chance, 0.0, false)),
        (2, 100.0, None, None, (Chance, 0.0, false)),
        (0, 100.0, Some(5.0), Some(131.0), (Limit, 5.002, true)),
        (0, 100.0, Some(5.0), Some(129.0), (Limit, 5.002, false)),
        (0, 1001.0, Some(5.0), Some(950.0), (NeverFits, 0.0, false)),
        (0, 1001.0, Some(5.0), Some(949.0), (Limit, 5.002, false)),
        (0, 1000.0, Some(5.0), Some(950.0), (Limit, 5.002, false)),
    ] {
        let mut account = Account::new(Learnt::default(), NOW);
        let mut answer = sent(&mut account, tokens);
        (answer.demand.refusals, answer.refusal) = (refusals, Some((hint, 0)));
        answer.readings.extend(left.map(|left| reading("a", left)));
        let cause = account.answered(&answer).unwrap();
        let cooldown = rounded(account.pace.cooldown_until[0] - NOW).max(0.0);
        let turn = account.pace.send(NOW);
        assert_eq!((cause, cooldown, account.pace.is_blocked(turn)), expected, "{answer:?}");
    }
}

#[test]
fn while_everything_is_refused_a_calls_later_refusals_count_unless_they_have_a_hint() {
    for (hint, cause) in [(None, Limit), (Some(5.0), Call)] {
        let mut account = Account::new(Learnt { rate: Some(1.0), in_flight: None }, NOW);
        let first = Answer { refusal: Some((None, 0)), ..sent(&mut account, 1.0) };
        account.answered(&first);
        let mut third = Answer { refusal: Some((hint, 0)), ..sent(&mut account, 1.0) };
        third.demand.refusals = 3;
        assert_eq!(account.answered(&third), Some(cause));
    }
}

#[test]
fn announced_limits_are_bounded_in_number_and_expire() {
    let mut account = Account::new(Learnt::default(), NOW);
    for (names, kept) in [("aab", 2), ("abcdefghijklmnop", MAX_ANNOUNCED)] {
        let readings = names.chars().map(|name| reading(&name.to_string(), 900.0)).collect();
        let answer = Answer { readings, ..sent(&mut account, 1.0) };
        assert_eq!((account.answered(&answer), account.announced.len()), (None, kept));
    }
    account.advance(Learnt::default(), NOW + 2.0 * MEMORY + 1.0);
    assert_eq!(account.announced.len(), 0);
}

#[test]
fn an_answer_to_a_request_from_other_counts_is_not_read() {
    let mut answer = sent(&mut Account::new(Learnt::default(), 0.0), 1.0);
    (answer.readings, answer.refusal) = (vec![reading("a", 900.0)], Some((None, 0)));
    let mut account = Account::new(Learnt::default(), NOW);
    assert_eq!((account.answered(&answer), account.announced.len()), (Some(Call), 0));
    let turn = account.pace.send(NOW);
    assert!(!account.pace.is_blocked(turn));
}

#[test]
fn only_a_normal_call_that_follows_a_background_one_borrows_a_turn() {
    for (last, next, at) in
        [(Background, Normal, 10.1), (Normal, Normal, 11.0), (Background, Background, 11.0)]
    {
        let start = Learnt { rate: Some(1.0), in_flight: None };
        let mut account = Account::new(start, NOW);
        account.send(&demand(1.0, last), false, NOW);
        assert_eq!(rounded(account.next_turn(next, NOW)), at);
    }
}

#[test]
fn the_cooldown_grows_with_the_size_of_the_refused_request() {
    // Ten requests of 50 tokens on average go at 10 a second. The last is four times that size.
    let start = Learnt { rate: Some(10.0), in_flight: None };
    let mut account = Account::new(start, NOW - 0.9);
    for n in 0..9 {
        account.send(&demand(300.0 / 9.0, Normal), false, NOW - 0.9 + 0.1 * f64::from(n));
    }
    let answer = Answer { refusal: Some((None, 0)), ..sent(&mut account, 200.0) };
    account.answered(&answer);
    let Account { pace, spent, .. } = account;
    assert_eq!((spent.requests, rounded(spent.input_tokens)), (10.0, 500.0));
    assert_eq!(rounded((pace.cooldown_until[0] - NOW) * pace.limit.rate.unwrap()), 4.0 + 1.0);
}
