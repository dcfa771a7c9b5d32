//! Errors inside a 200, in each provider's form.

use crate::support::{Piece::*, *};
use http::Request;
use tower_backstop::{ErrorKind, Preset, Repeat, StopReason, StopReason::*, Throttle, preset};

const MESSAGE_START: &str = "event: message_start\ndata: {\"type\":\"message_start\",\"message\":{\"content\":[]}}\n\n\
    event: content_block_start\ndata: {\"type\":\"content_block_start\",\"content_block\":{\"type\":\"text\",\"text\":\"\"}}\n\n\
    event: ping\ndata: {\"type\": \"ping\"}\n\n";
const OVERLOADED: &str =
    "event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"}}\n\n";
const TOKEN: &str = "event: content_block_delta\ndata: {\"type\":\"content_block_delta\",\"delta\":{\"text\":\"é\"}}\n\n";
const PROMPT: &str = r#"{"model":"m","messages":[{}]}"#;
const ROLE: &str = r#"{"choices":[{"delta":{"role":"assistant","content":"","refusal":null},"finish_reason":null}]}"#;
const CREATED: &str =
    r#"{"type":"response.created","response":{"error":null,"tools":[{"type":"server_error"}]}}"#;

fn sse(events: &[&str]) -> String {
    events.iter().map(|event| format!("data: {event}\r\n\r\n")).collect()
}

fn stream(body: impl Into<Vec<Piece>>) -> Step {
    status(200).header("content-type", "text/event-stream").body(body)
}

