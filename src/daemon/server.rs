//! The background process.

use super::{Exec, Order, Report, Setup, Startup, encode, receive};
use crate::agent::approval::{Answer, Approvals, Approver, Inquiry};
use anyhow::Context;
use futures_util::future::BoxFuture;
use sandbox::engine::ImageSource;
use sandbox::link::{Duplex, Incoming, Link, Sender, Side};
use sandbox::policy::Grants;
use sandbox::state::{State, at_socket};
use sandbox::wire::{Io, Kind, Life};
use sandbox::{Caller, HostEnv, Machine, Output, Policy, Process, Sandbox};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::net::{TcpListener, UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

const USUAL_IDLE_S: f64 = 600.0;
const LOOK_EVERY: Duration = Duration::from_secs(1);

struct Server {
    sandbox: Sandbox,
    policy: Policy,
    socket: PathBuf,
    /// Tells our socket from a successor's.
    inode: u64,
    stop: CancellationToken,
}

pub async fn serve(socket: &Path) -> anyhow::Result<()> {
    rustix::process::setsid()?;
    let tell = |message: Startup| drop(std::io::stdout().write_all(&[encode(&message), b"\n".into()].concat()));
    let (setup, env): (Setup, _) = (serde_json::from_reader(std::io::stdin().lock())?, HostEnv::current());
    let idle = Duration::try_from_secs_f64(
        env.get("HARNESS_WARM_SECONDS").and_then(|it| it.parse().ok()).unwrap_or(USUAL_IDLE_S),
    )?;
    let opened = open(&setup, env, socket, &|line| tell(Startup::Progress(line.into()))).await;
    let (server, listener) = opened.inspect_err(|error| tell(Startup::Failed(format!("{error:#}"))))?;
    tell(Startup::Ready);

    let (mut clients, mut used) = (JoinSet::new(), Instant::now());
    loop {
        tokio::select! {
            Ok((client, _)) = listener.accept() => drop(clients.spawn(server.clone().attend(client))),
            Some(_) = clients.join_next() => used = Instant::now(),
            () = server.stop.cancelled() => break,
            () = tokio::time::sleep(LOOK_EVERY), if clients.is_empty() => {
                if used.elapsed() >= idle || !server.is_listed() || !setup.project.exists() {
                    break;
                }
            }
        }
    }
    server.unlist();
    drop(listener);
    server.sandbox.close().await;
    Ok(())
}

async fn open(
    setup: &Setup,
    env: HostEnv,
    socket: &Path,
    progress: &(dyn Fn(&str) + Send + Sync),
) -> anyhow::Result<(Arc<Server>, UnixListener)> {
    let (policy, state) = (setup.policy.parse()?, State::locate(&env)?);
    let mut recipe = setup.policy.recipe(&policy);
    let chosen = setup.image.clone().map(ImageSource::Named).or(setup.dockerfile.clone().map(ImageSource::Dockerfile));
    recipe.image = chosen.unwrap_or(recipe.image);
    let placement = setup.policy.in_place(&setup.project);
    let sandbox = Sandbox::open(Machine::start(recipe, env, state, progress).await?, placement).await?;
    let _ = std::fs::remove_file(socket);
    let listener = at_socket(socket, |path| UnixListener::bind(path)).with_context(|| socket.display().to_string())?;
    Ok((
        Arc::new(Server {
            sandbox,
            policy,
            socket: socket.into(),
            inode: socket.metadata()?.ino(),
            stop: CancellationToken::new(),
        }),
        listener,
    ))
}

impl Server {
    fn is_listed(&self) -> bool {
        self.socket.metadata().is_ok_and(|socket| socket.ino() == self.inode)
    }

    fn unlist(&self) {
        if self.is_listed() {
            let _ = std::fs::remove_file(&self.socket);
        }
    }

    async fn attend(self: Arc<Self>, client: UnixStream) -> Option<()> {
        client.peer_cred().ok().filter(|peer| peer.uid() == rustix::process::geteuid().as_raw())?;
        let (link, mut incoming) = Link::over(Side::Guest, client);
        let (order, control) = incoming.recv().await?;
        let reports = control.sender();
        let control = Arc::new(Client(tokio::sync::Mutex::new(control)));
        match serde_json::from_slice(&order).ok()? {
            Order::Exec(exec) => {
                let Some(report) = link.while_open(self.exec(*exec, &control, &reports, &mut incoming)).await else {
                    self.sandbox.settle_abandoned().await;
                    return None;
                };
                reports.note(&encode(
                    &report.unwrap_or_else(|error| Report::Failed { code: 125, message: format!("{error:#}") }),
                ));
            }
            _ => self.stop.cancel(),
        }
        link.closed().await;
        Some(())
    }

    async fn exec(
        &self,
        exec: Exec,
        client: &Arc<Client>,
        reports: &Sender,
        incoming: &mut Incoming,
    ) -> anyhow::Result<Report> {
        let (_, bytes) = incoming.recv().await.context("the client went away")?;
        if !self.sandbox.machine().has_current_image().await {
            self.unlist();
            return Ok(Report::Stale);
        }
        let extra = Grants::parse(&exec.write, &exec.net).map_err(anyhow::Error::msg)?;
        let widened = (extra != Grants::default()).then(|| self.policy.clone().granting(extra));
        let (policy, approvals) = (widened.as_ref().unwrap_or(&self.policy), Approvals::by(Some(client.clone())));
        crate::policies::host_warning(policy)
            .into_iter()
            .for_each(|warning| reports.note(&encode(&Report::Notice(warning))));
        let permit = match approvals.authorize(&self.sandbox, policy, exec.call, Caller::User).await {
            Ok(permit) => permit,
            Err(denial) => return Ok(Report::Failed { code: 126, message: denial.to_string() }),
        };
        let mut listeners = Vec::new();
        for (outer, inner) in exec.publish {
            let listener = TcpListener::bind(("127.0.0.1", outer)).await;
            listeners.push((listener.with_context(|| format!("cannot publish on port {outer}"))?, inner));
        }
        let io = exec.terminal.map_or(Io::Pipes, |(rows, columns)| Io::Terminal { rows, columns });
        let mut process = self.sandbox.start(permit, io, Life::Call).await?;
        exec.timeout_s.into_iter().flat_map(Duration::try_from_secs_f64).for_each(|timeout| process.limit(timeout));
        reports.note(&encode(&Report::Started));
        let mut published = JoinSet::new();
        for ((listener, port), localhost) in listeners.into_iter().zip(process.localhost().into_iter().cycle()) {
            published.spawn(async move { localhost.publish(listener, port).await });
        }
        let mut ending = carry(process, bytes, &mut *client.0.lock().await, reports).await;
        let has_no_rules = self.policy.rules().next().is_none();
        ending.notes.extend(
            (ending.is_refused && has_no_rules).then(|| "grant it with --allow-write, --allow-net or --policy".into()),
        );
        Ok(Report::Ended(ending))
    }
}

/// Joins a call to the client's streams, until it ends.
async fn carry(mut process: Process, mut bytes: Duplex, control: &mut Duplex, reports: &Sender) -> sandbox::Ending {
    let (output, mut input, handle) = (bytes.sender(), process.input(), process.handle());
    let feed = async {
        let _ =
            tokio::io::copy_buf(&mut tokio::io::BufReader::with_capacity(sandbox::wire::CHUNK, &mut bytes), &mut input)
                .await;
        input.end();
    };
    let obey = async {
        while let Some(order) = receive(control).await {
            match order {
                Order::Signal(number) => handle.signal(number),
                Order::Resize(rows, columns) => handle.resize(rows, columns),
                _ => {}
            }
        }
    };
    let drain = async {
        loop {
            // If the client has gone, this future is about to be dropped.
            let _ = match process.next().await {
                Output::Stdout(data) => output.send(Kind::Data, &data).await,
                Output::Stderr(data) => output.send(Kind::ErrData, &data).await,
                Output::End(ending) => return ending,
            };
            process.take_notes().into_iter().for_each(|note| reports.note(&encode(&Report::Notice(note))));
        }
    };
    let others = async {
        tokio::join!(feed, obey);
        std::future::pending().await
    };
    tokio::select! { ending = drain => ending, never = others => never }
}

/// The client's stream of messages.
struct Client(tokio::sync::Mutex<Duplex>);

impl Approver for Arc<Client> {
    fn ask<'a>(&'a self, inquiry: &'a Inquiry) -> BoxFuture<'a, Answer> {
        Box::pin(async move {
            let mut control = self.0.lock().await;
            control.sender().note(&encode(&Report::Ask(inquiry.clone())));
            if let Some(Order::Answer(answer)) = receive(&mut control).await { answer } else { Answer::Absent }
        })
    }
}
