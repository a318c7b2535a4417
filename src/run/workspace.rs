//! A worker's private clone. Its `.git` is the agent's, so git runs on it only inside a cell, and commits cross the
//! wall as packs.

use super::finish::{Fatal, is_the_machines};
use super::repo::History;
use super::site::{Site, put, require_sound};
use super::{INIT, folders};
use crate::agent::tools::Tools;
use anyhow::{Context, bail};
use sandbox::wire::{Io, Kind, Life, NOT_FOUND};
use sandbox::{Call, Output, Permit, Process};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;
use tokio::io::AsyncWriteExt;

const GIT_PATIENCE: Duration = Duration::from_secs(600);
/// Left out of commits even if the agent writes no .gitignore.
const NEVER_COMMITTED: &str = "node_modules/\n.venv/\n__pycache__/\n.pytest_cache/\n";

pub struct Workspace {
    pub index: usize,
    pub tools: Tools,
    folder: PathBuf,
    /// A commit that the clone is known to have.
    has: RefCell<Option<String>>,
    set_up_for: RefCell<Option<String>>,
    /// Counts up when a snapshot fails, to leave behind an index that may be locked.
    snapshots: Cell<u32>,
}

impl Workspace {
    pub async fn open(site: &Site, index: usize) -> anyhow::Result<Workspace> {
        let folder = site.store.path(&format!("workers/{index}"));
        let (has, set_up_for, snapshots) = Default::default();
        Ok(Workspace { index, tools: site.open(&folder).await?, folder, has, set_up_for, snapshots })
    }

    /// Leaves the clone at `commit`. Ignored files stay, as they are the agent's own.
    pub async fn reset(&self, site: &Site, history: &History, commit: &str) -> anyhow::Result<()> {
        self.tools.reset().await;
        let inner = history.inner(commit).await?;
        let check_out = async || {
            self.give(site, history, &inner).await?;
            self.git(&["checkout", "--quiet", "--force", "-B", "main", &inner]).await?;
            self.git(&["clean", "--quiet", "-ffd"]).await
        };
        if let Err(error) = check_out().await {
            anyhow::ensure!(!is_the_machines(&error), error);
            folders::wipe(&self.folder).await?;
            self.has.take();
            self.set_up_for.take();
            check_out().await?;
        }
        site.reveal(&self.tools).await
    }

    /// Runs `setup` and starts the app. Returns how that went, for the agent to read.
    pub async fn start(&self, site: &Site, history: &History, commit: &str) -> anyhow::Result<String> {
        let files = history.files(&history.tree(commit).await?).await?;
        let setup = site.setup(&files);
        let is_there = setup.kept.iter().all(|kept| self.folder.join(kept).symlink_metadata().is_ok());
        if setup.key.is_none() || !is_there || *self.set_up_for.borrow() != setup.key {
            if let Err(why) = site.run_setup(&self.tools, &setup).await? {
                return Ok(format!("The app is not running, as its setup failed. Mend that first. {why}"));
            }
            self.set_up_for.replace(setup.key);
        }
        if !files.iter().any(|(_, path)| path == INIT) {
            return Ok(format!("There is no {INIT}, so nothing is running."));
        }
        Ok(match site.start_app(&self.tools, &BTreeSet::new()).await? {
            Ok(ports) => {
                let app = self.tools.services.get(super::app::APP).context("the app has no service")?;
                format!(
                    "./{INIT} is the service `app`: {}, listening on ports {ports:?}. Its output:\n{}",
                    app.state(),
                    app.read()
                )
            }
            Err(why) => format!("The app is not running. Mend that first. {why}"),
        })
    }

    /// Brings the agent's commits into the bare repository, with one more for whatever it has not committed, and
    /// returns that one. `start` is the commit that the clone was reset to.
    pub async fn collect(&self, site: &Site, history: &History, start: &str, message: &str) -> anyhow::Result<String> {
        let inner = history.inner(start).await?;
        match self.snapshot(history, &inner, message).await {
            Err(error) if !is_the_machines(&error) => site.require_ample_room()?,
            snapshot => return snapshot,
        }
        // The agent has broken its repository. Its files are what matters.
        self.has.take();
        self.snapshots.set(self.snapshots.get() + 1);
        self.give(site, history, &inner).await?;
        self.git(&["reset", "--quiet", &inner]).await?;
        self.snapshot(history, &inner, message).await
    }

