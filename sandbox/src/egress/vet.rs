//! Which addresses a granted name may lead to. Only an address that passed here can be dialled.

use ipnet::IpNet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::LazyLock;

/// Loopback, link-local, multicast, the clouds' metadata services, and addresses that mean "this host".
static NEVER: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    networks(
        "0.0.0.0/8 127.0.0.0/8 169.254.0.0/16 224.0.0.0/3 100.100.100.200/32 168.63.129.16/32 192.0.0.0/24 \
         ::/96 fe80::/10 ff00::/8 fd00:ec2::/32 fd20:ce::/32",
    )
});
static PRIVATE: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    networks(
        "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 198.18.0.0/15 fc00::/7 fec0::/10 64:ff9b:1::/48 2001::/32",
    )
});

fn networks(list: &str) -> Vec<IpNet> {
    list.split_whitespace().filter_map(|network| network.parse().ok()).collect()
}

/// How far the grant lets an address be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// A wildcard: whoever owns a name under it chooses the address.
    Public,
    /// An exact name or a network, which may be a company's mirror.
    Private,
    /// The policy gives the address itself.
    Pinned,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct VettedAddr(SocketAddr);

impl VettedAddr {
    pub fn get(self) -> SocketAddr {
        self.0
    }
}

/// `own` holds this host's addresses. The error says what kind of address it was.
pub fn vet(address: SocketAddr, reach: Reach, own: &[IpAddr]) -> Result<VettedAddr, &'static str> {
    let ip = carried(address.ip());
    let is_in = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&ip));
    match reach {
        Reach::Pinned => Ok(VettedAddr(address)),
        _ if is_in(&NEVER) => Err("a loopback, link-local, multicast or metadata address"),
        _ if own.contains(&ip) => Err("an address of this host"),
        Reach::Public if is_in(&PRIVATE) => Err("a private address, which only a grant of the exact name may reach"),
        _ => Ok(VettedAddr(address)),
    }
}

/// The IPv4 address that a mapped, NAT64 or 6to4 address stands for.
fn carried(ip: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = ip else { return ip };
    match v6.segments() {
        [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into()
        }
        _ => ip,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn passes(ip: IpAddr, reach: Reach) -> bool {
        vet(SocketAddr::new(ip, 443), reach, &["203.0.113.9".parse().unwrap()]).is_ok()
    }

    #[test]
    fn each_kind_of_address_needs_its_reach() {
        let never = "127.0.0.1 127.9.9.9 0.0.0.0 169.254.169.254 100.100.100.200 168.63.129.16 192.0.0.192 224.0.0.1 \
                     255.255.255.255 203.0.113.9 ::1 :: fe80::1 ff02::1 fd00:ec2::254 ::ffff:127.0.0.1 64:ff9b::a9fe:a9fe \
                     2002:7f00:1:: ::ffff:203.0.113.9";
        let private = "10.0.0.1 172.31.0.1 192.168.1.1 100.64.0.1 fd12::1 ::ffff:10.0.0.1";
        let public = "203.0.113.10 172.32.0.1 2001:db8::1";
        for (list, least) in [(never, Reach::Pinned), (private, Reach::Private), (public, Reach::Public)] {
            for ip in list.split_whitespace() {
                for reach in [Reach::Public, Reach::Private, Reach::Pinned] {
                    assert_eq!(passes(ip.parse().unwrap(), reach), reach >= least, "{ip} with {reach:?}");
                }
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_mapped_address_fares_as_the_plain_one(bits: u32) {
            let ip = Ipv4Addr::from(bits);
            prop_assert_eq!(passes(ip.into(), Reach::Public), passes(ip.to_ipv6_mapped().into(), Reach::Public));
        }
    }
}