fn chat() -> Request<String> {
    request("POST /v1/chat/completions").map(|_| r#"{"stream":true}"#.into())
}

fn llm() -> Preset {
    preset::llm().jitter(0.0)
}

/// Checks that a stream which begins with `start` ends so, wherever its bytes are split.
async fn check(start: &str, expected: (u32, StopReason)) {
    let good = [MESSAGE_START, TOKEN].concat();
    for split in 0..start.len() {
        let (a, b) = start.as_bytes().split_at(split);
        let mock = Mock::new([stream([data(a), Wait(1), data(b)]), stream([data(&good)])]);
        let outcome = llm().service(mock).request(chat()).await;
        assert_eq!(tally(&outcome), expected, "{start:?} at {split}");
        assert_eq!(
            text(outcome.unwrap()).await.unwrap(),
            if expected.0 == 1 { start } else { &good }
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_transient_error_or_an_end_before_any_content_is_retried() {
    for start in [
        OVERLOADED.into(),
        format!("\u{feff}{MESSAGE_START}{OVERLOADED}"),
        OVERLOADED.replace("overloaded_error", "api_error").trim_end().into(),
        MESSAGE_START.into(),
        r#"data: {"choices":[{"delta":{"content":"Hel"#.into(),
        format!("{MESSAGE_START}{}", &TOKEN[..60]),
        "data: Hel".into(),
        r#"{"response":"Hel"#.into(),
        sse(&[ROLE, r#"{"error":{"message":"m","type":"server_error","code":null}}"#]),
        sse(&[
            CREATED,
            r#"{"type":"response.output_item.added","item":{"type":"reasoning"}}"#,
            r#"{"type":"response.output_item.done","item":{"type":"reasoning","summary":[]}}"#,
            r#"{"type":"response.failed","response":{"error":{"code":"server_error"}}}"#,
        ]),
        sse(&[CREATED, r#"{"type":"error","code":"rate_limit_exceeded"}"#]),
        sse(&[CREATED, r#"{"type":"error","error":{"code":"server_is_overloaded"}}"#]),
        // Azure.
        sse(&[r#"{"choices":[],"prompt_filter_results":[{}]}"#, r#"{"error":{"code":"429"}}"#]),
        sse(&[
            r#"{"type":"response.failed","response":{"error":null}}"#,
            r#"{"type":"error","error":{"type":"too_many_requests"}}"#,
        ]),
        // OpenRouter, Gemini and vLLM.
        format!(
            ": OPENROUTER PROCESSING\n\n{}",
            sse(&[r#"{"error":{"code":502},"choices":[{"finish_reason":"error"}]}"#])
        ),
        "{\n \"error\": {\n  \"code\": 503,\n  \"status\": \"UNAVAILABLE\"\n }\n}\n".into(),
        r#"[{"error":{"code":429}}]"#.into(),
        sse(&[r#"{"error":{"type":"InternalServerError","code":500}}"#, "[DONE]"]),
    ] {
        check(&start, (2, Success)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_final_error_comes_back_whole() {
    for start in [
        OVERLOADED.replace("overloaded", "invalid_request"),
        sse(&[
            CREATED,
            r#"{"type":"error","error":{"type":"rate_limit_exceeded","code":"insufficient_quota"}}"#,
        ]),
        sse(&[r#"{"error":{"type":"server_error","code":"tool_use_failed","status_code":400}}"#]),
        r#"{"error":"model not found"}"#.into(),
    ] {
        check(&start, (1, NotTransient)).await;
    }
    let body = [MESSAGE_START, OVERLOADED].concat();
    let outcome = llm().service(Mock::new([stream([data(&body)])])).request(chat()).await;
    assert_eq!(
        (tally(&outcome), text(outcome.unwrap()).await.unwrap()),
        ((3, AttemptsUsedUp), body)
    );
}

#[tokio::test(start_paused = true)]
async fn nothing_is_retried_after_content_or_anything_unknown() {
    let mention = r#"{"choices":[{"delta":{"content":"{\"error\":{\"code\":500}}"}}]}"#;
    let tool = r#"{"choices":[{"delta":{"role":"assistant","tool_calls":[{}]}}]}"#;
    for content in [
        TOKEN.into(),
        sse(&[mention]),
        sse(&[tool]),
        sse(&["hello"]),
        "plain text\n".into(),
        r#"{"response":"a"}"#.into(),
    ] {
        check(&format!("{content}{OVERLOADED}"), (1, Success)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_token_is_not_delayed() {
    let mock = Mock::new([stream([data(MESSAGE_START), Wait(700), data(TOKEN), Wait(1), Cut])]);
    let mut response = llm().service(mock.clone()).request(chat()).await.unwrap();
    assert_eq!(next(response.body_mut()).await.unwrap(), [MESSAGE_START, TOKEN].concat());
    assert_eq!(mock.now(), 700);
    assert!(text(response).await.is_err() && mock.count() == 1);
}

#[tokio::test(start_paused = true)]
async fn some_streams_are_not_held() {
    let step = || stream([data(MESSAGE_START), Wait(9), data(OVERLOADED)]);
    for (preset, request, step) in [
        (llm().wait_for_content(false), chat(), step()),
        (preset::api(), chat().with(Repeat::Read), step()),
        (llm(), chat().with(Repeat::Unsafe), step()),
        (llm(), request("GET /v1/events"), step()),
        (llm(), request("POST /feed").with(Repeat::Read), step()),
        (llm(), chat(), step().header("content-encoding", "gzip")),
        (llm(), chat(), stream([data(": ping\n\n".repeat(140_000)), Wait(9), data(OVERLOADED)])),
    ] {
        let mock = Mock::new([step]);
        let response = preset.service(mock.clone()).request(request).await.unwrap();
        assert_eq!(mock.now(), 0);
        assert!(text(response).await.unwrap().ends_with(OVERLOADED) && mock.count() == 1);
    }
}

#[tokio::test(start_paused = true)]
async fn heartbeats_alone_end_with_the_budget_or_the_first_content_timeout() {
    let pings = |ping| vec![[data(ping), Wait(15_000)]; 6000].concat();
    let mock = Mock::new([stream(pings(": ping\n\n"))]);
    let error = llm().service(mock.clone()).request(chat()).await.unwrap_err();
    assert_eq!((error.kind(), mock.now()), (ErrorKind::DeadlineExceeded, 1_800_000));

    let plain = || request("POST /v1/chat/completions");
    for (request, step) in
        [(chat(), stream(pings(": ping\n\n"))), (plain(), status(200).body(pings("\n  \n")))]
    {
        let mock = Mock::new([step, stream([data(TOKEN)])]);
        llm().first_content_timeout(secs(40)).service(mock.clone()).request(request).await.unwrap();
        assert_eq!(mock.times(), [0, 40_500]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_in_a_stream_is_obeyed_and_reaches_the_throttle() {
    let refusal = stream([data(OVERLOADED)]).hint("30");
    let mock = Mock::new([refusal.clone(), refusal, stream([data(TOKEN)])]);
    let client = llm().throttle(Throttle::new()).service(mock.clone());
    for _ in 0..2 {
        tokio::spawn(client.request(chat()));
        tokio::time::sleep(secs(1)).await;
    }
    client.request(chat()).await.unwrap();
    assert!(mock.times()[2] >= 30_000, "{:?}", mock.times());
}

#[tokio::test(start_paused = true)]
async fn an_error_in_the_json_of_a_200_is_judged_the_same_way() {
    const CHAT: &str = "POST /v1/chat/completions";
    for (line, body, expected) in [
        (CHAT, "\n         \n{\"error\":{\"code\":429}}", (2, Success)),
        (CHAT, r#"{"choices":[{"message":{"content":"a"},"error":{"code":502}}]}"#, (2, Success)),
        (CHAT, r#"{"error":{"code":402}}"#, (1, NotTransient)),
        (CHAT, r#"{"error":null,"output":[{"error":{"code":500}}]}"#, (1, Success)),
        ("POST /v1/batches", r#"{"error":{"code":429}}"#, (1, NotRepeatable)),
        ("GET /v1/responses/r", r#"{"error":{"code":"server_error"}}"#, (1, Success)),
    ] {
        let (a, b) = body.split_at(5);
        let mock = Mock::new([status(200).body([data(a), Wait(1), data(b), Wait(1)]), status(200)]);
        let outcome = llm().service(mock).request(request(line)).await;
        assert_eq!(tally(&outcome), expected, "{body}");
        assert_eq!(text(outcome.unwrap()).await.unwrap(), if expected.0 == 1 { body } else { "" });
    }
}

#[tokio::test]
async fn it_works_over_real_clients() {
    let good = [MESSAGE_START, TOKEN].concat();
    let steps = || {
        Mock::new([
            stream([data(MESSAGE_START), Wait(5), data(OVERLOADED)]),
            stream([data(MESSAGE_START), Wait(5), Cut]),
            stream([data(&good)]),
        ])
    };
    let preset = || llm().max_backoff(ms(5));
    for http2 in [false, true] {
        let server = net::Server::mock(&steps()).await;
        let request =
            request(&format!("POST {}", server.url("/v1/messages"))).map(|_| PROMPT.to_owned());
        assert_eq!(
            text(preset().service(net::client(http2)).request(request).await.unwrap())
                .await
                .unwrap(),
            good
        );
    }
    #[cfg(feature = "reqwest")]
    {
        let server = net::Server::mock(&steps()).await;
        let client = tower_backstop::integration::reqwest_client(preset());
        assert_eq!(
            client
                .post(server.url("/v1/messages"))
                .body(PROMPT)
                .send()
                .await
                .unwrap()
                .text()
                .await
                .unwrap(),
            good
        );
    }
}

#[tokio::test(start_paused = true)]
async fn json_is_read_as_events_only_if_it_is_a_stream() {
    const ERROR: &str = r#"{"error":{"code":503}}"#;
    let plain = || request("POST /v1/chat/completions");
    // The response is cut after 9 ms. Each row ends with the attempts and the time that the call takes.
    for (request, content_type, start, expected) in [
        (chat(), Some("application/x-ndjson"), ERROR, (2, 500)),
        (chat(), Some("application/json"), ERROR, (2, 500)),
        (chat(), Some("application/json"), r#"[{"choices":[]},"#, (1, 0)),
        (chat(), Some("text/plain"), ERROR, (1, 0)),
        (chat(), None, "", (1, 0)),
        (plain(), Some("application/json"), r#"[{"text":"a"},"#, (2, 509)),
    ] {
        let step = status(200).body([data(start), Wait(9), Cut]);
        let step = content_type.into_iter().fold(step, |step, it| step.header("content-type", it));
        let mock = Mock::new([step, status(200)]);
        llm().service(mock.clone()).request(request).await.unwrap();
        assert_eq!((mock.count(), mock.now()), expected, "{content_type:?} {start}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_after_an_inner_object_of_the_json_is_found() {
    let body = [data(r#"{"usage":{}"#), Wait(1), data(r#","error":{"code":429}}"#), Wait(1)];
    let mock = Mock::new([status(200).body(body), status(200)]);
    let outcome = llm().service(mock).request(request("POST /v1/chat/completions")).await;
    assert_eq!(tally(&outcome), (2, Success));
}

#[tokio::test(start_paused = true)]
async fn a_prompt_is_held_on_any_route_that_is_repeatable() {
    for path in ["/my/model", "/api/generate", "/v1/completions", "/completion"] {
        let request = request(&format!("POST {path}")).map(|_| PROMPT.to_owned());
        let mock = Mock::new([stream([data(OVERLOADED)]), stream([data(TOKEN)])]);
        let policy = exact().wait_for_content(true).assume_repeatable();
        assert_eq!(tally(&stack(secs(9), policy, mock).request(request).await), (2, Success));
    }
}

#[tokio::test(start_paused = true)]
async fn a_models_json_that_ends_early_is_cut() {
    let json = |body: Vec<Piece>| status(200).header("content-type", "application/json").body(body);
    let mock = Mock::new([json(vec![data("\n  \n")]), json(vec![data("{}")])]);
    let outcome = llm().service(mock).request(request("POST /v1/chat/completions")).await;
    assert_eq!(tally(&outcome), (2, Success));

    let mock = Mock::new([json(vec![data(r#"[{"text":"a"}"#), Wait(1), data(",")])]);
    let response = llm().service(mock).request(chat()).await.unwrap();
    assert_eq!(text(response).await.unwrap_err().kind(), ErrorKind::ResponseBody);
}
