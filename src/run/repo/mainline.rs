//! The last good commit. It is worked out from the user's repository each time, so nothing that landed depends on the
//! state folder: it is the user's branch, with any work that waits to land, and any edits to the spec or the list.

use super::{History, Origin, landing};
use crate::events::Events;
use crate::run::features::FeatureList;
use crate::run::{FEATURE_LIST, MAX_SPEC_BYTES, SPEC};
use crate::text;
use anyhow::Context;
use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

/// Why work waits, when the user has asked for that.
pub const KEPT_APART: &str = "--branch keeps it there";

pub struct Mainline {
    pub origin: Origin,
    pub history: History,
    /// The user's branch when the run began.
    branch: Option<String>,
    pub waiting_branch: String,
    /// With `--branch`, work stays on the waiting branch.
    pub is_apart: bool,
    spec: PathBuf,
    journal: PathBuf,
    known: RefCell<Option<(Sources, Rc<Good>)>>,
    events: Events,
}

#[derive(PartialEq)]
struct Sources {
    head: String,
    waiting: Option<String>,
    /// The spec and the list, as they are on disk.
    files: [Option<Vec<u8>>; 2],
}

pub struct Good {
    pub commit: String,
    pub list: FeatureList,
    /// The user's uncommitted edits that it holds.
    imported: Vec<String>,
}

impl Mainline {
    pub async fn open(
        origin: Origin,
        history: History,
        chosen: Option<&str>,
        spec: PathBuf,
        journal: PathBuf,
        events: Events,
    ) -> anyhow::Result<Mainline> {
        let branch = origin.branch().await;
        let chosen = chosen.filter(|chosen| Some(*chosen) != branch.as_deref());
        let waiting_branch = origin.waiting_branch(chosen, branch.as_deref()).await?;
        Ok(Mainline {
            origin,
            history,
            branch,
            waiting_branch,
            is_apart: chosen.is_some(),
            spec,
            journal,
            known: RefCell::default(),
            events,
        })
    }

    async fn head(&self) -> anyhow::Result<String> {
        let name = self.branch.as_ref().map_or("HEAD".into(), |branch| format!("refs/heads/{branch}"));
        self.origin.git.resolve(&name).await.with_context(|| format!("{name} is gone from the repository"))
    }

    pub async fn good(&self) -> anyhow::Result<Rc<Good>> {
        let list = self.origin.top.join(&self.origin.prefix).join(FEATURE_LIST);
        // After a switch of branch, the files on disk are not this branch's. During a landing, they are half written.
        let is_here = self.origin.branch().await == self.branch && !self.journal.exists();
        let read =
            |path: &PathBuf, limit| (is_here && path.is_file()).then(|| text::read_bytes(path, limit)).transpose();
        let files = [
            read(&self.spec, MAX_SPEC_BYTES)?,
            if list.is_symlink() { None } else { read(&list, FeatureList::MAX_BYTES)? },
        ];
        let (head, waiting) = tokio::join!(self.head(), self.origin.tip(&self.waiting_branch));
        let sources = Sources { head: head?, waiting, files };
        if let Some((_, good)) = self.known.borrow().as_ref().filter(|(known, _)| *known == sources) {
            return Ok(good.clone());
        }
        let (users, imported) = self.with_edits(&sources).await?;
        let commit = match &sources.waiting {
            Some(waiting) => self.join(waiting, &users).await?,
            None => users,
        };
        let list = FeatureList::parse(&self.history.read(&commit, FEATURE_LIST).await?.unwrap_or_default())?;
        let good = Rc::new(Good { commit, list, imported });
        self.known.replace(Some((sources, good.clone())));
        Ok(good)
    }

