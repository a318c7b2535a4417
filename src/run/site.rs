//! What the agent's clones and the fresh checkouts have in common: a sandbox, `setup`, and the app.

use super::INIT;
use super::store::Store;
use crate::agent::approval::Approvals;
use crate::agent::tools::{Service, Tools, describe};
use sandbox::policy::{Grants, SetupCall};
use sandbox::state::{digest, make_private};
use sandbox::{Call, Cause, Machine, Permit, Placement, Policy, Sandbox};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

/// The service that `init.sh` runs as.
pub const APP: &str = "app";
const FIRST_PORT_PATIENCE: Duration = Duration::from_secs(45);
const OTHER_PORTS_PATIENCE: Duration = Duration::from_secs(8);
/// For an app that has been seen to listen on nothing.
const SILENT_PATIENCE: Duration = Duration::from_millis(500);
/// Ports from here up are the kernel's choice, and differ each time.
const EPHEMERAL: u16 = 32768;
const SETUP_DEPTH: usize = 3;

/// What all of a project's sandboxes are made from.
pub struct Site {
    pub machine: Arc<Machine>,
    pub policy: Arc<Policy>,
    pub approvals: Arc<Approvals>,
    pub project: PathBuf,
    pub store: Store,
    /// The user's files that the policy reveals, by their paths in the project.
    pub revealed: Vec<String>,
    /// The ports that the app was last seen on, once it has been seen.
    ports: RefCell<Option<BTreeSet<u16>>>,
}

/// The `setup` calls for one tree.
pub struct Setup {
    calls: Vec<Call>,
    /// The same for trees that give the same result. `None` if that cannot be told.
    pub key: Option<String>,
    pub kept: Vec<PathBuf>,
    /// The inputs that the tree lacks, and that the calls may write.
    pub missing_inputs: Vec<PathBuf>,
}

impl Site {
    pub fn new(
        machine: Arc<Machine>,
        policy: Arc<Policy>,
        approvals: Arc<Approvals>,
        project: PathBuf,
        store: Store,
    ) -> Site {
        let reveal = &policy.settings().reveal;
        let mut walk = ignore::WalkBuilder::new(&project);
        walk.standard_filters(false).filter_entry(|entry| {
            entry.file_name() != ".git" && !sandbox::project::is_dependency(entry.file_name().as_ref())
        });
        let files = (!reveal.is_empty()).then(|| walk.build()).into_iter().flatten().flatten();
        let files = files.filter(|entry| entry.file_type().is_some_and(|kind| kind.is_file()));
        let inner = files.filter_map(|entry| Some(entry.path().strip_prefix(&project).ok()?.to_str()?.to_owned()));
        let revealed = inner.filter(|path| reveal.covers(Path::new(path), false)).collect();
        Site { machine, policy, approvals, project, store, revealed, ports: RefCell::default() }
    }

    /// A sandbox on `folder`, whose usual cells start at once.
    pub async fn open(&self, folder: &Path) -> anyhow::Result<Tools> {
        make_private(folder)?;
        let placement = Placement::Clone { folder: folder.into(), project: self.project.clone() };
        let sandbox = Sandbox::open(self.machine.clone(), placement).await?;
        let early = sandbox.clone();
        // A failure here shows again at the first call.
        tokio::spawn(
            async move { early.warm(&Grants::write_project()).await.and(early.warm(&Grants::default()).await) },
        );
        Ok(Tools::new(sandbox, self.policy.clone(), self.approvals.clone()))
    }

    pub async fn reveal(&self, tools: &Tools) -> anyhow::Result<()> {
        for path in &self.revealed {
            let content = crate::text::read_bytes(&self.project.join(path), sandbox::MAX_FILE_BYTES)?;
            put(tools, path, &content).await?;
        }
        Ok(())
    }

