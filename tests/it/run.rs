use crate::support::*;
use http::StatusCode;
use std::io::{self, ErrorKind::*};
use tower_backstop::{Diagnosis, ErrorKind, Repeat, RunError, StopReason, preset};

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
