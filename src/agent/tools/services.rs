//! The `service` tool: calls that live on until they are stopped.

use super::{Attempt, Command, Response, Tools, refuse};
use crate::model::ToolSpec;
use parking_lot::Mutex;
use sandbox::link::Sender;
use sandbox::wire::{Io, Kind, Life};
use sandbox::{Capture, Ending, Output, Permit, Process, Sandbox};
use schemars::JsonSchema;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio_util::sync::{CancellationToken, DropGuard};

const MAX_SERVICES: usize = 16;
/// How long `start` waits for a service that neither listens nor ends.
const START_PATIENCE: Duration = Duration::from_secs(3);
/// A server prints its address just after it listens, and a relay of its `ports` follows within this.
const BANNER_PATIENCE: Duration = Duration::from_millis(80);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Order {
    action: Action,
    /// Any short name. Starting a name that is running restarts it, with the same command if none is given.
    name: Option<String>,
    /// For `start`: as in `exec`.
    command: Option<String>,
    #[serde(default, deserialize_with = "super::exec::words")]
    #[schemars(with = "Vec<String>")]
    args: Vec<String>,
    cwd: Option<String>,
    stdin: Option<String>,
    env: Option<BTreeMap<String, String>>,
    /// For `start`: the longest to wait for it to listen on a port.
    timeout_s: Option<f64>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Start,
    Stop,
    Logs,
    List,
}

pub(super) fn spec() -> ToolSpec {
    let description = "Manages programs that keep running, such as a dev server. Every other call and the browser reach them on \
        localhost. `start` returns once the program listens on a port or ends; `logs` shows the output since it was last read.";
    super::spec::<Order>("service", description)
}

/// Dropping it stops it.
pub struct Service {
    pub permit: Permit,
    log: Arc<Mutex<Log>>,
    input: Sender,
    stop: CancellationToken,
    ended: CancellationToken,
    _guard: DropGuard,
}

struct Log {
    unread: Capture,
    limit: usize,
    ending: Option<Ending>,
}

impl Service {
    pub async fn start(sandbox: &Sandbox, permit: Permit) -> Result<Service, sandbox::Error> {
        let process = sandbox.start(permit.clone(), Io::Pipes, Life::Service).await?;
        let limit = sandbox.machine().settings().limits.output_bytes.get() as usize;
        let log = Arc::new(Mutex::new(Log { unread: Capture::new(limit), limit, ending: None }));
        let (stop, ended, input) = (CancellationToken::new(), CancellationToken::new(), process.input());
        tokio::spawn(follow(process, log.clone(), stop.clone(), ended.clone().drop_guard()));
        Ok(Service { permit, log, input, _guard: stop.clone().drop_guard(), stop, ended })
    }

    pub fn exit(&self) -> Option<i32> {
        self.log.lock().ending.as_ref().map(|ending| ending.code)
    }

    pub fn require_cell(&self) -> Result<(), sandbox::Error> {
        self.log.lock().ending.as_ref().map_or(Ok(()), Ending::require_cell)
    }

    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }

    pub async fn stop(&self) {
        self.stop.cancel();
        self.ended().await;
    }

    /// The output since this was last called.
    pub fn read(&self) -> String {
        let Log { unread, limit, .. } = &mut *self.log.lock();
        crate::text::inert(&std::mem::replace(unread, Capture::new(*limit)).to_string())
    }

    pub fn state(&self) -> String {
        self.exit().map_or("running".into(), |code| format!("ended with exit {code}"))
    }
}

async fn follow(mut process: Process, log: Arc<Mutex<Log>>, stop: CancellationToken, _ended: DropGuard) {
    let mut is_stopping = false;
    loop {
        let output = tokio::select! {
            output = process.next() => output,
            () = stop.cancelled(), if !is_stopping => {
                is_stopping = true;
                process.stop();
                continue;
            }
        };
        let mut log = log.lock();
        let notes = match output {
            Output::Stdout(bytes) | Output::Stderr(bytes) => {
                log.unread.push(&bytes);
                process.take_notes()
            }
            Output::End(ending) => log.ending.insert(ending).notes.clone(),
        };
        notes.iter().for_each(|note| log.unread.push(format!("[harness: {note}]\n").as_bytes()));
        if log.ending.is_some() {
            return;
        }
    }
}

