use crate::support::*;
use std::error::Error as _;
use std::io;
use std::sync::{Arc, Mutex};
use tower::{Layer, ServiceBuilder};
use tower_backstop::{Error, ErrorKind, Overrides, RetryLayer, StopReason::*, TimeoutBudgetLayer};
use tower_backstop::{Repeat, preset};

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Everything that `tracing` is told while `future` runs.
pub async fn traced(future: impl Future<Output = ()>) -> String {
    // With one subscriber, tracing lets whichever thread reaches a callsite first switch it off.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_span_events(tracing_subscriber::fmt::format::FmtSpan::NEW)
        .with_ansi(false)
        .with_writer(move || writer.clone());
    let _guard = tracing::subscriber::set_default(subscriber.finish());
    future.await;
    String::from_utf8(log.0.lock().unwrap().clone()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn attempts_say_whether_any_may_have_run() {
    for (steps, may_have_run) in
        [([refused(), status(429)], false), ([status(500), status(429)], true)]
    {
        let counted = attempts(&stack(secs(60), exact(), Mock::new(steps)).request(get()).await);
        assert_eq!(
            (counted.count(), counted.elapsed(), counted.may_have_run()),
            (3, ms(1500), may_have_run)
        );
        assert_eq!(counted.to_string(), "3 attempts in 1.5s; stopped: attempts used up");
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_is_wrapped_once_and_its_source_is_the_inner_error() {
    let error = stack(secs(60), exact(), Mock::new([reset()])).request(post()).await.unwrap_err();
    assert_eq!(
        error.source().unwrap().downcast_ref::<io::Error>().unwrap().kind(),
        io::ErrorKind::ConnectionReset
    );
    assert_eq!(
        error.to_string(),
        "request failed: connection reset (1 attempt in 0.0ns; stopped: not repeatable)"
    );
    assert!(!error.is_timeout());
    assert_eq!(Error::find(&io::Error::other(error)).unwrap().kind(), ErrorKind::Transport);
}

#[tokio::test(start_paused = true)]
async fn a_deadline_error_names_the_failure_before_it() {
    let error =
        stack(secs(2), exact(), Mock::new([status(503), hang()])).request(get()).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "deadline exceeded, after status 503 (2 attempts in 2.0s; stopped: deadline)"
    );
}

#[tokio::test(start_paused = true)]
async fn stacked_retry_layers_do_not_multiply() {
    for step in [status(503), reset(), refused()] {
        let mock = Mock::new([step]);
        let inner = stack(secs(60), exact(), mock.clone());
        let outcome = RetryLayer::new(exact().max_attempts(5)).layer(inner).request(get()).await;
        assert_eq!((tally(&outcome), mock.count()), ((3, AttemptsUsedUp), 3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_budget_beneath_a_retry_layer_is_an_attempt_timeout() {
    let client = || {
        let layers = ServiceBuilder::new()
            .layer(RetryLayer::new(exact()))
            .layer(TimeoutBudgetLayer::new(secs(1)));
        layers.service(Mock::new([hang(), status(503), status(200)]))
    };
    assert_eq!(tally(&client().request(get()).await), (3, Success));
    assert_eq!(tally(&client().request(post()).await), (1, NotRepeatable));
}

#[tokio::test(start_paused = true)]
async fn events_tell_of_retries_giving_up_and_body_timeouts() {
    let log = traced(async {
        let client =
            |steps: [Step; 2]| stack(secs(60), exact().idle_timeout(secs(1)), Mock::new(steps));
        client([status(429), status(500)]).request(post()).await.unwrap();
        text(client([reset(), status(200).body([Piece::Stall])]).request(get()).await.unwrap())
            .await
            .unwrap_err();
        client([refused(), status(404)]).request(get()).await.unwrap();
    });
    let log = log.await;
    for expected in [
        "retrying method=POST host=\"server\" port=80 attempt=1 cause=status 429 delay=500ms",
        "attempts=2 cause=status 500 reason=\"not_repeatable\"",
        "Repeat::Idempotent",
        "response body timed out",
        "http.request.resend_count=1",
    ] {
        assert!(log.contains(expected), "{expected} is not in {log}");
    }
    assert_eq!(log.matches("giving up").count(), 1, "{log}");
}

#[tokio::test(start_paused = true)]
async fn no_secret_reaches_an_event_or_the_crates_own_text() {
    let mut shown = String::new();
    let log = traced(async {
        for last in [reset(), status(503).text("body-secret")] {
            let mock = Mock::new([status(429).hint("hint-secret").text("body-secret"), last]);
            let client = stack(secs(60), exact().key_by(|_| "key-secret".into()), mock);
            let request =
                request("PUT http://user-secret:pass-secret@server/path-secret?query-secret");
            let request = request.header("authorization", "header-secret").with(Overrides::new());
            let future = client.request(request.map(|_| String::from("upload-secret")));
            shown += &format!("{future:?}");
            shown += &match future.await {
                Ok(response) => format!("{:?} {:?}", response.body(), response.extensions()),
                Err(error) => format!("{error} {error:?} {error:#?}"),
            };
        }
    });
    let log = log.await;
    assert!(log.contains("giving up") && !log.contains("secret"), "{log}");
    assert!(!shown.contains("secret"), "{shown}");
}

#[cfg(feature = "metrics")]
#[tokio::test(start_paused = true)]
async fn metrics_count_attempts_retries_delays_and_stops() {
    use metrics_util::debugging::{DebugValue, DebuggingRecorder};
    let recorder = DebuggingRecorder::new();
    let _guard = metrics::set_default_local_recorder(&recorder);
    let mock = Mock::new([status(503), status(587), refused(), status(200)]);
    stack(secs(60), exact().max_attempts(4), mock).request(get()).await.unwrap();

    let lines =
        recorder.snapshotter().snapshot().into_vec().into_iter().map(|(key, _, _, value)| {
            let labels: String = key
                .key()
                .labels()
                .map(|label| format!(" {}={}", label.key(), label.value()))
                .collect();
            let total = match value {
                DebugValue::Counter(count) => count as f64,
                DebugValue::Histogram(values) => values.iter().map(|value| value.0).sum(),
                DebugValue::Gauge(value) => value.0,
            };
            format!("{}{labels} {total}", key.key().name())
        });
    assert_eq!(
        Vec::from_iter(std::collections::BTreeSet::from_iter(lines)),
        [
            "backstop_attempts_total upstream=http://server:80 4",
            "backstop_pause_seconds upstream=http://server:80 3.5",
            "backstop_retries_total cause=503 upstream=http://server:80 1",
            "backstop_retries_total cause=connect upstream=http://server:80 1",
            "backstop_retries_total cause=other_status upstream=http://server:80 1",
            "backstop_stops_total reason=success upstream=http://server:80 1",
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_throttle_reports_its_changes_and_never_its_key() {
    #[cfg(feature = "metrics")]
    let recorder = metrics_util::debugging::DebuggingRecorder::new();
    #[cfg(feature = "metrics")]
    let _guard = metrics::set_default_local_recorder(&recorder);
    let refusal = status(429).hint("9").header("ratelimit", "limit=90, remaining=0, reset=9");
    let client = tower_backstop::preset::batch().max_attempts(1).key_by(|_| "secret".into());
    let log =
        traced(async { drop(client.clone().service(Mock::new([refusal])).request(get()).await) })
            .await;
    assert!(
        log.contains("throttle changed upstream=\"http://server:80\"") && !log.contains("secret"),
        "{log}"
    );
    #[cfg(feature = "metrics")]
    {
        let gauges = format!("{:?}", recorder.snapshotter().snapshot().into_vec());
        assert!(gauges.contains("Gauge(10.0)") && gauges.contains("Gauge(9.002)"), "{gauges}");
        assert!(!gauges.contains("secret"));
    }
}

#[tokio::test(start_paused = true)]
async fn refusals_that_change_nothing_are_not_reported_as_changes() {
    let mock =
        Mock::new(Vec::from_iter((0..40).map(|n| status(if n % 4 == 0 { 429 } else { 200 }))));
    let client = tower_backstop::preset::batch().service(mock);
    let calls = futures_util::future::join_all((0..30).map(|_| client.request(get())));
    let log = traced(async { drop(calls.await) }).await;
    assert_eq!(log.matches("throttle changed").count(), 1, "{log}");
}

#[tokio::test(start_paused = true)]
async fn a_hook_can_tell_which_request_is_retried() {
    let (sender, paths) = std::sync::mpsc::channel();
    let policy = exact().on_request_retry(move |request, attempt, _, _| {
        sender.send((request.uri.path().to_owned(), attempt)).unwrap()
    });
    stack(secs(60), policy, Mock::new([status(503), status(200)]))
        .request(request("GET /a"))
        .await
        .unwrap();
    assert_eq!(Vec::from_iter(paths.try_iter()), [("/a".to_owned(), 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_message_does_not_repeat_itself() {
    let error = stack(secs(60), exact().attempt_timeout(secs(1)), Mock::new([hang()]))
        .request(get())
        .await
        .unwrap_err();
    assert_eq!(
        error.to_string(),
        "attempt timed out (3 attempts in 4.5s; stopped: attempts used up)"
    );
}

#[tokio::test(start_paused = true)]
async fn every_event_and_metric_names_its_upstream() {
    #[cfg(feature = "metrics")]
    let recorder = metrics_util::debugging::DebuggingRecorder::new();
    #[cfg(feature = "metrics")]
    let _guard = metrics::set_default_local_recorder(&recorder);
    let log = traced(async {
        let secret = || request("GET https://me:secret@server/secret");
        let stalled = || Mock::new([status(200).body([Piece::Stall])]);
        let budget = TimeoutBudgetLayer::new(secs(1));
        budget.layer(Mock::new([hang()])).request(secret()).await.unwrap_err();
        text(budget.layer(stalled()).request(secret()).await.unwrap()).await.unwrap_err();

        let named = preset::interactive().upstream("https://server".parse().unwrap());
        text(named.clone().service(stalled()).request(secret()).await.unwrap()).await.unwrap_err();
        let refuse = || async { Err::<(), _>(io::Error::from(io::ErrorKind::ConnectionRefused)) };
        named.run(Repeat::Read, refuse).await.unwrap_err();
    });
    let log = log.await;
    let events = Vec::from_iter(log.lines().filter(|line| !line.contains("DEBUG")));
    assert_eq!(events.len(), 5, "{log}");
    assert!(events.iter().all(|line| line.contains("host=\"server\" port=443")), "{log}");
    assert!(!log.contains("secret"), "{log}");
    #[cfg(feature = "metrics")]
    for (key, ..) in recorder.snapshotter().snapshot().into_vec() {
        assert!(key.key().labels().any(|label| label.value() == "https://server:443"), "{key:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_named_upstream_has_its_own_throttle_and_never_replaces_a_requests_own() {
    let throttle = tower_backstop::Throttle::new();
    for url in ["http://a", "http://b"] {
        let preset = preset::api().throttle(throttle.clone()).upstream(url.parse().unwrap());
        preset.run(Repeat::Read, || async { io::Result::Ok(()) }).await.unwrap();
        preset.service(Mock::new([status(200)])).request(get()).await.unwrap();
    }
    let keys =
        std::collections::BTreeSet::from_iter(throttle.snapshot().into_iter().map(|it| it.key));
    assert_eq!(Vec::from_iter(keys), ["http://a:80", "http://b:80", "http://server:80"]);
    assert!(refusal(|| preset::api().upstream("a:80".parse().unwrap())).contains("upstream"));
}

#[test]
fn our_error_is_found_inside_anyhow() {
    let ours = || Error::new(ErrorKind::Connect);
    for error in [
        anyhow::Error::from(ours()),
        anyhow::Error::from(ours()).context("embedding"),
        anyhow::Error::from(io::Error::other(ours())).context("embedding"),
    ] {
        assert_eq!(Error::find(error.as_ref()).map(Error::kind), Some(ErrorKind::Connect));
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_models_name_on_a_models_route_is_logged() {
    let long = format!(r#"{{"model":"{}"}}"#, "x".repeat(161));
    for (line, body, label) in [
        (
            "POST /v1/chat/completions",
            r#"{"model":"org/m-1.5:7b"}"#,
            "http://server:80 org/m-1.5:7b",
        ),
        ("POST /v1beta/models/g:generateContent", "", "http://server:80 g"),
        ("POST /v1/chat/completions", &long, "http://server:80"),
        ("POST /v1/chat/completions", r#"{"model":"my own words"}"#, "http://server:80"),
        ("POST /cars", r#"{"model":"secret"}"#, "http://server:80"),
        ("GET /endpoints/secret", "", "http://server:80"),
    ] {
        let client = preset::batch().max_attempts(1).service(Mock::new([status(429).hint("9")]));
        let request = request(line).map(|_| body.to_owned());
        let log = traced(async { drop(client.request(request).await) }).await;
        assert!(log.contains(&format!("throttle changed upstream={label:?}")), "{log}");
    }
}
