//! Real errors, from real sockets.

use crate::support::net::{Server, client, closed_port, goes_silent, read_head, serve};
use crate::support::*;
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo};
use std::error::Error as _;
use std::sync::Arc;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tower::ServiceExt;
use tower_backstop::integration::{Connector, hyper_client};
use tower_backstop::{ErrorKind, Repeat, StopReason, StopReason::*};

fn to(method: &str, url: &str) -> Request<String> {
    request(&format!("{method} {url}"))
}

/// How a POST and a GET end, each against a server whose first connection goes to `fault`.
async fn after_fault<F>(http2: bool, fault: fn(TcpStream) -> F) -> [(u32, StopReason); 2]
where
    F: Future<Output = ()> + Send + 'static,
{
    let call = async |method| {
        let server = Server::raw(move |number, stream| async move {
            if number == 0 {
                fault(stream).await
            } else {
                serve(stream, Mock::new([status(200)])).await
            }
        });
        let server = server.await;
        tally(&stack(secs(20), quick(), client(http2)).request(to(method, &server.url("/"))).await)
    };
    [call("POST").await, call("GET").await]
}

const NEVER_SENT: [(u32, StopReason); 2] = [(2, Success), (2, Success)];
const MAY_HAVE_RUN: [(u32, StopReason); 2] = [(1, NotRepeatable), (2, Success)];

#[tokio::test]
async fn a_refused_connection_was_never_sent() {
    let (_port, url) = closed_port();
    let error = stack(secs(20), quick(), client(false))
        .request(to("POST", &url).with(Repeat::Never))
        .await
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.attempts().count(), error.attempts().may_have_run()),
        (ErrorKind::Connect, 3, false)
    );
    assert!(error.to_string().starts_with("could not connect: connection refused"));
}

#[tokio::test]
async fn a_name_that_does_not_resolve_was_never_sent() {
    use hyper_util::client::legacy::connect::HttpConnector;
    let no_names = tower::service_fn(|_| async {
        Err::<std::iter::Empty<_>, _>(std::io::Error::other("no such name"))
    });
    let inner =
        Client::builder(TokioExecutor::new()).build(HttpConnector::new_with_resolver(no_names));
    assert_eq!(tally(&stack(secs(20), quick(), inner).request(post()).await), (3, AttemptsUsedUp));
}

#[tokio::test]
async fn http1_closed_reset_or_garbled_after_the_request_may_have_run() {
    let closed = |mut stream| async move { read_head(&mut stream).await };
    let reset = |mut stream: TcpStream| async move {
        read_head(&mut stream).await;
        stream.set_zero_linger().unwrap();
    };
    let garbled = |mut stream: TcpStream| async move {
        read_head(&mut stream).await;
        stream.write_all(b"what?\r\n\r\n").await.unwrap();
        let _ = stream.read_to_end(&mut Vec::new()).await;
    };
    assert_eq!(after_fault(false, closed).await, MAY_HAVE_RUN);
    assert_eq!(after_fault(false, reset).await, MAY_HAVE_RUN);
    assert_eq!(after_fault(false, garbled).await, MAY_HAVE_RUN);
}

/// Resets the first stream, and answers the rest.
async fn reset_stream(stream: TcpStream, reason: h2::Reason) {
    let mut connection = h2::server::handshake(stream).await.unwrap();
    connection.accept().await.unwrap().unwrap().1.send_reset(reason);
    while let Some(Ok((_, mut respond))) = connection.accept().await {
        respond.send_response(Response::new(()), true).unwrap();
    }
}

/// Waits for the first request's head, sends `frame`, and closes.
async fn raw_http2(mut stream: TcpStream, frame: Vec<u8>) {
    stream.read_exact(&mut [0; 24]).await.unwrap();
    stream.write_all(&[0, 0, 0, 4, 0, 0, 0, 0, 0]).await.unwrap();
    let mut header = [0; 9];
    while header[3] != 1 {
        stream.read_exact(&mut header).await.unwrap();
        stream
            .read_exact(&mut vec![0; usize::from(header[1]) << 8 | usize::from(header[2])])
            .await
            .unwrap();
    }
    stream.write_all(&frame).await.unwrap();
    stream.shutdown().await.unwrap();
    let _ = stream.read_to_end(&mut Vec::new()).await;
}

fn go_away(last_stream: u8, code: u8) -> Vec<u8> {
    vec![0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, last_stream, 0, 0, 0, code]
}

