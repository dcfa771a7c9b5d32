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

fn refusals() -> [Step; 7] {
    [
        status(429),
        status(529),
        status(503).hint("1"),
        status(403).hint("1"),
        status(421),
        status(425),
        status(498),
    ]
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

#[tokio::test(start_paused = true)]
async fn inference_that_can_act_on_the_world_is_a_write() {
    let policy = || exact().routes(Routes::inference());
    let gemini = "/v1beta/models/g:generateContent";
    for (path, body, expected) in [
        ("/v1/messages", r#"{"mcp_servers":[{"url":"u"}]}"#, false),
        ("/v1/messages", r#"{"mcp\u005fservers":[{"url":"u"}]}"#, false),
        (
            "/v1/messages",
            r#"{"container":"c1","tools":[{"type":"code_execution_20250825"}]}"#,
            false,
        ),
        ("/v1/messages", r#"{"tools":[{"type":"mcp_toolset"}]}"#, false),
        ("/v1/messages", r#"{"tools":[{"type":"send_money_2027"}]}"#, false),
        ("/v1/messages", r#"{"temperature":NaN,"mcp_servers":[1]}"#, false),
        ("/v1/messages", r#"{"tools":"all"}"#, false),
        ("/v1/responses", r#"{"conversation":"c"}"#, false),
        ("/v1/responses", r#"{"background":true}"#, false),
        ("/v1/responses", r#"{"prompt":{"id":"p"}}"#, false),
        ("/v1/responses", r#"{"tools":[{"type":"code_interpreter","container":"c"}]}"#, false),
        ("/v1/chat/completions", r#"{"tools":[{"type":"function"},{"type":"mcp"}]}"#, false),
        ("/v1/messages", r#"{"thread":{"type":"continue","previous_message_id":"m"}}"#, false),
        ("/v1/messages", r#"{"thread":{"type":"create"}}"#, true),
        ("/openai/v1/responses", r#"{"agent_reference":{"name":"a"}}"#, false),
        ("/agents/a/endpoint/protocols/openai/responses", r#"{"stream":false}"#, false),
        ("/api/v1/chat", r#"{"integrations":["mcp/playwright"]}"#, false),
        ("/api/chat", r#"{"integrations":["mcp/playwright"]}"#, false),
        ("/v1/responses", r#"{"tools":[{"type":"azure_function"}]}"#, false),
        ("/v1/responses", r#"{"tools":[{"type":"memory_search_preview"}]}"#, false),
        ("/v1/responses", r#"{"tools":[{"type":"web_search_2025_08_26"}]}"#, true),
        ("/v1/responses", r#"{"previous_response_id":"r"}"#, true),
        (
            "/v1/responses",
            r#"{"previous_response_id":"r","tools":[{"type":"code_interpreter","container":{}}]}"#,
            false,
        ),
        (
            "/v1/responses",
            r#"{"input":[{"type":"code_interpreter_call"}],"tools":[{"type":"code_interpreter"}]}"#,
            false,
        ),
        (gemini, r#"{"tools":[{"mcpServers":[{}]}]}"#, false),
        (gemini, r#"{"tools":[{"functionDeclarations":[]}]}"#, true),
        ("/v1/messages", r#"{"mcp_servers":[],"messages":[{"mcp_servers":[1]}]}"#, true),
        ("/v1/messages", r#"{"tools":[{"name":"f"},{"type":"web_search_20250305"}]}"#, true),
        ("/v1/responses", r#"{"background":false,"conversation":null,"tools":null}"#, true),
        ("/v1/responses", r#"{"tools":[{"type":"code_interpreter","container":{}}]}"#, true),
        ("/v1/messages/count_tokens", r#"{"mcp_servers":[{"url":"u"}]}"#, true),
    ] {
        let body = &body.replacen('{', r#"{"model":"m","input":"hi","#, 1);
        let request = || request(&format!("POST {path}")).map(|_| body.to_owned());
        assert_eq!(repeats(policy(), request(), status(500)).await, expected, "{body}");
        assert!(repeats(policy(), request(), status(429)).await);
        assert!(repeats(policy(), request().with(Repeat::Read), status(500)).await);
        let (start, end) = body.split_at(5);
        let client = stack(secs(60), policy(), Mock::new([status(500), status(200)]));
        let streamed = client.request(request().map(|_| pieces([data(start), data(end)]))).await;
        assert_eq!(tally(&streamed).1 == Success, expected, "{body}");
    }
}

#[tokio::test(start_paused = true)]
async fn inference_whose_body_is_still_on_its_way_is_a_write() {
    let policy = exact().routes(Routes::inference()).attempt_timeout(secs(1));
    let request = request("POST /v1/messages").map(|_| pieces([data("{"), Piece::Stall]));
    let outcome = stack(secs(60), policy, Mock::new([status(200)])).request(request).await;
    assert_eq!(tally(&outcome), (1, NotRepeatable));
}

#[tokio::test(start_paused = true)]
async fn what_the_server_cannot_do_is_final() {
    for code in [403, 501, 505] {
        let client = tower_backstop::preset::batch().service(Mock::new([status(code)]));
        assert_eq!(tally(&client.request(get()).await), (1, NotTransient));
    }
}

#[tokio::test(start_paused = true)]
async fn a_general_path_is_inference_only_with_a_prompt() {
    let policy = || exact().routes(Routes::inference());
    let paths = ["/tickets/7/responses", "/tasks/7/completions", "/posts/7/moderations"];
    for path in paths.into_iter().chain(["/v1/messages", "/api/chat", "/videos/7/embed"]) {
        for (body, expected) in [
            (r#"{"text":"Thanks, closing this."}"#, false),
            (r#"{"to":"555","messages":["hi"]}"#, false),
            (r#"{"model":"X200","fault":"it leaks"}"#, false),
            ("to=555&text=hi", false),
            ("", false),
            (r#"{"model":"m","input":"hi"}"#, true),
            (r#"{"messages":[{}],"max_tokens":9}"#, true),
            (r#"{"prompt":"hi"}"#, true),
        ] {
            let request = request(&format!("POST {path}")).map(|_| body.to_owned());
            assert_eq!(repeats(policy(), request, status(500)).await, expected, "{path} {body}");
        }
    }
}
