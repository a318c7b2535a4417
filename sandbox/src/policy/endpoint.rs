//! Where a `net` grant leads: names in their one canonical form, addresses, and ports.

use super::shapes::checked_text;
use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::Deserialize;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

checked_text! {
    /// A host name: lower case, ASCII, with no trailing dot.
    Name
}

impl FromStr for Name {
    type Err = String;
    fn from_str(text: &str) -> Result<Name, String> {
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
        };
        if !text.is_ascii() {
            return Err(format!("`{}` is not ASCII; write its xn-- form", text.escape_debug()));
        }
        // Resolvers read `2130706433` and `0x7f.1` as addresses.
        let is_name = matches!(url::Host::parse(&name), Ok(url::Host::Domain(_)));
        if name.len() > 253 || !name.split('.').all(is_label) || !is_name {
            return Err(format!("`{}` is not a host name", text.escape_debug()));
        }
        Ok(Name(name))
    }
}

/// What a connection is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Name(Name),
    Address(Ipv4Addr),
    /// The host's own loopback.
    Localhost,
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Target::Name(name) => name.fmt(out),
            Target::Address(address) => address.fmt(out),
            Target::Localhost => out.write_str("localhost"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Hosts {
    Exact(Name),
    /// `*.name`: any depth below it, but not the name itself.
    Below(Name),
    AnyPublic,
    Network(Ipv4Net),
    Localhost,
}

impl Hosts {
    pub fn contains(&self, target: &Target) -> bool {
        match (self, target) {
            (Hosts::Exact(granted), Target::Name(name)) => granted == name,
            (Hosts::Below(granted), Target::Name(name)) => {
                name.as_str().strip_suffix(granted.as_str()).is_some_and(|rest| rest.ends_with('.'))
            }
            (Hosts::Network(network), Target::Address(address)) => network.contains(address),
            (Hosts::AnyPublic, Target::Name(_)) | (Hosts::Localhost, Target::Localhost) => true,
            _ => false,
        }
    }
}

/// `host`, `*.host`, `*`, an IPv4 address or a CIDR, with an optional `:port` (443 by default); or `localhost:port`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Endpoint {
    pub(crate) hosts: Hosts,
    pub(crate) port: u16,
}

impl FromStr for Endpoint {
    type Err = String;
    fn from_str(text: &str) -> Result<Endpoint, String> {
        if let Some(url) = url::Url::parse(text).ok().filter(|_| text.contains("://")) {
            let (host, port) = (url.host_str().unwrap_or("host"), url.port_or_known_default().unwrap_or(443));
            let short = if port == 443 { format!("`{host}` or ") } else { String::new() };
            return Err(format!("`{}` is a URL; write {short}`{host}:{port}`", text.escape_debug()));
        }
        if text.starts_with('[') || text.split('/').next().is_some_and(|ip| matches!(ip.parse(), Ok(IpAddr::V6(_)))) {
            return Err("cells have no IPv6; grant a name, and pin it to this address in `hosts`".into());
        }
        let (host, port) = text.rsplit_once(':').map_or((text, None), |(host, port)| (host, Some(port)));
        let port = port
            .map(|port| port.parse::<u16>().ok().filter(|port| *port != 0))
            .map(|port| port.ok_or_else(|| format!("`{}` needs a port from 1 to 65535", text.escape_debug())))
            .transpose()?;
        let hosts = if host == "*" {
            Hosts::AnyPublic
        } else if let Some(parent) = host.strip_prefix("*.") {
            Hosts::Below(parent.parse()?)
        } else if let Ok(network) = host.parse().or_else(|_| host.parse::<Ipv4Addr>().map(Ipv4Net::from)) {
            match network {
                _ if network == Ipv4Addr::LOCALHOST.into() => Hosts::Localhost,
                _ if network.addr().is_loopback() => {
                    return Err(format!("`{text}` is loopback; write `localhost:PORT`"));
                }
                _ => Hosts::Network(network.trunc()),
            }
        } else {
            host.parse()
                .map(|name: Name| if name.as_str() == "localhost" { Hosts::Localhost } else { Hosts::Exact(name) })?
        };
        if hosts == Hosts::Localhost && port.is_none() {
            return Err(format!("`{text}` needs a port, as in `localhost:5432`"));
        }
        Ok(Endpoint { hosts, port: port.unwrap_or(443) })
    }
}

impl TryFrom<String> for Endpoint {
    type Error = String;
    fn try_from(text: String) -> Result<Endpoint, String> {
        text.parse()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.hosts {
            Hosts::Exact(name) => write!(out, "{name}"),
            Hosts::Below(name) => write!(out, "*.{name}"),
            Hosts::AnyPublic => write!(out, "*"),
            Hosts::Network(network) if network.prefix_len() == 32 => write!(out, "{}", network.addr()),
            Hosts::Network(network) => write!(out, "{network}"),
            Hosts::Localhost => write!(out, "localhost"),
        }?;
        write!(out, ":{}", self.port)
    }
}
