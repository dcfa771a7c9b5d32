use crate::support::{Piece::*, *};
use tower_backstop::{StopReason::*, VectorStore, Verdict, preset};

const QUOTA: &str = r#"{"error":{"type":"insufficient_quota","code":null}}"#;

fn gemini(quota: &str) -> String {
    format!(
        r#"[{{"error":{{"code":429,"details":[
            {{"@type":"type.googleapis.com/google.rpc.QuotaFailure","violations":[{{"quotaId":"{quota}"}}]}},
            {{"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay":"34.07s"}}]}}}}]"#
    )
}

/// When each attempt was made.
async fn times(line: &str, step: Step) -> Vec<u64> {
    let mock = Mock::new([step, status(200)]);
    preset::llm().jitter(0.0).service(mock.clone()).request(request(line)).await.unwrap();
    mock.times()
}

#[tokio::test(start_paused = true)]
async fn a_429_that_waiting_cannot_cure_is_final_and_comes_back_whole() {
    for body in [
        QUOTA,
        r#"{"error":{"type":"billing_not_active"}}"#,
        r#"{"error":{"code":"credit_balance_exhausted"}}"#,
        r#"{"error":{"code":"project_spend_limit_exceeded"}}"#,
        r#"{"type":"error","error":{"details":{"error_code":"enforced_spend_limit_reached"}}}"#,
        r#"{"error":{"details":[{"reason":"MONTHLY_LIMIT_EXCEEDED"}]}}"#,
        r#"{"errorCode":"USAGE_LIMIT_EXCEEDED"}"#,
        &gemini("GenerateRequestsPerDayPerProjectPerModel"),
    ] {
        let (start, end) = body.split_at(9);
        let mock = Mock::new([status(429).hint("1").body([data(start), Wait(900), data(end)])]);
        let outcome = preset::llm().service(mock).request(post()).await;
        assert_eq!(tally(&outcome), (1, NotTransient), "{body}");
        assert_eq!(text(outcome.unwrap()).await.unwrap(), body);
    }
}

#[tokio::test(start_paused = true)]
async fn prose_and_unreadable_bodies_leave_it_to_the_status() {
    let prose = r#"{"error":{"type":"rate_limit_error","message":"insufficient_quota"}}"#;
    let long = format!("{}{QUOTA}", " ".repeat(65_536));
    for body in
        [prose.as_bytes(), b"insufficient_quota", b"\x1f\x8b\x08", &[b'['; 9000], long.as_bytes()]
    {
        assert_eq!(times("POST /", status(429).body([data(body)])).await, [0, 500]);
    }
    assert_eq!(times("POST /", status(429).body([data(QUOTA), Stall])).await, [0, 1500]);
    assert_eq!(times("POST /", status(429).body([data(QUOTA), Cut])).await, [0, 500]);
    assert_eq!(times("GET /", status(500).text(QUOTA)).await, [0, 500]);
}

#[tokio::test(start_paused = true)]
async fn the_look_ends_at_the_deadline_and_is_off_by_default() {
    let mock = Mock::new([status(429).body([Stall])]);
    let outcome = preset::llm().budget(ms(300)).service(mock.clone()).request(post()).await;
    assert_eq!((outcome.unwrap().status().as_u16(), mock.now()), (429, 300));
    let client = stack(secs(60), exact(), Mock::new([status(429).text(QUOTA)]));
    assert_eq!(tally(&client.request(post()).await), (3, AttemptsUsedUp));
}

#[tokio::test(start_paused = true)]
async fn geminis_delay_is_a_hint() {
    assert_eq!(times("POST /", status(429).text(&gemini("RequestsPerMinute"))).await, [0, 34_070]);
}

#[tokio::test(start_paused = true)]
async fn an_outcome_that_anthropic_calls_unknown_is_no_refusal() {
    let body = r#"{"error":{"details":{"error_code":"change_outcome_unknown"}}}"#;
    assert_eq!(times("POST /", status(503).hint("1").text(body)).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn qdrants_own_429_without_a_delay_and_its_507_are_final() {
    let (line, body) = ("GET /collections/c", r#"{"status":{"error":"no"},"time":0.1}"#);
    assert_eq!(times(line, status(429).text(body)).await, [0]);
    let relayed = body.replace("no", "Too many requests for inference service (429): slow down");
    assert_eq!(times(line, status(429).text(&relayed)).await, [0, 500]);
    assert_eq!(times(line, status(507).text(body)).await, [0]);
    assert_eq!(times(line, status(429).hint("2").text(body)).await, [0, 2000]);
    assert_eq!(times(line, status(429).text("<html>")).await, [0, 500]);
    assert_eq!(times(line, status(429).text(r#"{"status":{"error":"no"}}"#)).await, [0, 500]);
    assert_eq!(times("GET /other", status(429).text(body)).await, [0, 500]);
}

#[tokio::test(start_paused = true)]
async fn milvuss_rate_limit_inside_a_200_is_a_refusal() {
    let insert = "POST /v2/vectordb/entities/insert";
    for (line, code, expected) in [
        (insert, 1807, (3, AttemptsUsedUp)),
        (insert, 1100, (1, Success)),
        ("POST /", 1807, (1, Success)),
    ] {
        let body = format!(r#"{{"code":{code},"message":"m"}}"#);
        let client =
            preset::vector_store(VectorStore::Milvus).service(Mock::new([status(200).text(&body)]));
        let outcome = client.request(request(line)).await;
        assert_eq!(
            (tally(&outcome), attempts(&outcome).may_have_run()),
            (expected, expected.0 == 1)
        );
        assert_eq!(text(outcome.unwrap()).await.unwrap(), body);
    }
}

#[tokio::test(start_paused = true)]
async fn a_predicate_can_read_any_error_body() {
    let policy = exact().read_error_bodies(true).retry_if(|outcome| match outcome.body() {
        Some(b"warming up") => Verdict::Transient,
        _ => outcome.verdict(),
    });
    let mock = Mock::new([status(400).text("warming up"), status(400).text("bad")]);
    assert_eq!(tally(&stack(secs(60), policy, mock).request(get()).await), (2, NotTransient));
}
