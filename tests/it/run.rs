use crate::support::*;
use futures_util::future::join_all;
use http::StatusCode;
use std::io::{self, ErrorKind::*};
use tower_backstop::{Diagnosis, ErrorKind, Repeat, RunError, StopReason, Throttle, preset};

#[tokio::test(start_paused = true)]
async fn an_error_is_judged_by_its_chain_and_handed_back() {
    for (kind, reads, writes) in
        [(ConnectionRefused, 3, 3), (ConnectionReset, 3, 1), (InvalidInput, 1, 1)]
    {
        for (repeat, expected) in [(Repeat::Read, reads), (Repeat::Unsafe, writes)] {
            let run = async move {
                preset::api()
                    .run(repeat, || async move { Err::<(), _>(io::Error::from(kind)) })
                    .await
            };
            let Err(RunError::Failed(error, attempts)) = tokio::spawn(run).await.unwrap() else {
                panic!()
            };
            assert_eq!((error.kind(), attempts.count()), (kind, expected));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_diagnosis_can_make_a_refusal_with_a_hint() {
    let mut results = vec![Ok(7), Err(std::fmt::Error)];
    let limited =
        |_: &_| Some(Diagnosis::status(StatusCode::TOO_MANY_REQUESTS).retry_after(secs(4)));
    let preset = preset::api().jitter(0.0);
    let ran = preset
        .run_with(Repeat::Unsafe, limited, || std::future::ready(results.pop().unwrap()))
        .await
        .unwrap();
    assert_eq!((ran.value, ran.attempts.count(), ran.attempts.elapsed()), (7, 2, secs(4)));
}

#[tokio::test(start_paused = true)]
async fn an_operation_that_hangs_ends_on_time() {
    for (repeat, kind, stop, took) in [
        (Repeat::Read, ErrorKind::DeadlineExceeded, StopReason::Deadline, 30),
        (Repeat::Unsafe, ErrorKind::AttemptTimeout, StopReason::NotRepeatable, 10),
    ] {
        let ending = preset::api().run(repeat, std::future::pending::<io::Result<()>>).await;
        let Err(RunError::Stopped(error)) = ending else { panic!() };
        assert_eq!(
            (error.kind(), error.attempts().stop_reason(), error.attempts().elapsed()),
            (kind, stop, secs(took))
        );
    }
}

/// An SDK's error, which has the network's as its source.
#[derive(Debug)]
struct Wrapper(io::Error);

impl std::fmt::Display for Wrapper {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the call failed")
    }
}

impl std::error::Error for Wrapper {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0)
    }
}

#[tokio::test(start_paused = true)]
async fn operations_back_off_and_share_the_retry_quota() {
    let preset = preset::api().jitter(0.0);
    let reset = || async { Err::<(), _>(Wrapper(ConnectionReset.into())) };
    let endings = join_all((0..300).map(|_| preset.run(Repeat::Read, reset))).await;
    let all = Vec::from_iter(endings.into_iter().map(|ending| ending.unwrap_err().attempts()));
    // The quota holds 100 retries, and gains 10 in the second between the two rounds.
    assert_eq!(all.iter().map(|attempts| attempts.count()).sum::<u32>(), 300 + 100 + 10);
    assert_eq!((all[299].stop_reason(), all[299].elapsed()), (StopReason::Quota, ms(1500)));
}

#[tokio::test(start_paused = true)]
async fn operations_wait_in_the_throttle() {
    let preset = preset::api().throttle(Throttle::new().max_in_flight(1));
    let slow = || async {
        tokio::time::sleep(secs(2)).await;
        io::Result::Ok(())
    };
    let endings = join_all((0..3).map(|_| preset.run(Repeat::Read, slow))).await;
    let took = endings.into_iter().map(|ending| ending.unwrap().attempts.elapsed());
    assert_eq!(Vec::from_iter(took), [2, 4, 6].map(secs));
}

#[tokio::test(start_paused = true)]
async fn an_operation_of_several_steps_may_have_run_whatever_its_last_error_says() {
    let limited = |_: &_| Some(Diagnosis::status(StatusCode::TOO_MANY_REQUESTS));
    for (repeat, runs) in [(Repeat::Never, 1), (Repeat::Idempotent, 3)] {
        let mut writes = 0;
        let mut operation = || {
            writes += 1;
            async { Err::<(), _>(io::Error::from(ConnectionRefused)) }
        };
        let unreachable = preset::api().run(repeat, &mut operation).await.unwrap_err();
        let refused = preset::api().run_with(repeat, limited, &mut operation).await.unwrap_err();
        assert_eq!(writes, 2 * runs);
        assert!(unreachable.attempts().may_have_run() && refused.attempts().may_have_run());
    }
}

#[tokio::test(start_paused = true)]
async fn the_attempts_of_our_own_client_are_believed_and_not_multiplied() {
    use tower::Layer;
    use tower_http::follow_redirect::FollowRedirect;
    let see_other = status(303).header("location", "http://other/");
    for (steps, expected) in
        [(vec![see_other, refused()], (4, true)), (vec![refused()], (3, false))]
    {
        let mock = Mock::new(steps);
        let client = tower_backstop::TimeoutBudgetLayer::new(secs(9))
            .layer(FollowRedirect::new(preset::api().service(mock.clone())));
        let error = preset::api().run(Repeat::Unsafe, || client.request(post())).await.unwrap_err();
        assert_eq!((error.attempts().count(), error.attempts().may_have_run()), expected);
        assert_eq!(mock.count() as u32, expected.0);
    }
}

#[cfg(feature = "reqwest")]
#[tokio::test]
async fn a_refusal_through_plain_reqwest_is_believed_only_without_redirects() {
    use tower_backstop::Preset;
    let see_other = status(303).header("location", "/result");
    let as_status = |error: &reqwest::Error| error.status().map(Diagnosis::status);
    for diagnoses in [false, true] {
        for (preset, first, posts) in [
            (Preset::new(secs(20), quick()), see_other.clone(), 1),
            (Preset::new(secs(20), quick()).assume_no_redirects(), status(429), 3),
        ] {
            let mock = Mock::new([first, status(429)]);
            let server = net::Server::mock(&mock).await;
            let client = reqwest::Client::builder().no_proxy().build().unwrap();
            let write = || async { client.post(server.url("/")).send().await?.error_for_status() };
            let diagnose = |error: &_| as_status(error).filter(|_| diagnoses);
            let error = preset.run_with(Repeat::Unsafe, diagnose, write).await.unwrap_err();
            let sent = mock.seen().iter().filter(|seen| seen.head.method == "POST").count();
            assert_eq!((sent, error.attempts().may_have_run()), (posts, posts == 1));
        }
    }
}
