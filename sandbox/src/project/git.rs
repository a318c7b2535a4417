//! The repository that a project is in. A cell may have written its data, so git is run here only with an empty
//! git folder of our own, which has no config and no hooks, on the index and the objects.

use crate::Error;
use crate::state::{digest, make_private};
use regex::Regex;
use std::collections::HashMap;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;
use tokio::io::AsyncWriteExt;

const PATIENCE: Duration = Duration::from_secs(120);
const MAX_TEXT: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Repository {
    /// The root of the work tree.
    pub top: PathBuf,
    /// The folder with this work tree's index, and the one with the objects.
    pub own: PathBuf,
    pub common: PathBuf,
}

impl Repository {
    /// A repository that holds the home folder keeps a user's settings, and is left out of reach.
    pub fn find(project: &Path, home: &Path) -> Option<Repository> {
        let mut tops = project.ancestors().take_while(|top| !home.starts_with(top));
        let (top, entry) = tops.find_map(|top| Some((top.to_owned(), top.join(".git").symlink_metadata().ok()?)))?;
        let pointer = top.join(".git");
        if entry.is_dir() {
            return Some(Repository { top, own: pointer.clone(), common: pointer });
        }
        let follow = |from: &Path, to: &str| from.join(to.trim()).canonicalize().ok();
        let own = follow(&top, read_text(&pointer)?.strip_prefix("gitdir:")?)?;
        // The pointer is believed only if the folder points back, as a cell could have aimed it anywhere.
        if read_text(&own.join("gitdir")).and_then(|back| follow(&own, &back)) == Some(pointer) {
            let common = own.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?.to_owned();
            return Some(Repository { top, own, common });
        }
        let is_submodule =
            values(&read_text(&own.join("config"))?, "worktree").any(|back| follow(&own, back) == Some(top.clone()));
        is_submodule.then(|| Repository { top, common: own.clone(), own })
    }

    /// What the index holds for each of these files that is tracked.
    pub async fn tracked(&self, files: &[&Path]) -> HashMap<PathBuf, Vec<u8>> {
        let inner = files.iter().filter_map(|file| Some((*file, file.strip_prefix(&self.top).ok()?.to_str()?)));
        let asked: Vec<(&Path, &str)> = inner.filter(|(_, name)| !name.contains(['\n', '\r'])).collect();
        if asked.is_empty() {
            return HashMap::new();
        }
        let input: String = asked.iter().map(|(_, name)| format!(":0:{name}\n")).collect();
        let output = self.git(&["cat-file", "--batch=%(objectsize)"], input.as_bytes(), None).await.unwrap_or_default();
        let mut rest = output.as_slice();
        let contents = asked.iter().filter_map(|(file, _)| {
            let (header, after) = rest.split_at(rest.iter().position(|byte| *byte == b'\n')? + 1);
            rest = after;
            let size: usize = std::str::from_utf8(header).ok()?.trim().parse().ok()?;
            rest = after.get(size + 1..)?;
            Some((file.to_path_buf(), after[..size].to_vec()))
        });
        contents.collect()
    }

    /// For a project that is a subfolder: a copy of the tracked files outside it, so that git in a cell does not take
    /// them for deleted. The files themselves, and whatever lies untracked among them, stay out of reach.
    pub async fn surroundings(&self, project: &Path, state: &Path) -> Result<Option<PathBuf>, Error> {
        let Some(inner) = project.strip_prefix(&self.top).ok().filter(|inner| inner.file_name().is_some()) else {
            return Ok(None);
        };
        let build = async {
            let outside = format!(":(exclude,literal){}", inner.display());
            let listing = self.git(&["ls-files", "--stage", "-z", "--", &outside], &[], None).await?;
            let (store, name) = (state.join("surroundings"), digest(&listing));
            if !store.join(&name).exists() {
                make_private(&store)?;
                let draft = tempfile::tempdir_in(&store)?;
                let tree = draft.path().join("tree");
                std::fs::create_dir_all(tree.join(inner))?;
                match self.own == self.top.join(".git") {
                    true => std::fs::create_dir(tree.join(".git"))?,
                    false => {
                        std::fs::write(tree.join(".git"), [b"gitdir: ", self.own.as_os_str().as_bytes()].concat())?
                    }
                }
                let names = self.git(&["ls-files", "-z", "--", &outside], &[], None).await?;
                self.git(&["checkout-index", "--quiet", "-z", "--stdin"], &names, Some(&tree)).await?;
                let is_old = |entry: &std::fs::DirEntry| {
                    entry
                        .metadata()
                        .and_then(|it| it.modified())
                        .is_ok_and(|time| time.elapsed().unwrap_or_default().as_secs() > 86_400)
                };
                store
                    .read_dir()?
                    .flatten()
                    .filter(is_old)
                    .for_each(|entry| drop(std::fs::remove_dir_all(entry.path())));
                // Another process may have been quicker.
                std::fs::rename(&tree, store.join(&name))
                    .or_else(|error| if store.join(&name).exists() { Ok(()) } else { Err(error) })?;
            }
            Ok(Some(store.join(name)))
        };
        build.await.map_err(Error::at(&self.top))
    }