#[tokio::test]
async fn only_a_refused_http2_stream_was_never_sent() {
    assert_eq!(
        after_fault(true, |s| reset_stream(s, h2::Reason::REFUSED_STREAM)).await,
        NEVER_SENT
    );
    assert_eq!(
        after_fault(true, |s| reset_stream(s, h2::Reason::INTERNAL_ERROR)).await,
        MAY_HAVE_RUN
    );
}

#[tokio::test]
async fn only_a_stream_that_goaway_excludes_was_never_sent() {
    assert_eq!(after_fault(true, |s| raw_http2(s, go_away(0, 0))).await, NEVER_SENT);
    assert_eq!(after_fault(true, |s| raw_http2(s, go_away(0, 11))).await, NEVER_SENT);
    assert_eq!(after_fault(true, |s| raw_http2(s, go_away(1, 0))).await, MAY_HAVE_RUN);
    assert_eq!(after_fault(true, |s| raw_http2(s, go_away(1, 2))).await, MAY_HAVE_RUN);
    // DATA on stream 0 breaks the protocol, so the GOAWAY is our own.
    assert_eq!(after_fault(true, |s| raw_http2(s, vec![0; 9])).await, MAY_HAVE_RUN);
}

#[tokio::test]
async fn a_bad_uri_gets_one_attempt() {
    let server = Server::mock(&Mock::new([status(200)])).await;
    let url = |scheme| format!("{scheme}://{}/", server.address);
    for uri in [url("ftp"), url("https"), "/relative".into()] {
        let request = || Request::get(&uri).body(String::new()).unwrap();
        let plain = stack(secs(20), quick(), client(false)).request(request()).await;
        // With TLS, `https` is TLS to a plaintext port.
        let tls = stack(secs(20), quick(), hyper_client()).request(request()).await;
        assert_eq!([tally(&plain), tally(&tls)], [(1, NotTransient); 2], "{uri}");
        assert!(!attempts(&plain).may_have_run() && !attempts(&tls).may_have_run());
    }
}

#[tokio::test]
async fn a_failing_request_body_keeps_its_error_on_both_protocols() {
    let server = Server::mock(&Mock::new([status(200)])).await;
    for http2 in [false, true] {
        let request =
            to("PUT", &server.url("/")).map(|_| pieces([data("a"), Piece::Wait(5), Piece::Cut]));
        let error = stack(secs(20), quick(), client(http2)).request(request).await.unwrap_err();
        assert_eq!((error.kind(), error.attempts().count()), (ErrorKind::RequestBody, 1));
        assert_eq!(error.source().unwrap().to_string(), "cut");
    }
}

#[tokio::test]
async fn an_upload_that_is_refused_midway_is_replayed_exactly() {
    let frames: Vec<Bytes> = (0..64).map(|n| vec![n; 16_384].into()).collect();
    for http2 in [false, true] {
        let first = Arc::new(std::sync::atomic::AtomicBool::new(true));
        let handler = async move |request: axum::extract::Request| {
            let mut body = request.into_body();
            if first.swap(false, std::sync::atomic::Ordering::SeqCst) {
                body.frame().await;
                tokio::spawn(body.collect());
                return (http::StatusCode::TOO_MANY_REQUESTS, Bytes::new());
            }
            (http::StatusCode::OK, body.collect().await.unwrap().to_bytes())
        };
        let server = Server::router(axum::Router::new().fallback(handler)).await;
        let upload = frames.iter().flat_map(|frame| [Piece::Data(frame.clone()), Piece::Wait(1)]);
        let outcome = stack(secs(20), quick(), client(http2))
            .request(to("POST", &server.url("/")).map(|_| pieces(upload)))
            .await;
        assert_eq!(tally(&outcome), (2, Success));
        assert!(outcome.unwrap().collect().await.unwrap().to_bytes() == frames.concat());
    }
}

#[tokio::test]
async fn the_connection_of_a_failed_response_is_reused() {
    let busy = status(503).body([data("bu"), Piece::Wait(5), data("x".repeat(30_000))]);
    let server = Server::mock(&Mock::new([busy, status(200)])).await;
    let outcome =
        stack(secs(20), exact(), client(false)).request(to("GET", &server.url("/"))).await;
    assert_eq!((tally(&outcome), server.connections()), ((2, Success), 1));
}

