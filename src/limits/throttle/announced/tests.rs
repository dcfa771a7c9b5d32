use super::super::rounded;
use super::*;

fn tokens(input_tokens: f64) -> Cost {
    Cost { input_tokens, ..Cost::default() }
}

/// A limit of 1,000 tokens.
fn bucket(remaining: f64, reset: f64) -> Reading {
    Reading {
        name: "".into(),
        scope: 0,
        unit: Unit::Tokens,
        limit: Some(1000.0),
        remaining,
        reset: Some(Reset::AfterRequest(reset)),
        period: None,
        is_bucket: true,
    }
}

fn window(remaining: f64, reset: f64) -> Reading {
    Reading { is_bucket: false, ..bucket(remaining, reset) }
}

/// The limit as read from a request that was sent at 10 s, after 100 tokens, and answered at 12 s.
fn first(reading: &Reading) -> Announced {
    let mut limit = Announced::new(reading);
    limit.read(reading, 10.0, tokens(100.0), false, 12.0);
    limit
}

#[test]
fn the_period_follows_from_the_reset_unless_it_is_stated() {
    for (reading, limit, period) in [
        (bucket(900.0, 6.0), 1000.0, 60.0),
        (Reading { reset: Some(Reset::AfterResponse(4.0)), ..bucket(900.0, 0.0) }, 1000.0, 60.0),
        (Reading { period: Some(10.0), ..bucket(900.0, 6.0) }, 1000.0, 10.0),
        (bucket(1000.0, 6.0), 1000.0, 0.0),
        (bucket(900.0, 0.0), 1000.0, 0.0),
        (window(900.0, 30.0), 1000.0, 30.0),
        (Reading { limit: None, ..window(9.0, 30.0) }, 10.0, 30.0),
    ] {
        let read = first(&reading);
        assert_eq!((read.limit, read.period), (limit, period), "{reading:?}");
    }
}

#[test]
fn an_older_reading_or_a_much_shorter_reset_does_not_change_the_period() {
    for (sent_at, reset, period) in [(11.0, 3.0, 30.0), (11.0, 2.9, 60.0), (9.0, 3.0, 60.0)] {
        let mut limit = first(&bucket(900.0, 6.0));
        limit.read(&bucket(900.0, reset), sent_at, tokens(100.0), false, 12.0);
        assert_eq!(limit.period, period, "{sent_at} {reset}");
    }
}

#[test]
fn a_bucket_refills_steadily_up_to_its_limit() {
    let mut limit = first(&bucket(400.0, 60.0));
    for (spent, now, left) in [(100.0, 10.0, 400.0), (300.0, 10.0, 200.0), (300.0, 15.0, 250.0)] {
        assert_eq!(limit.remaining(tokens(spent), now), left);
    }
    limit.advance(tokens(100.0), 100.0);
    assert_eq!([100.0, 600.0].map(|spent| limit.remaining(tokens(spent), 100.0)), [1000.0, 500.0]);
    assert_eq!([130.0, 131.0].map(|now| limit.is_stale(now, 60.0)), [false, true]);
}

#[test]
fn a_window_refills_all_at_once() {
    for (now, left, end) in [(39.0, 200.0, 40.0), (40.0, 1000.0, 70.0), (135.0, 1000.0, 160.0)] {
        let mut limit = first(&window(400.0, 30.0));
        limit.advance(tokens(300.0), now);
        assert_eq!((limit.remaining(tokens(300.0), now), limit.window_end), (left, Some(end)));
    }
    let mut unknown_period = first(&window(1000.0, 30.0));
    unknown_period.advance(tokens(100.0), 50.0);
    assert_eq!(unknown_period.window_end, Some(51.0));
}

#[test]
fn a_window_ends_at_the_earliest_reset_that_it_has_been_given() {
    for (sent_at, remaining, reset, end) in [
        (20.0, 300.0, 21.0, 40.0),
        (20.0, 300.0, 19.0, 39.0),
        (20.0, 900.0, 25.0, 45.0),
        (40.0, 300.0, 30.0, 70.0),
    ] {
        let mut limit = first(&window(400.0, 30.0));
        limit.read(&window(remaining, reset), sent_at, tokens(200.0), false, sent_at);
        assert_eq!(limit.window_end, Some(end));
    }
}

