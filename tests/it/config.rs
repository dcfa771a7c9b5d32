use crate::support::*;
use tower_backstop::{Preset, StopReason};

#[tokio::test(start_paused = true)]
async fn settings_limits_routes_and_endpoints_take_effect() {
    let text = r#"
        preset = "api"
        budget = "1m 30s"
        attempt_timeout = "unlimited"
        max_attempts = 4
        jitter = 0
        initial_backoff = "5s"
        routes.idempotent = ["POST /jobs"]
        throttle.max_in_flight = 1
        [[endpoints]]
        ordered = [
            { url = "http://server" },
            { url = "http://backup/v2", headers.authorization = { env = "CARGO_PKG_NAME", prefix = "Bearer " } },
        ]"#;
    let preset: Preset = toml::from_str(text).unwrap();
    assert!(!format!("{preset:?}").contains("Bearer"));
    let mock = Mock::new([status(500), status(500), hang()]);
    let client = preset.service(mock.clone());
    let outcome = client.request(request("POST /jobs")).await;
    assert_eq!((tally(&outcome), mock.now()), ((3, StopReason::Deadline), 90_000));
    assert_eq!(mock.times(), [0, 0, 5000]);
    assert_eq!(mock.seen()[1].head.uri, "http://backup/v2/jobs");
    assert_eq!(mock.headers("authorization"), ["", "Bearer tower-backstop", ""]);
}

#[test]
fn every_mistake_is_an_error_that_names_its_key_and_no_secret() {
    for (setting, expected) in [
        (r#""max_atempts": 1"#, "unknown field `max_atempts`"),
        (r#""max_attempts": 0"#, "max_attempts:"),
        (r#""budget": "soon""#, "budget:"),
        (r#""budget": "0s""#, "budget: must not be zero"),
        (r#""budget": "18446744073709551615s 1000000000ns""#, "budget: number is too large"),
        (r#""max_hint": "18446744 07370955 1615s 1000ms""#, "max_hint: number is too large"),
        (r#""outage_wait": "99999999999999999999y""#, "outage_wait: number is too large"),
        (
            r#""endpoints": [{"ordered": [{"url": "http://a", "headers": {"k": "Bearer ${SECRET}"}}]}]"#,
            "headers.k: variables are not expanded",
        ),
        (
            r#""endpoints": [{"ordered": [{"url": "http://a", "headers": {"k": "$SECRET"}}]}]"#,
            "headers.k: variables are not expanded",
        ),
        (
            r#""endpoints": [{"ordered": [{"url": "http://a/${SECRET}"}]}]"#,
            "url: variables are not expanded",
        ),
        (
            r#""endpoints": [{"ordered": [{"url": "http://a", "model": "{{ SECRET }}"}]}]"#,
            "model: variables are not expanded",
        ),
        (r#""budget": 30"#, "budget:"),
        (r#""attempt_timeout": "0s""#, "attempt_timeout: must not be zero"),
        (r#""jitter": 2"#, "jitter: must be from 0 to 1"),
        (r#""backoff_factor": 0.5"#, "backoff_factor:"),
        (r#""retry_statuses": [500, 5]"#, "retry_statuses[1]:"),
        (r#""upstream": "me:SECRET@qdrant:6334""#, "upstream: must be a URL"),
        (r#""priority": "low""#, "priority: unknown variant"),
        (r#""throttle": {"rate": 0}"#, "throttle.rate: must be over 0"),
        (r#""store": "redis""#, "store:"),
        (r#""routes": {"read": ["search"]}"#, "routes: route \"search\""),
        (
            r#""throttle": {"max_tokens": [{"limit": 1, "per": "0s"}]}"#,
            "throttle.max_tokens[0].per:",
        ),
        (r#""endpoints": [{}]"#, "endpoints[0]: needs either"),
        (r#""endpoints": [{"balanced": []}]"#, "endpoints[0]: a list must have"),
        (
            r#""endpoints": [{"ordered": [{"url": "http://a?key=SECRET"}]}]"#,
            "entry 0: an endpoint's base URL",
        ),
        (
            r#""endpoints": [{"ordered": [{"url": "http://a", "headers": {"k": {"env": "SECRET"}}}]}]"#,
            "header k is not set",
        ),
        (
            r#""endpoints": [{"ordered": [{"url": "http://a", "headers": {"k": ["SECRET", 1]}}]}]"#,
            "headers.k:",
        ),
    ] {
        let error = serde_json::from_str::<Preset>(&format!(r#"{{"preset": "llm", {setting}}}"#))
            .unwrap_err()
            .to_string();
        assert!(error.contains(expected) && !error.contains("SECRET"), "{error}");
    }
    let error = serde_json::from_str::<Preset>(r#"{"preset": "vector_store"}"#).unwrap_err();
    assert!(error.to_string().starts_with("store:"));
}

#[tokio::test(start_paused = true)]
async fn yaml_is_read_and_its_mistakes_are_named() {
    let text = "
preset: vector_store
store: qdrant
priority: background
jitter: 0
initial_backoff: 1m 30s
budget: unlimited
throttle:
  max_requests: [{ limit: 500, per: 1m }]
endpoints:
  - ordered:
      - url: http://server
        headers:
          api-key: { env: CARGO_PKG_NAME }
          x-version: '2'
";
    let mock = Mock::new([status(500), status(200)]);
    let client = serde_saphyr::from_str::<Preset>(text).unwrap().service(mock.clone());
    client.request(request("POST /collections/a/points/query")).await.unwrap();
    assert_eq!(mock.times(), [0, 90_000]);
    assert_eq!(mock.headers("api-key"), ["tower-backstop"; 2]);

    let error = serde_saphyr::from_str::<Preset>(&text.replace("limit: 500", "limit: 0"));
    assert!(error.unwrap_err().to_string().contains("throttle.max_requests[0].limit:"));
}

#[tokio::test(start_paused = true)]
async fn each_setting_of_a_throttle_takes_effect() {
    for (setting, second_call) in [
        ("", 0),
        ("max_requests = [{ limit = 1, per = '128s' }]", 129_000),
        ("max_tokens = [{ limit = 9, per = '256s' }]", 258_000),
        ("max_in_flight = 1", 700),
        ("concurrency = 1", 700),
        ("rate = 0.5", 2000),
    ] {
        let preset: Preset =
            toml::from_str(&format!("preset = 'batch'\n[throttle]\n{setting}")).unwrap();
        let client = preset.service(Mock::new([status(200).after(700)]));
        let call = || client.request(get().with(tower_backstop::TokenCost(9)));
        futures_util::future::try_join(call(), call()).await.unwrap();
        assert_eq!(client.get_ref().times(), [0, second_call], "{setting}");
    }
}