    /// The user's head, with a commit on it for what is uncommitted in the spec and the list.
    async fn with_edits(&self, Sources { head, files, .. }: &Sources) -> anyhow::Result<(String, Vec<String>)> {
        let (git, mut blobs) = (&self.origin.git, Vec::new());
        for (name, bytes) in [SPEC, FEATURE_LIST].into_iter().zip(files) {
            let Some(bytes) = bytes else { continue };
            if let Some(broken) = (name == FEATURE_LIST).then(|| FeatureList::parse(bytes).err()).flatten() {
                // It is perhaps being edited. Landing will not overwrite it.
                self.known.borrow().as_ref().map_or(Err(broken), |_| Ok(()))?;
                self.events
                    .notice(format!("{FEATURE_LIST} is not valid as it is now; going on with the last commit's"));
                continue;
            }
            let path = format!("{}{name}", self.origin.prefix);
            let id = git.fed(&["hash-object", "-w", "--stdin", "--path", &path], bytes).await?;
            if git.resolve(&format!("{head}:{path}")).await.as_ref() != Some(&id) {
                blobs.push((name, id));
            }
        }
        if blobs.is_empty() {
            return Ok((head.clone(), Vec::new()));
        }
        let message = format!("Take in {}", blobs.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" and "));
        let date = git.run(&["log", "--max-count=1", "--no-show-signature", "--format=%cI", head]).await?;
        Ok((
            self.history.set_files(head, &blobs, &message, Some(&date)).await?,
            blobs.into_iter().map(|(_, id)| id).collect(),
        ))
    }

    async fn join(&self, waiting: &str, users: &str) -> anyhow::Result<String> {
        let git = &self.history.git;
        if git.is_ancestor(users, waiting).await {
            return Ok(waiting.into());
        }
        if git.is_ancestor(waiting, users).await {
            return Ok(users.into());
        }
        let (tree, conflicts) = self.history.merge(waiting, users).await?;
        if conflicts.is_empty() {
            return self.history.commit(&tree, &[waiting, users], "Merge the user's commits").await;
        }
        let (files, branch) = (conflicts.join(", "), &self.waiting_branch);
        self.events.notice(format!(
            "your changes conflict with the work on `{branch}` in {files}; it goes on without them until you merge"
        ));
        Ok(waiting.into())
    }

    /// Makes `commit`, which descends from `good`, the good one. Returns the branch that it is on, and why that is not
    /// the user's.
    pub async fn publish(&self, good: &Good, commit: &str) -> anyhow::Result<(String, Option<String>)> {
        let (git, branch) = (&self.origin.git, &self.waiting_branch);
        let waiting = self.origin.tip(branch).await;
        self.history.send(&self.origin, commit, &waiting.clone().unwrap_or(self.head().await?)).await?;
        if let Some(waiting) = &waiting {
            anyhow::ensure!(git.is_ancestor(waiting, commit).await, "`{branch}` was moved while work was at the gate");
        }
        match waiting.zip(self.origin.branch().await.filter(|current| current == branch)) {
            // The user has checked it out, to look at the work.
            Some((from, _)) => {
                landing::fast_forward(&self.origin, &from, commit, &[], &self.journal).await?.map_err(|why| {
                    anyhow::anyhow!(
                        "`{branch}` is checked out and cannot be moved, as {why}: commit that, or switch branch"
                    )
                })?
            }
            None => drop(git.run(&["branch", "--force", "--no-track", branch, commit]).await?),
        }
        self.land(&good.imported).await
    }

    /// Moves the user's branch to the waiting one, if nothing is in the way. It returns what `publish` does.
    pub async fn land(&self, imported: &[String]) -> anyhow::Result<(String, Option<String>)> {
        let (git, waits) = (&self.origin.git, |why: &str| Ok((self.waiting_branch.clone(), Some(why.to_owned()))));
        let (head, work) =
            (self.head().await?, self.origin.tip(&self.waiting_branch).await.context("the waiting branch is gone")?);
        let branch = match &self.branch {
            _ if self.is_apart => return waits(KEPT_APART),
            Some(branch) if self.origin.branch().await == self.branch => branch,
            _ => return waits("the branch that the run began on is not checked out"),
        };
        if !git.is_ancestor(&work, &head).await {
            if !git.is_ancestor(&head, &work).await {
                return waits("your branch has commits that it lacks");
            }
            if let Err(why) = landing::fast_forward(&self.origin, &head, &work, imported, &self.journal).await? {
                return waits(&why);
            }
        }
        self.forget_landing().await;
        // It stays if another work tree has it checked out.
        git.ask(&["branch", "--delete", "--force", &self.waiting_branch]).await;
        Ok((branch.clone(), None))
    }

    /// Finishes a landing that failed halfway. With more work on top, its files would be taken for the user's.
    pub async fn mend(&self) -> anyhow::Result<()> {
        if self.journal.exists() && self.origin.tip(&self.waiting_branch).await.is_some() {
            self.land(&[]).await?;
        }
        Ok(())
    }

    /// Drops the journal of an unfinished landing whose work the user has since merged, or thrown away.
    pub async fn forget_landing(&self) {
        let Some(commit) = landing::read_journal(&self.journal).into_iter().next() else { return };
        let holders = self.origin.git.ask(&["branch", "--contains", &commit]).await.unwrap_or_default();
        if holders.is_empty() || self.origin.git.is_ancestor(&commit, "HEAD").await {
            let _ = std::fs::remove_file(&self.journal);
        }
    }

    /// Keeps work that will not land where the user can look at it. Returns the ref.
    pub async fn set_aside(&self, commit: &str, name: &str) -> anyhow::Result<String> {
        let name = format!("refs/harness/aside/{name}-{commit:.7}");
        self.history.send(&self.origin, commit, &self.head().await?).await?;
        self.origin.git.run(&["update-ref", &name, commit]).await?;
        Ok(name)
    }
}
