use crate::support::*;
use std::time::SystemTime;
use tower_backstop::{RetryPolicy, StopReason::*};

async fn delay(policy: RetryPolicy, step: Step) -> u64 {
    let mock = Mock::new([step, status(200)]);
    stack(secs(600), policy, mock.clone()).request(get()).await.unwrap();
    mock.times()[1]
}

#[tokio::test(start_paused = true)]
async fn a_hint_replaces_the_backoff_be_it_longer_or_shorter() {
    assert_eq!(delay(exact(), status(429).hint("20")).await, 20_000);
    assert_eq!(delay(exact(), status(500).header("retry-after-ms", "30")).await, 30);
    let now = SystemTime::now();
    let dated = status(503).header("date", httpdate::fmt_http_date(now));
    assert_eq!(delay(exact(), dated.hint(&httpdate::fmt_http_date(now + secs(7)))).await, 7000);
}

#[tokio::test(start_paused = true)]
async fn jitter_only_adds_to_a_hint() {
    fastrand::seed(1);
    for (hint, range) in [("2", 2000..=2500), ("40", 40_000..=41_000)] {
        let mut delays = Vec::new();
        for _ in 0..30 {
            delays.push(delay(RetryPolicy::default(), status(429).hint(hint)).await);
        }
        assert!(delays.iter().all(|delay| range.contains(delay)), "{delays:?}");
        assert!(delays.iter().any(|delay| delay > range.start()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_useless_hint_leaves_the_backoff() {
    for value in [&b"0"[..], b"-3", b"soon", b"\xff\xfe", b"Sun, 06 Nov 1994 08:49:37 GMT"] {
        assert_eq!(delay(exact(), status(429).header("retry-after", value)).await, 500);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hint_over_the_ceiling_returns_its_response_at_once() {
    for hint in ["61", "99999999999999999999999999"] {
        let mock = Mock::new([status(429).hint(hint).text("later")]);
        let outcome = stack(secs(600), exact(), mock.clone()).request(get()).await;
        assert_eq!((tally(&outcome), mock.now()), ((1, HintTooLong), 0));
        assert_eq!(text(outcome.unwrap()).await.unwrap(), "later");
    }
}

#[tokio::test(start_paused = true)]
async fn the_ceiling_and_the_hints_can_be_set_aside() {
    assert_eq!(delay(exact().max_hint(secs(90)), status(429).hint("90")).await, 90_000);
    assert_eq!(delay(exact().ignore_long_hints(true), status(429).hint("90")).await, 500);
    assert_eq!(delay(exact().obey_hints(false), status(429).hint("9")).await, 500);
}

#[tokio::test(start_paused = true)]
async fn an_exhausted_limit_is_a_hint_in_every_form() {
    let bucket = |limit: &str, reset: &str| {
        status(429)
            .header("x-ratelimit-limit-requests", limit)
            .header("x-ratelimit-remaining-requests", "0")
            .header("x-ratelimit-reset-requests", reset)
    };
    let github = |code, left: &str| {
        status(code)
            .header("x-ratelimit-remaining", left)
            .header("x-ratelimit-reset", "1800000020")
            .header("date", "Fri, 15 Jan 2027 08:00:00 GMT")
    };
    let ietf = || status(429).header("ratelimit", r#""api";r=0;t=20"#);
    let usage = |fields| {
        status(429).text(&format!(r#"{{"error":{{"type":"usage_limit_reached"{fields}}}}}"#))
    };
    for (step, retried_at) in [
        (ietf(), Some(20_000)),
        (ietf().hint("3"), Some(3000)),
        (github(403, "0"), Some(20_000)),
        (github(429, "0"), Some(20_000)),
        (github(429, "9"), Some(500)),
        (github(403, "9"), None),
        (status(403).hint("5"), Some(5000)),
        (bucket("60", "20s"), Some(20_000)),
        // Too long to wait for, but one request is back in 2 s.
        (bucket("1800", "1h"), Some(2000)),
        (usage(r#","resets_in_seconds":9"#), Some(9000)),
        (usage(r#","resets_in_seconds":400000"#), None),
        (usage(""), None),
        (status(429).text(r#"{"error":{"metadata":{"headers":{"X-RateLimit-Remaining":"0","X-RateLimit-Reset":"9999999999999"}}}}"#), None),
    ] {
        let mock = Mock::new([step.clone(), status(200)]);
        stack(secs(60), exact().read_error_bodies(true), mock.clone()).request(post()).await.unwrap();
        assert_eq!(mock.times().get(1).copied(), retried_at, "{step:?}");
    }
    let mock = Mock::new([ietf(), status(200)]);
    tower_backstop::preset::batch().service(mock.clone()).request(post()).await.unwrap();
    assert_eq!(mock.times()[1] / 100, 200);
}
