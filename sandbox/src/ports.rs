//! Ways into a cell's localhost: from another cell, and from the host.

use crate::cell::Cell;
use crate::egress::splice;
use crate::link::Duplex;
use crate::wire::{Note, Request, Wire};
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::net::TcpListener;

/// After a connection could not be taken, as when descriptors have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Localhost(pub(crate) Arc<Cell>);

/// Reports on the ports that calls listen on.
pub struct Listening(Duplex);

impl Localhost {
    /// The stream ends at once if nothing listens.
    pub fn dial(&self, port: u16) -> Duplex {
        self.0.dial(port)
    }

    pub fn listening(&self) -> Listening {
        watch(&self.0, Vec::new())
    }

    /// Passes the listener's connections to this port, until the future is dropped.
    pub async fn publish(&self, listener: TcpListener, port: u16) {
        let mut connections = tokio::task::JoinSet::new();
        loop {
            let Ok((client, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let _ = client.set_nodelay(true);
            connections.spawn(splice(client, self.dial(port)));
            while connections.try_join_next().is_some() {}
        }
    }
}

impl Listening {
    /// The ports at first, and then after each change. `None` when the cell is gone.
    pub async fn next(&mut self) -> Option<Vec<u16>> {
        match self.0.next_note().await? {
            Note::Listening { ports } => Some(ports),
            _ => None,
        }
    }
}

fn watch(cell: &Cell, ports: Vec<u16>) -> Listening {
    Listening(cell.link().open(&Request::Watch { ports }.encode()))
}

/// While a call in `server` listens on one of `ports`, that port in `client` leads to it. A relay that was always there
/// would make a `listen` on the client's side fail.
pub(crate) async fn relay(server: &Arc<Cell>, client: &Arc<Cell>, ports: Vec<u16>) {
    let mut listening = watch(server, ports.clone());
    let (gone, mut open) = (client.link().closed(), HashMap::new());
    let (server, client) = (Arc::downgrade(server), Arc::downgrade(client));
    let mut apply = move |now: Vec<u16>, client: &Weak<Cell>| {
        let Some(client) = client.upgrade() else { return };
        open.retain(|port, _| now.contains(port));
        // The report comes from a guest, which may name any port.
        for port in now.into_iter().filter(|port| ports.contains(port)) {
            client.relays.lock().insert(port, server.clone());
            open.entry(port).or_insert_with(|| client.link().open(&Request::Listen { port }.encode()));
        }
    };
    apply(listening.next().await.unwrap_or_default(), &client);
    let follow = async move {
        while let Some(now) = listening.next().await {
            apply(now, &client);
        }
    };
    tokio::spawn(async {
        tokio::select! { () = follow => {}, () = gone => {} }
    });
}
