use crate::support::*;
use http::StatusCode;
use std::sync::{Arc, Mutex};
use tower_backstop::{Cause, ErrorKind, StopReason::*, Verdict};

#[tokio::test(start_paused = true)]
async fn the_predicate_sees_each_attempt_and_the_built_in_verdict() {
    let log = Arc::new(Mutex::new(Vec::new()));
    let seen = log.clone();
    let policy = exact().retry_if(move |outcome| {
        assert_eq!(outcome.request().uri.path(), "/a");
        assert_eq!(outcome.headers().is_some(), outcome.status().is_some());
        let (status, kind) =
            (outcome.status().map(u16::from), outcome.error().map(|error| error.kind()));
        seen.lock().unwrap().push((outcome.attempt(), status, kind, outcome.verdict()));
        outcome.verdict()
    });
    let mock = Mock::new([reset(), status(429).hint("2"), status(200)]);
    stack(secs(60), policy, mock).request(request("GET /a")).await.unwrap();
    assert_eq!(
        *log.lock().unwrap(),
        [
            (1, None, Some(ErrorKind::Transport), Verdict::Transient),
            (2, Some(429), None, Verdict::TransientAfter(secs(2))),
            (3, Some(200), None, Verdict::Final),
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn the_predicate_can_name_a_delay_but_not_shorten_a_hint() {
    let mock = Mock::new([status(202), status(429).hint("5"), status(403)]);
    let policy = exact().retry_if(|_| Verdict::TransientAfter(secs(2)));
    stack(secs(60), policy, mock.clone()).request(get()).await.unwrap();
    assert_eq!(mock.times(), [0, 2000, 7000]);
}

#[tokio::test(start_paused = true)]
async fn the_predicate_decides_what_is_transient_not_what_is_repeatable() {
    let client =
        |verdict| stack(secs(60), exact().retry_if(move |_| verdict), Mock::new([status(500)]));
    assert_eq!(tally(&client(Verdict::Transient).request(post()).await), (1, NotRepeatable));
    assert_eq!(tally(&client(Verdict::Final).request(get()).await), (1, NotTransient));
}

#[tokio::test(start_paused = true)]
async fn on_retry_hears_of_each_delay() {
    let log = Arc::new(Mutex::new(Vec::new()));
    let seen = log.clone();
    let policy = exact()
        .on_retry(move |attempt, cause, delay| seen.lock().unwrap().push((attempt, cause, delay)));
    let _ = stack(secs(60), policy, Mock::new([status(502), refused()])).request(get()).await;
    assert_eq!(
        *log.lock().unwrap(),
        [
            (1, Cause::Status(StatusCode::BAD_GATEWAY), ms(500)),
            (2, Cause::Error(ErrorKind::Connect), secs(1)),
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn each_attempt_edits_a_fresh_copy_of_the_whole_head() {
    let policy = exact()
        .before_attempt(|attempt, head| assert!(!head.headers.append("try", attempt.into())));
    let mock = Mock::new([status(503)]);
    stack(secs(60), policy, mock.clone())
        .request(get().header("key", "k").with(7_u8))
        .await
        .unwrap();
    assert_eq!(mock.headers("try"), ["1", "2", "3"]);
    assert_eq!(mock.headers("key"), ["k", "k", "k"]);
    assert!(mock.seen().iter().all(|seen| seen.head.extensions.get() == Some(&7_u8)));
}

#[tokio::test(start_paused = true)]
async fn the_predicate_and_the_key_see_the_headers_also_on_a_success() {
    let predicate = exact().retry_if(|outcome| {
        assert_eq!(outcome.request().headers["tenant"], "a");
        outcome.verdict()
    });
    let keyed = exact().key_by(|head| head.headers["tenant"].to_str().unwrap().into());
    for policy in [predicate, keyed] {
        let client = stack(secs(60), policy, Mock::new([status(503), status(200)]));
        for count in [2, 1] {
            assert_eq!(tally(&client.request(get().header("tenant", "a")).await), (count, Success));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_follows_a_refusal_that_the_predicate_recognises() {
    use tower_backstop::{StopReason::*, Verdict};
    for (step, verdict, expected) in [
        (status(401), Verdict::Final, (1, NotTransient, false)),
        (status(401), Verdict::Transient, (3, AttemptsUsedUp, false)),
        (status(400), Verdict::Refused, (3, AttemptsUsedUp, false)),
        (status(400), Verdict::Transient, (1, NotRepeatable, true)),
        (reset(), Verdict::Refused, (1, NotRepeatable, true)),
    ] {
        let outcome = stack(secs(60), exact().retry_if(move |_| verdict), Mock::new([step]))
            .request(post())
            .await;
        let attempts = attempts(&outcome);
        assert_eq!((attempts.count(), attempts.stop_reason(), attempts.may_have_run()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn an_inner_layer_sees_the_body_and_the_previous_attempt_and_can_fail_as_never_sent() {
    use tower_backstop::{Error, PreviousAttempt, ReplayBody};
    let mock = Mock::new([status(429), status(200)]);
    let signer = tower::service_fn(async |request: http::Request<ReplayBody>| {
        let previous = request
            .extensions()
            .get::<PreviousAttempt>()
            .ok_or_else(|| Error::not_sent("no token"))?;
        let signature = format!(
            "{} {} {:?}",
            previous.number,
            previous.cause,
            request.body().as_bytes().unwrap()
        );
        tower::ServiceExt::oneshot(mock.clone(), request.header("signature", &signature)).await
    });
    let outcome = stack(secs(60), exact(), signer).request(post()).await;
    assert_eq!(
        mock.headers("signature"),
        ["1 request failed b\"payload\"", "2 status 429 b\"payload\""]
    );
    assert_eq!(attempts(&outcome).count(), 2);
}
