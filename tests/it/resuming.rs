use crate::support::net::{Server, client};
use crate::support::{Piece::*, *};
use http::Request;
use http_body::Body;
use tower::{Layer, ServiceExt};
use tower_backstop::{ErrorKind, Preset, Repeat, ResumeLayer, TimeoutBudgetLayer};

const TAG: &str = "\"v1\"";

/// The first response for "abcdef", cut after two bytes.
fn start() -> Step {
    status(200).length(6).body([data("ab"), Cut])
}

fn tagged() -> Step {
    start().header("etag", TAG)
}

fn part(range: &str) -> Step {
    status(206).header("etag", TAG).header("content-range", format!("bytes {range}"))
}

fn rest() -> Step {
    part("2-5/6").text("cdef")
}

async fn download(request: Request<String>, steps: Vec<Step>) -> (Result<String, ErrorKind>, Mock) {
    let mock = Mock::new(steps);
    let response = ResumeLayer::default().layer(mock.clone()).oneshot(request).await.unwrap();
    (text(response).await.map_err(|error| error.kind()), mock)
}

#[tokio::test(start_paused = true)]
async fn a_download_goes_on_through_cuts_short_parts_and_failures() {
    let steps = vec![
        tagged(),
        reset(),
        status(503).hint("9"),
        part("2-5/6").body([data("c"), Cut]),
        part("3-3/6").body([data("d"), Trailers]),
        part("4-5/6").text("ef"),
    ];
    let (body, mock) = download(get().header("key", "k"), steps).await;
    assert_eq!(body.unwrap(), "abcdef");
    assert_eq!(
        mock.headers("range"),
        ["", "bytes=2-", "bytes=2-", "bytes=2-", "bytes=3-", "bytes=4-"]
    );
    assert_eq!((&mock.headers("if-range")[5][..], &mock.headers("key")[5][..]), (TAG, "k"));
    assert!((9000..=10_000).contains(&(mock.times()[3] - mock.times()[2])));
}

#[tokio::test(start_paused = true)]
async fn a_changed_file_is_an_error() {
    let other = |code| {
        status(code).header("etag", "\"v2\"").header("content-range", "bytes 2-5/6").text("CDEF")
    };
    for step in [other(200), other(206), part("2-6/7").text("cdefg")] {
        assert_eq!(download(get(), vec![tagged(), step]).await.0, Err(ErrorKind::ResourceChanged));
    }
}

