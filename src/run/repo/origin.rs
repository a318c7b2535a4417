//! The user's repository. No cell ever has it mounted.

use super::Git;
use anyhow::{Context, bail};
use sandbox::policy::normalize;
use sandbox::project::{is_dependency, is_secret};
use std::path::{Path, PathBuf};

pub struct Origin {
    pub git: Git,
    pub top: PathBuf,
    /// The project's folder in the repository: empty, or ending in `/`.
    pub prefix: String,
}

impl Origin {
    /// `None` if the project is in no repository, or in one that is not about it: it ignores the project, or is the home.
    pub async fn find(project: &Path) -> anyhow::Result<Option<Origin>> {
        let git = Git::users(project);
        let answer = match git.run(&["rev-parse", "--show-toplevel"]).await {
            Err(error) if error.to_string().contains("not a git repository") => return Ok(None),
            other => other?,
        };
        let top = Path::new(&answer).canonicalize()?;
        let inner =
            project.strip_prefix(&top).ok().and_then(Path::to_str).context("the project's path is not UTF-8")?;
        let is_home = std::env::home_dir().is_some_and(|home| home.starts_with(&top));
        let is_ignored =
            async || git.with("GIT_LITERAL_PATHSPECS", "0").ask(&["check-ignore", "--quiet", "."]).await.is_some();
        if !inner.is_empty() && (is_home || is_ignored().await) {
            return Ok(None);
        }
        Ok(Some(Origin {
            git: Git::users(&top),
            prefix: if inner.is_empty() { String::new() } else { format!("{inner}/") },
            top,
        }))
    }

    /// Makes the project a repository with a commit, if it is not one yet. `is_hidden` adds to the secret files.
    pub async fn establish(
        project: &Path,
        author: (&str, &str),
        is_hidden: impl Fn(&Path) -> bool,
    ) -> anyhow::Result<Origin> {
        let origin = match Origin::find(project).await? {
            Some(origin) => origin,
            None => {
                let git = Git::users(project);
                let branch = git.ask(&["config", "init.defaultBranch"]).await.unwrap_or_else(|| "main".into());
                git.run(&["init", "--quiet", "--initial-branch", &branch]).await?;
                Origin { git, top: project.into(), prefix: String::new() }
            }
        };
        if origin.git.resolve("HEAD").await.is_none() {
            origin.commit_first(author, is_hidden).await?;
        }
        Ok(origin)
    }

    async fn commit_first(&self, author: (&str, &str), is_hidden: impl Fn(&Path) -> bool) -> anyhow::Result<()> {
        let place = format!("./{}", self.prefix);
        let files =
            self.git.run(&["ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", &place]).await?;
        let is_private = |file: &&str| {
            let inner = Path::new(file.strip_prefix(&self.prefix).unwrap_or(file));
            is_secret(inner) || is_hidden(inner)
        };
        let files = files.split_terminator('\0').filter(|file| !is_dependency(Path::new(file)) && !file.ends_with('/'));
        let (private, public): (Vec<&str>, Vec<&str>) = files.partition(is_private);
        if !private.is_empty() {
            // So that the user's own `git add -A` leaves them out too.
            let path = self.path("info/exclude").await?;
            let lines = private.iter().map(|file| format!("\n/{}", globset::escape(file)));
            std::fs::write(
                &path,
                std::fs::read_to_string(&path).unwrap_or_default() + &lines.collect::<String>() + "\n",
            )?;
        }
        let list = |files: Vec<&str>| files.iter().flat_map(|file| [file, "\0"]).collect::<String>();
        self.git.fed(&["update-index", "--force-remove", "-z", "--stdin"], list(private).as_bytes()).await?;
        self.git.fed(&["update-index", "--add", "--remove", "-z", "--stdin"], list(public).as_bytes()).await?;
        self.git
            .by(author)
            .run(&["commit", "--quiet", "--allow-empty", "--no-verify", "--message", "Start the project"])
            .await
            .map(drop)
    }

    /// A file in git's own folder.
    pub async fn path(&self, name: &str) -> anyhow::Result<PathBuf> {
        Ok(self.top.join(self.git.run(&["rev-parse", "--git-path", name]).await?))
    }

    /// `None` while HEAD is detached.
    pub async fn branch(&self) -> Option<String> {
        Some(self.git.ask(&["symbolic-ref", "--quiet", "HEAD"]).await?.strip_prefix("refs/heads/")?.into())
    }

    pub async fn tip(&self, branch: &str) -> Option<String> {
        self.git.resolve(&format!("refs/heads/{branch}")).await
    }

    /// Where work waits when it cannot land on `branch`.
    pub async fn waiting_branch(&self, chosen: Option<&str>, branch: Option<&str>) -> anyhow::Result<String> {
        let folder: String =
            self.prefix.trim_end_matches('/').chars().map(|c| if c.is_alphanumeric() { c } else { '-' }).collect();
        let usual = ["harness", &folder, branch.unwrap_or("detached")].into_iter().filter(|part| !part.is_empty());
        let name = chosen.map_or_else(|| usual.collect::<Vec<_>>().join("-"), Into::into);
        if name.starts_with('-') || self.git.ask(&["check-ref-format", &format!("refs/heads/{name}")]).await.is_none() {
            bail!("{name:?} is not a name that git allows for a branch");
        }
        Ok(name)
    }

    /// The hooks folder, and the files that the hooks in it link to.
    pub async fn hooks(&self) -> Vec<PathBuf> {
        let configured = Git::users(&self.top).output(&["config", "--get-all", "--path", "core.hooksPath"], &[]).await;
        let configured =
            String::from_utf8_lossy(&configured.map(|output| output.stdout).unwrap_or_default()).into_owned();
        let common =
            self.git.ask(&["rev-parse", "--git-common-dir"]).await.map(|common| self.top.join(common).join("hooks"));
        let folders: Vec<PathBuf> =
            configured.lines().map(|path| normalize(&self.top.join(path))).chain(common).collect();
        let hooks = folders.iter().flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
        let targets: Vec<PathBuf> = hooks.filter_map(|hook| hook.path().canonicalize().ok()).collect();
        [folders, targets].concat()
    }
}
