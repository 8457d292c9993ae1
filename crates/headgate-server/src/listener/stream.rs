//! A socket that tells its [`Connection`] when a request begins and when the answer has left.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

use super::Connection;

/// Up to this size, joining the parts of an answer for one `send` costs less than `writev` does.
const SMALL_WRITE: usize = 2_048;

pub struct WatchedStream {
    socket: Either<TcpStream, Box<TlsStream<TcpStream>>>,
    joined: Vec<u8>,
    pub(super) connection: Arc<Connection>,
}

impl WatchedStream {
    /// The connection counts as silent during a handshake, so that has the deadline of a first request's beginning.
    pub(super) async fn open(
        socket: TcpStream,
        tls: Option<TlsAcceptor>,
        connection: Arc<Connection>,
    ) -> io::Result<Self> {
        let socket = match tls {
            None => Either::Left(socket),
            // Boxed, so that a plain connection's task does not carry room for it.
            Some(tls) => Either::Right(Box::new(Box::pin(tls.accept(socket)).await?)),
        };
        Ok(Self { socket, joined: Vec::new(), connection })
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

    /// The call says that the buffers above the socket are empty.
    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.socket).poll_flush(cx))?;
        self.connection.flushed();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
