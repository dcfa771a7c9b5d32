use super::super::rounded;
use super::*;
use Priority::{Background, Normal};

#[test]
fn the_curve_levels_off_at_the_limit_and_then_grows_until_it_is_dropped() {
    let pace = Pace::new(Learnt { rate: Some(100.0), in_flight: Some(10.0) }, ROUND_SECONDS);
    for (seconds, calls, rate, in_flight) in [
        (0.0, 0.0, Some(90.0), Some(10.0)),
        (10.0, 0.0, Some(99.0), Some(10.0)),
        (20.0, 0.0, Some(100.0), Some(10.0)),
        (40.0, 0.0, Some(111.0), Some(11.0)),
        (0.0, 200.0, Some(111.0), Some(11.0)),
        (60.0, 0.0, Some(232.0), Some(23.0)),
        (80.0, 0.0, Some(1720.0), Some(172.0)),
        (100.0, 0.0, None, None),
    ] {
        let limit = pace.limit(seconds, calls);
        assert_eq!((limit.rate.map(f64::round), limit.in_flight), (rate, in_flight), "{seconds}");
    }
}

/// Sends a request at `now`, and describes its refusal.
fn sent(pace: &mut Pace, now: f64) -> Refusal {
    Refusal {
        sent_at: now,
        turn: pace.send(now),
        is_own: false,
        is_test: false,
        lag: 0.0,
        is_urgent: false,
        priority: Normal,
        shares_with_normal: false,
        hint: None,
        weight: 1.0,
        level: 0.0,
        latency: 1.0,
    }
}

/// An episode from 10 s to 18 s that began at `level`. It has had 40 requests accepted, which is 5 a
/// second, and ends at 20 a second with the refusal that is returned.
fn episode(level: f64) -> (Pace, Refusal) {
    let mut pace = Pace::new(Learnt::default(), 10.0);
    let first = Refusal { hint: Some(5.95), level, ..sent(&mut pace, 10.0) };
    assert!(pace.refused(first, 10.0));
    assert_eq!((pace.limit, pace.cooldown_until), (Learnt::default(), [15.95; 2]));
    (0..40).for_each(|n| _ = pace.send(16.0 + 0.05 * f64::from(n)));
    let last = sent(&mut pace, 18.0);
    pace.trials.prove(1.0);
    (pace, last)
}

#[test]
fn a_cut_goes_to_the_geometric_mean_and_its_cooldown_fits_two_requests() {
    for (hint, weight, shares_with_normal, cooldown, round_calls) in [
        (None, 1.0, false, 0.2, 100.0),
        (None, 9.0, false, 1.0, 100.0),
        (None, 999.0, false, 8.0, 400.0),
        (Some(3.0), 1.0, false, 3.0, 150.0),
        (None, 1.0, true, 0.2, 200.0),
    ] {
        let (mut pace, refusal) = episode(0.0);
        assert!(pace.refused(Refusal { hint, weight, shares_with_normal, ..refusal }, 18.0));
        let resumed = 18.0 + cooldown;
        assert_eq!(rounded(pace.cooldown_until[0]), resumed);
        let rate = |calls| rounded(pace.limit(resumed, calls).rate.unwrap());
        assert_eq!([0.0, round_calls, 2.0 * round_calls].map(rate), [9.0, 10.0, 11.111]);
    }
}

#[test]
fn a_refusal_from_before_the_cut_only_extends_the_cooldown() {
    let (mut pace, refusal) = episode(0.0);
    pace.refused(refusal, 18.0);
    let limit = pace.limit;
    assert!(pace.refused(Refusal { hint: Some(4.0), priority: Background, ..refusal }, 18.1));
    assert_eq!((pace.limit, pace.cooldown_until.map(rounded)), (limit, [18.2, 22.1]));
}

#[test]
fn a_refusal_long_after_the_last_starts_afresh() {
    for (now, has_limit) in [(215.0, true), (216.0, false)] {
        let (mut pace, refusal) = episode(0.0);
        pace.refused(refusal, now);
        assert_eq!(pace.limit.rate.is_some(), has_limit);
    }
}

#[test]
fn the_same_level_twice_is_a_cap_if_it_could_have_carried_the_rate() {
    for (before, level, latency, cap) in [
        (8.0, 8.0, 1.5, Some(8.0)),
        (8.0, 8.0, 2.0, None),
        (7.0, 8.0, 1.0, None),
        (0.0, 0.0, 0.0, None),
    ] {
        let (mut pace, refusal) = episode(before);
        pace.refused(Refusal { level, latency, ..refusal }, 18.0);
        assert_eq!((pace.limit.in_flight, pace.limit.rate.is_none()), (cap, cap.is_some()));
    }
}

#[test]
fn a_refusal_at_the_cap_moves_it_and_one_under_it_brings_the_rate_back() {
    for (level, rate, in_flight, resumed) in
        [(9.0, None, Some(9.0), 19.0), (3.0, Some(5.0 / BETA), None, 21.0)]
    {
        let (mut pace, refusal) = episode(8.0);
        pace.refused(Refusal { level: 8.0, ..refusal }, 18.0);
        let next = Refusal { level, hint: Some(2.0), ..sent(&mut pace, 19.0) };
        pace.refused(next, 19.0);
        assert_eq!((pace.limit, pace.cooldown_until[0]), (Learnt { rate, in_flight }, resumed));
    }
}

