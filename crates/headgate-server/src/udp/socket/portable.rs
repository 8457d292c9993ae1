//! Other systems than Linux get one socket, and a call for each datagram.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

use super::Packet;

/// The way back to a client.
#[derive(Clone, Copy)]
pub struct Route(SocketAddr);

impl Route {
    pub fn peer(&self) -> SocketAddr {
        self.0
    }
}

impl Default for Route {
    fn default() -> Self {
        Self((Ipv4Addr::UNSPECIFIED, 0).into())
    }
}

pub fn bind_group(address: SocketAddr, _count: usize) -> io::Result<Vec<UdpSocket>> {
    Ok(vec![UdpSocket::bind(address)?])
}

pub fn receive(socket: &UdpSocket, packets: &mut [Packet]) -> io::Result<usize> {
    for (count, packet) in packets.iter_mut().enumerate() {
        match socket.recv_from(&mut packet.bytes) {
            Ok((length, peer)) => (packet.length, packet.route) = (length, Route(peer)),
            Err(error) if count == 0 => return Err(error),
            Err(_) => return Ok(count),
        }
    }
    Ok(packets.len())
}

/// Sends the first of `packets`.
pub fn send(socket: &UdpSocket, packets: &[Packet]) -> io::Result<usize> {
    socket.send_to(packets[0].datagram(), packets[0].route.0).map(|_| 1)
}
