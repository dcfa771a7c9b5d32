//! TCP connections that end when their peer has disappeared.

use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::net::TcpStream;

const KEEP_ALIVE_AFTER: Duration = Duration::from_secs(15);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEP_ALIVE_RETRIES: u32 = 3;

/// A connector that shares `timeout` out between a name's addresses, so that one that hangs does
/// not hide the next.
pub(super) fn connector<R>(resolver: R, timeout: Duration) -> HttpConnector<R> {
    let mut tcp = HttpConnector::new_with_resolver(resolver);
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(timeout));
    tcp.set_keepalive(Some(KEEP_ALIVE_AFTER));
    tcp.set_keepalive_interval(Some(KEEP_ALIVE_INTERVAL));
    tcp.set_keepalive_retries(Some(KEEP_ALIVE_RETRIES));
    // Keep-alive sends nothing while data is unacknowledged.
    #[cfg(any(target_os = "android", target_os = "fuchsia", target_os = "linux"))]
    tcp.set_tcp_user_timeout(Some(KEEP_ALIVE_AFTER + KEEP_ALIVE_INTERVAL * KEEP_ALIVE_RETRIES));
    tcp
}

/// A connection to a server, or to a proxy.
#[derive(Debug)]
pub struct Stream {
    pub(super) io: TokioIo<TcpStream>,
    /// Whether the peer is a proxy that forwards requests, and so needs their whole URLs.
    pub(super) is_forwarded: bool,
}

impl Connection for Stream {
    fn connected(&self) -> Connected {
        self.io.connected().proxy(self.is_forwarded)
    }
}

impl Read for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buf)
    }
}

impl Write for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

#[cfg(all(test, target_os = "linux"))]
#[tokio::test]
async fn an_address_that_hangs_does_not_hide_the_next() {
    use tower::ServiceExt;
    // A listener whose backlog is full does not answer.
    let [full, open] = [0, 8].map(|backlog| {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        socket.listen(backlog).unwrap()
    });
    let addresses = [&full, &open].map(|listener| listener.local_addr().unwrap());
    let _queued = TcpStream::connect(addresses[0]).await.unwrap();
    let resolver =
        tower::service_fn(move |_| std::future::ready(io::Result::Ok(addresses.into_iter())));
    let connecting =
        connector(resolver, Duration::from_secs(1)).oneshot("http://name".parse().unwrap());
    let stream = tokio::time::timeout(Duration::from_secs(20), connecting).await.unwrap().unwrap();
    assert_eq!(stream.inner().peer_addr().unwrap(), addresses[1]);
    let unacknowledged = socket2::SockRef::from(stream.inner()).tcp_user_timeout().unwrap();
    assert_eq!(unacknowledged, Some(Duration::from_secs(30)));
}