    async fn git(&self, args: &[&str], input: &[u8], tree: Option<&Path>) -> io::Result<Vec<u8>> {
        let (index, objects) = (self.own.join("index"), self.common.join("objects"));
        if !index.symlink_metadata().is_ok_and(|it| it.is_file()) || !objects.symlink_metadata()?.is_dir() {
            return Ok(Vec::new());
        }
        let empty = tempfile::tempdir()?;
        std::fs::create_dir(empty.path().join("refs"))?;
        std::fs::write(empty.path().join("HEAD"), "ref: refs/heads/none")?;
        let tree = tree.unwrap_or(empty.path());
        let mut command = tokio::process::Command::new("git");
        command.args(args).current_dir(tree).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.envs([
            ("GIT_DIR", empty.path()),
            ("GIT_WORK_TREE", tree),
            ("GIT_INDEX_FILE", &index),
            ("GIT_OBJECT_DIRECTORY", &objects),
        ]);
        command.env("GIT_CONFIG_NOSYSTEM", "1").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.kill_on_drop(true).spawn()?;
        let stdin = child.stdin.take();
        let feed = async move { stdin?.write_all(input).await.ok() };
        let (_, output) =
            tokio::time::timeout(PATIENCE, async { tokio::join!(feed, child.wait_with_output()) }).await?;
        Ok(output?.stdout)
    }
}

/// A small regular file's text.
pub fn read_text(path: &Path) -> Option<String> {
    path.symlink_metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_TEXT)?;
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into())
}

/// The values of a key in a git config, in whatever section.
pub fn values<'a>(config: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    let pairs = config.lines().filter_map(|line| line.split_once('='));
    pairs
        .filter(move |(name, _)| name.trim().eq_ignore_ascii_case(key))
        .map(|(_, value)| value.trim().trim_matches('"'))
}

pub fn without_credentials(config: &str) -> String {
    static CREDENTIALS: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
        let setting =
            r"^[ \t]*[\w-]*(?:extraheader|helper|pass|token|secret|cookie|apikey)[\w-]*[ \t]*=(?:.*\\\r?\n)*.*";
        Regex::new(&format!(r#"(?im){setting}|(?<scheme>\b(?:https?|ftps?|socks\w*)://)[^/\s"]*@"#))
    });
    CREDENTIALS.as_ref().map_or(String::new(), |pattern| pattern.replace_all(config, "$scheme").into())
}

/// Whether a config holds only what `git init` writes.
pub fn is_fresh_config(config: &str) -> bool {
    let keys = [
        "repositoryformatversion",
        "filemode",
        "bare",
        "logallrefupdates",
        "ignorecase",
        "precomposeunicode",
        "symlinks",
    ];
    config.lines().map(str::trim).all(|line| {
        let is_plain =
            |(key, value): (&str, &str)| keys.contains(&key) && value.chars().all(|c| c.is_ascii_alphanumeric());
        line == "[core]" || line.split_once(" = ").is_some_and(is_plain)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn credentials_leave_a_config_and_the_rest_stays() {
        let config = "[remote \"o\"]\n\turl = https://me:s3cret@git.test/a\n\tpushurl = ssh://git@git.test/a\n\
                      [url \"https://s3cret@git.test/\"]\n[http]\n\textraHeader = Authorization: \\\n s3cret\n[core]\n\tbare = false\n";
        let clean = super::without_credentials(config);
        assert!(!clean.contains("s3cret"), "{clean}");
        for kept in ["url = https://git.test/a", "ssh://git@git.test/a", "bare = false"] {
            assert!(clean.contains(kept), "{clean}");
        }
    }
}
