use crate::support::net::Server;
use crate::support::*;
use hyper_util::client::proxy::matcher::Matcher;
use std::sync::{Arc, Mutex};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower_backstop::integration::{Connector, hyper_client};
use tower_backstop::preset;

#[tokio::test]
async fn https_is_tunnelled_through_a_proxy_unless_it_is_excepted() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let proxy = Server::raw(move |_, mut stream| {
        let log = log.clone();
        async move {
            let mut bytes = [0; 4096];
            let length = stream.read(&mut bytes).await.unwrap();
            let head = String::from_utf8_lossy(&bytes[..length]).into_owned();
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            let first_byte = stream.read_u8().await.unwrap();
            log.lock().unwrap().push((head, first_byte));
        }
    })
    .await;
    let origin = Server::raw(|_, _| async {}).await;
    let address = origin.url("").replace("http://", "");
    // The proxy's scheme, NO_PROXY, and the connections that the proxy and the origin have had by then.
    for (scheme, except, expected) in
        [("http", "", (1, 0)), ("http", "127.0.0.1", (1, 1)), ("https", "", (1, 1))]
    {
        let url = proxy.url("").replace("http://", &format!("{scheme}://me:word@"));
        let connector = Connector::default()
            .proxies(Matcher::builder().https(url).no(except).build_strict().unwrap());
        let client = preset::api().max_attempts(1).service(connector.client());
        client.request(request(&format!("GET https://{address}/"))).await.unwrap_err();
        assert_eq!((proxy.connections(), origin.connections()), expected);
    }
    let (head, first_byte) = seen.lock().unwrap()[0].clone();
    assert!(
        head.starts_with(&format!("CONNECT {address} ")) && head.contains("Basic bWU6d29yZA=="),
        "{head}"
    );
    assert_eq!(first_byte, 0x16, "a TLS handshake follows");
}

/// The environment belongs to the whole process, so the client runs in a child process.
#[tokio::test]
async fn the_ready_client_reads_the_proxy_variables() {
    if let Ok(url) = std::env::var("PROXY_TEST_URL") {
        let client = preset::api().max_attempts(1).service(hyper_client());
        client.request(request(&format!("GET {url}"))).await.unwrap_err();
        return;
    }
    let proxy = Server::raw(|_, _| async {}).await;
    let origin = Server::raw(|_, _| async {}).await;
    for (except, expected) in [("", (1, 0)), ("127.0.0.1", (1, 1))] {
        let mut child = tokio::process::Command::new(std::env::current_exe().unwrap());
        child.arg("the_ready_client_reads_the_proxy_variables").env_clear();
        child.env("PROXY_TEST_URL", origin.url("/").replace("http:", "https:"));
        child.env("HTTPS_PROXY", proxy.url("")).env("NO_PROXY", except);
        assert!(child.output().await.unwrap().status.success());
        assert_eq!((proxy.connections(), origin.connections()), expected);
    }
}