#[tokio::test(start_paused = true)]
async fn anything_but_the_very_next_bytes_is_an_error() {
    for step in [
        status(200).text("abcdef"),
        status(200).header("etag", TAG).length(7).text("abcdefg"),
        status(206).header("content-range", "bytes 2-5/6").text("cdef"),
        status(404),
        status(416).header("content-range", "bytes */6"),
        part("1-5/6").text("bcdef"),
        part("3-5/6").text("def"),
        part("2-6/*").text("cdefg"),
        part("2-1/6"),
        part("2-18446744073709551615/*"),
        part("2-3/6").text("cde"),
        rest().header("content-encoding", "gzip"),
    ] {
        let (body, mock) = download(get(), vec![tagged(), step.clone()]).await;
        assert_eq!((body, mock.count()), (Err(ErrorKind::ResponseBody), 2), "{step:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_get_with_a_strong_validator_is_resumed() {
    const MODIFIED: &str = "Sun, 06 Nov 1994 08:49:37 GMT";
    let dated = |date| start().header("last-modified", MODIFIED).header("date", date);
    let old = || dated("Sun, 06 Nov 1994 08:49:38 GMT");
    for (request, step) in [
        (get(), start()),
        (get(), old().header("etag", "W/\"v1\"")),
        (get(), dated(MODIFIED)),
        (get(), tagged().header("accept-ranges", "none")),
        (post(), tagged()),
        (get().with(Repeat::Never), tagged()),
    ] {
        let (body, mock) = download(request, vec![step, rest()]).await;
        assert_eq!((body, mock.count()), (Err(ErrorKind::ResponseBody), 1));
    }
    let (body, mock) = download(get(), vec![old(), rest()]).await;
    assert_eq!((body.unwrap(), &mock.headers("if-range")[1][..]), ("abcdef".into(), MODIFIED));
}

#[tokio::test(start_paused = true)]
async fn the_callers_own_range_is_kept() {
    let steps = vec![part("1-4/6").body([data("b"), Cut]), part("2-4/6").text("cde")];
    let (body, mock) = download(get().header("range", "bytes=1-4"), steps).await;
    assert_eq!((body.unwrap(), &mock.headers("range")[1][..]), ("bcde".into(), "bytes=2-4"));
}

#[tokio::test(start_paused = true)]
async fn a_body_of_unknown_length_ends_where_the_server_says() {
    let chunked = |text| status(200).header("etag", TAG).body([data(text), Cut]);
    let at_end = status(416).header("content-range", "bytes */6").text("not the file");
    assert_eq!(download(get(), vec![chunked("ab"), rest()]).await.0.unwrap(), "abcdef");
    assert_eq!(download(get(), vec![chunked("abcdef"), at_end]).await.0.unwrap(), "abcdef");
    assert!(download(get(), vec![chunked("ab"), part("2-3/*").text("cd")]).await.0.is_err());
}

#[tokio::test(start_paused = true)]
async fn resumes_that_bring_nothing_are_bounded() {
    for (step, count) in [
        (part("2-5/6").body([Cut]), 6),
        (part("2-5/6"), 6),
        (refused(), 6),
        (status(429).hint("61"), 2),
    ] {
        let (body, mock) = download(get(), vec![tagged(), step]).await;
        assert_eq!((body, mock.count()), (Err(ErrorKind::ResponseBody), count));
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_is_resumed_and_the_original_deadline_holds() {
    let stalls = || status(200).header("etag", TAG).length(6).body([data("ab"), Stall]);
    let preset = Preset::new(secs(5), exact().idle_timeout(secs(1)));
    let mock = Mock::new([stalls(), rest(), stalls(), hang()]);
    let client = ResumeLayer::default().layer(preset.service(mock.clone()));
    let response = client.clone().oneshot(get()).await.unwrap();
    assert_eq!(
        (response.body().size_hint().exact(), response.body().is_end_stream()),
        (Some(6), false)
    );
    assert_eq!(text(response).await.unwrap(), "abcdef");

    let start = mock.now();
    let error = text(client.oneshot(get()).await.unwrap()).await.unwrap_err();
    assert_eq!((error.kind(), mock.now() - start), (ErrorKind::DeadlineExceeded, 5000));
}

#[tokio::test(start_paused = true)]
async fn a_budget_that_ends_at_the_head_does_not_stop_a_late_resume() {
    let late = status(200).header("etag", TAG).length(6).body([data("ab"), Wait(9000), Cut]);
    let retry = Preset::new(secs(60), exact()).service(Mock::new([late, rest()]));
    let client =
        TimeoutBudgetLayer::new(secs(1)).until_head().layer(ResumeLayer::default().layer(retry));
    assert_eq!(text(client.request(get()).await.unwrap()).await.unwrap(), "abcdef");
}

#[tokio::test]
async fn a_download_cut_on_the_wire_is_resumed() {
    for http2 in [false, true] {
        let cut = status(200).header("etag", TAG).length(6).body([data("ab"), Wait(50), Cut]);
        let server = Server::mock(&Mock::new([cut, rest()])).await;
        let response = ResumeLayer::default()
            .layer(client(http2))
            .oneshot(request(&format!("GET {}", server.url("/"))));
        assert_eq!(text(response.await.unwrap()).await.unwrap(), "abcdef");
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_ignores_ranges_has_its_repeated_bytes_skipped() {
    let again = |body: Vec<Piece>| status(200).header("etag", TAG).length(6).body(body);
    let steps = vec![
        tagged(),
        again(vec![data("a"), Cut]),
        again(vec![data("a"), data("bc"), Cut]),
        again(vec![data("abcdef")]),
    ];
    assert_eq!(download(get(), steps).await.0.unwrap(), "abcdef");
    let chunked = |body: Vec<Piece>| status(200).header("etag", TAG).body(body);
    let steps = vec![chunked(vec![data("abc"), Cut]), chunked(vec![data("ab")])];
    assert_eq!(download(get(), steps).await.0, Err(ErrorKind::ResponseBody));
}

#[tokio::test(start_paused = true)]
async fn a_preset_beneath_keeps_the_progress_and_an_outage_is_waited_out() {
    // Each response is cut, and after the first the server is down for 3 s.
    let steps = [
        vec![tagged()],
        vec![refused(); 5],
        vec![part("2-5/6").length(4).body([data("cd"), Cut]), part("4-5/6").text("ef")],
    ];
    let mock = Mock::new(steps.concat());
    let client = ResumeLayer::default().layer(tower_backstop::preset::api().service(mock.clone()));
    assert_eq!(text(client.oneshot(get()).await.unwrap()).await.unwrap(), "abcdef");
    assert_eq!(mock.headers("range")[6..], ["bytes=2-", "bytes=4-"]);

    // What cannot be resumed is still buffered, and so retried.
    let mock = Mock::new([start(), status(200).text("abcdef")]);
    let client = ResumeLayer::default().layer(tower_backstop::preset::api().service(mock));
    assert_eq!(text(client.oneshot(get()).await.unwrap()).await.unwrap(), "abcdef");
}

#[tokio::test(start_paused = true)]
async fn an_unquoted_tag_leaves_it_to_the_date_and_still_shows_a_change() {
    const MODIFIED: &str = "Sun, 06 Nov 1994 08:49:37 GMT";
    let first = start().header("etag", "0x8D").header("last-modified", MODIFIED);
    let first = first.header("date", "Mon, 07 Nov 1994 08:49:37 GMT");
    for (tag, expected) in
        [("0x8D", Ok("abcdef".into())), ("0x8E", Err(ErrorKind::ResourceChanged))]
    {
        let rest =
            status(206).header("etag", tag).header("content-range", "bytes 2-5/6").text("cdef");
        let (body, mock) = download(get(), vec![first.clone(), rest]).await;
        assert_eq!((body, &*mock.headers("if-range")[1]), (expected, MODIFIED));
    }
}

#[tokio::test(start_paused = true)]
async fn a_signed_link_is_fetched_afresh() {
    let link = |signature| status(302).header("location", format!("http://cdn/file?{signature}"));
    let mock = Mock::new([link("old"), tagged(), link("new"), rest()]);
    let client = tower::ServiceBuilder::new()
        .layer(ResumeLayer::default())
        .layer(tower_http::follow_redirect::FollowRedirectLayer::new())
        .layer(tower_backstop::preset::api())
        .service(mock.clone());
    assert_eq!(text(client.oneshot(get()).await.unwrap()).await.unwrap(), "abcdef");
    let last = &mock.seen()[3].head;
    assert_eq!((last.uri.query(), &*mock.headers("range")[3]), (Some("new"), "bytes=2-"));
}

#[tokio::test(start_paused = true)]
async fn a_get_that_the_policy_declares_unsafe_is_not_resumed() {
    let routes = tower_backstop::Routes::new().with(Repeat::Unsafe, ["GET /pop"]);
    let preset = Preset::new(secs(60), exact()).routes(routes);
    for (line, expected) in [("GET /pop", (false, 1)), ("GET /peek", (true, 2))] {
        let mock = Mock::new([tagged(), rest()]);
        let above = ResumeLayer::default().layer(preset.layer(mock.clone())).oneshot(request(line));
        assert_eq!((text(above.await.unwrap()).await.is_ok(), mock.count()), expected);
        let mock = Mock::new([tagged(), rest()]);
        let beneath =
            preset.layer(ResumeLayer::default().layer(mock.clone())).request(request(line));
        assert_eq!((text(beneath.await.unwrap()).await.is_ok(), mock.count()), expected);
    }
}