#[tokio::test]
async fn a_reply_cut_on_the_wire_is_retried_or_fails() {
    let cut = || status(200).body([data("ab"), Piece::Wait(20), Piece::Cut]).length(4);
    for http2 in [false, true] {
        let server = Server::mock(&Mock::new([cut(), cut(), status(200).text("abcd")])).await;
        let call =
            |policy| stack(secs(20), policy, client(http2)).request(to("GET", &server.url("/")));
        assert_eq!(
            text(call(quick()).await.unwrap()).await.unwrap_err().kind(),
            ErrorKind::ResponseBody
        );
        assert_eq!(text(call(quick().buffer_response(99)).await.unwrap()).await.unwrap(), "abcd");
    }
}

#[tokio::test]
async fn an_upgraded_connection_passes_through() {
    let server = Server::raw(|_, mut stream| async move {
        read_head(&mut stream).await;
        stream
            .write_all(b"HTTP/1.1 101 OK\r\nconnection: upgrade\r\nupgrade: echo\r\n\r\n")
            .await
            .unwrap();
        let byte = stream.read_u8().await.unwrap();
        stream.write_u8(byte).await.unwrap();
    });
    let server = server.await;
    let request =
        to("GET", &server.url("/")).header("connection", "upgrade").header("upgrade", "echo");
    let response =
        tower_backstop::preset::api().service(client(false)).request(request).await.unwrap();
    let mut tunnel = TokioIo::new(hyper::upgrade::on(response).await.unwrap());
    tunnel.write_u8(7).await.unwrap();
    assert_eq!(tunnel.read_u8().await.unwrap(), 7);
}

#[tokio::test]
async fn a_client_with_a_fixed_body_type_takes_one_line() {
    let server = Server::mock(&Mock::new([status(503), status(200)])).await;
    let fixed: Client<_, axum::body::Body> = Client::builder(TokioExecutor::new()).build_http();
    let adapted = fixed.map_request(|request: Request<tower_backstop::ReplayBody>| {
        request.map(axum::body::Body::new)
    });
    let request = to("PUT", &server.url("/")).map(Full::<Bytes>::from);
    assert_eq!(tally(&stack(secs(20), quick(), adapted).request(request).await), (2, Success));
}

/// A TLS server that drops its first `drops` connections, its URL, and a connector that trusts it.
async fn tls_server(drops: usize) -> (Server, String, Connector) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (certificate, provider) = (identity.cert.der().clone(), Arc::new(default_provider()));
    let config =
        ServerConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions();
    let key = identity.signing_key.serialize_der().try_into().unwrap();
    let mut config = config
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate.clone()], key)
        .unwrap();
    config.alpn_protocols = vec![b"h2".into()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let server = Server::raw(move |number, stream| {
        let handshake = acceptor.accept(stream);
        async move {
            if number >= drops
                && let Ok(stream) = handshake.await
            {
                serve(stream, Mock::new([status(200)])).await;
            }
        }
    });
    let (server, mut roots) = (server.await, RootCertStore::empty());
    roots.add(certificate).unwrap();
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap();
    let url = format!("https://{}/", server.address);
    (server, url, Connector::new(config.with_root_certificates(roots).with_no_client_auth()))
}

#[tokio::test]
async fn an_untrusted_certificate_gets_one_attempt() {
    let (server, url, _) = tls_server(0).await;
    let error =
        stack(secs(20), quick(), hyper_client()).request(to("GET", &url)).await.unwrap_err();
    assert_eq!(
        (error.kind(), error.attempts().stop_reason(), server.connections()),
        (ErrorKind::Connect, NotTransient, 1)
    );
}

#[tokio::test]
async fn a_handshake_that_is_cut_was_never_sent() {
    let (_server, url, connector) = tls_server(2).await;
    let outcome = stack(secs(20), quick(), connector.client()).request(to("POST", &url)).await;
    assert_eq!(tally(&outcome), (3, Success));
    assert_eq!(outcome.unwrap().version(), http::Version::HTTP_2);
}

#[tokio::test]
async fn a_connect_timeout_was_never_sent() {
    let silent = Server::raw(|_, stream| async move {
        std::future::pending::<()>().await;
        drop(stream)
    })
    .await;
    let inner = Connector::default().connect_timeout(ms(20)).client();
    let error = stack(secs(20), quick(), inner)
        .request(to("POST", &format!("https://{}/", silent.address)))
        .await
        .unwrap_err();
    assert_eq!(
        (error.kind(), error.attempts().count(), error.attempts().may_have_run()),
        (ErrorKind::Connect, 3, false)
    );
}

