//! A list moves a request only to where it means the same.

use crate::reporting::traced;
use crate::support::endpoints::*;
use crate::support::net::{Server, closed_port};
use crate::support::{Piece::*, *};
use http::Request;
use tokio::time::sleep;
use tower::{ServiceBuilder, ServiceExt};
use tower_backstop::*;

const CHAT: &str = r#"{"model":"large","messages":[{"role":"user","content":"hi"}]}"#;
const EMBED: &str = r#"{"model":"embed","input":"hi"}"#;

/// A request from a line such as `POST /v1/files`, to the first server.
fn with_body(line: &str, body: &str) -> Request<String> {
    let (method, path) = line.split_once(' ').unwrap();
    to(method, &format!("http://s0{path}")).map(|_| body.to_owned())
}

fn chat() -> Request<String> {
    with_body("POST /v1/chat/completions", CHAT)
}

fn with_backup() -> Endpoints {
    Endpoints::ordered([
        at("http://s0/v1"),
        at("http://s1/v1").header("authorization", "operator").model("tiny"),
    ])
}

fn sent(mock: &Mock) -> Vec<(String, String)> {
    let text = |seen: &Seen| String::from_utf8_lossy(&seen.body.as_ref().unwrap().0).into_owned();
    mock.seen().iter().map(|seen| (seen.head.uri.to_string(), text(seen))).collect()
}

