//! What a server says of its limits is a claim, which must not hold calls if it is wrong.

use crate::support::limited::*;
use crate::support::*;
use std::collections::HashSet;
use tower_backstop::*;

fn announce(step: Step, suffix: &str, [limit, remaining, reset]: [f64; 3]) -> Step {
    let names = match suffix {
        "" => ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"],
        _ => [
            "x-ratelimit-limit-requests",
            "x-ratelimit-remaining-requests",
            "x-ratelimit-reset-requests",
        ],
    };
    let values = [limit, remaining.floor(), reset];
    names
        .into_iter()
        .zip(values)
        .fold(step, |step, (name, value)| step.header(name, value.to_string()))
}

/// The requests of the current minute.
#[derive(Default)]
struct Window(f64, f64);

impl Window {
    /// The response, what is left, and the seconds until the next minute.
    fn take(&mut self, limit: f64, now: f64) -> (Step, f64, f64) {
        if (now / 60.0).floor() > self.0 {
            *self = Self((now / 60.0).floor(), 0.0);
        }
        let (fits, reset) = (self.1 < limit, (60.0 - now % 60.0).ceil());
        self.1 += f64::from(fits);
        let step = if fits { status(200).after(500) } else { status(429).hint(&reset.to_string()) };
        (step, limit - self.1, reset)
    }
}

/// Drains a batch with a throttle and then with none.
async fn twins<S: Send + 'static>(
    state: impl Fn() -> S,
    step: impl Fn(&mut S, usize, f64) -> Step + Clone + Send + Sync + 'static,
    workers: usize,
    items: usize,
) -> (Batch, Batch) {
    fastrand::seed(1);
    let with = batch(preset::batch(), stateful(state(), step.clone()), workers, items).await;
    assert_eq!(with.served, items);
    (with, batch(preset::batch().throttle(None), stateful(state(), step), workers, items).await)
}

#[tokio::test(start_paused = true)]
async fn a_reset_that_is_given_in_milliseconds_costs_about_a_minute() {
    let step = |window: &mut Window, _, now| {
        let (step, left, reset) = window.take(100.0, now);
        announce(step, "", [100.0, left, 1000.0 * reset])
    };
    let (with, without) = twins(Window::default, step, 8, 300).await;
    assert!(with.seconds < without.seconds + 70.0, "{with:?} {without:?}");
}

#[tokio::test(start_paused = true)]
async fn a_daily_quota_that_is_raised_is_noticed_within_a_minute_and_costs_no_item() {
    let step = |used: &mut f64, _, now| {
        let limit = if now < 600.0 { 100.0 } else { 1000.0 };
        let step = if *used < limit { status(200).after(500) } else { status(429) };
        *used = (*used + 1.0).min(limit);
        announce(step, "", [limit, limit - *used, 86_400.0 - now])
    };
    let run = batch(preset::batch(), stateful(0.0, step), 8, 200).await;
    assert!(run.served == 200 && run.seconds < 670.0 && run.requests < 215, "{run:?}");
}

#[tokio::test(start_paused = true)]
async fn a_cached_reading_that_nothing_is_left_holds_nobody() {
    for lies in [10..11, 10..1000] {
        let step = move |(): &mut (), item, _| match lies.contains(&item) {
            true => announce(status(200).after(500), "", [9.0, 0.0, 86_400.0]),
            false => status(200).after(500),
        };
        let (with, without) = twins(|| (), step, 8, 1000).await;
        assert!(with.seconds < without.seconds + 2.0, "{with:?} {without:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn all_of_a_daily_bucket_can_be_used() {
    let step = |bucket: &mut Bucket, _, now| {
        let step = if bucket.take(1.0, now) { status(200).after(1000) } else { status(429) };
        announce(step, "-requests", [1000.0, bucket.left, (1000.0 - bucket.left) / bucket.rate])
    };
    let (with, without) = twins(|| Bucket::new(1000.0, 1000.0 / 86_400.0), step, 8, 995).await;
    assert!(with.seconds < without.seconds + 1.0, "{with:?} {without:?}");
}

#[tokio::test(start_paused = true)]
async fn limits_that_share_their_header_names_hold_no_other_call() {
    for names_resource in [true, false] {
        let step = move |[search, core]: &mut [Window; 2], item, now| {
            let (window, name, limit) =
                if item % 25 == 0 { (search, "search", 30.0) } else { (core, "core", 5000.0) };
            let (step, left, reset) = window.take(limit, now);
            let step = announce(step, "", [limit, left, reset]);
            if names_resource { step.header("x-ratelimit-resource", name) } else { step }
        };
        let (with, without) = twins(Default::default, step, 10, 2000).await;
        assert!(with.seconds < 1.5 * without.seconds, "{with:?} {without:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_hint_for_a_few_items_holds_no_other() {
    let step = |hinted: &mut HashSet<usize>, item, _| match item % 500 == 250 && hinted.insert(item)
    {
        true => status(429).hint("600"),
        false => status(200).after(500),
    };
    let (with, without) = twins(HashSet::new, step, 64, 5000).await;
    assert!(with.seconds < 1.1 * without.seconds, "{with:?} {without:?}");
}

#[tokio::test(start_paused = true)]
async fn a_reset_that_only_says_when_the_next_token_comes_is_not_taken_for_a_refill() {
    for (size, rate, items) in [(100.0, 50.0, 5000), (20.0, 0.5, 1500)] {
        let step = move |bucket: &mut Bucket, _, now| {
            let step = if bucket.take(1.0, now) { status(200).after(100) } else { status(429) };
            announce(step, "", [size, bucket.left, ((1.0 - bucket.left.fract()) / rate).floor()])
        };
        let run = batch(preset::batch(), stateful(Bucket::new(size, rate), step), 64, items).await;
        let (refusals, time) =
            (run.requests as f64 / items as f64 - 1.0, run.seconds * rate / items as f64);
        assert!(run.served == items && refusals <= 0.1 && time < 1.15, "{refusals} {time}");
    }
}

#[tokio::test(start_paused = true)]
async fn prompts_that_are_cached_may_each_be_larger_than_the_whole_limit() {
    let (server, _) = stateful(Bucket::new(30_000.0, 500.0), |bucket, _, now| {
        let step = if bucket.take(100.0, now) { status(200).after(2000) } else { status(429) };
        step.header("anthropic-ratelimit-input-tokens-limit", "30000")
            .header("anthropic-ratelimit-input-tokens-remaining", bucket.left.floor().to_string())
    });
    let (client, start) = (preset::batch().service(server), tokio::time::Instant::now());
    let prompt = bytes::Bytes::from(format!(r#"{{"input":"{}"}}"#, "word ".repeat(40_000)));
    for number in 0..100 {
        let request = item(number).map(|_| http_body_util::Full::new(prompt.clone()));
        assert_eq!(client.request(request).await.unwrap().status(), 200);
    }
    assert!(start.elapsed() < secs(300), "{:?}", start.elapsed());
}
