//! A TCP proxy that loses replies.

use crate::support::net::Server;
use std::sync::Arc;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// Forwards to `port`. `keep` sees each piece of a reply and the bytes that its connection has
/// passed on so far, and cuts the connection by returning false.
pub async fn lossy(
    port: u16,
    keep: impl Fn(&[u8], usize) -> bool + Send + Sync + 'static,
) -> Server {
    let keep = Arc::new(keep);
    let forward = move |_, mut client: TcpStream| {
        let keep = keep.clone();
        async move {
            let Ok(mut server) = TcpStream::connect(("127.0.0.1", port)).await else { return };
            let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
                (client.split(), server.split());
            let replies = async {
                let (mut piece, mut passed) = (vec![0; 65_536], 0);
                while let Ok(length @ 1..) = from_server.read(&mut piece).await
                    && keep(&piece[..length], passed)
                    && to_client.write_all(&piece[..length]).await.is_ok()
                {
                    passed += length;
                }
            };
            tokio::select! { _ = tokio::io::copy(&mut from_client, &mut to_server) => {}, () = replies => {} }
        }
    };
    Server::raw(forward).await
}
