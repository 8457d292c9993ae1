//! A socket that tells its [`Connection`] when a request begins and when the answer has left.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::Connection;

/// Up to this size, joining the parts of an answer for one `send` costs less than `writev` does.
const SMALL_WRITE: usize = 2_048;

pub struct WatchedStream {
    socket: TcpStream,
    joined: Vec<u8>,
    pub(super) connection: Arc<Connection>,
}

impl WatchedStream {
    pub(super) fn new(socket: TcpStream, connection: Arc<Connection>) -> Self {
        Self { socket, joined: Vec::new(), connection }
    }

    /// Discards what the peer still sends. Closing on unread bytes would reset the connection, and a client in the
    /// middle of too large a body would never see its 413.
    pub(super) async fn linger(mut self) {
        self.connection.finished();
        let _ = tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await;
    }
}

impl AsyncRead for WatchedStream {
    #[inline]
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.socket).poll_read(cx, buffer))?;
        self.connection.receiving();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WatchedStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, joined, .. } = &mut *self;
        if parts.iter().map(|part| part.len()).sum::<usize>() > SMALL_WRITE {
            return Pin::new(socket).poll_write_vectored(cx, parts);
        }
        joined.clear();
        parts.iter().for_each(|part| joined.extend_from_slice(part));
        Pin::new(socket).poll_write(cx, joined)
    }

    /// Otherwise hyper would copy each answer into a buffer that keeps its largest size.
    fn is_write_vectored(&self) -> bool {
        true
    }

    /// A socket has nothing to flush, but the call says that the buffers above it are empty.
    #[inline]
    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.connection.flushed();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
