//! Lists and throttles that are replaced and inspected while they are in use.

use crate::reporting::traced;
use crate::support::endpoints::*;
use crate::support::net::{Server, serve};
use crate::support::*;
use futures_util::future::join_all;
use tokio::time::sleep;
use tower_backstop::*;

fn per_minute(requests: u64) -> Throttle {
    Throttle::new().max_requests(requests, secs(60))
}

#[tokio::test(start_paused = true)]
async fn what_has_been_spent_stays_spent_and_waiters_go_by_the_new_limit() {
    for (new, sent) in [
        (per_minute(5), 5),
        (per_minute(8), 8),
        (per_minute(2), 5),
        (Throttle::new().max_requests(7, secs(3600)), 7),
        (Throttle::new(), 15),
    ] {
        let (throttle, mock) = (per_minute(5), Mock::new([status(200)]));
        let client = preset::batch().throttle(throttle.clone()).service(mock.clone());
        for _ in 0..3 {
            tokio::spawn(join_all((0..5).map(|_| client.request(get().header("api-key", "a")))));
            sleep(secs(1)).await;
            throttle.clone().replace(new.clone());
        }
        sleep(secs(1)).await;
        assert_eq!(mock.count(), sent, "{new:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_limit_covers_the_waiters_of_every_account_together() {
    let (throttle, mock) = (Throttle::new().rate(1.0), Mock::new([status(200)]));
    let client = preset::batch().throttle(throttle.clone()).service(mock.clone());
    let calls = (0..20).map(|n| client.request(get().header("api-key", &(n % 4).to_string())));
    let calls = tokio::spawn(join_all(calls));
    sleep(ms(500)).await;
    throttle.replace(per_minute(3));
    sleep(secs(30)).await;
    assert_eq!(mock.count(), 4 + 3);
    assert!(calls.await.unwrap().iter().all(Result::is_ok));
}

#[tokio::test(start_paused = true)]
async fn an_endpoint_that_stays_keeps_its_health_wherever_it_stands() {
    let (inner, [down, ..]) = mocks([&[status(502)], &[status(200)], &[status(200)]]);
    let list = Endpoints::ordered([at("http://s0").name("east"), at("http://s1")]);
    let client = preset::api().endpoints(list.clone()).service(inner);
    let log = traced(async { drop(join_all((0..5).map(|_| client.request(read()))).await) }).await;
    assert!(log.contains(r#"cause=status 502 endpoint="east""#), "{log}");

    list.replace(Endpoints::ordered([
        at("http://s0").header("api-key", "new").name("east"),
        at("http://s2"),
    ]));
    assert_eq!((answered(&client.request(read()).await), down.count()), (Some(1), 5));
    list.replace(Endpoints::ordered([at("http://s2"), at("http://s0").name("east")]));
    let [healthy, ejected] = &list.snapshot()[..] else { panic!("two endpoints") };
    assert_eq!(
        (&*ejected.name, ejected.ejected_for),
        ("east", Some(Cause::Status(http::StatusCode::BAD_GATEWAY)))
    );
    assert!(healthy.is_healthy() && healthy.latency.is_some() && !ejected.is_healthy());
    assert!(
        refusal(|| Endpoints::ordered(numbered(2).map(|it| it.name("a")))).contains("named \"a\"")
    );
}

#[tokio::test(start_paused = true)]
async fn a_waiting_call_uses_the_new_key_and_the_endpoint_keeps_its_limit() {
    let with_key = |key| Endpoints::ordered([at("http://s0").header("api-key", key)]);
    let (list, mock) = (with_key("old"), Mock::new([status(200).after(5000)]));
    let client =
        preset::batch().throttle(per_minute(1)).endpoints(list.clone()).service(mock.clone());
    let calls = tokio::spawn(join_all((0..2).map(|_| client.request(read()))));
    sleep(secs(1)).await;
    list.replace(with_key("new"));
    assert_eq!(list.snapshot()[0].in_flight, 2);
    assert!(calls.await.unwrap().iter().all(Result::is_ok));
    assert_eq!(
        (mock.headers("api-key"), mock.times()[1] / 1000),
        (vec!["old".into(), "new".into()], 60)
    );
    assert_eq!(list.snapshot()[0].in_flight, 0);
}

#[tokio::test(start_paused = true)]
async fn a_list_answers_to_its_first_urls_after_their_endpoints_have_gone() {
    let (inner, [gone, _, last]) = mocks([&[status(200)], &[status(200)], &[status(200)]]);
    let list = Endpoints::balanced([at("http://s0").header("api-key", "gone")]);
    let client = preset::api().endpoints(list.clone()).service(inner);
    for url in ["http://s1", "http://s2", "http://s2"] {
        list.replace(Endpoints::balanced([at(url)]));
    }
    assert_eq!(
        (answered(&client.request(read()).await), last.count(), gone.count()),
        (Some(0), 1, 0)
    );
    // A request that would lose its key still goes where it is addressed.
    client.request(read().header("authorization", "mine")).await.unwrap();
    assert_eq!((gone.headers("api-key"), last.count()), (vec![String::new()], 1));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_may_have_run_does_not_move_to_an_endpoint_that_is_added() {
    let (inner, [first, added]) = mocks([&[reset(), status(200)], &[status(200)]]);
    let list = Endpoints::ordered(numbered(1));
    let client = preset::api().endpoints(list.clone()).service(inner);
    let call =
        tokio::spawn(client.request(to("POST", "http://s0/").header("idempotency-key", "1")));
    sleep(ms(100)).await;
    list.replace(Endpoints::ordered([at("http://s1"), at("http://s0")]));
    assert_eq!((answered(&call.await.unwrap()), first.count(), added.count()), (Some(1), 2, 0));
}

#[tokio::test(start_paused = true)]
async fn calls_that_wait_out_an_outage_are_shown_and_go_to_a_new_endpoint_at_once() {
    #[cfg(feature = "metrics")]
    let recorder = metrics_util::debugging::DebuggingRecorder::new();
    #[cfg(feature = "metrics")]
    let _guard = metrics::set_default_local_recorder(&recorder);
    let (inner, [_, added]) = mocks([&[status(503)], &[status(200)]]);
    let (list, throttle) = (Endpoints::ordered(numbered(1)), Throttle::new());
    let client = preset::batch().throttle(throttle.clone()).endpoints(list.clone()).service(inner);
    let calls = tokio::spawn(join_all((0..30).map(|_| client.request(read()))));
    let log = traced(sleep(secs(170))).await;
    assert_eq!(log.matches("waiting out an outage").count(), 3, "{log}");
    assert_eq!(
        (list.snapshot()[0].waiting, throttle.snapshot()[0].waiting_in_background),
        (30, 30)
    );
    #[cfg(feature = "metrics")]
    assert_eq!(
        gauges(&recorder, &["backstop_endpoint_healthy", "backstop_outage_waiting"]),
        [0.0, 30.0]
    );

    list.replace(Endpoints::ordered([at("http://s1")]));
    assert!(calls.await.unwrap().iter().all(|outcome| answered(outcome) == Some(0)));
    assert!(
        added.now() < 171_000 && throttle.snapshot().iter().all(|it| it.waiting_in_background == 0)
    );
}

/// The sum of each of these gauges over its labels.
#[cfg(feature = "metrics")]
fn gauges(recorder: &metrics_util::debugging::DebuggingRecorder, names: &[&str]) -> Vec<f64> {
    let all = recorder.snapshotter().snapshot().into_vec();
    let value = |name: &&str| {
        let named = all.iter().filter(|(key, ..)| key.key().name() == *name);
        let values = named.map(|(.., value)| match value {
            metrics_util::debugging::DebugValue::Gauge(value) => value.0,
            _ => panic!("{name} is not a gauge"),
        });
        values.reduce(|a, b| a + b).unwrap()
    };
    names.iter().map(value).collect()
}

#[cfg(feature = "metrics")]
#[tokio::test(start_paused = true)]
async fn the_gauges_of_two_keys_add_up() {
    let recorder = metrics_util::debugging::DebuggingRecorder::new();
    let _guard = metrics::set_default_local_recorder(&recorder);
    let preset = preset::batch().throttle(per_minute(1)).key_by(|head| head.uri.path().into());
    let client = preset.service(Mock::new([status(200)]));
    tokio::spawn(join_all((0..9).map(|n| client.request(request(&format!("GET /{}", n % 2))))));
    sleep(secs(2)).await;
    assert_eq!(gauges(&recorder, &["backstop_throttle_waiting"]), [7.0]);
}

#[cfg(feature = "serde")]
#[test]
fn a_throttle_and_a_list_can_each_be_read_alone() {
    let throttle: Throttle =
        toml::from_str(r#"max_requests = [{ limit = 9, per = "1m" }]"#).unwrap();
    let list: Endpoints =
        toml::from_str(r#"ordered = [{ url = "http://a", name = "east" }]"#).unwrap();
    assert!(format!("{throttle:?}").contains("limit: 9.0") && list.snapshot()[0].name == "east");
}

#[cfg(feature = "tonic")]
#[tokio::test]
async fn a_grpc_client_follows_its_list() {
    use crate::support::grpc::{counted, named, router};
    use futures_util::{StreamExt, stream};
    let answering = |count| {
        Server::router(router(move |_| {
            Box::pin(
                async move { Ok(tonic::Response::new(stream::iter([Ok(counted(count))]).boxed())) },
            )
        }))
    };
    let servers = [answering(0).await, answering(1).await];
    let only = |n: usize| Endpoints::balanced([at(&servers[n].url(""))]);
    let (list, connect) = (only(0), |uri| tonic::transport::Endpoint::from(uri).connect_lazy());
    let channel = integration::Grpc::with_endpoints(preset::api(), list.clone(), connect);
    let mut client = qdrant_client::qdrant::points_client::PointsClient::new(channel);
    for n in [0, 1, 1, 0] {
        list.replace(only(n));
        assert_eq!(client.count(named("a")).await.unwrap().into_inner(), counted(n as u64));
    }
    assert_eq!(servers[1].connections(), 1);
}

/// Checks that a client which `call` uses leaves a connection that keeps failing, and then one that is old.
async fn renews_its_connections(call: impl AsyncFn(String) -> u16) {
    let server = Server::raw(|number, stream| {
        serve(stream, Mock::new([status(if number == 0 { 503 } else { 200 })]))
    })
    .await;
    let skip = async |time| {
        tokio::time::pause();
        tokio::time::advance(time).await;
        tokio::time::resume();
    };
    for _ in 0..5 {
        assert_eq!(call(server.url("/")).await, 503);
        skip(ms(300)).await;
    }
    for _ in 0..62 {
        assert_eq!(call(server.url("/")).await, 200);
        skip(secs(5)).await;
    }
    assert_eq!(server.connections(), 3);
}

#[tokio::test]
async fn the_ready_clients_leave_a_connection_that_keeps_failing_or_is_old() {
    let hyper = integration::hyper_client();
    renews_its_connections(async |url| {
        hyper.get(url.parse().unwrap()).await.unwrap().status().as_u16()
    })
    .await;
    #[cfg(feature = "reqwest")]
    {
        let reqwest = integration::reqwest_client(preset::api().max_attempts(1));
        renews_its_connections(async |url| {
            reqwest.get(url).send().await.unwrap().status().as_u16()
        })
        .await;
    }
}
