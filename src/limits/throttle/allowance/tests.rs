use super::super::announced::{Announced, Reading};
use super::super::demand::Unit;
use super::*;
use Priority::{Background, Normal};

const NOW: f64 = 10.0;

fn with_limit(unit: Unit, limit: f64) -> (Allowance, Config) {
    let config =
        Config { limits: vec![Quantity { unit, limit, period: 128.0 }], ..Config::default() };
    let mut allowance = Allowance::new(NOW);
    allowance.advance(&config, NOW);
    allowance.account(0, &config, NOW);
    (allowance, config)
}

fn demand(tokens: f64, priority: Priority) -> Demand {
    Demand::new(tokens, 0.0, priority)
}

#[test]
fn background_calls_leave_headroom_for_a_minute_after_a_normal_one() {
    let (mut allowance, config) = with_limit(Unit::Tokens, 1000.0);
    assert_eq!(headroom(Background, allowance.last_normal_at, NOW), 0.0);
    allowance.send(&demand(900.0, Normal), NOW);
    for (priority, now, at) in
        [(Normal, 69.0, 69.0), (Background, 69.0, 139.0), (Background, 70.0, 70.0)]
    {
        assert_eq!(allowance.earliest(&demand(100.0, priority), &config, now).shared, at);
    }
}

#[test]
fn a_configured_limit_counts_what_the_server_charges_if_that_is_more() {
    for (unit, scale, used) in
        [(Unit::Tokens, 2.0, 200.0), (Unit::Tokens, 0.5, 100.0), (Unit::Requests, 2.0, 1.0)]
    {
        let (mut allowance, config) = with_limit(unit, 1000.0);
        let (name, limit, reset, period) = ("a".into(), Some(1000.0), None, Some(100.0));
        let mut announced = Announced::new(&Reading {
            name,
            unit,
            limit,
            remaining: 900.0,
            reset,
            period,
            is_bucket: true,
        });
        announced.scale = scale;
        allowance.account(0, &config, NOW).announced.push(announced);
        allowance.send(&demand(100.0, Normal), NOW);
        assert_eq!(allowance.configured[0].used(NOW), used);
    }
}

#[test]
fn a_limit_of_another_process_is_kept_only_while_it_is_in_use() {
    let (mut allowance, _) = with_limit(Unit::Requests, 100.0);
    allowance.send(&demand(1.0, Normal), NOW);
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
    let (mut allowance, config) = with_limit(Unit::Tokens, 1000.0);
    allowance.send(&demand(600.0, Background), NOW);
    (allowance.largest, allowance.largest_until) = (demand(500.0, Normal).cost, 70.0);
    for (priority, now, at) in
        [(Normal, 20.0, 20.0), (Background, 20.0, 139.0), (Background, 70.0, 70.0)]
    {
        assert_eq!(allowance.earliest(&demand(1.0, priority), &config, now).shared, at);
    }
}

#[test]
fn accounts_share_the_configured_limits_and_nothing_else() {
    let (mut allowance, config) = with_limit(Unit::Requests, 1.0);
    allowance.account(0, &config, NOW).pace.cool_down(Normal, 50.0);
    allowance.send(&demand(1.0, Normal), NOW);
    let times = [0, 1].map(|account| {
        let earliest = allowance.earliest(&demand(1.0, Normal).of_account(account), &config, 20.0);
        (earliest.own, earliest.shared)
    });
    assert_eq!(times, [(50.0, 139.0), (20.0, 139.0)]);
}

#[test]
fn accounts_are_bounded_in_number_and_expire() {
    let (mut allowance, config) = with_limit(Unit::Requests, 1.0);
    for id in 1..=2000 {
        allowance.account(id, &config, NOW + id as f64 / 1000.0);
    }
    assert_eq!((allowance.accounts.len(), allowance.accounts.contains_key(&976)), (1024, false));
    allowance.account(0, &config, 1000.0);
    assert_eq!(allowance.accounts.len(), 1);
}
