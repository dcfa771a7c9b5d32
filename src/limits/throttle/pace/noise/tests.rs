use super::*;
use crate::limits::throttle::rounded;

/// A refusal below the limit, after `accepted` requests of the episode.
fn unexpected(accepted: f64) -> Evidence {
    Evidence { accepted, is_unexpected: true, is_own: false, round_calls: 100.0 }
}

fn expected(accepted: f64) -> Evidence {
    Evidence { is_unexpected: false, ..unexpected(accepted) }
}

/// How many refusals like this are tolerated in a row.
fn in_a_row(noise: &mut Noise, evidence: Evidence, now: f64) -> usize {
    (0..99).take_while(|_| noise.tolerates(evidence, now)).count()
}

#[test]
fn a_refusal_below_the_limit_needs_more_to_confirm_it_the_longer_a_round_is() {
    for (evidence, tolerated) in [
        (expected(50.0), 0),
        (unexpected(0.0), 0),
        (Evidence { is_own: true, ..unexpected(50.0) }, 0),
        (Evidence { round_calls: 9.0, ..unexpected(50.0) }, 0),
        (Evidence { round_calls: 20.0, ..unexpected(50.0) }, 1),
        (unexpected(50.0), 2),
        (Evidence { round_calls: 5000.0, ..unexpected(50.0) }, 5),
    ] {
        assert_eq!(in_a_row(&mut Noise::default(), evidence, 10.0), tolerated, "{evidence:?}");
    }
}

#[test]
fn one_refusal_in_three_is_isolated_and_one_in_two_is_not() {
    for (between, tolerated) in [(2.0, 99), (1.0, 3)] {
        let mut noise = Noise::default();
        let evidence = |n: usize| Evidence {
            // Once noise is suspected, that holds above the limit too.
            is_unexpected: n == 0,
            round_calls: 90.0,
            ..expected(1.0 + between * n as f64)
        };
        assert_eq!((0..99).take_while(|&n| noise.tolerates(evidence(n), 10.0)).count(), tolerated);
    }
}

#[test]
fn suspicion_outlasts_a_cut_unless_an_episode_reaches_the_limit_or_has_nothing_accepted() {
    let mut noise = Noise::default();
    for (evidence, tolerated) in [
        (unexpected(50.0), 2),
        (unexpected(0.0), 2),
        (unexpected(0.0), 0),
        (unexpected(50.0), 2),
        (expected(150.0), 0),
        (unexpected(0.0), 0),
    ] {
        assert_eq!(in_a_row(&mut noise, evidence, 10.0), tolerated, "{evidence:?}");
    }
}

#[test]
fn a_calls_own_refusals_add_to_the_excess_only_up_to_the_threshold() {
    for (between, tolerated) in [(0.0, 0), (5.0, 2)] {
        let mut noise = Noise::default();
        assert!(noise.tolerates(unexpected(1.0), 10.0));
        (0..50).for_each(|_| _ = noise.tolerates(Evidence { is_own: true, ..expected(1.0) }, 10.0));
        assert_eq!(in_a_row(&mut noise, expected(1.0 + between), 10.0), tolerated);
    }
}

/// After 100 a second were accepted, makes a cut from each rate, at the last of `calls` requests.
fn after_cuts(calls: f64, rates: &[f64]) -> (Noise, Option<f64>) {
    let mut noise = Noise::default();
    let mut restored = noise.cut(100.0, 120.0, 10.0);
    for &rate in rates {
        assert!(!noise.tolerates(expected(calls - 1.0), 10.0) && restored.is_none());
        restored = noise.cut(0.9 * rate, rate, 10.0);
    }
    (noise, restored)
}

#[test]
fn a_test_begins_after_four_cuts_in_a_row_that_leave_a_quarter_of_the_best_rate() {
    for (calls, rates, share) in [
        (100.0, &[25.0; 3][..], None),
        (100.0, &[25.0; 4], Some(0.03)),
        (100.0, &[26.0; 9], None),
        (100.0, &[25.0, 25.0, 100.0, 25.0, 25.0], None),
        (10.0, &[90.0, 70.0, 50.0, 25.0], Some(0.3)),
        (2.0, &[25.0; 4], Some(0.625)),
        (1.0, &[25.0; 4], Some(0.925)),
    ] {
        let (noise, restored) = after_cuts(calls, rates);
        let found = restored.map(|rate| (rate, rounded(noise.share)));
        assert_eq!(found, share.map(|share| (100.0, share)), "{calls} {rates:?}");
    }
}

#[test]
fn a_share_is_tolerated_until_it_expires_or_the_test_shows_no_gain() {
    // What the next cut finds accepted, the time, and the refusals in a row that are tolerated.
    for (accepted, now, tolerated) in
        [(None, 309.0, 8), (None, 310.0, 0), (Some(131.0), 20.0, 8), (Some(129.0), 20.0, 0)]
    {
        let (mut noise, _) = after_cuts(10.0, &[25.0; 4]);
        accepted.map(|accepted| noise.cut(accepted, 200.0, now));
        assert_eq!(in_a_row(&mut noise, expected(0.0), now), tolerated, "{accepted:?} {now}");
    }
}
