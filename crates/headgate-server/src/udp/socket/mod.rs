//! Sockets that share one address, and move many datagrams a call.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod system;

use std::io;
use std::net::{SocketAddr, UdpSocket};

use headgate_proto::{Datagram, MAX_DATAGRAM};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tracing::debug;

pub use self::system::Route;

/// The most datagrams in one call. The requests of this many full ones still fit a core's cache.
pub const BATCH: usize = 16;
/// Room for a burst, in each direction. The system may grant less.
const BUFFER_BYTES: usize = 4 << 20;

pub struct Socket(AsyncFd<UdpSocket>);

/// A datagram, and the two ends that it travels between.
#[derive(Clone)]
pub struct Packet {
    /// One more than fits, so that an oversized datagram shows as such.
    bytes: [u8; MAX_DATAGRAM + 1],
    length: usize,
    pub route: Route,
}

impl Socket {
    /// Gives the address that was bound, and up to `count` sockets among which the system divides the clients.
    pub fn bind_group(address: SocketAddr, count: usize) -> io::Result<(SocketAddr, Vec<Self>)> {
        let sockets = system::bind_group(address, count)?;
        Ok((sockets[0].local_addr()?, sockets.into_iter().map(Self::new).collect::<io::Result<_>>()?))
    }

    fn new(socket: UdpSocket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let _ = SockRef::from(&socket).set_recv_buffer_size(BUFFER_BYTES);
        let _ = SockRef::from(&socket).set_send_buffer_size(BUFFER_BYTES);
        // Tokio's own socket also waits for room to write, so every reply would wake its task.
        #[expect(unsafe_code)]
        // SAFETY: a `UdpSocket` owns one open descriptor for as long as it lives, and this one is never replaced.
        let registered = unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) };
        Ok(Self(registered?))
    }

    /// Waits for datagrams, and tells how many of `packets` they fill.
    pub async fn receive(&self, packets: &mut [Packet]) -> io::Result<usize> {
        loop {
            let mut ready = self.0.readable().await?;
            let received = system::receive(self.0.get_ref(), packets);
            // A short read has emptied the queue, which saves the call that would say so.
            if !received.as_ref().is_ok_and(|count| *count == packets.len()) {
                ready.clear_ready();
            }
            if !received.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                return received;
            }
        }
    }

    /// Never waits. What cannot be sent is lost, as it might be on the network, and the client asks again.
    pub fn send(&self, mut packets: &[Packet]) {
        while !packets.is_empty() {
            let done = system::send(self.0.get_ref(), packets).unwrap_or_else(|error| {
                debug!(%error, peer = %packets[0].route.peer(), "a reply was not sent");
                1
            });
            packets = &packets[done..];
        }
    }
}

impl Packet {
    pub fn datagram(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    pub fn datagram_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.length]
    }

    /// Becomes a reply along `route`, if `write` gives the length of one.
    #[inline]
    pub fn fill(&mut self, route: &Route, write: impl FnOnce(&mut Datagram) -> Option<usize>) -> bool {
        let Some(length) = self.bytes.first_chunk_mut().and_then(write) else { return false };
        (self.length, self.route) = (length, *route);
        true
    }
}

impl Default for Packet {
    fn default() -> Self {
        Self { bytes: [0; _], length: 0, route: Route::default() }
    }
}
