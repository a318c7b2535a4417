//! The cell's DNS stub. It passes each name to the host, which answers with a loopback address or refuses.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};

const HEADER: usize = 12;
const TYPE_A: [u8; 2] = [0, 1];

pub struct Query {
    pub name: String,
    /// The header and the question, which an answer repeats.
    question: Vec<u8>,
    from: SocketAddr,
}

pub fn bind() -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 53))?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

impl Query {
    pub fn receive(socket: &UdpSocket) -> Option<Query> {
        let mut packet = [0; 1500];
        let (length, from) = socket.recv_from(&mut packet).ok()?;
        Query::parse(&packet[..length], from)
    }

    fn parse(packet: &[u8], from: SocketAddr) -> Option<Query> {
        let (mut at, mut labels) = (HEADER, Vec::new());
        while let length @ 1.. = usize::from(*packet.get(at)?) {
            labels.push(String::from_utf8_lossy(packet.get(at + 1..=at + length)?));
            at += length + 1;
        }
        Some(Query { name: labels.join("."), question: packet.get(..at + 5)?.to_vec(), from })
    }

    pub fn answer(&self, socket: &UdpSocket, address: Option<Ipv4Addr>) {
        // A lost answer makes the resolver ask again.
        let _ = socket.send_to(&self.reply(address), self.from);
    }

    /// A refused name does not exist. A granted one has an IPv4 address, and no other record.
    fn reply(&self, address: Option<Ipv4Addr>) -> Vec<u8> {
        const NO_SUCH_NAME: u8 = 3;
        let mut reply = self.question.clone();
        let record = address.filter(|_| reply[reply.len() - 4..][..2] == TYPE_A);
        let code = if address.is_some() { 0 } else { NO_SUCH_NAME };
        reply[2..HEADER].copy_from_slice(&[0x85, 0x80 | code, 0, 1, 0, u8::from(record.is_some()), 0, 0, 0, 0]);
        if let Some(address) = record {
            // The question's name, type A, class IN, a minute to live, four bytes.
            reply.extend([0xc0, HEADER as u8, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4]);
            reply.extend(address.octets());
        }
        reply
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PACKET: &[u8] = b"\x12\x34\x01\x00\x00\x01\0\0\0\0\0\0\x03pkg\x04test\0\0\x01\0\x01";

    fn parse(packet: &[u8]) -> Option<Query> {
        Query::parse(packet, (Ipv4Addr::LOCALHOST, 1).into())
    }

    #[test]
    fn a_granted_name_gets_its_address_and_a_refused_one_does_not_exist() {
        let query = parse(PACKET).unwrap();
        assert_eq!(query.name, "pkg.test");
        assert!(query.reply(Some(Ipv4Addr::new(127, 1, 0, 1))).ends_with(&[0, 4, 127, 1, 0, 1]));
        assert_eq!(query.reply(None)[..8], [0x12, 0x34, 0x85, 0x83, 0, 1, 0, 0]);
    }

    #[test]
    fn a_packet_with_any_byte_changed_is_dropped_or_answered_under_its_id() {
        for (at, byte) in (0..PACKET.len()).flat_map(|at| (0..=u8::MAX).map(move |byte| (at, byte))) {
            let mut packet = PACKET.to_vec();
            packet[at] = byte;
            assert!(parse(&packet).is_none_or(|query| query.reply(Some(Ipv4Addr::LOCALHOST))[..2] == packet[..2]));
        }
    }

    #[test]
    fn a_cut_packet_is_dropped() {
        assert!((0..PACKET.len()).all(|length| parse(&PACKET[..length]).is_none()));
    }
}
