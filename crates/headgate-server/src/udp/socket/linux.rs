//! `recvmmsg` and `sendmmsg`, with a source address for each reply. No safe wrapper offers all three.

#![allow(unsafe_code)]

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::{io, mem, ptr};

use libc::{c_int, iovec, mmsghdr};
use socket2::{Domain, SockRef, Type};

use super::{BATCH, Packet};

/// The way back to a client: its address and, on a wildcard bind, the one that it asked.
#[derive(Clone, Copy)]
pub struct Route {
    /// Or a `sockaddr_in`, which is shorter and begins alike.
    peer: libc::sockaddr_in6,
    peer_length: libc::socklen_t,
    local: PacketInfo,
    local_length: usize,
}

/// The only control message that the sockets ask for. Sent back, it sets the source of a reply.
#[derive(Clone, Copy)]
#[repr(C)]
struct PacketInfo {
    header: libc::cmsghdr,
    /// An `in_pktinfo` or an `in6_pktinfo`, and its padding.
    data: [u8; 24],
}

impl Route {
    #[inline]
    pub fn peer(&self) -> SocketAddr {
        let port = u16::from_be(self.peer.sin6_port);
        match c_int::from(self.peer.sin6_family) {
            libc::AF_INET6 => (self.peer.sin6_addr.s6_addr, port).into(),
            // Where a `sockaddr_in` has its address.
            _ => (Ipv4Addr::from(self.peer.sin6_flowinfo.to_ne_bytes()), port).into(),
        }
    }
}

impl Default for Route {
    fn default() -> Self {
        // SAFETY: it is made of integers.
        unsafe { mem::zeroed() }
    }
}

impl PacketInfo {
    /// The way back need not be the way in. Only a link-local address means nothing without its interface.
    fn leave_interface_to_routing(&mut self) {
        match (self.header.cmsg_level, self.data) {
            (libc::IPPROTO_IP, _) => self.data[..4].fill(0),
            (_, [0xfe, 0x80..0xc0, ..]) => {}
            _ => self.data[16..20].fill(0),
        }
    }
}

pub fn bind_group(mut address: SocketAddr, count: usize) -> io::Result<Vec<UdpSocket>> {
    let mut sockets = Vec::new();
    for position in 0..count {
        let socket = UdpSocket::from(socket2::Socket::new(Domain::for_address(address), Type::DGRAM, None)?);
        if address.ip().to_canonical().is_unspecified() {
            ask_for_packet_info(&socket, address)?;
        }
        // The first shares its port only once it has it, so that a second server fails and does not join this one.
        let options = SockRef::from(&socket);
        options.set_reuse_port(position > 0)?;
        options.bind(&address.into())?;
        options.set_reuse_port(count > 1)?;
        address = socket.local_addr()?;
        sockets.push(socket);
    }
    Ok(sockets)
}

fn ask_for_packet_info(socket: &UdpSocket, address: SocketAddr) -> io::Result<()> {
    let (level, option) = match address {
        SocketAddr::V4(_) => (libc::IPPROTO_IP, libc::IP_PKTINFO),
        SocketAddr::V6(_) => (libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO),
    };
    let on: c_int = 1;
    // SAFETY: the pointer and the length are those of `on`.
    let status =
        unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, (&raw const on).cast(), size_of_val(&on) as _) };
    count_or_error(status).map(drop)
}

pub fn receive(socket: &UdpSocket, packets: &mut [Packet]) -> io::Result<usize> {
    let (mut headers, mut buffers) = blank_headers();
    let count = packets.len().min(BATCH);
    for ((header, buffer), Packet { bytes, route, .. }) in headers.iter_mut().zip(&mut buffers).zip(&mut *packets) {
        *buffer = iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        let message = &mut header.msg_hdr;
        (message.msg_iov, message.msg_iovlen) = (buffer, 1);
        (message.msg_name, message.msg_namelen) = ((&raw mut route.peer).cast(), size_of_val(&route.peer) as _);
        (message.msg_control, message.msg_controllen) = ((&raw mut route.local).cast(), size_of::<PacketInfo>() as _);
    }
    // SAFETY: the first `count` headers point, with the true lengths, into `buffers` and `packets`, which outlive the
    // call. Any bytes are valid there.
    let status = unsafe { libc::recvmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), count as _, 0, ptr::null_mut()) };
    let received = count_or_error(status)?;
    for (header, Packet { length, route, .. }) in headers[..received].iter().zip(packets) {
        *length = header.msg_len as usize;
        (route.peer_length, route.local_length) = (header.msg_hdr.msg_namelen, header.msg_hdr.msg_controllen as _);
        route.local.leave_interface_to_routing();
    }
    Ok(received)
}

/// Sends at least the first of `packets`, and tells how many.
pub fn send(socket: &UdpSocket, packets: &[Packet]) -> io::Result<usize> {
    let (mut headers, mut buffers) = blank_headers();
    for ((header, buffer), packet) in headers.iter_mut().zip(&mut buffers).zip(packets) {
        let (datagram, route, message) = (packet.datagram(), &packet.route, &mut header.msg_hdr);
        *buffer = iovec { iov_base: datagram.as_ptr().cast_mut().cast(), iov_len: datagram.len() };
        (message.msg_iov, message.msg_iovlen) = (buffer, 1);
        (message.msg_name, message.msg_namelen) = ((&raw const route.peer).cast_mut().cast(), route.peer_length);
        message.msg_control = (&raw const route.local).cast_mut().cast();
        message.msg_controllen = route.local_length as _;
    }
    let count = packets.len().min(BATCH);
    // SAFETY: the first `count` headers point into `buffers` and `packets`, which outlive the call and are only read.
    // The lengths of a route are those that the kernel filled.
    count_or_error(unsafe { libc::sendmmsg(socket.as_raw_fd(), headers.as_mut_ptr(), count as _, 0) })
}

fn blank_headers() -> ([mmsghdr; BATCH], [iovec; BATCH]) {
    // SAFETY: they are made of integers and raw pointers.
    unsafe { mem::zeroed() }
}

fn count_or_error(status: c_int) -> io::Result<usize> {
    usize::try_from(status).map_err(|_| io::Error::last_os_error())
}