#[tokio::test(start_paused = true)]
async fn each_kind_of_request_reaches_a_backup_only_if_it_means_the_same_there() {
    let continued = r#"{"model":"large","input":"hi","previous_response_id":"r1"}"#;
    let background = r#"{"model":"large","input":"hi","background":true}"#;
    // Whether it reaches a backup that has a model of its own, and one that has none.
    for (line, body, renamed, unchanged) in [
        ("POST /v1/chat/completions", CHAT, true, true),
        ("POST /v1/responses", continued, true, true),
        ("POST /v1/responses", background, false, false),
        ("POST /v1/embeddings", EMBED, false, true),
        ("POST /v1/rerank", r#"{"model":"r","query":"q"}"#, false, true),
        ("POST /v1/messages/count_tokens", CHAT, false, true),
        ("POST /v1/audio/transcriptions", "--form\r\nmodel=whisper", false, true),
        ("GET /v1/files", "", false, false),
        ("DELETE /v1/files/f1", "", false, false),
        ("GET /v1/responses/r1", "", false, false),
        ("DELETE /v1/models/old-experiment", "", false, false),
        ("POST /v1/fine_tuning/jobs", r#"{"model":"large"}"#, false, false),
    ] {
        for (model, moves) in [(Some("tiny"), renamed), (None, unchanged)] {
            let backup = model.into_iter().fold(at("http://s1/v1"), Endpoint::model);
            let expected = body.replace("large", model.unwrap_or("large"));
            let (inner, [home, second]) = mocks([&[refused(), status(200)], &[status(200)]]);
            let list = Endpoints::ordered([at("http://s0/v1"), backup]);
            let client = preset::llm().endpoints(list).service(inner);
            let request = with_body(line, body);
            let url = request.uri().to_string();
            let outcome = client.request(request).await;
            assert_eq!(answered(&outcome), Some(moves.into()), "{line} {body}");
            match moves {
                true => assert_eq!(sent(&second), [(url.replace("s0", "s1"), expected)]),
                false => assert_eq!(sent(&home)[1], (url, body.into())),
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_embedding_is_renamed_only_by_an_endpoint_for_that_very_route() {
    let (inner, [_, second]) = mocks([&[status(500)], &[status(200)]]);
    let list = Endpoints::ordered([
        at("http://s0/v1/embeddings"),
        at("http://s1/v1/embeddings").model("alias"),
    ]);
    let client = preset::llm().endpoints(list).service(inner);
    client.request(with_body("POST /v1/embeddings", EMBED)).await.unwrap();
    assert_eq!(sent(&second)[0].1, r#"{"model":"alias","input":"hi"}"#);

    let home = Mock::new([status(200)]);
    let list = Endpoints::ordered([at("http://s0/v1").model("chat")]);
    let client = preset::llm().endpoints(list).service(home.clone());
    client.request(with_body("POST /v1/embeddings", EMBED)).await.unwrap();
    assert_eq!(sent(&home)[0].1, EMBED);
}

#[tokio::test(start_paused = true)]
async fn a_model_is_replaced_only_where_the_request_names_it() {
    let gemini = r#"{"contents":[]}"#;
    for (path, body, model, expected) in [
        ("/models/chat/completions", CHAT, "tiny", "/models/chat/completions"),
        ("/models/large:generateContent", gemini, "tiny", "/models/tiny:generateContent"),
        ("/models/large:generateContent", gemini, "a b", "/models/a%20b:generateContent"),
    ] {
        let (inner, [_, second]) = mocks([&[refused()], &[status(200)]]);
        let list = Endpoints::ordered([at("http://s0"), at("http://s1").model(model)]);
        let client = preset::llm().endpoints(list).service(inner);
        client.request(with_body(&format!("POST {path}"), body)).await.unwrap();
        assert_eq!(sent(&second), [(format!("http://s1{expected}"), body.replace("large", model))]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_balanced_list_of_model_servers_keeps_stored_objects_at_home() {
    let (inner, [home, other]) = mocks([&[status(200)], &[status(200)]]);
    let client = preset::llm().endpoints(Endpoints::balanced(numbered(2))).service(inner);
    let continued = r#"{"model":"m","input":[{"type":"input_file","file_id":"f1"}]}"#;
    for _ in 0..20 {
        for (line, body) in
            [("POST /v1/files", "x"), ("GET /v1/files/f1", ""), ("POST /v1/responses", continued)]
        {
            client.request(with_body(line, body)).await.unwrap();
        }
    }
    assert_eq!((home.count(), other.count()), (60, 0));
}

#[tokio::test(start_paused = true)]
async fn a_continuation_passes_over_the_endpoints_that_do_not_know_its_object() {
    let continued = r#"{"model":"m","input":"hi","previous_response_id":"r1"}"#;
    for home in [vec![status(400)], vec![status(503), status(200)]] {
        let knows = if home.len() == 1 { status(200) } else { status(404) };
        let (inner, [first, ..]) = mocks([&home, &[status(400)], &[knows]]);
        let client = preset::llm().endpoints(Endpoints::ordered(numbered(3))).service(inner);
        let outcome = client.request(with_body("POST /v1/responses", continued)).await;
        assert_eq!(answered(&outcome), Some(if home.len() == 1 { 2 } else { 0 }));
        assert_eq!(first.count(), home.len());
    }
}

#[tokio::test(start_paused = true)]
async fn a_route_of_a_vector_store_or_of_the_user_is_another_api() {
    let own = Routes::new().with(Repeat::Read, ["POST /lookup"]);
    for (routes, line) in [
        (own, "POST /lookup"),
        (Routes::from(VectorStore::Qdrant), "POST /collections/a/points/search"),
    ] {
        let (inner, _) = mocks([&[status(500)], &[status(200)]]);
        let preset = preset::llm().routes(routes).endpoints(Endpoints::ordered(numbered(2)));
        assert_eq!(answered(&preset.service(inner).request(with_body(line, "{}")).await), Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_home_denies_is_never_served_on_the_backups_key() {
    for denial in [401, 403] {
        let inner = servers(move |server, request, now| {
            match (server, request.headers()["authorization"].to_str().unwrap()) {
                (0, _) if now >= 10.0 => refused(),
                (0, "revoked") => status(denial),
                (0, _) => status(429).hint("20"),
                _ => status(200),
            }
        });
        let client = preset::llm().endpoints(with_backup()).service(inner);
        for _ in 0..10 {
            let outcome = client.request(chat().header("authorization", "good")).await;
            assert_eq!(answered(&outcome), Some(1));
            let outcome = client.request(chat().header("authorization", "revoked")).await;
            assert_eq!((tally(&outcome).0, outcome.unwrap().status().as_u16()), (1, denial));
        }
        sleep(secs(10)).await;
        client.request(chat().header("authorization", "revoked")).await.unwrap_err();
    }
}

#[tokio::test(start_paused = true)]
async fn home_checks_a_new_key_before_a_balanced_list_serves_it_elsewhere() {
    let inner = servers(|server, request, _| {
        let is_good = server == 1 || request.headers()["authorization"] == "good";
        status(if is_good { 200 } else { 401 })
    });
    let list = [at("http://s0"), at("http://s1").header("authorization", "operator")];
    let client = preset::llm().endpoints(Endpoints::balanced(list)).service(inner);
    let mut shares = [0; 2];
    for n in 0..100 {
        let outcome = client.request(chat().header("authorization", &format!("guess {n}"))).await;
        assert_eq!(outcome.unwrap().status(), 401);
        shares[answered(&client.request(chat().header("authorization", "good")).await).unwrap()] +=
            1;
    }
    assert!(shares[1] > 20, "{shares:?}");
}

#[tokio::test(start_paused = true)]
async fn another_api_stays_home_with_one_warning_if_it_would_lose_anything() {
    let own_key = || Endpoints::ordered([at("http://s0"), at("http://s1").header("api-key", "b")]);
    let plain = || Endpoints::ordered(numbered(2));
    for (list, url, key, moves) in [
        (plain(), "http://s0/cache?id=1", None, true),
        (plain(), "http://s0/cache?key=user42", None, false),
        (own_key(), "http://s0/cache?key=user42", None, false),
        (plain().share_credentials(), "http://s0/cache?key=user42", Some("a"), true),
        (plain(), "http://s0/cache", Some("a"), false),
        (own_key(), "http://s0/cache", Some("a"), true),
    ] {
        let (inner, [_, second]) = mocks([&[status(503)], &[status(200)]]);
        let client = preset::api().endpoints(list).service(inner);
        let log = traced(async {
            for _ in 0..3 {
                let request =
                    key.iter().fold(to("DELETE", url), |it, key| it.header("api-key", key));
                assert_eq!(answered(&client.request(request).await).is_some(), moves, "{url}");
            }
        })
        .await;
        assert_eq!(log.matches("endpoint not used").count(), usize::from(!moves), "{log}");
        assert!(sent(&second).iter().all(|(seen, _)| *seen == url.replace("s0", "s1")));
    }
}

#[tokio::test(start_paused = true)]
async fn replicas_get_an_explicit_host_unless_it_only_repeats_the_url() {
    for (host, seen) in [("tenant.example", "tenant.example"), ("s0", "")] {
        let (inner, [_, second]) = mocks([&[refused()], &[status(200)]]);
        let list = Endpoints::ordered(numbered(2)).share_credentials();
        let client = preset::api().endpoints(list).service(inner);
        client.request(read().header("host", host)).await.unwrap();
        assert_eq!(second.headers("host"), [seen]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_followers_redirect_reaches_its_leader() {
    for list in [Endpoints::ordered, Endpoints::balanced] {
        let inner = servers(|server, _, _| match server {
            2 => status(200),
            _ => status(307).header("location", "http://s2/keys/a"),
        });
        let client = ServiceBuilder::new()
            .layer(tower_http::follow_redirect::FollowRedirectLayer::new())
            .layer(preset::api().endpoints(list(numbered(3))))
            .service(inner);
        for _ in 0..30 {
            let outcome = client.clone().oneshot(to("GET", "http://s0/keys/a")).await;
            assert_eq!(answered(&outcome), Some(2));
            assert!(tally(&outcome).0 <= 2);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_download_is_resumed_at_the_replica_that_began_it() {
    let inner = servers(|server, request, _| {
        let tagged = |step: Step| step.header("etag", format!("\"{server}\""));
        match request.headers().contains_key("range") {
            false => tagged(status(200).length(6).body([data("ab"), Cut])),
            true => tagged(status(206).header("content-range", "bytes 2-5/6").text("cdef")),
        }
    });
    let client = ServiceBuilder::new()
        .layer(ResumeLayer::default())
        .layer(preset::api().endpoints(Endpoints::balanced(numbered(3))))
        .service(inner);
    for _ in 0..30 {
        assert_eq!(text(client.clone().oneshot(read()).await.unwrap()).await.unwrap(), "abcdef");
    }
}

#[tokio::test(start_paused = true)]
async fn what_only_one_endpoint_cannot_serve_fails_over_and_uses_no_attempt() {
    let error = |code: u16, json: &str| status(code).text(&format!(r#"{{"error":{json}}}"#));
    for (step, moves) in [
        (status(404), true),
        (status(402), true),
        (error(400, r#"{"code":"model_not_found"}"#), true),
        (error(400, r#"{"message":"Your credit balance is too low to access the API."}"#), true),
        (error(400, r#"{"message":"messages: field required"}"#), false),
    ] {
        let (inner, [home, _]) = mocks([&[step], &[status(500), status(500), status(200)]]);
        let client = preset::llm().endpoints(with_backup()).service(inner);
        assert_eq!(answered(&client.request(chat()).await), moves.then_some(1));
        assert_eq!(home.count(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_backups_complaint_does_not_end_a_call_that_had_a_blip_at_home() {
    for complaint in [400, 401, 404, 422] {
        for (home, expected) in [(vec![status(503), status(200)], 200), (vec![status(503)], 503)] {
            let (inner, [_, second]) = mocks([&home, &[status(complaint)]]);
            let client = preset::llm().endpoints(with_backup()).service(inner);
            let response = client.request(chat()).await.unwrap();
            assert_eq!((response.status().as_u16(), second.count()), (expected, 1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_predicate_can_send_a_call_elsewhere_or_keep_it_from_failing_over() {
    for (step, verdict, backup, expected) in [
        (400, Verdict::Elsewhere, 200, (200, 2)),
        (400, Verdict::Elsewhere, 400, (400, 2)),
        (404, Verdict::Final, 200, (404, 1)),
    ] {
        let (inner, _) = mocks([&[status(step)], &[status(backup)]]);
        let preset = preset::llm().endpoints(with_backup()).retry_if(move |outcome| {
            if outcome.status().is_some_and(|it| it == step) { verdict } else { outcome.verdict() }
        });
        let outcome = preset.service(inner).request(chat()).await;
        let count = tally(&outcome).0;
        assert_eq!((outcome.unwrap().status().as_u16(), count), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_of_known_length_is_read_first_whatever_its_type() {
    let body = r#"{"model":"large","messages":[],"max_tokens":900}"#;
    let (start, end) = body.split_at(9);
    let forwarded = || axum::body::Body::new(pieces([data(start), Wait(5), data(end)]));
    let length = body.len().to_string();
    for request in [
        chat().map(|_| axum::body::Body::from(body)),
        chat().map(|_| forwarded()).header("content-length", &length),
    ] {
        let backup = Mock::new([status(200)]);
        let inner = tower::service_fn(|request| match index(&request) {
            0 => Box::pin(refused().play()),
            _ => Box::pin(backup.clone().oneshot(request)) as futures_util::future::BoxFuture<_>,
        });
        let throttle = Throttle::new().max_tokens(10_000, secs(60));
        let preset = preset::llm().throttle(throttle.clone()).endpoints(with_backup());
        assert_eq!(answered(&preset.service(inner).request(request).await), Some(1));
        assert_eq!(sent(&backup)[0].1, body.replace("large", "tiny"));
        assert!(throttle.snapshot().iter().all(|key| key.limits[0].remaining < Some(9100.0)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_of_unknown_length_is_never_waited_for() {
    let client = preset::llm().endpoints(with_backup()).service(servers(|_, _, _| status(200)));
    let outcome = client.request(chat().map(|_| pieces([data("{"), Stall]))).await;
    assert_eq!((answered(&outcome), attempts(&outcome).elapsed()), (Some(0), ms(0)));
}

#[tokio::test(start_paused = true)]
async fn a_key_from_before_attempt_stays_with_home() {
    let (inner, [home, second]) = mocks([&[status(500)], &[status(200)]]);
    let preset = preset::llm().endpoints(with_backup()).before_attempt(|_, head| {
        head.headers.insert("authorization", "fresh".try_into().unwrap());
        head.headers.insert("x-vault-token", "fresh".try_into().unwrap());
    });
    preset.service(inner).request(chat()).await.unwrap();
    assert_eq!(
        [home.headers("authorization"), second.headers("authorization")],
        [["fresh"], ["operator"]]
    );
    assert_eq!(second.headers("x-vault-token"), [""]);
}

#[tokio::test]
async fn our_own_transports_keep_a_key_that_any_layer_adds_from_the_backup() {
    let mock = Mock::new([status(200)]);
    let (backup, (_socket, dead)) = (Server::mock(&mock).await, closed_port());
    let list = Endpoints::ordered([at(&dead), at(&backup.url("")).header("authorization", "own")]);
    let (preset, url) = (preset::llm().endpoints(list), format!("{dead}v1/chat/completions"));
    let sign = |request: Request<ReplayBody>| {
        request.header("authorization", "fresh").header("helicone-auth", "fresh")
    };
    let client = ServiceBuilder::new()
        .layer(preset.clone())
        .map_request(sign)
        .service(integration::hyper_client());
    client.request(to("POST", &url).map(|_| CHAT.to_owned())).await.unwrap();

    #[cfg(feature = "reqwest")]
    {
        let layers = ServiceBuilder::new().layer(preset).map_request(sign).into_inner();
        integration::reqwest_client(layers).post(&url).body(CHAT).send().await.unwrap();
    }
    for seen in mock.seen() {
        let headers = &seen.head.headers;
        assert_eq!(Vec::from_iter(headers.get_all("authorization")), ["own"]);
        assert_eq!(headers.get("helicone-auth"), None);
    }
}

#[cfg(feature = "reqwest")]
#[tokio::test]
async fn an_endpoints_key_does_not_follow_a_redirect_to_another_origin() {
    let elsewhere = Mock::new([status(200)]);
    let target = Server::mock(&elsewhere).await;
    let server = Server::mock(&Mock::new([status(302).header("location", target.url("/"))])).await;
    let list = Endpoints::ordered([at(&server.url("")).header("x-api-key", "secret")]);
    let preset = preset::api().endpoints(list);

    let ready = integration::reqwest_client(preset.clone());
    assert_eq!(ready.get(server.url("/")).send().await.unwrap().status(), 200);
    let plain = reqwest_middleware::ClientBuilder::new(reqwest::Client::new()).with(preset).build();
    let error = plain.get(server.url("/")).send().await.unwrap_err();
    assert!(format!("{error:#?}").contains("use reqwest_client"), "{error:#?}");
    assert_eq!(elsewhere.headers("x-api-key"), [""]);
}

#[cfg(all(feature = "tonic", feature = "serde"))]
#[tokio::test]
async fn over_grpc_a_list_from_a_file_moves_a_write_whose_key_is_rejected() {
    use crate::support::grpc::router;
    use futures_util::{StreamExt, stream};
    use qdrant_client::qdrant::{CreateCollection, collections_client::CollectionsClient};
    let server = Server::router(router(|request| {
        let is_good = request.metadata().get("api-key").is_some_and(|key| key == "good");
        Box::pin(async move {
            let reply = tonic::Response::new(stream::iter([Ok(Default::default())]).boxed());
            is_good.then_some(reply).ok_or(tonic::Status::unauthenticated("no"))
        })
    }))
    .await;
    let url = server.url("");
    let text = format!(
        r#"ordered = [{{ url = "{url}", headers.api-key = "old" }}, {{ url = "{url}", headers.api-key = "good" }}]"#
    );
    let list: Endpoints = toml::from_str(&text).unwrap();
    let connect = |uri| tonic::transport::Endpoint::from(uri).connect_lazy();
    let channel = integration::Grpc::with_endpoints(preset::api(), list.clone(), connect);
    let reply = CollectionsClient::new(channel).create(CreateCollection::default()).await.unwrap();
    assert_eq!(reply.extensions().get::<Attempts>().unwrap().endpoint(), Some(1));

    let channel =
        integration::Grpc::new(preset::api().endpoints(list), connect(url.parse().unwrap()));
    let log = traced(async {
        CollectionsClient::new(channel).create(CreateCollection::default()).await.unwrap_err();
    });
    assert!(log.await.contains("pass the list to Grpc::with_endpoints"));
}
