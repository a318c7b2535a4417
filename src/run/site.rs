//! What the agent's clones and the fresh checkouts have in common.

use super::store::{DiskFull, Store};
use crate::agent::approval::Approvals;
use crate::agent::tools::Tools;
use sandbox::policy::Grants;
use sandbox::state::make_private;
use sandbox::{Call, Cause, Machine, Outcome, Permit, Placement, Policy, Sandbox};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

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
    pub(super) ports: RefCell<Option<BTreeSet<u16>>>,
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

    pub(super) fn require_room(&self) -> anyhow::Result<()> {
        self.store.require_room(&self.project, 0)
    }

    /// Nothing is held against a feature, or given up, while calls may have been stopped for want of room.
    pub(super) fn require_ample_room(&self) -> anyhow::Result<()> {
        self.store.require_room(&self.project, self.policy.settings().limits.free_disk_mb)
    }

    pub async fn reveal(&self, tools: &Tools) -> anyhow::Result<()> {
        for path in &self.revealed {
            let content = crate::text::read_bytes(&self.project.join(path), sandbox::MAX_FILE_BYTES)?;
            put(tools, path, &content).await?;
        }
        Ok(())
    }
}

/// Writes a file through a cell, so that the host follows no link that the tree holds.
pub async fn put(tools: &Tools, path: &str, content: &[u8]) -> anyhow::Result<()> {
    let written = tools.sandbox.write_file(Permit::to_write(Call::file("write_file", path)), content).await?;
    written.map(drop).map_err(|why| anyhow::anyhow!("cannot write {path} in the sandbox: {why}"))
}

/// Fails if it was the machine that ended one of our own calls, which wrote to `folder`.
pub(super) fn require_sound(outcome: &Outcome, folder: &Path) -> anyhow::Result<()> {
    anyhow::ensure!(outcome.ending.cause != Cause::DiskFull, DiskFull(folder.into()));
    Ok(outcome.ending.require_cell()?)
}