#[tokio::test]
async fn a_cancelled_request_was_never_sent_only_if_hyper_did_not_take_it() {
    let server = Server::mock(&Mock::new([status(200)])).await;
    let address = server.address;
    for (taken, expected) in [(false, (3, false)), (true, (1, true))] {
        let inner = tower::service_fn(|request: Request<tower_backstop::ReplayBody>| async move {
            let stream = TokioIo::new(TcpStream::connect(address).await.unwrap());
            let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
            let connection = taken.then_some(connection);
            let response = sender.send_request(request);
            drop(connection);
            response.await
        });
        let attempts = attempts(&stack(secs(20), quick(), inner).request(post()).await);
        assert_eq!((attempts.count(), attempts.may_have_run()), expected);
    }
}

#[tokio::test]
async fn goaway_proves_nothing_of_a_request_with_no_body() {
    let server = Server::raw(|_, stream| raw_http2(stream, go_away(0, 0))).await;
    let request = to("POST", &server.url("/")).map(|_| String::new());
    let outcome = stack(secs(20), quick(), client(true)).request(request).await;
    assert_eq!((tally(&outcome), attempts(&outcome).may_have_run()), ((1, NotRepeatable), true));
}

/// The race is lost about once in 2,500 calls.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_write_that_races_a_graceful_shutdown_runs_at_most_once() {
    let runs = Arc::new(std::sync::Mutex::new(Vec::new()));
    let log = runs.clone();
    let server = Server::raw(move |_, stream| {
        let log = log.clone();
        async move {
            let handshake =
                h2::server::Builder::new().max_concurrent_streams(2).handshake::<_, Bytes>(stream);
            let Ok(mut connection) = handshake.await else { return };
            for served in 1.. {
                let Some(Ok((request, mut respond))) = connection.accept().await else { return };
                log.lock().unwrap().push(request.uri().path().to_owned());
                let _ = respond.send_response(Response::new(()), true);
                if served == 5 {
                    connection.graceful_shutdown();
                }
            }
        }
    });
    let server = server.await;
    let client = stack(secs(20), quick().max_backoff(ms(1)).retry_quota(false), client(true));
    let workers = (0..8).map(|worker| {
        let (client, url) = (client.clone(), server.url("/"));
        tokio::spawn(async move {
            for n in 0..1000 {
                // The server runs a request on its head, whether or not it has a body.
                let body = if n % 2 == 0 { "" } else { "{}" };
                let request = to("POST", &format!("{url}{worker}/{n}")).map(|_| body.to_owned());
                let _ = client.request(request).await;
            }
        })
    });
    futures_util::future::try_join_all(workers).await.unwrap();
    let runs = runs.lock().unwrap();
    assert!(runs.len() > 4000);
    assert_eq!(std::collections::HashSet::<&String>::from_iter(&*runs).len(), runs.len());
}

#[tokio::test]
async fn a_body_shorter_than_its_content_length_gets_one_attempt() {
    let server = Server::mock(&Mock::new([status(200)])).await;
    let request =
        to("PUT", &server.url("/")).header("content-length", "9").map(|_| pieces([data("a")]));
    assert_eq!(
        tally(&stack(secs(20), quick(), client(false)).request(request).await),
        (1, NotTransient)
    );
}

#[cfg(unix)]
#[tokio::test]
async fn a_unix_socket_that_does_not_exist_yet_is_a_server_that_is_starting() {
    let path = std::env::temp_dir().join(format!("backstop-{}.sock", std::process::id()));
    let (target, (failed, mut failures)) = (path.clone(), tokio::sync::watch::channel(0));
    let connector = tower::service_fn(move |_| {
        let target = target.clone();
        Box::pin(async { tokio::net::UnixStream::connect(target).await.map(TokioIo::new) })
    });
    let preset = tower_backstop::preset::local_llm()
        .max_backoff(ms(1))
        .on_retry(move |attempt, _, _| _ = failed.send(attempt));
    let call =
        preset.service(Client::builder(TokioExecutor::new()).build(connector)).request(post());
    let call = tokio::spawn(call);
    failures.wait_for(|&attempt| attempt >= 5).await.unwrap();
    let listener = tokio::net::UnixListener::bind(&path).unwrap();
    tokio::spawn(serve(listener.accept().await.unwrap().0, Mock::new([status(200)])));
    std::fs::remove_file(path).unwrap();
    assert_eq!(tally(&call.await.unwrap()).1, Success);
}

