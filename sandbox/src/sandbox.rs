//! A project with its cells: it decides calls, and runs the permits.

use crate::audit::{Entry, Need};
use crate::cell::{Cell, HOME};
use crate::policy::{Grants, Place};
use crate::pool::Pool;
use crate::process::Site;
use crate::project::{Layout, Placement, Project};
use crate::scrutiny::SCRATCH;
use crate::watchers::Watcher;
use crate::wire::{Io, Life};
use crate::{Call, Caller, Decision, Denial, Error, Localhost, Machine, Outcome, Permit, Policy, Process, Question};
use parking_lot::Mutex;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::io::unix::AsyncFd;
use tokio_util::task::AbortOnDropHandle;

/// What the kernel lets one `exec` take, in all.
const MAX_ARGV_BYTES: usize = 2 << 20;
/// A call that has just made a secret file, as `cp .env.example .env` does, gets this long to end by itself.
const MAKERS_GRACE: Duration = Duration::from_millis(50);
const QUIET_PATIENCE: Duration = Duration::from_secs(5);
/// Where the kernel does not report changes.
const LOOK_EVERY: Duration = Duration::from_millis(250);

/// Clones share the cells, which end when the last is dropped.
#[derive(Clone)]
pub struct Sandbox(Arc<Shared>);

struct Shared {
    pool: Pool,
    /// The layouts of calls that were dropped before they ended, and so before their files were looked at.
    abandoned: Mutex<Vec<Arc<Layout>>>,
    /// Notes on what was held back after those calls.
    untold: Mutex<Vec<String>>,
    _lookout: Option<AbortOnDropHandle<()>>,
}

impl Sandbox {
    pub async fn open(machine: Arc<Machine>, placement: Placement) -> Result<Sandbox, Error> {
        let project = Project::open(&machine, &placement).await?;
        let store = machine.state.project(match &placement {
            Placement::InPlace { .. } => &project.source,
            Placement::Clone { project, .. } => project,
        });
        let pool = Pool::new(machine, project, store)?;
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as it is owned.
        let signal = pool.project.change_signal().and_then(|signal| unsafe { AsyncFd::register(signal) }.ok());
        Ok(Sandbox(Arc::new_cyclic(|shared| {
            let lookout = pool.project.is_in_place().then(|| tokio::spawn(look_out(shared.clone(), signal)));
            Shared {
                pool,
                abandoned: Mutex::default(),
                untold: Mutex::default(),
                _lookout: lookout.map(AbortOnDropHandle::new),
            }
        })))
    }

    pub fn machine(&self) -> &Arc<Machine> {
        &self.0.pool.machine
    }

    /// The project's path inside a cell.
    pub fn root(&self) -> &Path {
        &self.project().target
    }

    pub(crate) fn project(&self) -> &Project {
        &self.0.pool.project
    }

    pub(crate) fn record(&self, entry: Entry) {
        self.0.pool.audit.record(entry);
    }

    /// The policy's decision, made stricter for a call that names an ignored file or a path outside the project.
    pub async fn decide(&self, policy: &Policy, call: Call, caller: Caller) -> Decision {
        let decision = crate::scrutiny::decide(self.project(), policy, call, caller).await;
        if let Decision::Deny(denial) = &decision {
            self.record_denial(denial);
        }
        decision
    }

    /// The answer to a question is no, for this reason.
    pub fn refuse(&self, question: Question, why: &str) -> Denial {
        let denial = question.permit.deny(format!("it needs approval, as {}; {why}", question.reason));
        self.record_denial(&denial);
        denial
    }

    fn record_denial(&self, Denial { call, rule, reason }: &Denial) {
        self.record(Entry::Denied {
            call: call.clone(),
            rule: rule.clone(),
            reason: reason.clone(),
            need: Some(Need::Permission),
        });
    }

    /// Whether this file of the project is hidden from calls, or ignored by git.
    pub async fn is_private(&self, path: &Path) -> bool {
        self.project().is_hidden(path).await || self.project().is_ignored(path).await
    }

    pub async fn start(&self, permit: Permit, io: Io, life: Life) -> Result<Process, Error> {
        self.start_as(permit.call.argv.clone(), permit, io, life).await
    }

    /// Runs `argv` with the permit's grants.
    pub(crate) async fn start_as(
        &self,
        argv: Vec<String>,
        permit: Permit,
        io: Io,
        life: Life,
    ) -> Result<Process, Error> {
        let words = argv.iter().chain(permit.call.env.iter().flat_map(|(name, value)| [name, value]));
        if words.map(|word| word.len() + 8).sum::<usize>() > MAX_ARGV_BYTES {
            return Err(Error::Grant(
                "a call's arguments and variables are at most 2 MiB: pass the rest in a file or on stdin".into(),
            ));
        }
        let held_back = self.take_untold().await;
        let entry = Entry::Call { call: permit.call.clone(), rule: permit.rule.clone(), grants: permit.powers() };
        let cwd = Path::new(permit.call.cwd.as_deref().unwrap_or("")).to_owned();
        let Grants { write, cache, .. } = &permit.grants;
        let disks =
            [(!write.is_empty(), self.project().source.as_path()), (!cache.is_empty(), self.machine().state.path())];
        let disks = disks.iter().filter(|(is_written, _)| *is_written).map(|(_, folder)| folder.into()).collect();
        let watcher = Watcher::new(permit, life.clone());
        held_back.into_iter().for_each(|note| watcher.note(format!("after an earlier call, {note}")));
        let (stream, site) = match watcher.permit.place {
            Place::Host => {
                let (link, stream) =
                    crate::host_call::start(self.machine(), &self.project().source, &cwd, &watcher.permit.call);
                (stream, Site::Host(link))
            }
            Place::Cell => {
                let (cell, layout) = self.0.pool.cell(&watcher.permit.grants).await?;
                let cwd = self.root().join(cwd).components().as_path().to_string_lossy().into();
                (cell.spawn(&watcher, argv, cwd, io, life), Site::Cell(cell, layout))
            }
        };
        self.record(entry);
        let mut process = Process::new(stream, watcher, site, Some(self.clone()));
        process.keep_free(disks, self.machine().settings().limits.free_disk_mb);
        Ok(process)
    }

