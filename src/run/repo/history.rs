//! The bare repository that only the host touches. It borrows the user's objects, and takes the agent's as a pack.
//!
//! No commit of the agent's is kept as it is. Each is made again from the changes in it that may land.

use super::git::{Change, Entry, succeeded};
use super::{Git, Origin};
use anyhow::Context;
use sandbox::state::make_private;
use std::path::{Path, PathBuf};
use tokio::process::Child;

/// Of one session. Earlier ones are folded into the first of these.
const MAX_COMMITS: &str = "--max-count=50";
const MAX_PACK: &str = "--max-input-size=1073741824";
const MAX_MESSAGE_BYTES: usize = 8000;
/// For a commit whose id must depend on its content alone.
const NO_DATE: &str = "2000-01-01T00:00:00Z";

pub struct History {
    pub git: Git,
    folder: PathBuf,
    prefix: String,
    /// The commits at which the user's history is cut off, if it is a shallow clone.
    pub shallow: Option<Vec<u8>>,
}

pub enum Rebased {
    Clean(String),
    /// The commit holds conflict markers in these files.
    Conflict(String, Vec<String>),
}

impl History {
    pub async fn open(folder: &Path, origin: &Origin, author: (&str, &str)) -> anyhow::Result<History> {
        make_private(folder)?;
        let git = Git::bare(folder).by(author);
        let format = format!("--object-format={}", origin.git.run(&["rev-parse", "--show-object-format"]).await?);
        git.run(&["init", "--quiet", "--bare", "--template=", &format]).await?;
        std::fs::write(
            folder.join("objects/info/alternates"),
            origin.path("objects").await?.as_os_str().as_encoded_bytes(),
        )?;
        make_private(&folder.join("info"))?;
        // Sessions that run side by side all append to the notes.
        std::fs::write(folder.join("info/attributes"), format!("{} merge=union\n", crate::run::NOTES))?;
        let shallow = std::fs::read(origin.path("shallow").await?).ok();
        match &shallow {
            Some(commits) => std::fs::write(folder.join("shallow"), commits)?,
            None => drop(std::fs::remove_file(folder.join("shallow"))),
        }
        Ok(History { git, folder: folder.into(), prefix: origin.prefix.clone(), shallow })
    }

    /// A file of the project.
    pub async fn read(&self, commit: &str, path: &str) -> anyhow::Result<Option<Vec<u8>>> {
        let object = self.git.object(&format!("{commit}:{}{path}", self.prefix)).await?;
        Ok(object.filter(|(kind, _)| kind == "blob").map(|(_, content)| content))
    }

    /// The tree of the project's own folder.
    pub async fn tree(&self, commit: &str) -> anyhow::Result<String> {
        match self.git.resolve(&format!("{commit}:{}", self.prefix)).await {
            Some(tree) => Ok(tree),
            None if self.prefix.is_empty() => anyhow::bail!("commit {commit} is gone from the repository"),
            None => self.empty_tree().await,
        }
    }

    pub async fn empty_tree(&self) -> anyhow::Result<String> {
        self.git.run(&["mktree"]).await
    }

    /// The commit that an agent is given for this one. In a subfolder it holds that folder alone.
    pub async fn inner(&self, commit: &str) -> anyhow::Result<String> {
        if self.prefix.is_empty() {
            return Ok(commit.into());
        }
        self.dated(NO_DATE).run(&["commit-tree", "-m", "The project so far", &self.tree(commit).await?]).await
    }

    fn dated(&self, date: &str) -> Git {
        self.git.with("GIT_AUTHOR_DATE", date).with("GIT_COMMITTER_DATE", date)
    }

    /// The id and the path of each file in a tree.
    pub async fn files(&self, tree: &str) -> anyhow::Result<Vec<(String, String)>> {
        let listing = self.git.run(&["ls-tree", "-r", "-z", tree]).await?;
        let entries = listing.split_terminator('\0').filter_map(|entry| entry.split_once('\t'));
        Ok(entries.filter_map(|(about, path)| Some((about.rsplit(' ').next()?.into(), path.into()))).collect())
    }