#[tokio::test]
async fn a_silent_http2_connection_is_not_used_again() {
    // The limit that runs out, and whether the call that meets it may try again.
    for (budget, timeout, method, first) in [
        (secs(20), ms(200), "GET", (2, Success)),
        (secs(20), ms(200), "POST", (1, NotRepeatable)),
        (ms(500), secs(20), "GET", (1, StopReason::Deadline)),
    ] {
        let server = Server::raw(|number, stream| async move {
            match number {
                0 => goes_silent(stream).await,
                _ => serve(stream, Mock::new([status(200)])).await,
            }
        });
        let server = server.await;
        let client = stack(budget, quick().attempt_timeout(timeout), client(true));
        let call = async || tally(&client.request(to(method, &server.url("/"))).await);
        assert_eq!([call().await, call().await, call().await], [(1, Success), first, (1, Success)]);
        assert_eq!(server.connections(), 2);
    }
}

#[tokio::test]
async fn the_callers_own_capture_of_the_connection_still_works() {
    let server = Server::mock(&Mock::new([status(200)])).await;
    let mut request = to("GET", &server.url("/"));
    let capture = hyper_util::client::legacy::connect::capture_connection(&mut request);
    stack(secs(20), quick(), client(true)).request(request).await.unwrap();
    assert!(capture.connection_metadata().is_some());
}

#[tokio::test]
async fn paused_calls_leave_an_http2_connection_to_the_others() {
    for size in [128 << 10, 1 << 20] {
        let page = status(503).hint("50").body([data(vec![b'x'; size])]);
        let server =
            Server::mock(&Mock::new([vec![page; 100], vec![status(200).text("ok")]].concat()))
                .await;
        let (paused, mut count) = tokio::sync::watch::channel(0);
        let policy = exact().on_retry(move |_, _, _| paused.send_modify(|count| *count += 1));
        let client = stack(secs(60), policy, client(true));
        let call = || client.request(to("GET", &server.url("/")));
        let _paused = tokio::task::JoinSet::from_iter((0..100).map(|_| call()));
        count.wait_for(|&count| count == 100).await.unwrap();
        let healthy = async { text(call().await.unwrap()).await.unwrap() };
        assert_eq!(tokio::time::timeout(secs(20), healthy).await.unwrap(), "ok");
    }
}

#[tokio::test]
async fn a_handshake_that_native_tls_rejects_gets_one_attempt() {
    // The first two are what hyper-tls gives over OpenSSL 3.
    for (text, count) in [
        (
            "error:0A000086:SSL routines:tls_post_process_server_certificate:certificate verify failed:../ssl/statem/statem_clnt.c:1889: (self-signed certificate)",
            1,
        ),
        (
            "error:0A00010B:SSL routines:ssl3_get_record:wrong version number:../ssl/record/ssl3_record.c:350:",
            1,
        ),
        ("The certificate was not trusted.", 1),
        ("no record found for certificate.example", 3),
    ] {
        let connector =
            tower::service_fn(move |_| std::future::ready(Err::<TokioIo<TcpStream>, _>(text)));
        let inner = Client::builder(TokioExecutor::new()).build(connector);
        assert_eq!(
            tally(&stack(secs(20), quick(), inner).request(post()).await).0,
            count,
            "{text}"
        );
    }
}

#[tokio::test]
async fn an_http2_reply_that_is_reset_with_no_error_before_its_end_fails() {
    for length in [Some(100), None] {
        let server = Server::raw(move |_, stream| async move {
            let mut connection = h2::server::handshake(stream).await.unwrap();
            while let Some(Ok((_, mut respond))) = connection.accept().await {
                let mut response = Response::new(());
                response.headers_mut().extend(
                    length.map(|n| (http::header::CONTENT_LENGTH, http::HeaderValue::from(n))),
                );
                let mut body = respond.send_response(response, false).unwrap();
                body.send_data(Bytes::from("ten bytes."), false).unwrap();
                tokio::spawn(async move {
                    tokio::time::sleep(ms(50)).await;
                    body.send_reset(h2::Reason::NO_ERROR);
                });
            }
        });
        let server = server.await;
        let response =
            stack(secs(20), quick(), client(true)).request(to("GET", &server.url("/"))).await;
        assert_eq!(text(response.unwrap()).await.unwrap_err().kind(), ErrorKind::ResponseBody);
    }
}
