use std::net::{IpAddr, Ipv6Addr};

/// How much of an IPv6 address names one caller, unless set. A home or a phone is usually handed a /56 or a /64.
pub(crate) const DEFAULT_IPV6_PREFIX: u8 = 56;

/// The address that stands for a caller at `address`: IPv4 even if it came mapped, and IPv6 cut to its prefix.
pub(crate) fn grouped(address: IpAddr, ipv6_prefix: u8) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => {
            let host_bits = u128::MAX.checked_shr(ipv6_prefix.into()).unwrap_or(0);
            Ipv6Addr::from_bits(address.to_bits() & !host_bits).into()
        }
        address => address,
    }
}
