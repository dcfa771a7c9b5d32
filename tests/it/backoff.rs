use crate::support::*;
use std::collections::HashSet;
use std::time::Duration;
use tower::Layer;
use tower_backstop::{Overrides, RetryLayer, RetryPolicy, StopReason::*, Throttle};

async fn times(policy: RetryPolicy, step: Step) -> Vec<u64> {
    let mock = Mock::new([step]);
    let _ = RetryLayer::new(policy).layer(mock.clone()).request(get()).await;
    mock.times()
}

#[tokio::test(start_paused = true)]
async fn delays_double_up_to_the_cap() {
    assert_eq!(times(exact(), status(503)).await, [0, 500, 1500]);
    assert_eq!(
        times(exact().max_retries(6), status(503)).await,
        [0, 500, 1500, 3500, 7500, 15_500, 23_500]
    );
    assert_eq!(times(RetryPolicy::never(), status(503)).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn each_backoff_setting_leaves_the_others() {
    assert_eq!(times(exact().initial_backoff(ms(10)), reset()).await, [0, 10, 30]);
    assert_eq!(times(exact().backoff_factor(3.0), reset()).await, [0, 500, 2000]);
    assert_eq!(times(exact().max_backoff(ms(100)), reset()).await, [0, 100, 200]);
    assert_eq!(times(exact().initial_backoff(secs(10)), reset()).await, [0, 10_000, 20_000]);
}

#[tokio::test(start_paused = true)]
async fn jitter_differs_for_each_call_of_each_clone() {
    fastrand::seed(1);
    let (policy, mut delays) = (RetryPolicy::default().max_attempts(2), HashSet::new());
    for _ in 0..50 {
        delays.insert(times(policy.clone(), status(503)).await[1]);
    }
    assert!(
        delays.len() > 30 && delays.iter().all(|delay| (375..=500).contains(delay)),
        "{delays:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn only_the_listed_statuses_are_retried() {
    for (code, count) in [
        (408, 3),
        (429, 3),
        (500, 3),
        (529, 3),
        (599, 3),
        (200, 1),
        (304, 1),
        (404, 1),
        (409, 1),
        (600, 1),
    ] {
        assert_eq!(times(exact(), status(code)).await.len(), count, "{code}");
    }
    for (code, count) in [(202, 3), (425, 3), (503, 1)] {
        assert_eq!(
            times(exact().retry_statuses([202, 425]), status(code)).await.len(),
            count,
            "{code}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn x_should_retry_overrides_an_error_status_only() {
    for (code, value, count) in
        [(400, "true", 3), (503, "false", 1), (200, "true", 1), (503, "maybe", 3)]
    {
        let step = status(code).hint("1").header("x-should-retry", value);
        assert_eq!(times(exact(), step).await.len(), count, "{code} {value}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_overrides_what_it_names_and_inherits_the_rest() {
    let mock = Mock::new([hang()]);
    let client = stack(secs(60), exact().attempt_timeout(secs(1)), mock.clone());
    let outcome = client.request(get().with(Overrides::new().max_attempts(2))).await;
    assert_eq!((mock.times(), tally(&outcome)), (vec![0, 1500], (2, AttemptsUsedUp)));
    assert_eq!(tally(&client.request(get()).await), (3, AttemptsUsedUp));
}

#[tokio::test(start_paused = true)]
async fn the_largest_settings_neither_panic_nor_spin() {
    let most = Duration::MAX;
    let huge =
        exact().max_retries(u32::MAX).attempt_timeout(most).idle_timeout(most).max_hint(most);
    let huge = huge.replay_limit(usize::MAX).buffer_response(usize::MAX).startup_wait(most);
    let mock = Mock::new([
        status(503),
        status(200).body([data("a"), Piece::Wait(1), data("b")]).length(u64::MAX),
    ]);
    let response = stack(most, huge.clone(), mock).request(get()).await.unwrap();
    assert_eq!(text(response).await.unwrap(), "ab");

    let slow = stack(secs(9), huge.clone().initial_backoff(most), Mock::new([status(503)]));
    assert_eq!(tally(&slow.request(get()).await), (1, Deadline));
    let told = stack(most, huge.clone(), Mock::new([status(429).hint("1e30")]));
    assert_eq!(tally(&told.request(get()).await), (1, HintTooLong));
    let eager = stack(ms(50), huge.max_backoff(Duration::ZERO), Mock::new([status(503)]));
    assert_eq!(tally(&eager.request(get()).await), (50, Deadline));
}

#[test]
fn a_senseless_setting_is_refused_by_name() {
    let policy = RetryPolicy::default;
    for (message, name) in [
        (refusal(|| policy().max_attempts(0)), "max_attempts"),
        (refusal(|| Overrides::new().max_attempts(0)), "max_attempts"),
        (refusal(|| policy().backoff_factor(f64::NAN)), "backoff_factor"),
        (refusal(|| policy().backoff_factor(0.5)), "backoff_factor"),
        (refusal(|| policy().jitter(1.1)), "jitter"),
        (refusal(|| policy().jitter(f64::NAN)), "jitter"),
        (refusal(|| policy().attempt_timeout(Duration::ZERO)), "attempt_timeout"),
        (refusal(|| policy().idle_timeout(Duration::ZERO)), "idle_timeout"),
        (refusal(|| policy().retry_statuses([1000])), "retry_statuses"),
        (refusal(|| Throttle::new().rate(f64::NAN)), "rate"),
        (refusal(|| Throttle::new().concurrency(0)), "concurrency"),
    ] {
        assert!(message.starts_with(name), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_order_of_the_backoff_setters_does_not_matter() {
    let (initial, max) = (secs(3), secs(1));
    assert_eq!(
        times(exact().initial_backoff(initial).max_backoff(max), reset()).await,
        [0, 1000, 2000]
    );
    assert_eq!(
        times(exact().max_backoff(max).initial_backoff(initial), reset()).await,
        [0, 1000, 2000]
    );
    let mock = Mock::new([reset()]);
    let preset = tower_backstop::preset::api().jitter(0.0).initial_backoff(secs(6));
    preset.service(mock.clone()).request(get()).await.unwrap_err();
    assert_eq!(mock.times(), [0, 6000, 12_000]);
}
