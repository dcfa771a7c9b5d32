use super::super::rounded;
use super::*;
use Priority::{Background, Normal};
use RefusalCause::{Call, Limit, NeverFits};

const NOW: f64 = 10.0;

fn cost(input_tokens: f64) -> Cost {
    Demand::new(input_tokens, 0.0, Normal).cost
}

fn with_limit(unit: Unit, limit: f64) -> (Allowance, Config) {
    let config =
        Config { limits: vec![Quantity { unit, limit, period: 128.0 }], ..Config::default() };
    let mut allowance = Allowance::new(&config, NOW);
    allowance.advance(&config, NOW);
    (allowance, config)
}

fn reading(name: &str, remaining: f64) -> Reading {
    Reading {
        name: name.into(),
        unit: Unit::Tokens,
        limit: Some(1000.0),
        remaining,
        reset: None,
        period: Some(100.0),
        is_bucket: true,
    }
}

/// Sends a request of so many tokens, and describes its answer.
fn sent(allowance: &mut Allowance, tokens: f64) -> Answer {
    let mark = allowance.send(cost(tokens), Normal, NOW);
    let demand = Demand::new(tokens, 0.0, Normal);
    Answer { demand, mark, at: NOW, readings: Vec::new(), latency: 1.0, refusal: None }
}

#[test]
fn a_refusal_teaches_the_pace_only_if_nothing_else_explains_it() {
    // The call's refusals and tokens, the hint, and the tokens announced as left. Then the cause, the
    // cooldown, and whether an episode begins.
    for (refusals, tokens, hint, left, expected) in [
        (1, 100.0, None, None, (Limit, 0.0, true)),
        (2, 100.0, Some(5.0), None, (Limit, 5.002, true)),
        (3, 100.0, Some(5.0), None, (Call, 0.0, false)),
        (3, 100.0, None, None, (Call, 0.0, false)),
        (1, 100.0, Some(5.0), Some(131.0), (Limit, 5.002, true)),
        (1, 100.0, Some(5.0), Some(129.0), (Limit, 5.002, false)),
        (1, 1001.0, Some(5.0), Some(950.0), (NeverFits, 0.0, false)),
        (1, 1001.0, Some(5.0), Some(949.0), (Limit, 5.002, false)),
        (1, 1000.0, Some(5.0), Some(950.0), (Limit, 5.002, false)),
    ] {
        let mut allowance = Allowance::new(&Config::default(), NOW);
        let mut answer = sent(&mut allowance, tokens);
        (answer.demand.refusals, answer.refusal) = (refusals, Some((hint, 0)));
        answer.readings.extend(left.map(|left| reading("a", left)));
        let cause = allowance.answered(&answer).unwrap();
        let cooldown = rounded(allowance.pace.cooldown_until[0] - NOW).max(0.0);
        let turn = allowance.pace.send(NOW);
        assert_eq!((cause, cooldown, allowance.pace.is_blocked(turn)), expected, "{answer:?}");
    }
}

#[test]
fn while_everything_is_refused_a_calls_later_refusals_count_unless_they_have_a_hint() {
    for (hint, cause) in [(None, Limit), (Some(5.0), Call)] {
        let mut allowance = Allowance::new(&Config::default(), NOW);
        let first = Answer { refusal: Some((None, 0)), ..sent(&mut allowance, 1.0) };
        allowance.answered(&first);
        let mut third = Answer { refusal: Some((hint, 0)), ..sent(&mut allowance, 1.0) };
        third.demand.refusals = 3;
        assert_eq!(allowance.answered(&third), Some(cause));
    }
}

#[test]
fn announced_limits_are_bounded_in_number_and_expire() {
    let (mut allowance, config) = with_limit(Unit::Requests, 100.0);
    for (names, kept) in [("aab", 2), ("abcdefghijklmnop", MAX_ANNOUNCED)] {
        let readings = names.chars().map(|name| reading(&name.to_string(), 900.0)).collect();
        let answer = Answer { readings, ..sent(&mut allowance, 1.0) };
        assert_eq!((allowance.answered(&answer), allowance.announced.len()), (None, kept));
    }
    allowance.advance(&config, NOW + 2.0 * MEMORY + 1.0);
    assert_eq!(allowance.announced.len(), 0);
}

