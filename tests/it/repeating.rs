use crate::support::*;
use http::Request;
use tower_backstop::{Repeat, RetryPolicy, Routes, StopReason::*};

async fn repeats(policy: RetryPolicy, request: Request<String>, failure: Step) -> bool {
    let client =
        stack(secs(60), policy.attempt_timeout(secs(1)), Mock::new([failure, status(200)]));
    match tally(&client.request(request).await) {
        (2, Success) => true,
        (1, NotRepeatable) => false,
        other => panic!("{other:?}"),
    }
}

fn refusals() -> [Step; 3] {
    [status(429), status(529), status(503).hint("1")]
}

#[tokio::test(start_paused = true)]
async fn what_never_arrived_is_repeated_for_every_request() {
    assert!(repeats(exact(), post().with(Repeat::Never), refused()).await);
}

#[tokio::test(start_paused = true)]
async fn what_was_turned_away_is_repeated_unless_marked_never() {
    for step in refusals() {
        assert!(repeats(exact(), post(), step.clone()).await);
        assert!(repeats(exact(), post().with(Repeat::Unsafe), step.clone()).await);
        assert!(!repeats(exact(), get().with(Repeat::Never), step).await);
    }
}

#[tokio::test(start_paused = true)]
async fn what_may_have_run_is_repeated_only_if_repeatable() {
    let should_retry = |code| status(code).header("x-should-retry", "true");
    let bad_hint = status(503).hint("soon");
    for step in [
        hang(),
        reset(),
        status(408),
        status(500).hint("1"),
        status(502),
        status(503),
        bad_hint,
        should_retry(504),
        should_retry(400),
    ] {
        assert!(!repeats(exact(), post(), step.clone()).await, "{step:?}");
        assert!(repeats(exact(), get(), step).await);
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_that_speaks_decides() {
    let table = |repeat| Routes::new().with(repeat, ["POST /a"]);
    let keyed = |line| request(line).header("idempotency-key", "\"k\"");
    for (policy, request, expected) in [
        (exact().routes(table(Repeat::Unsafe)), request("POST /a").with(Repeat::Idempotent), true),
        (exact().routes(table(Repeat::Read)), request("POST /a").with(Repeat::Unsafe), false),
        (exact().routes(table(Repeat::Read)), request("POST /a"), true),
        (
            exact().routes(table(Repeat::Read)).routes(table(Repeat::Unsafe)),
            request("POST /a"),
            false,
        ),
        (exact().routes(table(Repeat::Unsafe)).assume_repeatable(), keyed("POST /a"), false),
        (exact().routes(table(Repeat::Unsafe)).assume_repeatable(), request("POST /b"), true),
        (exact(), keyed("POST /a"), true),
        (exact(), post().header("idempotency-key", ""), false),
        (exact(), request("PUT /a"), true),
        (exact(), request("DELETE /a"), true),
        (exact(), request("PATCH /a"), false),
        (exact(), request("PUT /a").header("if-match", "\"1\""), false),
        (exact(), request("PUT /a").header("if-none-match", "*"), false),
        (exact(), get().header("if-none-match", "\"1\""), true),
    ] {
        let case = format!("{request:?}");
        assert_eq!(repeats(policy, request, reset()).await, expected, "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_conflict_is_transient_only_with_a_key_and_after_a_doubtful_attempt() {
    let keyed = || post().header("idempotency-key", "\"k\"");
    for (first, request, expected) in [
        (reset(), keyed(), (3, Success)),
        (status(429), keyed(), (2, NotTransient)),
        (reset(), request("PUT /"), (2, NotTransient)),
    ] {
        let client = stack(secs(60), exact(), Mock::new([first, status(409), status(200)]));
        assert_eq!(tally(&client.request(request).await), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_qdrant_batch_that_was_refused_may_be_partly_applied() {
    let preset = tower_backstop::preset::vector_store(tower_backstop::VectorStore::Qdrant);
    let client = preset.service(Mock::new([status(429).hint("1"), status(200)]));
    let outcome = client.request(request("POST /collections/c/points/batch")).await;
    assert_eq!((tally(&outcome), attempts(&outcome).may_have_run()), ((1, NotRepeatable), true));
}
