//! A hyper client on which a dead connection ends.

use crate::protocol::body::ReplayBody;
use http::Uri;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{HttpConnector, proxy::Tunnel};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::{ClientConfig, RootCertStore};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};
use tower::{BoxError, Service};

/// Under every preset's attempt timeout, so that a connection that hangs counts as never sent.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
const PROBE_AFTER: Duration = Duration::from_secs(15);
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
const PROBES: u32 = 3;
/// gRPC servers hang up on clients that ping more often than every five minutes.
const PING_INTERVAL: Duration = Duration::from_secs(300);

/// The type of the client that [`hyper_client`] returns.
pub type HyperClient = Client<Connector, ReplayBody>;

/// Creates a hyper client for HTTP and HTTPS that trusts the system's root certificates.
///
/// Connecting times out after 4 s, and TCP keep-alive probes close a dead connection after about 30
/// s. HTTPS requests obey `HTTPS_PROXY` and `NO_PROXY`. Use a [`Connector`] to change the
/// certificates, the proxies or the timeout.
pub fn hyper_client() -> HyperClient {
    Connector::default().client()
}

/// The connector of a [`HyperClient`], with its TLS, proxy and timeout settings.
#[derive(Clone)]
#[must_use]
pub struct Connector {
    tls: Arc<ClientConfig>,
    tcp: HttpConnector,
    proxies: Arc<Matcher>,
    timeout: Duration,
}

impl Connector {
    /// Creates a connector with your own TLS settings. Their ALPN protocols are replaced with
    /// HTTP/2 and HTTP/1.1.
    pub fn new(mut tls: ClientConfig) -> Self {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(PROBE_AFTER));
        tcp.set_keepalive_interval(Some(PROBE_INTERVAL));
        tcp.set_keepalive_retries(Some(PROBES));
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Self {
            tls: Arc::new(tls),
            tcp,
            proxies: Arc::new(Matcher::from_env()),
            timeout: CONNECT_TIMEOUT,
        }
    }

    /// Sets the proxies for HTTPS requests. By default they come from `HTTPS_PROXY`, `ALL_PROXY`
    /// and `NO_PROXY`.
    ///
    /// A proxy's URL must begin with `http://`. Plain HTTP requests never use a proxy.
    pub fn proxies(self, proxies: Matcher) -> Self {
        Self { proxies: Arc::new(proxies), ..self }
    }

    /// Sets the time allowed for DNS, TCP and the TLS handshake together. The default is 4 s.
    ///
    /// # Panics
    /// If `timeout` is zero.
    #[track_caller]
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        assert!(!timeout.is_zero(), "connect_timeout must not be zero; Duration::MAX is no limit");
        Self { timeout, ..self }
    }

    /// Creates a client that uses this connector.
    pub fn client(self) -> HyperClient {
        Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http2_keep_alive_interval(PING_INTERVAL)
            .build(self)
    }
}

impl Default for Connector {
    /// Trusts the system's root certificates. If there are none, HTTP still works, but every HTTPS
    /// server is rejected.
    fn default() -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        let tls = ClientConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ))
        .with_safe_default_protocol_versions()
        .expect("aws-lc supports the default versions");
        Self::new(tls.with_root_certificates(roots).with_no_client_auth())
    }
}

impl Service<Uri> for Connector {
    type Response = <HttpsConnector<HttpConnector> as Service<Uri>>::Response;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.tcp.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let (mut tcp, tls) = (self.tcp.clone(), self.tls.clone());
        let connecting =
            match self.proxies.intercept(&uri).filter(|_| uri.scheme_str() == Some("https")) {
                None => HttpsConnector::from((tcp, tls)).call(uri),
                Some(proxy) => {
                    // The proxy's password must not go in the clear to a proxy that expects TLS.
                    tcp.enforce_http(true);
                    let tunnel = proxy
                        .basic_auth()
                        .cloned()
                        .into_iter()
                        .fold(Tunnel::new(proxy.uri().clone(), tcp), Tunnel::with_auth);
                    HttpsConnector::from((tunnel, tls)).call(uri)
                }
            };
        let connecting = tokio::time::timeout(self.timeout, connecting);
        Box::pin(async { connecting.await.map_err(io::Error::from)? })
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