#[test]
fn an_answer_to_a_request_from_other_counts_is_not_read() {
    let mut answer = sent(&mut Allowance::new(&Config::default(), 0.0), 1.0);
    (answer.readings, answer.refusal) = (vec![reading("a", 900.0)], Some((None, 0)));
    let mut allowance = Allowance::new(&Config::default(), NOW);
    assert_eq!((allowance.answered(&answer), allowance.announced.len()), (Some(Limit), 0));
    let turn = allowance.pace.send(NOW);
    assert!(!allowance.pace.is_blocked(turn));
}

#[test]
fn background_calls_leave_headroom_for_a_minute_after_a_normal_one() {
    let (mut allowance, _) = with_limit(Unit::Tokens, 1000.0);
    assert!(!allowance.yields(Background, NOW));
    allowance.send(cost(900.0), Normal, NOW);
    for (priority, now, at) in
        [(Normal, 69.0, 69.0), (Background, 69.0, 139.0), (Background, 70.0, 70.0)]
    {
        assert_eq!(allowance.earliest(cost(100.0), priority, now).max(now), at);
    }
}

#[test]
fn a_configured_limit_counts_what_the_server_charges_if_that_is_more() {
    for (unit, scale, used) in
        [(Unit::Tokens, 2.0, 200.0), (Unit::Tokens, 0.5, 100.0), (Unit::Requests, 2.0, 1.0)]
    {
        let (mut allowance, _) = with_limit(unit, 1000.0);
        allowance.announced.push(Announced::new(&Reading { unit, ..reading("a", 900.0) }));
        allowance.announced[0].scale = scale;
        allowance.send(cost(100.0), Normal, NOW);
        assert_eq!(allowance.configured[0].used(NOW), used);
    }
}

#[test]
fn a_limit_of_another_process_is_kept_only_while_it_is_in_use() {
    let (mut allowance, _) = with_limit(Unit::Requests, 100.0);
    allowance.send(cost(1.0), Normal, NOW);
    for (now, kept) in [(138.0, 1), (139.0, 0)] {
        allowance.advance(&Config::default(), now);
        assert_eq!(allowance.configured.len(), kept);
    }
}

#[test]
fn each_configured_limit_is_kept_once() {
    let (mut allowance, mut config) = with_limit(Unit::Requests, 100.0);
    config.limits.push(Quantity { unit: Unit::Tokens, limit: 9.0, period: 1.0 });
    (0..3).for_each(|_| allowance.advance(&config, NOW));
    assert_eq!(Vec::from_iter(allowance.configured.iter().map(|limit| limit.of)), config.limits);
}

#[test]
fn background_calls_leave_room_for_a_large_request_of_another_process() {
    let (mut allowance, _) = with_limit(Unit::Tokens, 1000.0);
    allowance.send(cost(600.0), Background, NOW);
    (allowance.largest, allowance.largest_until) = (cost(500.0), 70.0);
    for (priority, now, at) in
        [(Normal, 20.0, 20.0), (Background, 20.0, 139.0), (Background, 70.0, 70.0)]
    {
        assert_eq!(allowance.earliest(cost(1.0), priority, now).max(now), at);
    }
}

#[test]
fn only_a_normal_call_that_follows_a_background_one_borrows_a_turn() {
    for (last, next, at) in
        [(Background, Normal, 10.1), (Normal, Normal, 11.0), (Background, Background, 11.0)]
    {
        let config =
            Config { start: Learnt { rate: Some(1.0), in_flight: None }, ..Config::default() };
        let mut allowance = Allowance::new(&config, NOW);
        allowance.send(cost(1.0), last, NOW);
        assert_eq!(rounded(allowance.earliest(cost(1.0), next, NOW)), at);
    }
}

#[test]
fn the_cooldown_grows_with_the_size_of_the_refused_request() {
    // Ten requests of 50 tokens on average go at 10 a second. The last is four times that size.
    let config =
        Config { start: Learnt { rate: Some(10.0), in_flight: None }, ..Config::default() };
    let mut allowance = Allowance::new(&config, NOW - 0.9);
    for n in 0..9 {
        allowance.send(cost(300.0 / 9.0), Normal, NOW - 0.9 + 0.1 * f64::from(n));
    }
    let answer = Answer { refusal: Some((None, 0)), ..sent(&mut allowance, 200.0) };
    allowance.answered(&answer);
    let Allowance { pace, spent, .. } = allowance;
    assert_eq!((spent.requests, rounded(spent.input_tokens)), (10.0, 500.0));
    assert_eq!(rounded((pace.cooldown_until[0] - NOW) * pace.limit.rate.unwrap()), 4.0 + 1.0);
}