#[derive(Default)]
pub struct Services(Mutex<BTreeMap<String, Arc<Service>>>);

impl Services {
    pub fn add(&self, name: &str, service: Service) -> Arc<Service> {
        let service = Arc::new(service);
        self.0.lock().insert(name.into(), service.clone());
        service
    }

    pub fn get(&self, name: &str) -> Option<Arc<Service>> {
        self.0.lock().get(name).cloned()
    }

    pub async fn stop_all(&self) {
        let services = std::mem::take(&mut *self.0.lock());
        futures_util::future::join_all(services.values().map(|service| service.stop())).await;
    }

    fn list(&self) -> String {
        let services = self.0.lock();
        let lines = services.iter().map(|(name, it)| format!("{name}: {} ({})", it.permit.call(), it.state()));
        if services.is_empty() { "[no services]".into() } else { lines.collect::<Vec<_>>().join("\n") }
    }
}

impl Tools {
    pub(super) async fn service(&self, order: Order) -> Attempt {
        let name = match (order.action, &order.name) {
            (Action::List, _) => return Ok(Response::ok(self.services.list())),
            (_, Some(name)) => name.clone(),
            (_, None) => return refuse("this action needs a `name`"),
        };
        let service = match (order.action, self.services.get(&name)) {
            (Action::Start, old) => return self.start_service(&name, order, old).await,
            (_, Some(service)) => service,
            (_, None) => return refuse(format!("there is no service `{name}`; there are:\n{}", self.services.list())),
        };
        if let Action::Stop = order.action {
            service.stop().await;
            return Ok(Response::ok(format!("{}[{name}: stopped]", service.read())));
        }
        Ok(Response::ok(format!("{}[{name}: {}]", service.read(), service.state())))
    }

    async fn start_service(&self, name: &str, order: Order, old: Option<Arc<Service>>) -> Attempt {
        let Order { command, args, cwd, stdin, env, timeout_s, .. } = order;
        let permit = match (command, &old) {
            (Some(command), _) => {
                self.permit_for("service", &Command { command, args, cwd, env, ..Command::default() }).await?
            }
            (None, Some(old)) => self.authorize(old.permit.call().clone()).await?,
            (None, None) => return refuse("`start` needs a `command`"),
        };
        if let Some(old) = old {
            old.stop().await;
        }
        self.services.0.lock().retain(|_, service| service.exit().is_none());
        if self.services.0.lock().len() >= MAX_SERVICES {
            return refuse(format!("{MAX_SERVICES} services are running; stop one first"));
        }
        let grants = permit.powers();
        let mut listening = self.sandbox.localhost_of(&permit).await?.listening();
        let before = listening.next().await.unwrap_or_default();
        let service = self.services.add(name, Service::start(&self.sandbox, permit).await?);
        let ready = async {
            // Without `stdin` its input stays open: Vite, for one, exits when that ends.
            if let Some(text) = stdin {
                let _ = service.input.send(Kind::Data, text.as_bytes()).await;
                service.input.end();
            }
            loop {
                let ports: Vec<String> =
                    listening.next().await?.iter().filter(|port| !before.contains(port)).map(u16::to_string).collect();
                if !ports.is_empty() {
                    tokio::time::sleep(BANNER_PATIENCE).await;
                    return Some(format!(", listening on port {}", ports.join(", ")));
                }
            }
        };
        let patience = timeout_s
            .and_then(|seconds| Duration::try_from_secs_f64(seconds.min(600.0)).ok())
            .unwrap_or(START_PATIENCE);
        let ports = tokio::select! {
            ports = tokio::time::timeout(patience, ready) => ports.ok().flatten(),
            () = service.ended() => None,
        };
        let text = format!("{}[{name}: {}{}]", service.read(), service.state(), ports.unwrap_or_default());
        Ok(if service.exit().is_some_and(|code| code != 0) { Response::failed(text) } else { Response::ok(text) }
            .granted(grants))
    }
}
