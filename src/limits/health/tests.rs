use super::*;
use crate::core::attempts::Cause;
use crate::core::failure::{Failure, Reach};

/// Plays events at one endpoint, a second apart, and gives its condition for account 1.
///
/// `x` is the failure of a fresh call, `a` that of a call that has failed alone, `t` a timeout after a
/// second, `b` a cut body and `h` a failure with a hint. `.` is a whole success, `,` one whose body is
/// to come, and `_` ten idle seconds. A digit is the rejection of that account.
fn play(events: &str, patience: u64) -> &'static str {
    let (health, mut now) = (Groups::default().get(()), Instant::now());
    for event in events.chars() {
        let (sent, second) = (now, Duration::from_secs(1));
        now += second * if event == '_' { 10 } else { 1 };
        let failure = Failure::new(Cause::Grpc(14), !event.is_ascii_digit(), Reach::MayHaveRun);
        let fault = Fault { failure, sent, at: now, patience: Duration::MAX, is_in_body: false };
        let evidence = match event {
            '_' => continue,
            '.' | ',' => Evidence::Success { sent, is_whole: event == '.' },
            'x' | 'a' => Evidence::Server(fault),
            't' => Evidence::Server(Fault { patience: second, ..fault }),
            'b' => Evidence::Server(Fault { is_in_body: true, ..fault }),
            'h' => Evidence::Server(Fault {
                failure: Failure { hint: Some(second * 99), ..failure },
                ..fault
            }),
            _ => Evidence::Account(Some(fault)),
        };
        let history = History { has_failed_alone: event == 'a', ..History::default() };
        let account = event.to_digit(10).unwrap_or(1).into();
        InFlight::begin(&health, (0, 0)).report(evidence, history, &|_| account, now);
    }
    match health.statuses(&[0], &|_| 1, Duration::from_secs(patience), now)[0].condition {
        Condition::Healthy => "healthy",
        Condition::Cooldown(_) => "cooldown",
        Condition::Ejected(Ejection { is_down: false, .. }) => "ejected",
        Condition::Ejected(_) => "down",
    }
}

#[test]
fn a_condition_rests_only_on_evidence_that_is_about_the_call() {
    for (events, patience, expected) in [
        ("xxxx", 9, "healthy"),
        ("xxxxx", 9, "down"),
        ("xxxx.xxxx", 9, "healthy"),
        ("xxxxx.", 9, "healthy"),
        ("x_x", 9, "ejected"),
        ("aaaaaaaa", 9, "healthy"),
        ("ttttt", 1, "down"),
        ("ttttt", 9, "healthy"),
        (",b,b,b,b,b,", 9, "ejected"),
        ("bbbbb.", 9, "healthy"),
        ("11111", 9, "ejected"),
        ("11111.", 9, "healthy"),
        ("22222", 9, "healthy"),
        ("xxxxx2", 9, "ejected"),
        ("h", 9, "cooldown"),
        ("h__", 9, "cooldown"),
        ("h___", 9, "healthy"),
    ] {
        assert_eq!(play(events, patience), expected, "{events} for a call that waits {patience} s");
    }
}

#[test]
fn a_probe_goes_to_one_call_and_load_lasts_as_long_as_its_attempt() {
    let (health, now) = (Groups::default().get(()), Instant::now());
    let failure = Failure::new(Cause::Grpc(14), true, Reach::MayHaveRun);
    let fault = Fault { failure, sent: now, at: now, patience: Duration::MAX, is_in_body: false };
    for _ in 0..5 {
        InFlight::begin(&health, (0, 0)).report(
            Evidence::Server(fault),
            History::default(),
            &|_| 0,
            now,
        );
    }
    let status = || health.statuses(&[0], &|_| 0, Duration::ZERO, now)[0];
    let (idle, later) = (status(), now + Duration::from_secs(1));
    let probe = || InFlight::probe(&health, (0, 0), &idle.ejection().unwrap(), &|_| 0, later);
    let first = probe().unwrap();
    assert!(probe().is_none() && status().ejection().unwrap().is_probing);
    assert_eq!(status().cost, 2.0 * idle.cost);
    drop(first);
    assert_eq!((status().cost, status().ejection().unwrap().is_probing), (idle.cost, false));
}