#[test]
fn a_request_waits_for_its_cost_with_a_margin_and_the_reserve() {
    for (reading, cost, headroom, at) in [
        (bucket(400.0, 60.0), 100.0, 0.0, 10.0),
        (bucket(400.0, 60.0), 500.0, 0.0, 38.0),
        (bucket(400.0, 60.0), 500.0, 0.05, 43.0),
        (bucket(400.0, 60.0), 5000.0, 0.0, 70.0),
        (bucket(400.0, 0.0), 500.0, 0.0, 10.5),
        (window(400.0, 30.0), 300.0, 0.0, 10.0),
        (window(400.0, 30.0), 300.0, 0.05, 40.0),
    ] {
        let found = first(&reading).earliest(tokens(cost), headroom, tokens(100.0), 9.5, 10.0);
        assert_eq!(rounded(found), at, "{cost} of {reading:?}");
    }
}

#[test]
fn tokens_that_are_expected_to_cost_little_are_measured_over_more_of_them() {
    let reading = |left| Reading { period: Some(100.0), ..bucket(left, 30.0) };
    let mut limit = first(&reading(900.0));
    limit.scale = 0.5;
    limit.read(&reading(870.0), 10.0, tokens(250.0), false, 10.0);
    assert_eq!(limit.scale, 0.5);
    limit.read(&reading(860.0), 10.0, tokens(300.0), false, 10.0);
    assert_eq!(limit.scale, 0.35);
}

#[test]
fn the_scale_moves_halfway_to_what_the_server_charged() {
    // After 900 were left: the seconds and tokens since, what is left now, and whether it refused.
    for (is_bucket, seconds, counted, remaining, refused, scale) in [
        (true, 10.0, 100.0, 700.0, false, 2.0),
        (true, 10.0, 100.0, 950.0, false, 0.75),
        (true, 10.0, 50.0, 850.0, false, 2.0),
        (true, 10.0, 100.0, 700.0, true, 1.0),
        // Too little has been charged or counted to tell.
        (true, 10.0, 40.0, 920.0, false, 1.0),
        (true, 10.0, 0.0, 700.0, false, 1.0),
        // The bucket has been full.
        (true, 100.0, 100.0, 990.0, false, 1.0),
        (false, 10.0, 100.0, 700.0, false, 1.5),
        // A new window has begun.
        (false, 60.0, 100.0, 700.0, false, 1.0),
    ] {
        let reading = |left| Reading { is_bucket, period: Some(100.0), ..bucket(left, 30.0) };
        let (mut limit, at) = (first(&reading(900.0)), 10.0 + seconds);
        limit.read(&reading(remaining), at, tokens(100.0 + counted), refused, at);
        assert_eq!(limit.scale, scale, "{counted} counted, {remaining} left");
        assert_eq!(rounded(limit.charge(tokens(10.0))), 13.0 * scale);
        assert_eq!(limit.remaining(tokens(110.0 + counted), at), remaining - 10.0 * scale);
    }
}

#[test]
fn the_reserve_takes_three_seconds_at_most_to_refill() {
    for (period, reserve) in [(1.0, 50.0), (60.0, 50.0), (3000.0, 1.0)] {
        assert_eq!(
            first(&Reading { period: Some(period), ..bucket(900.0, 0.0) }).reserve(0.0),
            reserve
        );
    }
}

#[test]
fn readings_that_belong_to_different_limits_are_ignored_for_a_while() {
    for (readings, is_trusted) in [
        (&[(1100.0, 0), (1000.0, 0)][..], true),
        (&[(5000.0, 0), (5000.0, 0)], true),
        (&[(5000.0, 0), (1000.0, 0)], false),
        (&[(1000.0, 7)], false),
    ] {
        let mut limit = first(&window(900.0, 30.0));
        for &(whole, scope) in readings {
            let reading = Reading { limit: Some(whole), scope, ..window(900.0, 30.0) };
            limit.read(&reading, 20.0, tokens(100.0), false, 20.0);
        }
        assert_eq!([319.0, 320.0].map(|now| limit.is_trusted(now)), [is_trusted, true]);
    }
}
