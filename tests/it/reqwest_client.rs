use crate::support::net::{Server, closed_port, goes_silent, serve};
use crate::support::*;
use reqwest::multipart::{Form, Part};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, RequestBuilder};
use tower_backstop::integration::{ReqwestBuilder, reqwest_client};
use tower_backstop::{
    Attempts, Deadline, Error, ErrorKind, HedgeLayer, Overrides, Preset, Repeat, RetryLayer,
    StopReason::NotRepeatable, TimeoutBudgetLayer,
};

fn plain() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

fn client(layer: impl Middleware) -> ClientWithMiddleware {
    ClientBuilder::new(plain()).with(layer).build()
}

fn preset() -> Preset {
    Preset::new(secs(20), quick())
}

fn attempts_of(response: &reqwest::Response) -> Attempts {
    *response.extensions().get().unwrap()
}

#[tokio::test]
async fn json_multipart_and_streamed_bodies_replay_and_the_url_is_kept() {
    let stream = || {
        reqwest::Body::wrap_stream(futures_util::stream::iter(
            ["nee", "dle"].map(Ok::<_, std::io::Error>),
        ))
    };
    for kind in ["json", "multipart", "stream"] {
        let mock = Mock::new([status(429), status(200).text("ok")]);
        let server = Server::mock(&mock).await;
        let preset = if kind == "json" { preset() } else { preset().assume_no_redirects() };
        let request = client(preset).post(server.url("/a?b=c#fragment"));
        let request = match kind {
            "json" => request.json(&["needle"]),
            "multipart" => request.multipart(Form::new().part("file", Part::stream(stream()))),
            _ => request.body(stream()),
        };
        let response = request.send().await.unwrap();
        assert_eq!(
            (response.url().as_str(), attempts_of(&response).count()),
            (&*server.url("/a?b=c"), 2)
        );
        assert_eq!(response.text().await.unwrap(), "ok");
        let bodies: Vec<_> = mock.seen().into_iter().map(|seen| seen.body.unwrap().0).collect();
        assert!(bodies[0] == bodies[1] && String::from_utf8_lossy(&bodies[1]).contains("needle"));
    }
}

#[tokio::test]
async fn a_307_is_followed_with_its_body() {
    let mock = Mock::new([status(307).header("location", "/moved"), status(200)]);
    let server = Server::mock(&mock).await;
    let response = client(preset()).post(server.url("/")).body("payload").send().await.unwrap();
    assert_eq!((response.status().as_u16(), response.url().path()), (200, "/moved"));
    assert_eq!(mock.seen()[1].body.as_ref().unwrap().0, "payload");
}

#[tokio::test]
async fn a_post_that_ran_is_not_repeated_when_its_redirect_fails() {
    let (_port, closed) = closed_port();
    for target in [&*closed, "/result", "/"] {
        let mock = Mock::new([status(303).header("location", target), status(429)]);
        let server = Server::mock(&mock).await;
        let attempts = match client(preset()).post(server.url("/")).body("payload").send().await {
            Ok(response) => attempts_of(&response),
            Err(error) => Error::find(&error).unwrap().attempts(),
        };
        assert_eq!(
            (attempts.count(), attempts.stop_reason(), attempts.may_have_run()),
            (1, NotRepeatable, true)
        );
    }
}

#[tokio::test]
async fn a_connect_error_is_repeated_for_a_read_or_where_there_are_no_redirects() {
    let (_port, url) = closed_port();
    for request in [client(preset()).get(&url), client(preset().assume_no_redirects()).post(&url)] {
        let error = request.send().await.unwrap_err();
        let error = Error::find(&error).unwrap();
        assert_eq!((error.kind(), error.attempts().count()), (ErrorKind::Connect, 3));
    }
    let error = client(preset()).get(url.replace("http", "ftp")).send().await.unwrap_err();
    assert_eq!(Error::find(&error).unwrap().attempts().count(), 1);
}

#[tokio::test]
async fn no_error_in_the_chain_shows_the_url() {
    let (_port, url) = closed_port();
    let error = client(preset()).get(format!("{url}?key=secret")).send().await.unwrap_err();
    assert!(!format!("{error} {error:?} {error:#?}").contains("secret"));
    assert!(format!("{error:?}").contains("Connection refused"), "{error:?}");
}

#[tokio::test]
async fn timeouts_are_timeouts_to_reqwest_too() {
    let server = Server::mock(&Mock::new([hang()])).await;
    let scoped = Deadline::after(ms(50)).scope(client(preset()).get(server.url("/")).send());
    let error = scoped.await.unwrap_err();
    assert!(error.is_timeout());
    assert_eq!(Error::find(&error).unwrap().kind(), ErrorKind::DeadlineExceeded);

    let server = Server::mock(&Mock::new([status(200).body([data("a"), Piece::Stall])])).await;
    let response = client(preset().idle_timeout(ms(50))).get(server.url("/")).send().await.unwrap();
    let error = response.bytes().await.unwrap_err();
    assert!(error.is_timeout());
    assert_eq!(Error::find(&error).unwrap().kind(), ErrorKind::IdleTimeout);
}

