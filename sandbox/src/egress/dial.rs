//! Connects to a granted destination: resolve, vet, and dial that address, or else ask the company's proxy.

use super::Failure;
use super::vet::{Reach, VettedAddr, vet};
use crate::policy::endpoint::{Name, Target};
use crate::{Error, HostEnv};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hickory_resolver::TokioResolver;
use hyper::header::HeaderValue;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use std::collections::BTreeMap;
use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

const PATIENCE: Duration = Duration::from_secs(20);
/// The head start of each address over the next, so that a dead one costs little.
const STAGGER: Duration = Duration::from_millis(250);
const MAX_PROXY_ANSWER: usize = 16 << 10;

/// A destination that a grant has matched.
#[derive(Clone, Debug)]
pub struct Destination {
    pub target: Target,
    pub port: u16,
    pub(super) reach: Reach,
}

impl fmt::Display for Destination {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.target, self.port)
    }
}

/// A connection for plain HTTP.
pub enum Hop {
    Direct,
    /// To a proxy, which takes whole URLs, and these credentials.
    Proxy(Option<HeaderValue>),
}

pub struct Dialler {
    pins: BTreeMap<Name, IpAddr>,
    proxies: Matcher,
    resolver: OnceCell<TokioResolver>,
}

impl Dialler {
    pub fn new(pins: BTreeMap<Name, IpAddr>, env: &HostEnv) -> Result<Dialler, Error> {
        let get = |name| env.get_any_case(name).unwrap_or_default();
        let proxies = Matcher::builder().all(get("all_proxy")).http(get("http_proxy")).https(get("https_proxy"));
        // The value is not shown, as it may hold a password.
        let invalid = |_| {
            Error::Grant("HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not a proxy's URL: correct it, or unset it".into())
        };
        Ok(Dialler {
            pins,
            proxies: proxies.no(get("no_proxy")).build_strict().map_err(invalid)?,
            resolver: OnceCell::new(),
        })
    }

    /// A connection that carries any bytes.
    pub async fn tunnel(&self, to: &Destination) -> Result<TcpStream, Failure> {
        let Some(proxy) = self.proxy("https", to) else { return self.direct(to).await };
        let mut stream = self.reach_proxy(&proxy, to).await?;
        within_patience(to, ask_for_tunnel(&mut stream, &proxy, to)).await?;
        Ok(stream)
    }

    pub async fn for_plain_http(&self, to: &Destination) -> Result<(TcpStream, Hop), Failure> {
        match self.proxy("http", to) {
            Some(proxy) => Ok((self.reach_proxy(&proxy, to).await?, Hop::Proxy(proxy.basic_auth().cloned()))),
            None => Ok((self.direct(to).await?, Hop::Direct)),
        }
    }

    fn proxy(&self, scheme: &str, to: &Destination) -> Option<Intercept> {
        let url = format!("{scheme}://{to}").parse().ok().filter(|_| to.target != Target::Localhost)?;
        self.proxies.intercept(&url)
    }

    async fn reach_proxy(&self, proxy: &Intercept, to: &Destination) -> Result<TcpStream, Failure> {
        // Behind a proxy, outside names often do not resolve. One that does is still held to the rules.
        let is_trusted = to.reach != Reach::Public && matches!(to.target, Target::Name(_));
        if !is_trusted && let Err(refusal @ Failure::Refused(_)) = self.addresses(to).await {
            return Err(refusal);
        }
        let url = proxy.uri();
        if url.scheme_str() != Some("http") {
            return Err(Failure::Broken(format!("could not reach {to}: only an http:// proxy is supported")));
        }
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let stream = async { TcpStream::connect((host, url.port_u16().unwrap_or(80))).await.and_then(hasten) };
        within_patience(format!("the proxy, for {to}"), stream).await
    }

    async fn direct(&self, to: &Destination) -> Result<TcpStream, Failure> {
        within_patience(to, first_to_answer(self.addresses(to).await?, dial)).await
    }

    async fn addresses(&self, to: &Destination) -> Result<Vec<VettedAddr>, Failure> {
        let (answers, reach) = match &to.target {
            Target::Localhost => (vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()], Reach::Pinned),
            Target::Address(address) => (vec![(*address).into()], to.reach),
            Target::Name(name) => match self.pins.get(name) {
                Some(address) => (vec![*address], Reach::Pinned),
                None => (within_patience(to, self.resolve(name)).await?, to.reach),
            },
        };
        let interfaces = if reach == Reach::Pinned { Ok(Vec::new()) } else { if_addrs::get_if_addrs() };
        let own: Vec<IpAddr> = interfaces.map_err(|error| broken(to, error))?.iter().map(|it| it.ip()).collect();
        choose(&answers, &Destination { reach, ..to.clone() }, &own)
    }

    async fn resolve(&self, name: &Name) -> io::Result<Vec<IpAddr>> {
        let build = async || TokioResolver::builder_tokio()?.build();
        let resolver = self.resolver.get_or_try_init(build).await.map_err(io::Error::other)?;
        // With a final dot, the host's search domains cannot turn a public name into a private one.
        let query = if name.as_str().contains('.') { format!("{name}.") } else { name.to_string() };
        let answer = resolver.lookup_ip(query).await.map_err(|_| io::Error::other("the name does not resolve"))?;
        Ok(answer.iter().collect())
    }
}