#[test]
fn the_cooldown_doubles_while_everything_is_refused() {
    let (mut pace, mut now) = (Pace::new(Learnt::default(), 10.0), 10.0);
    for cooldown in [0.0, 0.1, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 8.0, 8.0] {
        let refusal = Refusal { is_test: true, ..sent(&mut pace, now) };
        assert_eq!(pace.is_blocked(refusal.turn), cooldown > 0.0);
        pace.refused(refusal, now);
        assert_eq!(rounded(pace.cooldown_until[0] - now), cooldown);
        now += cooldown;
    }
    let [first, second] = [(); 2].map(|()| pace.send(now));
    assert!(!pace.is_blocked(second));
    [first, second].into_iter().for_each(|turn| pace.discount(turn));
    let third = pace.send(now);
    assert!(pace.is_blocked(third));
}

#[test]
fn slow_start_sends_a_few_at_once_and_then_shortens_the_gap() {
    let (mut pace, mut now) = (Pace::new(Learnt::default(), 10.0), 10.0_f64);
    for expected in [10.0, 10.0, 10.0, 10.0, 10.008, 10.028, 10.045, 10.059] {
        now = now.max(pace.earliest(false, now));
        assert_eq!(rounded(now), expected);
        pace.send(now);
    }
    assert_eq!([110.0, 111.0].map(|now| pace.is_stale(now)), [false, true]);
    pace.cool_down(Background, 50.0);
    assert_eq!([150.0, 151.0].map(|now| pace.is_stale(now)), [false, true]);
}

#[test]
fn idle_time_is_left_out_of_the_accepted_rate() {
    let (mut pace, _) = episode(0.0);
    pace.send(pace.next_at + IDLE + 30.0);
    assert_eq!(rounded(pace.episode.unwrap().measured_from), 40.0);
}

#[test]
fn a_turn_can_be_borrowed_and_is_never_beyond_the_end_of_the_curve() {
    for (rate, borrows, at) in [(1.0, false, 11.0), (1.0, true, 10.1), (1e-9, false, 90.0)] {
        let mut pace = Pace::new(Learnt { rate: Some(rate), in_flight: None }, 10.0);
        pace.send(10.0);
        assert_eq!(rounded(pace.earliest(borrows, 10.0)), at);
    }
}

const RATE: Learnt = Learnt { rate: Some(100.0), in_flight: None };

#[test]
fn a_cut_far_below_the_proven_rate_begins_a_trial_at_the_floor() {
    let mut pace = Pace::new(RATE, 0.0);
    pace.trials = Trials::default();
    while !pace.trials.shows_limit(0.0, 0.0) {}
    pace.trials.prove(90.0);
    (0..10).for_each(|n| _ = pace.send(f64::from(n)));
    let refusal = sent(&mut pace, 10.0);
    assert!(pace.refused(refusal, 10.0) && pace.trials.is_running());
    assert_eq!(pace.limit.rate, Some(60.0));
}

#[test]
fn in_a_trial_a_refusal_gives_two_turns_back_and_only_a_long_hint_holds_others() {
    for (hint, cooldown) in [(None, 10.0), (Some(1.0), 10.0), (Some(5.0), 15.0)] {
        let mut pace = Pace::new(RATE, 10.0);
        pace.trials.begin(10.0);
        (0..10).for_each(|_| _ = pace.send(10.0));
        let refusal = Refusal { hint, ..sent(&mut pace, 10.0) };
        let next = pace.earliest(false, 10.0);
        assert_eq!(pace.refused(refusal, 10.0), cooldown > 10.0);
        assert_eq!((pace.limit, pace.cooldown_until[0]), (RATE, cooldown));
        for at in [10.0, 10.0, next] {
            assert_eq!(pace.earliest(false, 10.0), at);
            pace.send(10.0);
        }
    }
}

#[test]
fn requests_that_were_in_flight_together_and_all_refused_count_as_none_accepted() {
    let mut pace = Pace::new(RATE, 10.0);
    let [first, second] = [(); 2].map(|()| sent(&mut pace, 10.0));
    assert!(!pace.refused(Refusal { is_own: true, ..first }, 10.0));
    assert!(pace.is_blocked(second.turn) && pace.refused(second, 10.0));
    assert_eq!(pace.limit, RATE);
}

#[test]
fn a_refusal_that_does_not_count_does_not_advance_the_curve() {
    let mut pace = Pace::new(RATE, 10.0);
    let turns = [(); 150].map(|()| pace.send(10.0));
    assert_eq!(pace.rounds(10.0, 0.0), 0.5);
    turns[..25].iter().for_each(|&turn| pace.discount(turn));
    assert_eq!(pace.rounds(10.0, 0.0), 0.25);
}

#[test]
fn the_mean_gap_follows_the_last_few_requests() {
    let (mut pace, _) = episode(0.0);
    pace.send(18.85);
    assert_eq!(rounded(pace.gap), 0.15);
}

#[cfg(feature = "redis")]
#[test]
fn a_process_that_is_left_alone_keeps_its_share_and_the_cooldown() {
    for (processes, rate) in [(1.0, 100.0), (4.0, 25.0)] {
        let mut pace = Pace::new(Learnt { rate: Some(100.0), in_flight: None }, 10.0);
        pace.cool_down(Normal, 12.0);
        pace.scale(1.0 / processes, 10.0);
        assert_eq!((pace.limit(10.0, 0.0).rate, pace.cooldown_until), (Some(rate), [12.0; 2]));
    }
}
