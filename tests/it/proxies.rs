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
async fn the_ready_client_uses_the_proxy_in_its_variables_or_says_why_not() {
    if let Ok(url) = std::env::var("PROXY_TEST_URL") {
        let client = preset::api().max_attempts(1).service(hyper_client());
        return println!("{}", client.request(request(&format!("GET {url}"))).await.unwrap_err());
    }
    // The URL's scheme, a variable and NO_PROXY; the connections to the proxy and the origin; the error.
    for (scheme, name, value, except, expected, message) in [
        ("https", "HTTPS_PROXY", "URL", "", (1, 0), "through the proxy"),
        ("https", "HTTPS_PROXY", "URL", "127.0.0.1", (0, 1), ""),
        ("https", "HTTPS_PROXY", "URL \r", "", (1, 0), ""),
        ("https", "https_proxy", "\"URL\"", "", (1, 0), ""),
        ("https", "ALL_PROXY", " 'URL' ", "", (1, 0), ""),
        ("https", "HTTP_PROXY", "not a URL", "", (0, 1), ""),
        ("http", "HTTP_PROXY", "URL", "", (1, 0), ""),
        ("https", "HTTPS_PROXY", "URL # SECRET", "", (0, 0), "HTTPS_PROXY or ALL_PROXY is not"),
        ("https", "HTTPS_PROXY", "not a URL", "127.0.0.1", (0, 1), ""),
        ("http", "HTTP_PROXY", "URL99999", "", (0, 0), "invalid port"),
        ("http", "ALL_PROXY", "socks5://me:SECRET@127.0.0.1:1", "", (0, 0), "begin with http://"),
    ] {
        let proxy = Server::raw(|_, _| async {}).await;
        let origin = Server::raw(|_, _| async {}).await;
        let mut child = tokio::process::Command::new(std::env::current_exe().unwrap());
        child.args(["the_ready_client_uses_the_proxy_in_its", "--nocapture"]).env_clear();
        child.env("PROXY_TEST_URL", origin.url("/").replace("http", scheme));
        child.env(name, value.replacen("URL", &proxy.url(""), 1)).env("NO_PROXY", except);
        let output = child.output().await.unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.success() && said.contains(message) && !said.contains("SECRET"),
            "{said}"
        );
        assert_eq!((proxy.connections(), origin.connections()), expected, "{name}={value}");
    }
}

#[tokio::test]
async fn plain_http_is_forwarded_with_its_whole_url() {
    let mock = Mock::new([status(200)]);
    let (proxy, (_port, url)) = (Server::mock(&mock).await, net::closed_port());
    let proxies = Matcher::builder().http(proxy.url("")).build_strict().unwrap();
    let client = preset::api().service(Connector::default().proxies(proxies).client());
    client.request(request(&format!("GET {url}a?b"))).await.unwrap();
    assert_eq!(mock.seen()[0].head.uri.to_string(), format!("{url}a?b"));
}

#[tokio::test]
async fn a_407_is_final() {
    let mock = Mock::new([status(407)]);
    let (proxy, (_port, url)) = (Server::mock(&mock).await, net::closed_port());
    for url in [url.replace("http", "https"), url] {
        let with_password = proxy.url("").replace("//", "//me:word@");
        let proxies = Matcher::builder().all(with_password).build_strict().unwrap();
        let client = preset::batch().service(Connector::default().proxies(proxies).client());
        let error = client.request(request(&format!("GET {url}"))).await.unwrap_err();
        assert!(error.to_string().contains("407") && error.attempts().count() == 1, "{error}");
    }
    assert_eq!(mock.headers("proxy-authorization"), ["Basic bWU6d29yZA=="; 2]);
}