    async fn snapshot(&self, history: &History, have: &str, message: &str) -> anyhow::Result<String> {
        // In an index of its own, so that what the agent has staged stays as it is.
        let env = [("GIT_INDEX_FILE".to_owned(), format!("/var/tmp/harness-index-{}", self.snapshots.get()))];
        let apart = async |args: &[&str]| {
            self.finish(self.spawn(Call { env: env.clone().into(), ..git_call(args) }).await?, args[0]).await
        };
        apart(&["read-tree", "--reset", "HEAD"]).await?;
        // A repository inside the project that has no commit cannot be added, and must not keep the rest out.
        apart(&["add", "--all", "--ignore-errors"]).await.or_else(|error| {
            if error.to_string().contains("not have a commit") { Ok(String::new()) } else { Err(error) }
        })?;
        let tip = self.git(&["commit-tree", &apart(&["write-tree"]).await?, "-p", "HEAD", "-m", message]).await?;
        anyhow::ensure!(
            tip.len() >= 40 && tip.bytes().all(|byte| byte.is_ascii_hexdigit()),
            "the clone's git named no commit"
        );

        let (mut pack, mut unpack) =
            (self.spawn(git_call(&["pack-objects", "--revs", "--stdout", "--quiet"])).await?, history.unpack()?);
        pack.input().send(Kind::Data, format!("{tip}\n^{have}\n").as_bytes()).await?;
        pack.input().end();
        let mut sink = unpack.stdin.take().context("git has no input")?;
        loop {
            match pack.next().await {
                Output::Stdout(bytes) if sink.write_all(&bytes).await.is_ok() => {}
                Output::Stderr(_) => {}
                Output::End(ending) => break ending.require_cell()?,
                Output::Stdout(_) => break,
            }
        }
        drop(sink);
        let output = unpack.wait_with_output().await?;
        if !output.status.success() || history.git.resolve(&format!("{tip}^{{commit}}")).await.is_none() {
            bail!(
                "the agent's commits were not accepted: {}",
                crate::text::line(&String::from_utf8_lossy(&output.stderr), 300)
            );
        }
        Ok(tip)
    }

    /// Sends the clone a commit. If nothing is known about its repository, that is made anew.
    async fn give(&self, site: &Site, history: &History, commit: &str) -> anyhow::Result<()> {
        let has = self.has.take();
        if has.is_none() {
            self.finish(self.spawn(Call::exec(["rm", "-rf", ".git"])).await?, "rm").await?;
            self.git(&[
                "init",
                "--quiet",
                if commit.len() > 40 { "--object-format=sha256" } else { "--object-format=sha1" },
            ])
            .await?;
            let revealed = site.revealed.iter().map(|path| format!("/{}\n", globset::escape(path)));
            let kept = site.policy.settings().setup.iter().flat_map(|step| &step.keep).map(|name| format!("{name}/\n"));
            put(
                &self.tools,
                ".git/info/exclude",
                [NEVER_COMMITTED.to_owned(), revealed.chain(kept).collect()].concat().as_bytes(),
            )
            .await?;
            if let Some(commits) = &history.shallow {
                put(&self.tools, ".git/shallow", commits).await?;
            }
        }
        let args: &[&str] = if has.is_some() { &["unpack-objects", "-q"] } else { &["index-pack", "--stdin"] };
        let (mut pack, unpack) = (history.pack(commit, has.as_deref()).await?, self.spawn(git_call(args)).await?);
        let (mut source, mut sink) = (pack.stdout.take().context("git has no output")?, unpack.input());
        // If this fails, the clone's git says why.
        let _ = tokio::time::timeout(GIT_PATIENCE, tokio::io::copy(&mut source, &mut sink)).await;
        self.finish(unpack, args[0]).await?;
        self.has.replace(Some(commit.into()));
        Ok(())
    }

    async fn git(&self, args: &[&str]) -> anyhow::Result<String> {
        self.finish(self.spawn(git_call(args)).await?, args[0]).await
    }

    async fn finish(&self, process: Process, verb: &str) -> anyhow::Result<String> {
        let outcome = process.finish(&[], 4096).await;
        require_sound(&outcome, &self.folder)?;
        anyhow::ensure!(outcome.ending.code != NOT_FOUND, Fatal(outcome.ending.notes.join("; ")));
        if !outcome.is_success() {
            bail!("`{verb}` failed in the agent's clone: {}", crate::text::line(&outcome.text(), 400));
        }
        Ok(outcome.stdout.to_string().trim().into())
    }

    async fn spawn(&self, call: Call) -> anyhow::Result<Process> {
        let mut process = self.tools.sandbox.start(Permit::to_write(call), Io::Pipes, Life::Call).await?;
        process.limit(GIT_PATIENCE);
        Ok(process)
    }
}

fn git_call(args: &[&str]) -> Call {
    Call::exec(
        ["git", "-c", "core.hooksPath=/dev/null", "-c", "commit.gpgSign=false"].into_iter().chain(args.iter().copied()),
    )
}
