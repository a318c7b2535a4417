//! Decides and dials every connection that leaves a cell.
//!
//! The guest's DNS stub asks us for each name. A granted one gets a loopback address of its own, so the address that
//! a call then connects to tells us the name.

mod dial;
mod http;
pub(crate) mod registry;
mod route;
mod sniff;
mod trust;
mod vet;

pub(crate) use route::Route;

use crate::link::Duplex;
use crate::policy::endpoint::{Hosts, Name, Target};
use crate::watchers::Watchers;
use crate::wire::CHUNK;
use crate::{Error, HostEnv};
use dial::Dialler;
use http::Scheme;
use hyper::StatusCode;
use parking_lot::Mutex;
use route::Passage;
use sniff::Opening;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use trust::Trust;

const FIRST_ADDRESS: u32 = Ipv4Addr::new(127, 100, 0, 1).to_bits();
/// A wildcard lets a cell choose any number of names.
const MAX_NAMES: usize = 1 << 16;
/// A client that is silent for this long may be waiting for the server to speak.
const CLIENT_HEAD_START: Duration = Duration::from_millis(50);

/// Why a connection or a request went nowhere.
#[derive(Debug)]
pub(crate) enum Failure {
    /// A lookup, which does not say what port it is for.
    UngrantedName(Name),
    Ungranted(String),
    Refused(String),
    Broken(String),
}

/// The host's ways to the outside, which all cells share.
pub(crate) struct Outside {
    dialler: Dialler,
    trust: OnceLock<io::Result<Trust>>,
}

impl Outside {
    pub fn new(pins: BTreeMap<Name, IpAddr>, env: &HostEnv) -> Result<Outside, Error> {
        Ok(Outside { dialler: Dialler::new(pins, env)?, trust: OnceLock::new() })
    }

    fn trust(&self) -> io::Result<&Trust> {
        self.trust.get_or_init(Trust::load).as_ref().map_err(|error| io::Error::other(error.to_string()))
    }

    /// The authorities for a cell with these routes to trust, as PEM.
    pub fn bundle(&self, routes: &[Route]) -> io::Result<String> {
        let Trust { host_bundle, authority, .. } = self.trust()?;
        let is_filtered = routes.iter().any(|route| route.requests.is_some());
        Ok([if is_filtered { authority.as_str() } else { "" }, host_bundle].concat())
    }
}

/// The egress of one network namespace.
pub(crate) struct Egress {
    outside: Arc<Outside>,
    pub routes: Vec<Route>,
    names: Mutex<(Vec<Name>, HashMap<Name, u32>)>,
    pub watchers: Arc<Watchers>,
}

impl Egress {
    pub fn new(outside: Arc<Outside>, routes: Vec<Route>, watchers: Arc<Watchers>) -> Egress {
        Egress { outside, routes, names: Mutex::default(), watchers }
    }

    /// The ports on which the guest listens for us: the granted ones, and the web's, so that a refusal has a reason.
    pub fn ports(&self) -> BTreeSet<u16> {
        self.routes.iter().flat_map(|route| [route.to.port, 80, 443]).collect()
    }

    pub fn networks(&self) -> BTreeSet<String> {
        let networks = self.routes.iter().filter_map(|route| match route.to.hosts {
            Hosts::Network(network) => Some(network.to_string()),
            _ => None,
        });
        networks.collect()
    }

    /// Nothing is looked up here: the lookup itself would leak the name.
    pub fn resolve(&self, name: &str) -> Option<u32> {
        let name: Name = name.parse().ok()?;
        let target = Target::Name(name.clone());
        if !self.routes.iter().any(|route| route.to.hosts.contains(&target)) {
            self.report(Failure::UngrantedName(name));
            return None;
        }
        let (names, addresses) = &mut *self.names.lock();
        if !addresses.contains_key(&name) && names.len() < MAX_NAMES {
            addresses.insert(name.clone(), FIRST_ADDRESS + names.len() as u32);
            names.push(name.clone());
        }
        addresses.get(&name).copied()
    }