#[tokio::test]
async fn marks_overrides_edits_and_reqwests_own_timeout_reach_each_attempt() {
    let mock = Mock::new([status(500), status(500), hang(), status(200)]);
    let server = Server::mock(&mock).await;
    let signing = preset().before_attempt(|attempt, head| {
        head.uri = format!("{}?try={attempt}", head.uri).parse().unwrap()
    });
    let request = client(signing).post(server.url("/")).timeout(ms(500));
    let response = request
        .with_extension(Repeat::Idempotent)
        .with_extension(Overrides::new().max_attempts(9))
        .send()
        .await
        .unwrap();
    assert_eq!((attempts_of(&response).count(), response.url().query()), (4, Some("try=4")));
}

#[tokio::test]
async fn separate_layers_stack_as_separate_middleware() {
    let server =
        Server::mock(&Mock::new([status(503), status(429).hint("30").text("later")])).await;
    let (_port, closed) = closed_port();
    let client = ClientBuilder::new(plain())
        .with(TimeoutBudgetLayer::new(secs(20)))
        .with(RetryLayer::new(quick()))
        .with(HedgeLayer::default())
        .build();
    let response = client.get(server.url("/")).send().await.unwrap();
    assert_eq!(
        (attempts_of(&response).count(), attempts_of(&response).stop_reason()),
        (2, tower_backstop::StopReason::Deadline)
    );
    assert_eq!(response.text().await.unwrap(), "later");
    let error = client.get(closed).send().await.unwrap_err();
    assert_eq!(
        Error::find(&error).map(|error| (error.kind(), error.attempts().count())),
        Some((ErrorKind::Connect, 3))
    );
}

/// Middleware that keeps a copy of each request until it is answered, as loggers and retries do.
struct KeepsCopy;

#[async_trait::async_trait]
impl Middleware for KeepsCopy {
    async fn handle(
        &self,
        request: reqwest::Request,
        extensions: &mut http::Extensions,
        next: reqwest_middleware::Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        if request.url().path() == "/locked" {
            return Err(reqwest_middleware::Error::middleware(std::io::Error::other("no token")));
        }
        let _copy = request.try_clone();
        next.run(request, extensions).await
    }
}

const BODIES: [&str; 4] = ["json", "empty", "multipart", "stream"];

fn with_body(request: RequestBuilder, kind: &str) -> RequestBuilder {
    let frames = futures_util::stream::iter(["a", "b"].map(Ok::<_, std::io::Error>));
    match kind {
        "json" => request.json(&[1]),
        "empty" => request,
        "multipart" => request.multipart(Form::new().text("a", "b")),
        _ => request.body(reqwest::Body::wrap_stream(frames)),
    }
}

fn posts(mock: &Mock) -> usize {
    mock.seen().iter().filter(|seen| seen.head.method == "POST").count()
}

#[tokio::test]
async fn a_post_that_is_redirected_to_its_own_url_and_then_refused_runs_once() {
    let copying = ClientBuilder::new(plain()).with(preset()).with(KeepsCopy).build();
    for (client, kind) in
        BODIES.iter().flat_map(|kind| [(client(preset()), kind), (copying.clone(), kind)])
    {
        let mock = Mock::new([status(303).header("location", "/"), status(429)]);
        let server = Server::mock(&mock).await;
        let response = with_body(client.post(server.url("/")), kind).send().await.unwrap();
        assert_eq!((posts(&mock), attempts_of(&response).may_have_run()), (1, true), "{kind}");
    }
}

#[tokio::test]
async fn a_refusal_is_believed_with_proof_or_on_a_route_in_a_table() {
    let routes = tower_backstop::Routes::new().with(Repeat::Unsafe, ["POST /known"]);
    let client = client(preset().routes(routes));
    for (path, kind) in BODIES.iter().flat_map(|kind| [("/known", kind), ("/other", kind)]) {
        let mock = Mock::new([status(429), status(200)]);
        let server = Server::mock(&mock).await;
        with_body(client.post(server.url(path)), kind).send().await.unwrap();
        assert_eq!(posts(&mock) == 2, path == "/known" || *kind == "json", "{path} {kind}");
    }
}

#[tokio::test]
async fn reqwests_own_timeout_and_a_middlewares_message_are_kept() {
    let server = Server::mock(&Mock::new([hang()])).await;
    let client = ClientBuilder::new(plain()).with(preset()).with(KeepsCopy).build();
    let error = client.post(server.url("/")).timeout(ms(20)).send().await.unwrap_err();
    assert!(error.is_timeout() && Error::find(&error).is_some());
    let error = client.post(server.url("/locked")).send().await.unwrap_err();
    assert!(error.to_string() == "no token" && Error::find(&error).is_some());
}