    /// `files` holds each file's id and path.
    pub fn setup(&self, files: &[(String, String)]) -> Setup {
        let (mut calls, mut kept, mut facts) = (Vec::new(), Vec::new(), Some(self.machine.image.clone()));
        let mut missing_inputs = Vec::new();
        let has_name = |path: &str, name: &str| Path::new(path).file_name().is_some_and(|it| it == name);
        for step @ SetupCall { beside, inputs, keep, .. } in &self.policy.settings().setup {
            let marked = |name| {
                files
                    .iter()
                    .map(|(_, path)| Path::new(path))
                    .filter(move |path| path.ends_with(name) && path.iter().count() <= SETUP_DEPTH)
            };
            let mut folders: Vec<&Path> =
                beside.as_ref().map_or(vec![Path::new("")], |name| marked(name).filter_map(Path::parent).collect());
            folders.retain(|folder| !sandbox::project::is_dependency(folder));
            folders.sort();
            for folder in folders {
                calls.push(Call { cwd: Some(folder.to_string_lossy().into()), ..step.call() });
                let paths = inputs.iter().map(|name| folder.join(name));
                missing_inputs.extend(paths.filter(|input| files.iter().all(|(_, path)| input != Path::new(path))));
                kept.extend(keep.iter().map(|name| folder.join(name)));
                facts = facts.filter(|_| !inputs.is_empty());
            }
            let deciding = files.iter().filter(|(_, path)| inputs.iter().any(|name| has_name(path, name)));
            facts = facts.map(|facts| deciding.fold(facts, |facts, (id, path)| facts + id + path));
        }
        kept.sort();
        kept.dedup();
        Setup {
            key: facts.map(|facts| digest(format!("{facts}{calls:?}{kept:?}").as_bytes())),
            calls,
            kept,
            missing_inputs,
        }
    }

    /// The inner error is the output of the call that failed.
    pub async fn run_setup(&self, tools: &Tools, setup: &Setup) -> anyhow::Result<Result<(), String>> {
        for call in &setup.calls {
            let permit = match tools.authorize(call.clone()).await {
                Ok(permit) => permit,
                Err(denial) => return Ok(Err(denial.to_string())),
            };
            let shown = permit.call().to_string();
            let outcome = tools.sandbox.run(permit, &[], None).await?;
            anyhow::ensure!(outcome.ending.cause != Cause::CellLost, "{}", outcome.text());
            if !outcome.is_success() {
                return Ok(Err(format!("`{shown}` failed:\n{}", describe(&outcome).text)));
            }
        }
        Ok(Ok(()))
    }

    /// Starts `init.sh`, and waits until it listens on `needed` and wherever it did before, or has ended.
    /// Returns the ports; the inner error is why it is not running.
    pub async fn start_app(&self, tools: &Tools, needed: &BTreeSet<u16>) -> anyhow::Result<Result<Vec<u16>, String>> {
        let permit = match tools.authorize(Call { tool: "service".into(), ..Call::exec([format!("./{INIT}")]) }).await {
            Ok(permit) => permit,
            Err(denial) => return Ok(Err(denial.to_string())),
        };
        let localhost = tools.sandbox.localhost_of(&permit).await?;
        let app = tools.services.add(APP, Service::start(&tools.sandbox, permit).await?);
        let mut listening = localhost.listening();
        let seen = self.ports.borrow().clone();
        let is_silent = needed.is_empty() && seen.as_ref().is_some_and(BTreeSet::is_empty);
        let expected = seen.unwrap_or_default().union(needed).copied().collect::<Vec<_>>();
        let (mut deadline, mut ports) =
            (Instant::now() + if is_silent { SILENT_PATIENCE } else { FIRST_PORT_PATIENCE }, Vec::new());
        while ports.is_empty() || !expected.iter().all(|port| ports.contains(port)) {
            let change = tokio::select! {
                change = tokio::time::timeout_at(deadline, listening.next()) => change.ok().flatten(),
                () = app.ended() => None,
            };
            let Some(now) = change else { break };
            if ports.is_empty() && !now.is_empty() {
                deadline = Instant::now() + OTHER_PORTS_PATIENCE;
            }
            ports = now;
        }
        match app.exit() {
            Some(0) => {}
            Some(code) => return Ok(Err(format!("./{INIT} ended with exit {code}:\n{}", app.read()))),
            None => self.remember(&ports),
        }
        Ok(Ok(ports))
    }

    /// Notes where the app listens now that it has been in use, so that its next start waits for all of that.
    pub async fn observe_app(&self, tools: &Tools) -> anyhow::Result<()> {
        if let Some(app) = tools.services.get(APP).filter(|app| app.exit().is_none()) {
            self.remember(&tools.sandbox.localhost_of(&app.permit).await?.listening().next().await.unwrap_or_default());
        }
        Ok(())
    }

    fn remember(&self, ports: &[u16]) {
        let fixed: BTreeSet<u16> = ports.iter().copied().filter(|port| *port < EPHEMERAL).collect();
        self.ports.replace((ports.is_empty() || !fixed.is_empty()).then_some(fixed));
    }
}

/// Writes a file through a cell, so that the host follows no link that the tree holds.
pub async fn put(tools: &Tools, path: &str, content: &[u8]) -> anyhow::Result<()> {
    let written = tools.sandbox.write_file(Permit::to_write(Call::file("write_file", path)), content).await?;
    written.map(drop).map_err(|why| anyhow::anyhow!("cannot write {path} in the sandbox: {why}"))
}
