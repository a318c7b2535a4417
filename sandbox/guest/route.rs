//! Makes granted addresses local to a cell, so that connections to them arrive at the guest. This runs in a helper
//! container, which alone has the capability.

use crate::sys;
use std::io::{self, Read, Write};
use std::net::Ipv4Addr;

/// Does what `ip route replace local NETWORK dev lo src 127.0.0.1` does.
pub fn make_local(network: &str) -> io::Result<()> {
    const RTM_NEWROUTE: u16 = 24;
    const REQUEST_ACK_REPLACE_CREATE: u16 = 0x505;
    const LOOPBACK_INDEX: u32 = 1;
    let parsed = network.split_once('/').and_then(|(ip, bits)| Some((ip.parse().ok()?, bits.parse().ok()?)));
    let (address, bits): (Ipv4Addr, u8) = parsed.ok_or(io::ErrorKind::InvalidInput)?;

    // IPv4, the prefix; the local table, a boot-time route, host scope, the local type.
    let mut body = vec![2, bits, 0, 0, 255, 3, 254, 2, 0, 0, 0, 0];
    // The destination, the device and the preferred source.
    for (kind, value) in [(1u16, address.octets()), (4, LOOPBACK_INDEX.to_ne_bytes()), (7, [127, 0, 0, 1])] {
        body.extend([&8u16.to_ne_bytes()[..], &kind.to_ne_bytes(), &value].concat());
    }
    let length = (16 + body.len() as u32).to_ne_bytes();
    let flags = REQUEST_ACK_REPLACE_CREATE.to_ne_bytes();
    let mut socket = sys::route_socket()?;
    socket.write_all(&[&length[..], &RTM_NEWROUTE.to_ne_bytes(), &flags, &[0; 8], &body].concat())?;

    let mut reply = [0; 20];
    socket.read_exact(&mut reply)?;
    match i32::from_ne_bytes([reply[16], reply[17], reply[18], reply[19]]) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}