#[tokio::test]
async fn a_large_body_in_memory_is_allowed_time_to_be_sent() {
    let server = Server::mock(&Mock::new([status(200).after(300)])).await;
    let client = client(preset().attempt_timeout(ms(100)));
    for (size, ok) in [(1 << 10, false), (4 << 20, true)] {
        assert_eq!(client.post(server.url("/")).body(vec![0; size]).send().await.is_ok(), ok);
    }
}

fn ready(preset: Preset) -> ClientWithMiddleware {
    ReqwestBuilder::new(|| reqwest::Client::builder().no_proxy())
        .with(KeepsCopy)
        .build(preset)
        .unwrap()
}

#[tokio::test]
async fn the_ready_client_retries_each_hop_and_repeats_no_write_that_ran() {
    for kind in BODIES {
        let see_other = status(303).header("location", "/");
        let mock = Mock::new([status(429), see_other, status(429), status(200).text("ok")]);
        let server = Server::mock(&mock).await;
        let response = with_body(ready(preset()).post(server.url("/")), kind).send().await.unwrap();
        assert_eq!((posts(&mock), attempts_of(&response).count()), (2, 4), "{kind}");
        assert_eq!(response.text().await.unwrap(), "ok");
    }
    let (_port, closed) = closed_port();
    let server = Server::mock(&Mock::new([status(303).header("location", &closed)])).await;
    for (url, expected) in [(closed, (3, false)), (server.url("/"), (4, true))] {
        let error = reqwest_client(preset()).post(url + "?secret").send().await.unwrap_err();
        let attempts = Error::find(&error).unwrap().attempts();
        assert_eq!((attempts.count(), attempts.may_have_run()), expected);
        assert!(!format!("{error:?}").contains("secret"));
    }
}

#[tokio::test]
async fn the_ready_client_takes_marks_but_no_credentials_to_another_origin() {
    let far = Mock::new([status(500)]);
    let other = Server::mock(&far).await;
    let hop = |location| status(307).header("location", location);
    let near = Mock::new([hop("/next".into()), hop(other.url("/last"))]);
    let server = Server::mock(&near).await;
    let signing = preset().before_attempt(|_, head| _ = head.headers.insert("x-api-key", 1.into()));
    let request = ready(signing).put(server.url("/")).bearer_auth("k").body("payload");
    let response = request.with_extension(Repeat::Never).send().await.unwrap();
    assert_eq!(response.url().as_str(), other.url("/last"));
    assert_eq!(far.seen()[0].body.as_ref().unwrap().0, "payload");
    assert_eq!(
        [near.headers("authorization"), near.headers("x-api-key")],
        [["Bearer k"; 2], ["1"; 2]]
    );
    assert_eq!([far.headers("authorization"), far.headers("x-api-key")], [[""]; 2]);
}

#[tokio::test]
async fn the_ready_client_refuses_default_credentials_and_endless_redirects() {
    for (name, accepted) in [("authorization", false), ("x-api-key", false), ("x-team", true)] {
        let headers =
            http::HeaderMap::from_iter([(name.parse().unwrap(), "secret".parse().unwrap())]);
        let configure = move || reqwest::Client::builder().default_headers(headers.clone());
        match ReqwestBuilder::new(configure).build(preset()) {
            Ok(_) => assert!(accepted),
            Err(error) => assert!(!accepted && error.to_string().contains(name)),
        }
    }
    let mock = Mock::new([status(302).header("location", "/")]);
    let server = Server::mock(&mock).await;
    let error = ready(preset()).get(server.url("/")).send().await.unwrap_err();
    assert_eq!((error.to_string(), mock.count()), ("too many redirects".into(), 11));
}

#[tokio::test]
async fn the_ready_client_has_one_budget_over_all_hops() {
    let server = Server::mock(&Mock::new([status(302).header("location", "/").after(100)])).await;
    for client in
        [reqwest_client(TimeoutBudgetLayer::new(ms(350))), ready(preset().budget(ms(350)))]
    {
        assert!(client.get(server.url("/")).send().await.unwrap_err().is_timeout());
    }
}

#[tokio::test]
async fn the_ready_client_leaves_a_silent_http2_connection() {
    let server = Server::raw(|number, stream| async move {
        match number {
            0 => goes_silent(stream).await,
            _ => serve(stream, Mock::new([status(200)])).await,
        }
    });
    let server = server.await;
    let builder =
        ReqwestBuilder::new(|| reqwest::Client::builder().no_proxy().http2_prior_knowledge());
    let client = builder.build(preset().attempt_timeout(ms(200))).unwrap();
    let count = async || attempts_of(&client.get(server.url("/")).send().await.unwrap()).count();
    assert_eq!([count().await, count().await, count().await], [1, 2, 1]);
}