    /// Runs a call to its end, within the policy's limits. `timeout` replaces the policy's.
    pub async fn run(&self, permit: Permit, stdin: &[u8], timeout: Option<Duration>) -> Result<Outcome, Error> {
        let limits = self.machine().settings().limits;
        let mut process = self.start(permit, Io::Pipes, Life::Call).await?;
        process.limit(timeout.unwrap_or(Duration::from_secs(limits.timeout_s.get().into())));
        Ok(process.finish(stdin, limits.output_bytes.get() as usize).await)
    }

    /// Starts the cell for these grants ahead of need.
    pub async fn warm(&self, grants: &Grants) -> Result<(), Error> {
        self.0.pool.cell(grants).await.map(drop)
    }

    /// Returns once the calls that were dropped are dead, and `/tmp` and the scratch folders of the cell that may write
    /// the project are as new.
    pub async fn forget(&self) -> Result<(), Error> {
        self.outlast_dropped_calls().await;
        let (home, furnished) = (format!("{HOME}*"), format!("{HOME}/.config/git/ignore"));
        let is_new = ["(", "!", "-path", &home, "-o", "-type", "f", "-newer", &furnished, ")"];
        let argv = [&["find"][..], &SCRATCH, &["-mindepth", "1"], &is_new, &["-delete"]].concat();
        self.run(Permit::to_write(Call::exec(argv)), &[], None).await.map(drop)
    }

    /// The one that calls without `net` share.
    pub async fn localhost(&self) -> Result<Localhost, Error> {
        self.0.pool.anchor().await.map(Localhost)
    }

    /// The one that this call would have.
    pub async fn localhost_of(&self, permit: &Permit) -> Result<Localhost, Error> {
        Ok(Localhost(self.0.pool.cell(&permit.grants).await?.0))
    }

    /// Kills every call, and returns when the containers are gone, with notes on any files that were held back.
    pub async fn close(&self) -> Vec<String> {
        let busy = self.0.pool.cells().into_iter().filter(|(cell, _)| cell.is_busy());
        busy.for_each(|(_, layout)| self.abandon(&layout));
        self.0.pool.close().await;
        self.take_untold().await
    }

    pub(crate) fn abandon(&self, layout: &Arc<Layout>) {
        if layout.may_write() && self.project().is_in_place() {
            self.0.abandoned.lock().push(layout.clone());
        }
    }

    async fn outlast_dropped_calls(&self) {
        // A guest kills a dropped call before it reads its next request.
        let ask = async |(cell, _): (Arc<Cell>, _)| {
            tokio::time::timeout(QUIET_PATIENCE, Localhost(cell).listening().next()).await
        };
        futures_util::future::join_all(self.0.pool.cells().into_iter().map(ask)).await;
    }

    /// Holds back the protected files that dropped calls have made. The next call is told of them.
    pub async fn settle_abandoned(&self) {
        let abandoned = std::mem::take(&mut *self.0.abandoned.lock());
        for layout in abandoned {
            self.outlast_dropped_calls().await;
            let notes = self.project().hold_back(&layout).await;
            self.0.untold.lock().extend(notes);
        }
    }

    async fn take_untold(&self) -> Vec<String> {
        self.settle_abandoned().await;
        std::mem::take(&mut *self.0.untold.lock())
    }
}

/// Stops a busy cell as soon as a file is open to it that should not be.
async fn look_out(shared: Weak<Shared>, mut signal: Option<AsyncFd<std::os::fd::OwnedFd>>) {
    loop {
        match &signal {
            Some(signal) => signal.readable().await.into_iter().for_each(|mut ready| ready.clear_ready()),
            None => tokio::time::sleep(LOOK_EVERY).await,
        }
        let Some(shared) = shared.upgrade() else { continue };
        let (project, cells) = (&shared.pool.project, shared.pool.cells());
        signal.take_if(|_| !project.is_watched());
        for (cell, layout) in
            cells.iter().filter(|(cell, _)| !cell.is_retired() && (signal.is_some() || cell.is_busy()))
        {
            let mut exposed = project.exposed(layout).await;
            if matches!(exposed, Ok(Some((_, true)))) && cell.is_busy() {
                tokio::time::sleep(MAKERS_GRACE).await;
                exposed = project.exposed(layout).await;
            }
            match exposed {
                Ok(Some((path, _))) => cell.retire(&format!(
                    "it was stopped, as {path} is new or has changed, and must be hidden or protected; \
                     run it again, or list a secret file under `reveal` in the policy"
                )),
                Err(error) => cell.retire(&format!("it was stopped, as the project could not be looked over: {error}")),
                Ok(None) => {}
            }
        }
    }
}
