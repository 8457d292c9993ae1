//! TCP listeners that slow, idle and half-open connections cannot exhaust, whatever protocol they speak.

mod connection;
mod connections;
mod http;
mod stream;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpSocket};
use tracing::warn;

pub use self::connection::Connection;
pub use self::connections::{Bounds, Connections};
pub use self::http::{Handler, Reply, serve_http};
use self::stream::WatchedStream;
use crate::logging::Occasionally;

/// Enough for a fleet of clients that reconnect at once.
const BACKLOG: u32 = 4_096;

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Runs `serve` on a task of its own for each connection, until this future is dropped.
pub async fn accept<F>(listener: TcpListener, connections: Arc<Connections>, serve: impl Fn(WatchedStream) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    static FAILURES: Occasionally = Occasionally::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                // This fails only for a peer that has already left, which the first read finds out.
                let _ = stream.set_nodelay(true);
                connections.spawn(|connection| serve(WatchedStream::new(stream, connection))).await;
            }
            Err(error) if matches!(error.kind(), io::ErrorKind::ConnectionAborted | io::ErrorKind::ConnectionReset) => {
            }
            Err(error) => {
                if FAILURES.is_due() {
                    warn!(%error, "cannot accept a connection; closing those that have waited longest");
                }
                connections.make_room().await;
            }
        }
    }
}