fn choose(answers: &[IpAddr], to: &Destination, own: &[IpAddr]) -> Result<Vec<VettedAddr>, Failure> {
    let verdicts = answers.iter().map(|ip| vet(SocketAddr::new(*ip, to.port), to.reach, own));
    let mut vetted: Vec<VettedAddr> = verdicts.clone().flatten().collect();
    vetted.sort_by_key(|address| address.get().is_ipv6());
    match verdicts.filter_map(Result::err).next() {
        Some(kind) if vetted.is_empty() => Err(Failure::Refused(format!("{to} leads to {kind}"))),
        _ => Ok(vetted),
    }
}

async fn first_to_answer<S, F>(addresses: Vec<VettedAddr>, dial: impl Fn(VettedAddr) -> F) -> io::Result<S>
where
    F: Future<Output = io::Result<S>>,
{
    let (mut waiting, mut attempts) = (addresses.into_iter(), FuturesUnordered::new());
    let mut failure = io::Error::other("the name has no address");
    loop {
        attempts.extend(waiting.next().map(&dial));
        match tokio::time::timeout(STAGGER, attempts.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            Ok(Some(Err(error))) if error.kind() == io::ErrorKind::ConnectionRefused => failure = error,
            Ok(Some(Err(error))) if failure.kind() != io::ErrorKind::ConnectionRefused => failure = error,
            Ok(None) => return Err(failure),
            _ => {}
        }
    }
}

async fn dial(address: VettedAddr) -> io::Result<TcpStream> {
    TcpStream::connect(address.get()).await.and_then(hasten)
}

fn hasten(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_nodelay(true).map(|()| stream)
}

async fn ask_for_tunnel(stream: &mut TcpStream, proxy: &Intercept, to: &Destination) -> io::Result<()> {
    let credentials = proxy.basic_auth().and_then(|value| value.to_str().ok());
    let credentials = credentials.map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
    stream.write_all(format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{credentials}\r\n").as_bytes()).await?;
    // Byte by byte: what follows the answer is the server's greeting.
    let mut answer = Vec::new();
    while !answer.ends_with(b"\r\n\r\n") && answer.len() < MAX_PROXY_ANSWER {
        answer.push(stream.read_u8().await?);
    }
    match String::from_utf8_lossy(&answer).split_whitespace().nth(1).and_then(|status| status.parse().ok()) {
        Some(200..300_u16) => Ok(()),
        status => Err(io::Error::other(format!("the proxy answered {}", status.unwrap_or_default()))),
    }
}

async fn within_patience<T>(to: impl fmt::Display, work: impl Future<Output = io::Result<T>>) -> Result<T, Failure> {
    let result = tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(|late| Err(late.into()));
    result.map_err(|error| broken(to, error))
}

pub fn broken(to: impl fmt::Display, cause: impl fmt::Display) -> Failure {
    Failure::Broken(format!("could not reach {to}: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::RefCell;

    /// The addresses that would be dialled, if each refused.
    async fn dialled(answers: &[&str], reach: Reach) -> Vec<String> {
        let answers: Vec<IpAddr> = answers.iter().map(|ip| ip.parse().unwrap()).collect();
        let to = Destination { target: Target::Name("pkg.test".parse().unwrap()), port: 443, reach };
        let log = RefCell::new(Vec::new());
        let record = |address: VettedAddr| {
            log.borrow_mut().push(address.get().to_string());
            async { Err::<(), _>(io::ErrorKind::ConnectionRefused.into()) }
        };
        if let Ok(addresses) = choose(&answers, &to, &[]) {
            first_to_answer(addresses, record).await.unwrap_err();
        }
        log.into_inner()
    }

    #[tokio::test]
    async fn only_vetted_answers_are_dialled() {
        let mixed = ["127.0.0.1", "2001:db8::1", "10.0.0.1", "::ffff:169.254.169.254", "203.0.113.1"];
        assert_eq!(dialled(&mixed, Reach::Public).await, ["203.0.113.1:443", "[2001:db8::1]:443"]);
        assert_eq!(dialled(&mixed, Reach::Private).await, ["10.0.0.1:443", "203.0.113.1:443", "[2001:db8::1]:443"]);
        assert!(dialled(&["::ffff:127.0.0.1"], Reach::Private).await.is_empty());
        assert!(dialled(&[], Reach::Private).await.is_empty());
    }
}
