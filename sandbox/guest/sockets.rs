//! The cell's loopback: our listeners, our connections, and the ports that calls listen on.

use crate::sys;
use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

pub const WATCH_EVERY: Duration = Duration::from_millis(50);
/// Loopback answers at once, unless the server's backlog is full; the whole cell waits meanwhile.
const DIAL_PATIENCE: Duration = Duration::from_millis(250);

pub fn listen(address: Ipv4Addr, port: u16) -> io::Result<TcpListener> {
    let listener = TcpListener::bind((address, port))?;
    listener.set_nonblocking(true)?;
    sys::deepen_backlog(&listener);
    Ok(listener)
}

pub fn dial(port: u16) -> io::Result<TcpStream> {
    let connect = |address: SocketAddr| TcpStream::connect_timeout(&address, DIAL_PATIENCE);
    connect((Ipv4Addr::LOCALHOST, port).into())
        .or_else(|error| connect((Ipv6Addr::LOCALHOST, port).into()).map_err(|_| error))
}

/// Where the call meant to connect.
pub fn destination(socket: &TcpStream) -> io::Result<(Ipv4Addr, u16)> {
    match socket.local_addr()? {
        SocketAddr::V4(address) => Ok((*address.ip(), address.port())),
        SocketAddr::V6(_) => Err(io::ErrorKind::Unsupported.into()),
    }
}

pub struct Watch {
    ports: Vec<u16>,
    reported: Option<Vec<u16>>,
    due: Instant,
}

impl Watch {
    pub fn new(ports: Vec<u16>) -> Watch {
        Watch { ports, reported: None, due: Instant::now() }
    }

    pub fn is_due(&self) -> bool {
        Instant::now() >= self.due
    }

    /// The watched ports that calls listen on, if that is news.
    pub fn changed(&mut self, ours: &[u16]) -> Option<Vec<u16>> {
        self.due = Instant::now() + WATCH_EVERY;
        let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| std::fs::read_to_string(path).unwrap_or_default());
        let open: BTreeSet<u16> = tables.iter().flat_map(|table| listening(table)).collect();
        let is_watched = |port: &u16| self.ports.is_empty() || self.ports.contains(port);
        let theirs = open.into_iter().filter(|port| is_watched(port) && !ours.contains(port));
        let now = Some(theirs.collect());
        if now == self.reported {
            return None;
        }
        self.reported.clone_from(&now);
        now
    }
}

fn listening(table: &str) -> impl Iterator<Item = u16> + '_ {
    const LISTEN: &str = "0A";
    table.lines().filter_map(|line| {
        let mut fields = line.split_whitespace();
        let (local, state) = (fields.nth(1)?, fields.nth(1)?);
        u16::from_str_radix(local.rsplit(':').next()?, 16).ok().filter(|_| state == LISTEN)
    })
}
