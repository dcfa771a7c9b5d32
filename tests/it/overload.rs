//! A throttle in a live service, whose calls have deadlines.

use crate::support::limited::*;
use crate::support::*;
use futures_util::future::join_all;
use tokio::time::sleep;
use tower_backstop::*;

/// A limit of 10 a second that takes 800 ms over a call, and may announce itself.
fn limited(announces: bool) -> impl Fn(&mut Bucket, usize, f64) -> Step {
    move |bucket, _, now| {
        let step =
            if bucket.take(1.0, now) { status(200).after(800) } else { status(429).hint("1") };
        if !announces {
            return step;
        }
        step.header("x-ratelimit-limit-requests", "100")
            .header("x-ratelimit-remaining-requests", bucket.left.floor().to_string())
            .header("x-ratelimit-reset-requests", format!("{:.3}s", (100.0 - bucket.left) / 10.0))
    }
}

#[tokio::test(start_paused = true)]
async fn an_overload_is_served_at_the_limit_and_promptly() {
    let configured = Throttle::new().max_requests(10, secs(1));
    for (throttle, announces) in
        [(Throttle::new(), false), (Throttle::new(), true), (configured, false)]
    {
        let (server, requests) = stateful(Bucket::new(100.0, 10.0), limited(announces));
        let client = preset::api().throttle(throttle).service(server);
        let call = |number: usize| {
            let client = client.clone();
            tokio::spawn(async move {
                sleep(secs(number as u64) / 12).await;
                client.request(item(number)).await
            })
        };
        let (mut times, mut dropped) = (Vec::new(), 0);
        for outcome in join_all((0..12 * 900).map(call)).await.into_iter().map(Result::unwrap) {
            match &outcome {
                Ok(response) if response.status() == 200 => {
                    times.push(attempts(&outcome).elapsed())
                }
                Ok(_) => {}
                Err(error) => dropped += usize::from(error.kind() != ErrorKind::RateLimited),
            }
        }
        times.sort();
        let (served, median) = (times.len(), times[times.len() / 2]);
        assert!(
            served >= 8900 && median < secs(2) && dropped <= 10,
            "{served} {median:?} {dropped}"
        );
        assert!(*requests.lock().unwrap() < served + served / 20);
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_that_can_be_served_in_time_is_served_in_order() {
    let mock = Mock::new([status(200).after(800)]);
    let client =
        preset::api().throttle(Throttle::new().max_requests(10, secs(1))).service(mock.clone());
    let impatient = async {
        sleep(secs(2)).await;
        client.request(item(999).with(Deadline::after(ms(900)))).await.unwrap_err()
    };
    let (outcomes, error) =
        tokio::join!(join_all((0..280).map(|n| client.request(item(n)))), impatient);
    assert!(outcomes.iter().all(Result::is_ok) && error.kind() == ErrorKind::RateLimited);
    assert!(mock.seen().iter().enumerate().all(|(n, seen)| seen.head.uri == *item(n).uri()));
}

#[tokio::test(start_paused = true)]
async fn a_call_is_not_sent_with_too_little_time_to_finish() {
    let mock = Mock::new([status(200).after(4000)]);
    let client = preset::api().throttle(Throttle::new().max_in_flight(1)).service(mock.clone());
    let outcomes = join_all((0..20).map(|n| client.request(item(n)))).await;
    let errors = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    assert_eq!(Vec::from_iter(errors.map(Error::kind)), [ErrorKind::RateLimited; 13]);
    assert_eq!(mock.count(), 7);
}

#[tokio::test(start_paused = true)]
async fn calls_fail_at_once_while_the_limit_is_spent_for_an_hour() {
    let announced = status(429).header("ratelimit", "limit=9, remaining=0, reset=3600");
    let configured = Throttle::new().max_requests(1, secs(3600));
    for (throttle, step) in [
        (Throttle::new(), announced),
        (Throttle::new(), status(429).hint("3600")),
        (configured, status(200)),
    ] {
        let mock = Mock::new([step.after(50)]);
        let client = preset::llm().throttle(throttle).service(mock.clone());
        for _ in 0..3 {
            join_all((0..50).map(|n| client.request(item(n)))).await;
        }
        let error = client.request(item(0)).await.unwrap_err();
        assert!(mock.now() < 2000 && mock.count() < 20, "{} {}", mock.now(), mock.count());
        assert!((3590..3650).contains(&error.retry_after().unwrap().as_secs()), "{error}");
        assert_eq!(error.attempts().stop_reason(), StopReason::RateLimited);

        #[cfg(feature = "axum")]
        {
            let response = axum::response::IntoResponse::into_response(error);
            let hint: u32 = response.headers()["retry-after"].to_str().unwrap().parse().unwrap();
            assert!(response.status() == 429 && (3590..3650).contains(&hint));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_is_refused_for_good_ends_with_the_outage_wait() {
    for refusal in [
        status(429),
        status(429).hint("20"),
        status(429).header("ratelimit", "limit=9, remaining=0, reset=30"),
    ] {
        let server = stateful((), move |(), _, _| refusal.clone().after(50));
        let run = batch(preset::batch().outage_wait(secs(1800)), server, 100, 1000).await;
        assert!(run.seconds < 1900.0, "{run:?}");
    }
}
