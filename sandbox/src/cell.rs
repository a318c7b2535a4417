//! One warm container, whose grants never change.

use crate::egress::{Egress, splice};
use crate::engine::{Container, Mount, Spec};
use crate::link::{Duplex, Incoming, Link};
use crate::process::SIGKILL;
use crate::watchers::{Watcher, Watchers};
use crate::wire::{Io, Life, Note, Pairs, Request, Wire};
use crate::{Error, Machine};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

pub(crate) const GUEST: &str = "/.harness/guest";
pub(crate) const HOME: &str = "/home/agent";
pub(crate) const TMPDIR: &str = "/var/tmp";
const START_PATIENCE: Duration = Duration::from_secs(60);

/// What a cell is started from.
pub(crate) struct Plan {
    pub user: (u32, u32),
    pub mounts: Vec<Mount>,
    /// The inode that the guest must find at each of these paths.
    pub expected: Vec<(String, Option<u64>)>,
    pub shared_tmp: Option<String>,
    /// The cell whose localhost it shares.
    pub neighbour: Option<Arc<Cell>>,
    pub egress: Arc<Egress>,
    /// The ports on which the guest accepts connections for the host.
    pub ports: Vec<u16>,
    pub env: Pairs,
    /// For the home folder.
    pub files: Pairs,
    pub links: Pairs,
}

pub(crate) struct Cell {
    container: Container,
    pub egress: Arc<Egress>,
    pub neighbour: Option<Arc<Cell>>,
    calls: Watchers,
    /// The ports on this cell's localhost that lead to another's.
    pub relays: Mutex<HashMap<u16, Weak<Cell>>>,
    is_retired: AtomicBool,
    /// The guest listens for as long as this is open.
    _listeners: Mutex<Duplex>,
}

impl Cell {
    pub async fn start(machine: &Machine, plan: Plan) -> Result<Arc<Cell>, Error> {
        let Plan { user, mounts, expected, shared_tmp, neighbour, egress, ports, env, files, links } = plan;
        let spec = Spec {
            mounts: [machine.system_files(user)?, mounts].concat(),
            scratch: vec![HOME, TMPDIR],
            shared_tmp,
            neighbour: neighbour.as_ref().map(|cell| cell.id().into()),
            lanes: machine.env.get("HARNESS_ATTACH_ONLY").is_none().then(|| machine.state.path().join("lanes")),
            ..machine.spec(&["serve"], user)
        };
        let (container, incoming) = machine.engine.start(spec).await?;
        let mounts = expected.iter().map(|(path, _)| path.clone()).collect();
        let mut listeners = container.link.open(&Request::Prepare { env, files, links, ports, mounts }.encode());
        let inodes = match tokio::time::timeout(START_PATIENCE, listeners.next_note()).await {
            Ok(Some(Note::Ready { inodes })) => inodes,
            Ok(Some(Note::Failed { message, .. })) => return Err(Error::Cell(message)),
            _ => {
                let why = container.link.fault().unwrap_or_else(|| container.complaint());
                machine.engine.remove(&container.id).await;
                return Err(Error::Cell(format!("its guest did not answer: {why}").trim_end_matches(": ").into()));
            }
        };
        // No call has run yet, so the guest can be believed.
        let differs = expected.iter().zip(inodes).find(|((_, expected), found)| *expected != Some(*found));
        if let Some(((path, _), _)) = differs.filter(|_| machine.engine.facts.is_native) {
            return Err(Error::Changed(path.clone()));
        }
        add_routes(machine, &container, &egress).await?;
        let (calls, relays, is_retired) = Default::default();
        let cell = Arc::new(Cell {
            container,
            egress,
            neighbour,
            calls,
            relays,
            is_retired,
            _listeners: Mutex::new(listeners),
        });
        tokio::spawn(serve(Arc::downgrade(&cell), incoming));
        Ok(cell)
    }

    pub fn id(&self) -> &str {
        &self.container.id
    }

    pub fn link(&self) -> &Link {
        &self.container.link
    }

    pub fn spawn(&self, watcher: &Arc<Watcher>, argv: Vec<String>, cwd: String, io: Io, life: Life) -> Duplex {
        self.calls.add(watcher);
        self.egress.watchers.add(watcher);
        // Every image describes this terminal, and any terminal of today understands it.
        let terminal = matches!(io, Io::Terminal { .. }).then(|| ("TERM".into(), "xterm-256color".into()));
        let env = terminal.into_iter().chain(watcher.permit.call.env.clone()).collect();
        self.link().open(&Request::Spawn { argv, cwd, env, io, life }.encode())
    }

    pub fn dial(&self, port: u16) -> Duplex {
        self.link().open(&Request::Dial { port }.encode())
    }

    pub fn is_busy(&self) -> bool {
        !self.calls.running().is_empty()
    }

    /// Kills its calls, and takes no more. The container lives on while it holds the localhost of others.
    pub fn retire(&self, why: &str) {
        self.is_retired.store(true, Ordering::SeqCst);
        for call in self.calls.running() {
            call.note(why.into());
            call.handle.get().inspect(|handle| handle.signal(SIGKILL));
        }
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::SeqCst)
    }

    pub fn is_usable(&self) -> bool {
        !self.is_retired()
            && !self.link().is_closed()
            && self.neighbour.as_ref().is_none_or(|cell| !cell.link().is_closed())
    }
}

/// Makes granted networks local to the cell, so that connections to them reach the guest. A cell has no capability
/// for that, so a helper joins its network for a moment.
async fn add_routes(machine: &Machine, container: &Container, egress: &Egress) -> Result<(), Error> {
    let networks = egress.networks();
    if networks.is_empty() {
        return Ok(());
    }
    let args: Vec<&str> = ["route"].into_iter().chain(networks.iter().map(String::as_str)).collect();
    let spec = Spec {
        mounts: machine.system_files((0, 0))?,
        neighbour: Some(container.id.clone()),
        may_route: true,
        ..machine.spec(&args, (0, 0))
    };
    let (helper, _) = machine.engine.start(spec).await?;
    let _ = tokio::time::timeout(START_PATIENCE, helper.link.closed()).await;
    match helper.complaint() {
        complaint if complaint.is_empty() => Ok(()),
        complaint => Err(Error::Grant(format!(
            "this engine cannot grant addresses ({complaint}): grant a name, and pin it in `hosts`"
        ))),
    }
}

/// Answers the guest's lookups and connections.
async fn serve(cell: Weak<Cell>, mut incoming: Incoming) {
    while let Some(((request, stream), cell)) = incoming.recv().await.zip(cell.upgrade()) {
        match Request::decode(&request) {
            Some(Request::Resolve { name }) => {
                cell.egress
                    .resolve(&name)
                    .inspect(|&address| stream.sender().note(&Note::Address { address }.encode()));
            }
            Some(Request::Accepted { address, port }) => {
                let relay = cell.relays.lock().get(&port).and_then(Weak::upgrade);
                match relay.filter(|_| Ipv4Addr::from(address) == Ipv4Addr::LOCALHOST) {
                    Some(other) => tokio::spawn(splice(stream, other.dial(port))),
                    None => tokio::spawn(cell.egress.clone().carry(address, port, stream)),
                };
            }
            _ => cell.link().close(),
        }
    }
}