    pub async fn carry(self: Arc<Self>, address: u32, port: u16, mut client: Duplex) {
        let name =
            address.checked_sub(FIRST_ADDRESS).and_then(|index| self.names.lock().0.get(index as usize).cloned());
        let target = match (name, Ipv4Addr::from(address)) {
            (Some(name), _) => Target::Name(name),
            (None, Ipv4Addr::LOCALHOST) => Target::Localhost,
            (None, address) => Target::Address(address),
        };
        let Some(passage) = Passage::find(&self.routes, target.clone(), port) else {
            self.report(Failure::Ungranted(format!("{target}:{port}")));
            return;
        };
        self.watchers.connected(&passage.to.to_string());
        // The client stays open until the failure is noted, so that the note is there when its call ends.
        let mut seen = Vec::new();
        match self.open(&passage, &mut client, &mut seen).await {
            Ok(Way::Through(server)) => splice(replay(seen, client), server).await,
            Ok(Way::Requests) => http::serve(self, passage, Scheme::Http, replay(seen, client)).await,
            Ok(Way::TlsRequests(acceptor)) => {
                if let Ok(client) = acceptor.accept(replay(seen, client)).await {
                    http::serve(self, passage, Scheme::Https, client).await;
                }
            }
            Ok(Way::None) => {}
            Err(failure) => drop(self.report(failure)),
        }
    }

    async fn open(&self, passage: &Passage, client: &mut Duplex, seen: &mut Vec<u8>) -> Result<Way, Failure> {
        let (to, dialler) = (&passage.to, &self.outside.dialler);
        let mut server = None;
        if !passage.is_filtered() {
            // An address is one machine, whatever it is asked for.
            if !matches!(to.target, Target::Name(_)) {
                return dialler.tunnel(to).await.map(Way::Through);
            }
            if tokio::time::timeout(CLIENT_HEAD_START, sniff::read(client, seen)).await.is_err() && seen.is_empty() {
                let early = dialler.tunnel(to).await?;
                let mut greeting = [0];
                tokio::select! {
                    _ = sniff::read(client, seen) => server = Some(early),
                    spoken = early.peek(&mut greeting) => {
                        return Ok(if matches!(spoken, Ok(1)) { Way::Through(early) } else { Way::None });
                    }
                }
            }
        }
        let Ok(opening) = sniff::read(client, seen).await else { return Ok(Way::None) };
        if let (Opening::Tls { server_name }, Target::Name(name)) = (&opening, &to.target)
            && server_name.as_ref().and_then(|asked| asked.parse::<Name>().ok()).as_ref() != Some(name)
        {
            let asked =
                server_name.as_ref().map_or("no server name".into(), |asked| format!("the server name {asked:?}"));
            return Err(Failure::Refused(format!("a TLS connection to {to} gave {asked}")));
        }
        match opening {
            Opening::Http => Ok(Way::Requests),
            Opening::Tls { .. } if passage.is_filtered() => {
                let server = self.outside.trust().and_then(|trust| trust.server(&to.target.to_string()));
                Ok(Way::TlsRequests(server.map_err(|error| dial::broken(to, error))?.into()))
            }
            Opening::Other if passage.is_filtered() => Err(Failure::Refused(format!("only HTTP is granted to {to}"))),
            _ => match server {
                Some(server) => Ok(Way::Through(server)),
                None => dialler.tunnel(to).await.map(Way::Through),
            },
        }
    }

    /// Tells the running calls and the audit log, and returns what to tell an HTTP client.
    fn report(&self, failure: Failure) -> (StatusCode, String) {
        self.watchers.failed(&failure);
        match failure {
            Failure::UngrantedName(name) => (StatusCode::FORBIDDEN, format!("{name} is not granted")),
            Failure::Ungranted(to) => (StatusCode::FORBIDDEN, format!("{to} is not granted")),
            Failure::Refused(why) => (StatusCode::FORBIDDEN, format!("refused by the policy: {why}")),
            Failure::Broken(why) => (StatusCode::BAD_GATEWAY, why),
        }
    }
}

enum Way {
    Through(tokio::net::TcpStream),
    Requests,
    TlsRequests(tokio_rustls::TlsAcceptor),
    None,
}

/// The client's stream, from its start.
fn replay(seen: Vec<u8>, client: Duplex) -> impl AsyncRead + AsyncWrite + Send + Unpin + 'static {
    let sender = client.sender();
    tokio::io::join(io::Cursor::new(seen).chain(client), sender)
}

/// Copies both ways until both have ended, or one breaks.
pub(crate) async fn splice(
    mut near: impl AsyncRead + AsyncWrite + Unpin,
    mut far: impl AsyncRead + AsyncWrite + Unpin,
) {
    // Few clients send as much as they fetch, and each open connection holds both buffers.
    if tokio::io::copy_bidirectional_with_sizes(&mut near, &mut far, CHUNK / 8, CHUNK / 2).await.is_err() {
        let _ = tokio::join!(near.shutdown(), far.shutdown());
    }
}
