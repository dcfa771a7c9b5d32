use crate::support::endpoints::*;
use crate::support::net::{Server, closed_port};
use crate::support::*;
use futures_util::future::join_all;
use std::sync::Arc;
use tokio::time::{Instant, sleep};
use tower::ServiceBuilder;
use tower_backstop::*;

#[tokio::test(start_paused = true)]
async fn what_binds_one_endpoint_sends_the_call_at_once_to_the_next() {
    let spent = status(429).text(r#"{"error":{"code":"insufficient_quota"}}"#);
    // How the first endpoint fails, and whether a read and an unsafe write then reach the second.
    for (step, reads, writes) in [
        (refused(), true, true),
        (status(429).hint("30"), true, true),
        (status(429).hint("9000"), true, true),
        (status(401), true, true),
        (spent, true, true),
        (status(403), true, false),
        (status(500), true, false),
        (reset(), true, false),
        (status(400), false, false),
        (status(404), false, false),
    ] {
        for (method, expected) in [("GET", reads), ("POST", writes)] {
            let (inner, [_, second]) = mocks([std::slice::from_ref(&step), &[status(200)]]);
            let preset = preset::api().read_error_bodies(true);
            let client = preset.endpoints(Endpoints::ordered(keyed(2))).service(inner);
            let outcome = client.request(to(method, "http://s0/x")).await;
            assert_eq!(
                second.times(),
                if expected { vec![0] } else { vec![] },
                "{method} {:?}",
                attempts(&outcome)
            );
            assert_eq!(attempts(&outcome).endpoint(), Some(expected.into()));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_before_a_models_first_token_sends_the_call_to_the_next_endpoint() {
    let hidden = status(200)
        .header("content-type", "text/event-stream")
        .text("data: {\"error\":{\"code\":529}}\n\n");
    let (inner, [_, second]) = mocks([&[hidden], &[status(200)]]);
    let client = preset::llm().endpoints(Endpoints::ordered(numbered(2))).service(inner);
    let outcome = client.request(to("POST", "http://s0/v1/chat/completions")).await;
    assert_eq!((answered(&outcome), second.times()), (Some(1), vec![0]));
}

#[tokio::test(start_paused = true)]
async fn each_endpoint_is_waited_for_by_its_own_hint_and_a_rejection_is_not_repeated() {
    let (inner, [a, b, c]) =
        mocks([&[status(429).hint("20")], &[status(401)], &[status(429).hint("5"), status(200)]]);
    let client = preset::api()
        .jitter(0.0)
        .max_attempts(9)
        .endpoints(Endpoints::ordered(numbered(3)))
        .service(inner);
    assert_eq!(answered(&client.request(read()).await), Some(2));
    assert_eq!([a.times(), b.times(), c.times()], [vec![0], vec![0], vec![0, 5000]]);
}

#[tokio::test(start_paused = true)]
async fn a_hint_keeps_other_calls_away_until_it_ends() {
    let (inner, [first, second]) = mocks([&[status(429).hint("30"), status(200)], &[status(200)]]);
    let client = preset::api().endpoints(Endpoints::ordered(numbered(2))).service(inner);
    for _ in 0..40 {
        assert!(answered(&client.request(read()).await).is_some());
        sleep(secs(1)).await;
    }
    assert_eq!((first.count(), second.count()), (11, 30));
}

#[tokio::test(start_paused = true)]
async fn a_write_with_an_idempotency_key_stays_where_it_may_have_run() {
    let (inner, [first, second]) = mocks([&[reset(), status(429), status(200)], &[status(200)]]);
    let client = preset::api().endpoints(Endpoints::ordered(numbered(2))).service(inner);
    client.request(to("POST", "http://s0/").header("idempotency-key", "1")).await.unwrap();
    assert_eq!((first.count(), second.count()), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_gets_its_own_base_key_and_model_and_no_other() {
    let mock = Mock::new([status(429), status(429), status(200)]);
    let list = Endpoints::ordered([
        at("http://a/v1/").header("x-own", "A"),
        at("https://b:8443/openai/v1").header("api-key", "B").model("tiny"),
        at("http://a:80/v1").header("authorization", "C"),
    ]);
    assert!(!format!("{list:?}").contains(['B', 'C']));
    let body = r#"{"input":{"model":"x"}, "model" : "large","n":1.0}"#;
    let mut request = to("POST", "http://A/v1/models/large:generateContent?key=mine&page_token=1")
        .map(|_| body.to_owned());
    for (name, value) in [
        ("authorization", "mine"),
        ("cookie", "mine"),
        ("x-custom", "mine"),
        ("host", "a"),
        ("content-length", "50"),
    ] {
        request = request.header(name, value);
    }
    request.headers_mut().get_mut("x-custom").unwrap().set_sensitive(true);
    preset::api().endpoints(list).service(mock.clone()).request(request).await.unwrap();

    let seen = mock.seen();
    assert_eq!(
        seen[1].head.uri,
        "https://b:8443/openai/v1/models/tiny:generateContent?page_token=1"
    );
    assert_eq!(seen[1].body.as_ref().unwrap().0, body.replace("large", "tiny"));
    assert_eq!(
        seen[2].head.uri,
        "http://a:80/v1/models/large:generateContent?key=mine&page_token=1"
    );
    assert_eq!(seen[2].body.as_ref().unwrap().0, body);
    for (name, values) in [
        ("authorization", ["mine", "", "C"]),
        ("cookie", ["mine", "", "mine"]),
        ("x-custom", ["mine", "", "mine"]),
        ("x-own", ["A", "", ""]),
        ("api-key", ["", "B", ""]),
        ("host", ["a", "", "a"]),
        ("content-length", ["50", "49", "50"]),
    ] {
        assert_eq!(mock.headers(name), values, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_streamed_body_reaches_another_model_only_once_it_can_be_edited() {
    let list = Endpoints::ordered([at("http://s0"), at("http://s1").model("tiny")]);
    let streamed = || {
        to("POST", "http://s0/v1/chat/completions")
            .map(|_| pieces([data(r#"{"model":"#), data(r#""large"}"#)]))
    };
    let (inner, [_, second]) = mocks([&[status(500)], &[status(200)]]);
    preset::llm().endpoints(list.clone()).service(inner).request(streamed()).await.unwrap();
    assert_eq!(second.seen()[0].body.as_ref().unwrap().0, r#"{"model":"tiny"}"#);

    let unread = servers(|server, _, _| if server == 0 { refused() } else { status(200) });
    preset::llm().endpoints(list).service(unread).request(streamed()).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn only_requests_under_a_base_belong_to_its_list() {
    let policy = preset::api()
        .max_attempts(2)
        .endpoints(Endpoints::ordered([at("http://a/v1"), at("http://b")]).share_credentials());
    let policy = policy.endpoints(Endpoints::ordered([at("http://a/v1/chat"), at("http://c/x")]));
    for (url, second) in [
        ("http://a/v1?key=1", "http://b/?key=1"),
        ("http://a/v1/chats", "http://b/chats"),
        ("http://a/v1/chat/1?id=1", "http://c/x/1?id=1"),
        ("http://a/v12", "http://a/v12"),
        ("https://a/v1", "https://a/v1"),
        ("http://a:81/v1", "http://a:81/v1"),
    ] {
        let mock = Mock::new([status(500), status(200)]);
        policy.clone().service(mock.clone()).request(to("GET", url)).await.unwrap();
        assert_eq!(mock.seen()[1].head.uri.to_string(), second);
    }
}

#[tokio::test(start_paused = true)]
async fn a_redirect_from_another_endpoint_keeps_its_meaning() {
    for (location, seen) in [
        ("/b/x?y", "http://s0/a/x?y"),
        ("http://s1/b/x", "http://s0/a/x"),
        ("/login", "http://s1/login"),
        ("x", "x"),
        ("//c/b/x", "//c/b/x"),
    ] {
        let (inner, _) = mocks([&[refused()], &[status(307).header("location", location)]]);
        let client = preset::api()
            .endpoints(Endpoints::ordered([at("http://s0/a"), at("http://s1/b")]))
            .service(inner);
        assert_eq!(
            client.request(to("GET", "http://s0/a/w")).await.unwrap().headers()["location"],
            seen
        );
    }
}

#[test]
fn a_bad_endpoint_is_refused_where_it_is_set_and_its_secret_is_not_shown() {
    for (message, expected) in [
        (refusal(|| at("/v1")), "http:// or https://"),
        (refusal(|| at("localhost:80")), "http:// or https://"),
        (refusal(|| at("http://a/?key=SECRET")), "no query"),
        (refusal(|| at("http://me:SECRET@a/")), "user name"),
        (refusal(|| at("http://a:99999/")), "port"),
        (refusal(|| at("http://a").header("api-key", "SECRET\n")), "api-key has an invalid value"),
        (refusal(|| at("http://a").header("Bearer SECRET", "")), "invalid name"),
        (refusal(|| at("http://a").model("")), "model"),
        (refusal(|| Endpoints::balanced([])), "from 1 to 256"),
    ] {
        assert!(message.contains(expected) && !message.contains("SECRET"), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_request_that_fails_or_hangs_everywhere_ejects_nobody() {
    for poison in [status(500), hang(), status(429).hint("20")] {
        let inner = servers(move |_, request, _| {
            if request.uri().path() == "/bad" { poison.clone() } else { status(200).after(10) }
        });
        let preset = preset::api().budget(secs(900)).max_attempts(30).fail_fast(true);
        let client = preset.endpoints(Endpoints::balanced(numbered(3))).service(inner);
        assert_eq!(tally(&client.request(to("GET", "http://s0/bad")).await).0, 30);
        let mut shares = [0; 3];
        for _ in 0..150 {
            shares[answered(&client.request(read()).await).unwrap()] += 1;
        }
        assert!(shares.iter().all(|&share| share > 20), "{shares:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn three_keys_drain_a_batch_at_their_sum_and_ordered_sends_only_the_overflow() {
    let keys = || ["a", "b", "c"].map(|key| at("http://s0").header("api-key", key));
    let throttle = || Throttle::new().max_requests(10, secs(1));
    for list in [Endpoints::ordered(keys()), Endpoints::balanced(keys())] {
        let mock = Mock::new([status(200).after(50)]);
        let client = preset::batch().throttle(throttle()).endpoints(list).service(mock.clone());
        let worker = async |_| {
            for _ in 0..30 {
                client.request(read()).await.unwrap();
            }
        };
        join_all((0..100).map(worker)).await;
        assert!((95_000..105_000).contains(&mock.now()), "{}", mock.now());
    }
    for (rate, overflow) in [(5, 0..1), (15, 450..600)] {
        let mock = Mock::new([status(200).after(50)]);
        let client = preset::batch()
            .throttle(throttle())
            .endpoints(Endpoints::ordered(keys()))
            .service(mock.clone());
        let call = async |n: u64| {
            sleep(ms(n * 1000 / rate)).await;
            answered(&client.request(read()).await).unwrap()
        };
        let later = join_all((0..rate * 100).map(call))
            .await
            .into_iter()
            .filter(|&index| index > 0)
            .count();
        assert!(overflow.contains(&later), "{rate}: {later}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_circuit_breaker_fails_calls_at_once_until_a_probe_succeeds() {
    for preset in [preset::api().max_attempts(1), preset::interactive()] {
        let client = preset
            .fail_fast(true)
            .service(servers(|_, _, now| if now < 100.0 { hang() } else { status(200) }));
        let (start, mut slow, mut fast) = (Instant::now(), 0, 0);
        while let Err(error) = client.request(read()).await {
            if error.kind() == ErrorKind::CircuitOpen {
                assert_eq!(
                    (error.attempts().may_have_run(), error.attempts().elapsed()),
                    (false, ms(0))
                );
                fast += 1;
            } else {
                slow += 1;
            }
            sleep(ms(10)).await;
        }
        assert!(
            fast > 20 * slow && start.elapsed() < secs(113),
            "{fast} {slow} {:?}",
            start.elapsed()
        );
        assert!(client.request(read()).await.is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn rate_limits_rejected_keys_and_short_deadlines_do_not_open_the_circuit() {
    for step in [status(429), status(401), status(404), status(200).after(1000)] {
        let mock = Mock::new([status(200).after(1000), step]);
        let client = preset::api().fail_fast(true).service(mock);
        client.request(read()).await.unwrap();
        for _ in 0..20 {
            let outcome = client.request(read().with(Overrides::new().budget(ms(100)))).await;
            assert_eq!(tally(&outcome).0, 1);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_loses_nothing_in_a_two_hour_outage() {
    for (n, down) in [refused(), status(503), status(503).hint("10"), status(500), hang()]
        .into_iter()
        .enumerate()
    {
        let sent = Arc::new(std::sync::Mutex::new(Vec::new()));
        let log = sent.clone();
        let client = preset::batch().service(servers(move |_, _, now| {
            log.lock().unwrap().push(now);
            if (10.0..7210.0).contains(&now) { down.clone() } else { status(200).after(5000) }
        }));
        let start = Instant::now();
        let worker = |_| {
            let client = client.clone();
            tokio::spawn(async move {
                while start.elapsed() < secs(7500) {
                    assert_eq!(client.request(read()).await.unwrap().status(), 200);
                }
            })
        };
        futures_util::future::try_join_all((0..200).map(worker)).await.unwrap();
        let during = |time: std::ops::Range<f64>| {
            sent.lock().unwrap().iter().filter(|at| time.contains(at)).count()
        };
        assert!(during(700.0..7210.0) < 400, "{n}: {}", during(700.0..7210.0));
        assert!(during(7390.0..7440.0) >= 1900, "{n}: {}", during(7390.0..7440.0));
    }
}

#[tokio::test(start_paused = true)]
async fn items_that_fail_by_themselves_still_end_a_batch() {
    for (step, items) in [(status(503), 1), (status(500), 1), (status(500), 8)] {
        let client = preset::batch().service(Mock::new([step]));
        for outcome in join_all((0..items).map(|_| client.request(read()))).await {
            assert_eq!(tally(&outcome).1, StopReason::AttemptsUsedUp);
            assert!(attempts(&outcome).elapsed() < secs(3600));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_caller_waits_out_a_model_load() {
    let client = preset::local_llm().service(servers(|_, _, now| {
        if now < 290.0 { status(503) } else { status(200).after(20_000) }
    }));
    for outcome in join_all((0..500).map(|_| tokio::spawn(client.request(read())))).await {
        assert_eq!(outcome.unwrap().unwrap().status(), 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_goes_to_another_endpoint_and_wins_only_with_a_success() {
    for (step, winner, took) in [(status(200), 1, 0..100), (status(401), 0, 2000..2001)] {
        let inner = servers(move |server, request, _| {
            assert_eq!(request.headers().get("api-key").unwrap(), ["mine", "spare"][server]);
            match (server, request.uri().path()) {
                (0, "/slow") => status(200).after(2000),
                (0, _) => status(200).after(10),
                _ => step.clone(),
            }
        });
        let list =
            Endpoints::ordered([at("http://s0"), at("http://s1").header("api-key", "spare")]);
        let client = ServiceBuilder::new()
            .layer(preset::api().endpoints(list))
            .layer(HedgeLayer::default())
            .service(inner);
        for _ in 0..100 {
            client.request(read().header("api-key", "mine")).await.unwrap();
        }
        let outcome = client.request(to("GET", "http://s0/slow").header("api-key", "mine")).await;
        assert_eq!(answered(&outcome), Some(winner));
        assert!(took.contains(&attempts(&outcome).elapsed().as_millis()));
    }
}

/// A list whose first endpoint refuses connections, and whose second is `backup`.
fn dead_then(backup: &Server) -> (impl Sized, String, Endpoints) {
    let (socket, dead) = closed_port();
    let dead = dead.trim_end_matches('/').to_owned();
    let list = Endpoints::ordered([
        at(&dead),
        at(&backup.url("")).header("api-key", "spare").model("tiny"),
    ]);
    (socket, dead, list)
}

fn assert_got_only_its_own(backup: &Mock) {
    let seen = backup.seen().pop().unwrap();
    assert_eq!(
        (seen.head.headers.get("authorization"), seen.head.headers["api-key"].as_bytes()),
        (None, &b"spare"[..])
    );
    assert!(String::from_utf8_lossy(&seen.body.unwrap().0).contains(r#""model":"tiny""#));
}

#[tokio::test]
async fn it_works_through_hyper() {
    let mock = Mock::new([status(200)]);
    let backup = Server::mock(&mock).await;
    let (_socket, dead, list) = dead_then(&backup);
    let client = preset::llm().endpoints(list).service(integration::hyper_client());
    let request = to("POST", &format!("{dead}/v1/chat/completions"))
        .header("authorization", "mine")
        .map(|_| String::from(r#"{"model":"large"}"#));
    assert_eq!(answered(&client.request(request).await), Some(1));
    assert_got_only_its_own(&mock);
}

#[cfg(feature = "async-openai")]
#[tokio::test]
async fn it_works_through_reqwest_and_async_openai() {
    use async_openai::types::chat::CreateChatCompletionRequest;
    let reply = r#"{"id":"1","object":"chat.completion","created":1,"model":"tiny","choices":[]}"#;
    let mock = Mock::new([status(200).text(reply)]);
    let backup = Server::mock(&mock).await;
    let (_socket, dead, list) = dead_then(&backup);
    let preset = preset::llm().endpoints(list);

    let client = integration::reqwest_client(preset.clone());
    let request = client.post(format!("{dead}/v1/chat/completions")).bearer_auth("mine");
    let response = request.body(r#"{"model":"large"}"#).send().await.unwrap();
    assert_eq!(response.extensions().get::<Attempts>().unwrap().endpoint(), Some(1));
    assert_got_only_its_own(&mock);

    let config = async_openai::config::OpenAIConfig::new().with_api_base(dead).with_api_key("mine");
    let client = async_openai::Client::with_config(config)
        .with_http_service(integration::OpenAi::new(preset));
    let request = CreateChatCompletionRequest { model: "large".into(), ..Default::default() };
    assert_eq!(client.chat().create(request).await.unwrap().model, "tiny");
    assert_got_only_its_own(&mock);
}

#[cfg(feature = "tonic")]
#[tokio::test]
async fn it_works_through_tonic_with_a_channel_for_each_endpoint() {
    use crate::support::grpc::{counted, named, router};
    use futures_util::{StreamExt, stream};
    let backup = Server::router(router(|request| {
        assert_eq!(request.metadata().get("api-key").unwrap(), "spare");
        Box::pin(async { Ok(tonic::Response::new(stream::iter([Ok(counted(7))]).boxed())) })
    }))
    .await;
    let (_socket, _, list) = dead_then(&backup);
    let connect = |uri| tonic::transport::Endpoint::from(uri).connect_lazy();
    let channel =
        integration::Grpc::with_endpoints(preset::vector_store(VectorStore::Qdrant), list, connect);
    let reply = qdrant_client::qdrant::points_client::PointsClient::new(channel)
        .count(named("a"))
        .await
        .unwrap();
    assert_eq!(reply.extensions().get::<Attempts>().unwrap().endpoint(), Some(1));
    assert_eq!(reply.into_inner(), counted(7));
}

#[tokio::test(start_paused = true)]
async fn a_deadline_is_judged_against_the_rates_of_all_endpoints_together() {
    // 100 calls are queued ahead, at 10 a second for each endpoint.
    for (endpoints, deadline, is_served) in
        [(1, 9, false), (1, 11, true), (2, 4, false), (2, 6, true)]
    {
        let mock = Mock::new([status(200)]);
        let preset = preset::batch().throttle(Throttle::new().rate(10.0));
        let client =
            preset.endpoints(Endpoints::ordered(numbered(endpoints))).service(mock.clone());
        tokio::spawn(join_all((0..100).map(|_| client.request(read()))));
        sleep(ms(1)).await;
        let outcome = client.request(read().with(Deadline::after(secs(deadline)))).await;
        assert_eq!((outcome.is_ok(), mock.now() > 1), (is_served, is_served), "{deadline}");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_queued_do_not_go_to_an_endpoint_that_is_ejected_meanwhile() {
    let (inner, [down, up]) = mocks([&[refused()], &[status(200)]]);
    let preset = preset::batch().throttle(Throttle::new().max_requests(1, ms(100)));
    let client = preset.endpoints(Endpoints::ordered(numbered(2))).service(inner);
    join_all((0..100).map(|_| client.request(read()))).await;
    // Five failures eject it, and there is time for four probes at most.
    assert!(up.count() == 100 && (5..=9).contains(&down.count()), "{}", down.count());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_was_not_polled_for_its_turn_may_again_take_any_endpoint() {
    let preset = preset::batch().throttle(Throttle::new().max_requests(1, secs(600)));
    let mock = Mock::new([status(200)]);
    let client = preset.endpoints(Endpoints::ordered(numbered(2))).service(mock.clone());
    client.request(read()).await.unwrap();
    sleep(secs(10)).await;
    client.request(read()).await.unwrap();
    let mut paused = Box::pin(client.request(read()));
    tokio::time::timeout(secs(1), &mut paused).await.unwrap_err();
    // Meanwhile the first endpoint spends its allowance on the call, and gets that back when it is polled.
    sleep(secs(689)).await;
    assert_eq!((answered(&paused.await), mock.now()), (Some(0), 700_000));
    assert_eq!((answered(&client.request(read()).await), mock.now()), (Some(1), 700_000));
}

#[tokio::test(start_paused = true)]
async fn a_list_survives_every_blip_that_one_server_does() {
    fastrand::seed(1);
    // Each blip ends just before the last attempt that one server would be sent.
    for (preset, blip) in [(preset::api as fn() -> Preset, 1.45), (preset::interactive, 0.09)] {
        for down in [refused(), reset(), status(500), status(503), status(429)] {
            for (count, calls) in (1..=6).flat_map(|count| [(count, 1), (count, 50)]) {
                for list in [Endpoints::ordered, Endpoints::balanced] {
                    let down = down.clone();
                    let step = move |now| if now < blip { down.clone() } else { status(200) };
                    let preset = preset().jitter(0.0).endpoints(list(numbered(count)));
                    let client = preset.service(servers(move |_, _, now| step(now)));
                    for outcome in join_all((0..calls).map(|_| client.request(read()))).await {
                        let attempts = attempts(&outcome);
                        assert!(answered(&outcome).is_some(), "{count}, {calls}: {attempts:?}");
                    }
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn failovers_are_extra_unless_the_attempts_are_set() {
    for (attempts, endpoints, times) in [
        (None, 1, &[0, 500, 1500][..]),
        (None, 2, &[0, 0, 500, 1500]),
        (None, 3, &[0, 0, 0, 500, 1500]),
        (None, 99, &[0, 0, 0, 500, 1500]),
        (Some(1), 3, &[0]),
        (Some(3), 3, &[0, 0, 0]),
        (Some(3), 2, &[0, 0, 500]),
        (Some(5), 3, &[0, 0, 0, 500, 1500]),
        (Some(5), 99, &[0, 0, 0, 0, 0]),
    ] {
        let mock = Mock::new([status(500)]);
        let preset = preset::api().jitter(0.0).endpoints(Endpoints::ordered(numbered(endpoints)));
        let preset = attempts.into_iter().fold(preset, Preset::max_attempts);
        let outcome = preset.service(mock.clone()).request(read()).await;
        assert_eq!(mock.times(), times, "{attempts:?}, {endpoints}");
        assert_eq!(tally(&outcome), (times.len() as u32, StopReason::AttemptsUsedUp));
    }
}

#[tokio::test(start_paused = true)]
async fn every_key_is_tried_once_unless_the_attempts_are_set() {
    for (attempts, times) in [(None, &[0; 9][..]), (Some(3), &[0; 3])] {
        let mock = Mock::new([status(401)]);
        let preset = preset::api().jitter(0.0).endpoints(Endpoints::ordered(keyed(9)));
        let preset = attempts.into_iter().fold(preset, Preset::max_attempts);
        let response = preset.service(mock.clone()).request(read()).await.unwrap();
        assert_eq!((response.status().as_u16(), &mock.times()[..]), (401, times));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_with_no_time_to_back_off_returns_at_once_to_an_endpoint_whose_delay_is_over() {
    for (budget, again) in [(9000, 2500), (2500, 2000), (2200, 2000)] {
        let (inner, [first, _]) = mocks([&[status(500), status(200)], &[status(500).after(2000)]]);
        let preset = preset::api().jitter(0.0).budget(ms(budget));
        let client = preset.endpoints(Endpoints::ordered(numbered(2))).service(inner);
        assert_eq!(answered(&client.request(read()).await), Some(0));
        assert_eq!(first.times(), [0, again]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_burst_reaches_the_backup_only_once_a_limit_is_met() {
    let limited = || Throttle::new().max_requests(150, secs(60));
    for (throttle, first, overflow) in [
        (Throttle::new(), status(200).after(500), 0),
        (limited(), status(200).after(500), 50),
        (Throttle::new().max_in_flight(120), status(200).after(5000), 80),
        (Throttle::new(), status(429).hint("30"), 200),
    ] {
        let (inner, [_, backup]) = mocks([&[first], &[status(200).after(500)]]);
        let preset = preset::batch().throttle(throttle);
        let client = preset.endpoints(Endpoints::ordered(numbered(2))).service(inner);
        join_all((0..200).map(|_| client.request(read()))).await;
        assert_eq!(backup.count(), overflow);
        assert!(backup.times().iter().all(|&sent| sent < 1500), "{:?}", backup.times());
    }
}