    pub async fn log(&self, commit: &str) -> String {
        let place = if self.prefix.is_empty() { "." } else { &self.prefix };
        self.git
            .ask(&["log", "--max-count=15", "--format=%h %<(100,trunc)%s", commit, "--", place])
            .await
            .unwrap_or_default()
    }

    /// The commits after `from` up to `to`, oldest first.
    pub async fn between(&self, from: &str, to: &str) -> anyhow::Result<Vec<String>> {
        let listing =
            self.git.run(&["rev-list", "--first-parent", "--reverse", MAX_COMMITS, to, &format!("^{from}")]).await?;
        Ok(listing.lines().map(Into::into).collect())
    }

    /// Writes a tree's files into an empty folder.
    pub async fn check_out(&self, tree: &str, folder: &Path) -> anyhow::Result<()> {
        let (git, _index) = self.with_index()?;
        git.with("GIT_WORK_TREE", folder).run(&["read-tree", "--reset", "-u", tree]).await.map(drop)
    }

    fn with_index(&self) -> anyhow::Result<(Git, tempfile::TempDir)> {
        let folder = tempfile::tempdir_in(&self.folder)?;
        Ok((self.git.with("GIT_INDEX_FILE", folder.path().join("index")), folder))
    }

    /// `base`'s tree, with these changes to the project's folder.
    async fn change(&self, base: &str, mut changes: Vec<Change>) -> anyhow::Result<String> {
        let (git, _index) = self.with_index()?;
        changes.iter_mut().for_each(|change| change.path.insert_str(0, &self.prefix));
        git.run(&["read-tree", base]).await?;
        git.stage(&changes).await?;
        git.run(&["write-tree"]).await
    }

    pub async fn commit(&self, tree: &str, parents: &[&str], message: &str) -> anyhow::Result<String> {
        let args: Vec<&str> =
            ["commit-tree", tree].into_iter().chain(parents.iter().flat_map(|parent| ["-p", parent])).collect();
        self.git.fed(&args, format!("{}\n", message.trim()).as_bytes()).await
    }

    /// A commit on `parent` that sets files to these blobs. The same arguments give the same commit when `date` is set.
    pub async fn set_files(
        &self,
        parent: &str,
        blobs: &[(&str, String)],
        message: &str,
        date: Option<&str>,
    ) -> anyhow::Result<String> {
        let change = |(path, id): &(&str, String)| Change {
            path: path.to_string(),
            old: None,
            new: Some(Entry { mode: "100644".into(), id: id.clone() }),
        };
        let tree = self.change(parent, blobs.iter().map(change).collect()).await?;
        date.map_or(self.git.clone(), |date| self.dated(date))
            .run(&["commit-tree", &tree, "-p", parent, "-m", message])
            .await
    }

    /// Remakes the agent's commits up to `tip` on `start`. Returns the last, and the paths whose changes were left out.
    pub async fn adopt(
        &self,
        start: &str,
        tip: &str,
        is_guarded: impl Fn(&Path) -> bool,
    ) -> anyhow::Result<(String, Vec<String>)> {
        let inner = self.inner(start).await?;
        let (mut last, mut last_tree) =
            (start.to_owned(), self.git.run(&["rev-parse", &format!("{start}^{{tree}}")]).await?);
        let mut held = Vec::new();
        for commit in self.between(&inner, tip).await? {
            let is_held = |change: &Change| {
                let is_repository =
                    [&change.old, &change.new].into_iter().flatten().any(|entry| entry.mode == "160000");
                is_repository
                    || change.path.contains(|c: char| c.is_control() || c == '\u{fffd}')
                    || is_guarded(Path::new(&change.path))
            };
            let (guarded, mut changes): (Vec<_>, Vec<_>) =
                self.git.changes(&inner, &commit).await?.into_iter().partition(is_held);
            // A file in place of a folder would push a guarded file out with it.
            changes.retain(|change| {
                !guarded.iter().any(|it| it.old.is_some() && Path::new(&it.path).starts_with(&change.path))
            });
            for change in changes.iter_mut().filter(|change| change.path == crate::run::INIT) {
                change
                    .new
                    .iter_mut()
                    .filter(|entry| entry.mode == "100644")
                    .for_each(|entry| entry.mode = "100755".into());
            }
            held = guarded.into_iter().map(|change| change.path).collect();
            let tree = self.change(start, changes).await?;
            if tree != last_tree {
                (last, last_tree) = (self.commit(&tree, &[&last], &self.message(&commit).await?).await?, tree);
            }
        }
        Ok((last, held))
    }

