use super::super::announced::{Announced, Reading};
use super::super::demand::Unit;
use super::*;
use Priority::{Background, Normal};

const NOW: f64 = 10.0;

fn with_limit(unit: Unit, limit: f64) -> Allowance {
    let config =
        Config { limits: vec![Quantity { unit, limit, period: 128.0 }], ..Config::default() };
    Allowance::new(&config, NOW)
}

fn send(allowance: &mut Allowance, demand: Demand) -> Dispatch {
    let earliest = allowance.earliest(&demand, f64::MAX, NOW);
    allowance.send(&demand, earliest)
}

fn demand(tokens: f64, priority: Priority) -> Demand {
    Demand::new(tokens, 0.0, priority)
}

#[test]
fn background_calls_leave_headroom_for_a_minute_after_a_normal_one() {
    let mut allowance = with_limit(Unit::Tokens, 1000.0);
    assert_eq!(headroom(Background, allowance.last_normal_at, NOW), 0.0);
    send(&mut allowance, demand(900.0, Normal));
    for (priority, now, at) in
        [(Normal, 69.0, 69.0), (Background, 69.0, 139.0), (Background, 70.0, 70.0)]
    {
        assert_eq!(allowance.earliest(&demand(100.0, priority), f64::MAX, now).shared, at);
    }
}

#[test]
fn a_configured_limit_counts_what_the_server_charges_if_that_is_more() {
    for (unit, scale, used) in
        [(Unit::Tokens, 2.0, 200.0), (Unit::Tokens, 0.5, 100.0), (Unit::Requests, 2.0, 1.0)]
    {
        let mut allowance = with_limit(unit, 1000.0);
        let (name, limit, reset, period) = ("a".into(), Some(1000.0), None, Some(100.0));
        let reading = Reading {
            name,
            scope: 0,
            unit,
            limit,
            remaining: 900.0,
            reset,
            period,
            is_bucket: true,
        };
        let mut announced = Announced::new(&reading);
        announced.read(&reading, NOW, Cost::default(), false, NOW);
        announced.scale = scale;
        allowance.account(0, NOW).announced.push(announced);
        send(&mut allowance, demand(100.0, Normal));
        assert_eq!(allowance.configured[0].used(NOW), used);
    }
}

#[test]
fn a_request_that_is_sent_late_counts_from_then_unless_it_has_stopped_counting() {
    for (now, is_allowed, used) in [(100.0, true, 1.0), (139.0, false, 0.0)] {
        let mut allowance = with_limit(Unit::Requests, 1.0);
        let dispatch = send(&mut allowance, demand(1.0, Normal));
        assert_eq!(allowance.postpone(&dispatch, now), is_allowed);
        assert_eq!([now, 228.0].map(|now| allowance.configured[0].used(now)), [used; 2]);
    }
}

#[test]
fn accounts_share_the_configured_limits_and_nothing_else() {
    let mut allowance = with_limit(Unit::Requests, 1.0);
    send(&mut allowance, demand(1.0, Normal));
    allowance.account(0, NOW).pace.cool_down(Normal, 50.0);
    let times = [0, 1].map(|account| {
        let earliest = allowance.earliest(&demand(1.0, Normal).of_account(account), f64::MAX, 20.0);
        (earliest.own, earliest.shared)
    });
    assert_eq!(times, [(50.0, 139.0), (20.0, 139.0)]);
}

#[test]
fn accounts_are_bounded_in_number_and_expire() {
    let (mut allowance, count) = (with_limit(Unit::Requests, 1.0), MAX_KEYS as u64 + 1);
    for id in 0..count {
        let now = NOW + id as f64 / 1e4;
        allowance.account(id, now).send(&demand(1.0, Normal), false, now);
    }
    assert!((100_000..MAX_KEYS).contains(&allowance.accounts.len()));
    assert_eq!([0, count - 100_000].map(|id| allowance.accounts.contains_key(&id)), [false, true]);
    allowance.sweep(1000.0);
    assert!(allowance.accounts.is_empty());
}
