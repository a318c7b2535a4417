//! The host's git, with nothing switched on that would run a program from the project.

use anyhow::{Context, bail};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// `merge-tree --write-tree`, which merges with no work tree.
const LEAST_VERSION: (u32, u32) = (2, 38);
const SETTINGS: [&str; 6] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "commit.gpgSign=false",
    "core.fsync=committed",
];

#[derive(Clone)]
pub struct Git {
    folder: PathBuf,
    /// Whom root acts as.
    user: Option<(u32, u32)>,
    env: Vec<(OsString, OsString)>,
}

impl Git {
    /// In the user's own folder, with the user's own settings. Root acts as the folder's owner.
    pub fn users(folder: &Path) -> Git {
        let owner = folder.metadata().ok().map(|folder| (folder.uid(), folder.gid()));
        let user = owner.filter(|(uid, _)| rustix::process::geteuid().is_root() && *uid != 0);
        let is_setting = |name: &OsString| {
            ["HOME", "XDG_CONFIG_HOME"].iter().any(|it| name == it) || name.to_string_lossy().starts_with("GIT_CONFIG")
        };
        Git {
            folder: folder.into(),
            user,
            env: std::env::vars_os().filter(|(name, _)| user.is_none() && is_setting(name)).collect(),
        }
    }

    /// In a bare repository of ours, with no settings at all, so that no filter is there for an attribute to name.
    pub fn bare(folder: &Path) -> Git {
        Git { folder: folder.into(), user: None, env: Vec::new() }
            .with("GIT_DIR", folder)
            .with("GIT_CONFIG_NOSYSTEM", "1")
    }

    pub fn with(&self, name: &str, value: impl Into<OsString>) -> Git {
        let mut git = self.clone();
        git.env.push((name.into(), value.into()));
        git
    }

    pub fn by(&self, (name, address): (&str, &str)) -> Git {
        let author = self.with("GIT_AUTHOR_NAME", name).with("GIT_AUTHOR_EMAIL", address);
        author.with("GIT_COMMITTER_NAME", name).with("GIT_COMMITTER_EMAIL", address)
    }

    pub async fn require() -> anyhow::Result<()> {
        let answer = Git::users(Path::new("/")).run(&["version"]).await?;
        let mut numbers = answer.split([' ', '.']).filter_map(|word| word.parse().ok());
        if numbers.next().zip(numbers.next()).is_some_and(|version| version < LEAST_VERSION) {
            bail!("{answer} is too old: install git 2.38 or newer");
        }
        Ok(())
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new("git");
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(args).current_dir(&self.folder);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("GIT_LITERAL_PATHSPECS", "1").env("GIT_NO_REPLACE_OBJECTS", "1").envs(self.env.iter().cloned());
        // In a group of its own, it finishes what it is writing when we are interrupted or killed.
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        if let Some((uid, gid)) = self.user {
            command.uid(uid).gid(gid);
        }
        command
    }

    /// Whatever its exit code.
    pub async fn output(&self, args: &[&str], input: &[u8]) -> anyhow::Result<Output> {
        let mut child = self.command(args).spawn().context("cannot run git: install it")?;
        let stdin = child.stdin.take();
        let feed = async move { stdin?.write_all(input).await.ok() };
        Ok(tokio::join!(feed, child.wait_with_output()).1?)
    }

    pub async fn bytes(&self, args: &[&str], input: &[u8]) -> anyhow::Result<Vec<u8>> {
        succeeded(args[0], self.output(args, input).await?)
    }

    pub async fn fed(&self, args: &[&str], input: &[u8]) -> anyhow::Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes(args, input).await?).trim_end_matches('\n').into())
    }

    pub async fn run(&self, args: &[&str]) -> anyhow::Result<String> {
        self.fed(args, &[]).await
    }

    /// For a question to which git says no by failing.
    pub async fn ask(&self, args: &[&str]) -> Option<String> {
        self.run(args).await.ok()
    }

    /// An object's type and content. Only git's own word makes it `None`, and never a failure to run git.
    pub async fn object(&self, name: &str) -> anyhow::Result<Option<(String, Vec<u8>)>> {
        let mut answer = self.bytes(&["cat-file", "--batch=%(objecttype)", "-z"], name.as_bytes()).await?;
        let content = answer.split_off(answer.iter().position(|byte| *byte == b'\n').map_or(0, |end| end + 1));
        let kind = String::from_utf8_lossy(&answer).trim_end().to_owned();
        Ok(content.strip_suffix(b"\n").filter(|_| !kind.contains(' ')).map(|content| (kind, content.into())))
    }

    pub async fn resolve(&self, name: &str) -> Option<String> {
        self.ask(&["rev-parse", "--verify", "--quiet", "--end-of-options", name]).await
    }

    pub async fn is_ancestor(&self, older: &str, newer: &str) -> bool {
        older == newer || self.ask(&["merge-base", "--is-ancestor", older, newer]).await.is_some()
    }

    pub async fn changes(&self, from: &str, to: &str) -> anyhow::Result<Vec<Change>> {
        let listing = self.bytes(&["diff-tree", "-r", "-z", "--no-renames", from, to], &[]).await?;
        let fields: Vec<&[u8]> = listing.split(|byte| *byte == 0).collect();
        let changes = fields.chunks_exact(2).filter_map(|pair| {
            let words: Vec<&str> = std::str::from_utf8(pair[0]).ok()?.trim_start_matches(':').split(' ').collect();
            let entry = |mode: &str, id: &str| (mode != "000000").then(|| Entry { mode: mode.into(), id: id.into() });
            let [old_mode, new_mode, old, new, _] = words[..] else { return None };
            Some(Change {
                path: String::from_utf8_lossy(pair[1]).into(),
                old: entry(old_mode, old),
                new: entry(new_mode, new),
            })
        });
        Ok(changes.collect())
    }

    /// Puts the changes' new sides into the index.
    pub async fn stage(&self, changes: &[Change]) -> anyhow::Result<()> {
        // Removals first: a file may give way to a folder.
        let (removed, added): (Vec<_>, Vec<_>) = changes.iter().partition(|change| change.new.is_none());
        let lines = removed.into_iter().chain(added).filter_map(|change| match (&change.new, &change.old) {
            (Some(new), _) => Some(format!("{} {}\t{}\0", new.mode, new.id, change.path)),
            (None, old) => Some(format!("0 {}\t{}\0", old.as_ref()?.id, change.path)),
        });
        self.bytes(&["update-index", "-z", "--index-info"], lines.collect::<String>().as_bytes()).await.map(drop)
    }
}

pub fn succeeded(verb: &str, output: Output) -> anyhow::Result<Vec<u8>> {
    if !output.status.success() {
        bail!("git {verb} failed: {}", crate::text::line(&String::from_utf8_lossy(&output.stderr), 400));
    }
    Ok(output.stdout)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub mode: String,
    pub id: String,
}

#[derive(Clone, Debug)]
pub struct Change {
    pub path: String,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}