    pub async fn message(&self, commit: &str) -> anyhow::Result<String> {
        let message = self.git.run(&["log", "--max-count=1", "--format=%B", commit]).await?;
        Ok(crate::text::inert(&message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)]))
    }

    /// The merged tree, and the files that conflict in it.
    pub async fn merge(&self, ours: &str, theirs: &str) -> anyhow::Result<(String, Vec<String>)> {
        let args = [
            "merge-tree",
            "--write-tree",
            "-z",
            "--name-only",
            "--no-messages",
            "--allow-unrelated-histories",
            ours,
            theirs,
        ];
        let output = self.git.output(&args, &[]).await?;
        let answer = if output.status.code() == Some(1) && !output.stdout.is_empty() {
            output.stdout
        } else {
            succeeded("merge-tree", output)?
        };
        let answer = String::from_utf8_lossy(&answer);
        let mut fields = answer.split('\0').filter(|field| !field.is_empty());
        let tree = fields.next().context("git merge-tree made no tree")?.into();
        Ok((tree, fields.map(|path| path.strip_prefix(&self.prefix).unwrap_or(path).into()).collect()))
    }

    /// Moves the commits from `fork` to `tip` onto `onto`.
    pub async fn rebase(&self, fork: &str, tip: &str, onto: &str) -> anyhow::Result<Rebased> {
        if fork == onto {
            return Ok(Rebased::Clean(tip.into()));
        }
        // With `fork` as its parent, that is the merge's base, however the user has rewritten history since.
        let mut last_tree = self.git.run(&["rev-parse", &format!("{onto}^{{tree}}")]).await?;
        let (ours, mut last) = (self.commit(&last_tree, &[fork], "landed").await?, onto.to_owned());
        for commit in self.between(fork, tip).await? {
            let ((tree, conflicts), message) = (self.merge(&ours, &commit).await?, self.message(&commit).await?);
            if conflicts.is_empty() && tree != last_tree {
                (last, last_tree) = (self.commit(&tree, &[&last], &message).await?, tree);
            } else if !conflicts.is_empty() && commit == tip {
                return Ok(Rebased::Conflict(self.commit(&tree, &[onto], &message).await?, conflicts));
            }
        }
        Ok(Rebased::Clean(last))
    }

    /// Starts to write a pack of what `want` needs beyond `have`.
    pub async fn pack(&self, want: &str, have: Option<&str>) -> anyhow::Result<Child> {
        let mut child =
            self.git.command(&["pack-objects", "--revs", "--stdout", "--quiet"]).kill_on_drop(true).spawn()?;
        let revisions = format!("{want}\n{}", have.map(|have| format!("^{have}\n")).unwrap_or_default());
        tokio::io::AsyncWriteExt::write_all(&mut child.stdin.take().context("git has no input")?, revisions.as_bytes())
            .await?;
        Ok(child)
    }

    /// Starts to read a pack that nobody vouches for.
    pub fn unpack(&self) -> anyhow::Result<Child> {
        Ok(self.git.command(&["unpack-objects", "-q", "--strict", MAX_PACK]).kill_on_drop(true).spawn()?)
    }

    /// Copies a commit into the user's repository, which has `have`.
    pub async fn send(&self, origin: &Origin, commit: &str, have: &str) -> anyhow::Result<()> {
        let mut pack = self.pack(commit, Some(have)).await?;
        let stream: std::process::Stdio = pack.stdout.take().context("git has no output")?.try_into()?;
        let unpack = origin.git.command(&["unpack-objects", "-q"]).stdin(stream).spawn()?;
        succeeded("unpack-objects", unpack.wait_with_output().await?)?;
        succeeded("pack-objects", pack.wait_with_output().await?).map(drop)
    }
}
