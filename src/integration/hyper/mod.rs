//! A hyper client on which a dead connection ends.

mod client;
mod proxies;
mod tcp;

pub use client::HyperClient;

use crate::core::time::FOREVER;
use crate::protocol::body::ReplayBody;
use http::Uri;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{dns::GaiResolver, proxy::Tunnel};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use proxies::Proxies;
use rustls::{ClientConfig, RootCertStore};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, future, io};
use tcp::Stream;
use tokio::time::{Instant, timeout_at};
use tower::{BoxError, Service, ServiceExt};

/// Under every preset's attempt timeout, so that a connection that hangs counts as never sent.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// The system's resolver waits this long for one name server before it asks the next.
const NAME_SERVER_TIMEOUT: Duration = Duration::from_secs(5);
/// gRPC servers hang up on clients that ping more often than every five minutes.
const PING_INTERVAL: Duration = Duration::from_secs(300);

/// Creates a hyper client for HTTP and HTTPS that trusts the system's root certificates.
///
/// A server has 4 s to accept a connection, and a dead connection is closed after about 30 s.
/// Requests obey `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`. Use a [`Connector`] to
/// change the certificates, the proxies or the timeout.
pub fn hyper_client() -> HyperClient {
    Connector::default().client()
}

/// The connector of a [`HyperClient`], with its TLS, proxy and timeout settings.
#[derive(Clone)]
#[must_use]
pub struct Connector {
    tls: Arc<ClientConfig>,
    proxies: Arc<Proxies>,
    /// The limit on TCP and on the TLS handshake each, and the limit on those and DNS together.
    step_timeout: Duration,
    timeout: Duration,
}

impl Connector {
    /// Creates a connector with your own TLS settings. Their ALPN protocols are replaced with
    /// HTTP/2 and HTTP/1.1.
    pub fn new(mut tls: ClientConfig) -> Self {
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Self {
            tls: Arc::new(tls),
            proxies: Arc::new(Proxies::from_env()),
            step_timeout: CONNECT_TIMEOUT,
            timeout: CONNECT_TIMEOUT + NAME_SERVER_TIMEOUT,
        }
    }

    /// Sets the proxies, whose URLs must begin with `http://`. By default they come from
    /// `HTTPS_PROXY`, `HTTP_PROXY`, `ALL_PROXY` and `NO_PROXY`.
    pub fn proxies(self, proxies: Matcher) -> Self {
        Self { proxies: Arc::new(Proxies::new(proxies)), ..self }
    }

    /// Sets the time allowed for DNS, TCP and the TLS handshake together.
    ///
    /// By default TCP and the handshake may take 4 s each, within 9 s for all three. That leaves the
    /// resolver time to ask a second name server.
    ///
    /// # Panics
    /// If `timeout` is zero.
    #[track_caller]
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        assert!(!timeout.is_zero(), "connect_timeout must not be zero; Duration::MAX is no limit");
        let timeout = timeout.min(FOREVER);
        Self { step_timeout: timeout, timeout, ..self }
    }

    /// Creates a client that uses this connector.
    pub fn client(self) -> HyperClient {
        HyperClient::new(self)
    }

    fn pool(self) -> Client<Self, ReplayBody> {
        Client::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            .http2_keep_alive_interval(PING_INTERVAL)
            .build(self)
    }

    async fn connect(self, uri: Uri) -> Result<MaybeHttpsStream<Stream>, BoxError> {
        let (proxy, end) = (self.proxies.choose(&uri)?, Instant::now() + self.timeout);
        let tcp = tcp::connector(GaiResolver::new(), self.step_timeout);
        let opening = async {
            let Some(proxy) = proxy else {
                return Ok(Stream { io: tcp.oneshot(uri.clone()).await?, is_forwarded: false });
            };
            // Proxies often refuse a tunnel to port 80, but only a tunnel can be sent the password.
            if uri.scheme_str() == Some("http") && proxy.basic_auth().is_none() {
                return Ok(Stream {
                    io: tcp.oneshot(proxy.uri().clone()).await?,
                    is_forwarded: true,
                });
            }
            let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
            if let Some(password) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(password.clone());
            }
            Ok::<_, BoxError>(Stream {
                io: tunnel.oneshot(uri.clone()).await?,
                is_forwarded: false,
            })
        };
        let mut stream = Some(timeout_at(end, opening).await.map_err(io::Error::from)??);
        let opened = tower::service_fn(move |_| future::ready(stream.take().ok_or("used twice")));
        let handshake = HttpsConnector::from((opened, self.tls)).call(uri);
        let end = end.min(Instant::now() + self.step_timeout);
        timeout_at(end, handshake).await.map_err(io::Error::from)?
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
    type Response = MaybeHttpsStream<Stream>;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(self.clone().connect(uri))
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connector").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
