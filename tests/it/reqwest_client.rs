use crate::support::net::{Server, closed_port, goes_silent, serve};
use crate::support::*;
use reqwest::multipart::{Form, Part};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Middleware, RequestBuilder};
use tower_backstop::integration::{ReqwestBuilder, reqwest_client};
use tower_backstop::{
    Attempts, Deadline, Error, ErrorKind, HedgeLayer, Overrides, Preset, Repeat, RetryLayer,
    StopReason, StopReason::NotRepeatable, TimeoutBudgetLayer,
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
        (2, StopReason::Deadline)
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
async fn a_refusal_is_believed_only_with_proof_even_on_a_route_in_a_table() {
    let routes = tower_backstop::Routes::new().with(Repeat::Unsafe, ["POST /known"]);
    let client = client(preset().routes(routes));
    for (path, kind) in BODIES.iter().flat_map(|kind| [("/known", kind), ("/other", kind)]) {
        let mock = Mock::new([status(429), status(200)]);
        let server = Server::mock(&mock).await;
        with_body(client.post(server.url(path)), kind).send().await.unwrap();
        assert_eq!(posts(&mock) == 2, *kind == "json", "{path} {kind}");

        let mock = Mock::new([status(303).header("location", path), status(429)]);
        let server = Server::mock(&mock).await;
        with_body(client.post(server.url(path)), kind).send().await.unwrap();
        assert_eq!(posts(&mock), 1, "{path} {kind}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_body_that_the_connection_still_holds_proves_nothing() {
    use std::sync::{Arc, Mutex};
    let unread = Arc::new(Mutex::new(Vec::new()));
    let posts = unread.clone();
    let write = async move |request: axum::extract::Request| {
        posts.lock().unwrap().push(request);
        axum::response::Redirect::to("/")
    };
    let route = axum::routing::post(write).get(http::StatusCode::TOO_MANY_REQUESTS);
    let server = Server::router(axum::Router::new().route("/", route)).await;
    let http2 = builder().http2_prior_knowledge().build().unwrap();
    let client = ClientBuilder::new(http2).with(preset()).build();
    let response = client.post(server.url("/")).body(vec![b'1'; 3 << 20]).send().await.unwrap();
    assert_eq!((unread.lock().unwrap().len(), attempts_of(&response).may_have_run()), (1, true));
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

fn builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy()
}

fn header(name: &str, is_sensitive: bool) -> http::HeaderMap {
    let mut value = http::HeaderValue::from_static("secret");
    value.set_sensitive(is_sensitive);
    http::HeaderMap::from_iter([(name.parse().unwrap(), value)])
}

#[tokio::test]
async fn default_credentials_stay_with_their_origin_or_are_refused() {
    for (name, is_sensitive, is_credential) in [
        ("authorization", false, true),
        ("xi-api-key", false, true),
        ("x-team", true, true),
        ("x-team", false, false),
    ] {
        let configure = move || builder().default_headers(header(name, is_sensitive));
        let refusal = ReqwestBuilder::new(configure).build(preset()).err().map(|it| it.to_string());
        assert_eq!(refusal.is_some(), is_credential);
        assert!(refusal.is_none_or(|text| text.contains(name) && !text.contains("secret")));

        let far = Mock::new([status(200)]);
        let other = Server::mock(&far).await;
        let near = Mock::new([status(307).header("location", other.url("/"))]);
        let server = Server::mock(&near).await;
        let ours = ReqwestBuilder::new(builder).default_headers(header(name, is_sensitive));
        let client = ours.build(preset()).unwrap();
        client.get(server.url("/")).send().await.unwrap();
        assert_eq!(far.headers(name), [if is_credential { "" } else { "secret" }]);
        client.get(server.url("/")).header(name, "own").send().await.unwrap();
        assert_eq!(near.headers(name), ["secret", "own"]);
    }
}

#[tokio::test]
async fn a_layer_cannot_take_credentials_to_another_origin() {
    let far = Mock::new([status(200)]);
    let other = Server::mock(&far).await;
    let near = Mock::new([status(302).header("location", other.url("/?sig=theirs"))]);
    let server = Server::mock(&near).await;

    let rebuild = |old: http::Request<tower_backstop::ReplayBody>| {
        let mut new = http::Request::get(old.uri()).header("x-vault-token", "added");
        for (name, value) in old.headers() {
            new = new.header(name, value.as_bytes());
        }
        new.body(old.into_body()).unwrap()
    };
    let layers = tower::ServiceBuilder::new().layer(preset()).map_request(rebuild);
    let client = ReqwestBuilder::new(builder).build(layers).unwrap();
    client.get(server.url("/")).headers(header("x-team", true)).send().await.unwrap();
    assert_eq!([near.headers("x-team"), near.headers("x-vault-token")], [["secret"], ["added"]]);
    assert_eq!([far.headers("x-team"), far.headers("x-vault-token")], [[""]; 2]);

    let keyed = preset()
        .before_attempt(|_, head| head.uri = format!("{}&key=mine", head.uri).parse().unwrap());
    ready(keyed).get(server.url("/?a")).send().await.unwrap();
    assert_eq!(near.seen()[1].head.uri.query(), Some("a&key=mine"));
    assert_eq!(far.seen()[1].head.uri.query(), Some("sig=theirs"));
}

#[tokio::test]
async fn reqwests_redirect_policy_is_obeyed_or_refused() {
    use reqwest::redirect::Policy;
    let policies: [(fn() -> Policy, _, _); 3] = [
        (Policy::default, Err("too many redirects"), 11),
        (|| Policy::limited(2), Err("too many redirects"), 3),
        (Policy::none, Ok(307), 1),
    ];
    for (policy, expected, count) in policies {
        let mock = Mock::new([status(307).header("location", "/")]);
        let server = Server::mock(&mock).await;
        let client = ReqwestBuilder::new(move || builder().redirect(policy())).build(preset());
        let result = client.unwrap().post(server.url("/")).body("secret").send().await;
        let result = result.map(|it| it.status().as_u16()).map_err(|error| error.to_string());
        assert_eq!((result, mock.count()), (expected.map_err(String::from), count));
    }
    let custom = || builder().redirect(Policy::custom(|attempt| attempt.stop()));
    let error = ReqwestBuilder::new(custom).build(preset()).unwrap_err();
    assert!(error.to_string().contains("custom policy"));
}

#[tokio::test]
async fn middleware_that_is_added_to_the_finished_client_is_refused() {
    let mock = Mock::new([status(200)]);
    let server = Server::mock(&mock).await;
    let rebuilt = || ClientBuilder::from_client(ready(preset()));
    let error = rebuilt().with(KeepsCopy).build().get(server.url("/")).send().await.unwrap_err();
    assert!(error.to_string().contains("ReqwestBuilder::with") && mock.count() == 0);
    rebuilt().build().get(server.url("/")).send().await.unwrap();
}

#[tokio::test]
async fn reqwests_timeout_limits_the_whole_call_of_the_ready_client() {
    for (of_client, of_request, answer_after) in [
        (Some(ms(200)), None, None),
        (None, Some(ms(200)), None),
        (Some(secs(60)), Some(ms(200)), None),
        (Some(ms(20)), Some(secs(60)), Some(200)),
        (Some(std::time::Duration::MAX), None, Some(0)),
    ] {
        let mock = Mock::new([answer_after.map_or(hang(), |delay| status(200).after(delay))]);
        let server = Server::mock(&mock).await;
        let configure = move || of_client.into_iter().fold(builder(), |it, time| it.timeout(time));
        let request = ReqwestBuilder::new(configure).build(preset()).unwrap().get(server.url("/"));
        let result = of_request.into_iter().fold(request, RequestBuilder::timeout).send().await;
        let attempts = match result {
            Ok(response) => attempts_of(&response),
            Err(error) => Error::find(&error).filter(|_| error.is_timeout()).unwrap().attempts(),
        };
        let stop = answer_after.map_or(StopReason::Deadline, |_| StopReason::Success);
        assert_eq!((attempts.count(), attempts.stop_reason()), (1, stop));
    }
}

#[tokio::test]
async fn a_timeout_that_says_nothing_of_the_connection_does_not_rebuild_the_client() {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    for (http2, short) in
        [(true, Overrides::new().budget(ms(30))), (false, Overrides::new().attempt_timeout(ms(30)))]
    {
        let server = Server::mock(&Mock::new([status(200), hang()])).await;
        let builds = std::sync::Arc::new(AtomicUsize::new(0));
        let count = builds.clone();
        let configure = move || {
            count.fetch_add(1, Relaxed);
            if http2 { builder().http2_prior_knowledge() } else { builder() }
        };
        let client = ReqwestBuilder::new(configure).build(preset()).unwrap();
        client.get(server.url("/")).send().await.unwrap();
        client.get(server.url("/")).with_extension(short).send().await.unwrap_err();
        assert_eq!(builds.load(Relaxed), 1);
    }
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
