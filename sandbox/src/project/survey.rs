//! An up-to-date list of the project's files that must be hidden or protected. It follows no link.

use super::git::Repository;
use super::names;
use super::watch::{Change, Watch};
use crate::policy::FilePatterns;
use std::collections::BTreeMap;
use std::fs::{FileType, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

/// Tells a file from its replacement. An inode's number alone is soon used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub inode: u64,
    born: Option<SystemTime>,
}

impl Identity {
    pub fn of(file: &Metadata) -> Identity {
        Identity { inode: file.ino(), born: file.created().ok() }
    }

    pub fn at(path: &Path) -> Option<Identity> {
        path.symlink_metadata().ok().as_ref().map(Identity::of)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hiding {
    Always,
    /// All but what git tracks of it.
    Secret,
    /// The credentials in it.
    GitConfig,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub identity: Identity,
    pub kind: FileType,
    pub hiding: Option<Hiding>,
    pub is_protected: bool,
    /// Where a link leads.
    pub link: Option<PathBuf>,
    /// When the content last changed, if the content matters.
    changed: Option<(i64, i64, u64)>,
}

pub type Findings = BTreeMap<PathBuf, Finding>;

/// What the survey looks for, beyond the usual names.
pub struct Scope {
    pub root: PathBuf,
    pub repository: Option<Repository>,
    pub hide: FilePatterns,
    pub reveal: FilePatterns,
    pub state: PathBuf,
}

pub struct Survey {
    scope: Arc<Scope>,
    pub watch: Watch,
    findings: Arc<Findings>,
}

impl Survey {
    pub fn new(scope: Arc<Scope>) -> Survey {
        let mut survey = Survey { scope, watch: Watch::new(), findings: Arc::default() };
        survey.findings = Arc::new(survey.find_all());
        survey
    }

    /// The same `Arc` for as long as nothing in it changes.
    pub fn findings(&mut self) -> Arc<Findings> {
        let changes = self.watch.changes();
        if changes.iter().any(|change| matches!(change, Change::Unknown)) {
            let found = self.find_all();
            self.replace(Path::new("/"), found);
            return self.findings.clone();
        }
        for change in changes {
            match change {
                Change::Content(path) if self.findings.get(&path).is_none_or(|found| found.hiding.is_none()) => {}
                Change::Entry(path) | Change::Content(path) => {
                    let found = self.find_at(&path);
                    self.replace(&path, found);
                }
                Change::Unknown => {}
            }
        }
        self.findings.clone()
    }

    fn replace(&mut self, top: &Path, found: Findings) {
        let old = self.findings.range(top.to_owned()..).take_while(|(path, _)| path.starts_with(top));
        if !old.eq(&found) {
            let findings = Arc::make_mut(&mut self.findings);
            findings.retain(|path, _| !path.starts_with(top));
            findings.extend(found);
        }
    }

    fn find_all(&mut self) -> Findings {
        let scope = self.scope.clone();
        let mut found = self.find_at(&scope.root);
        found.extend(scope.outer_git().into_iter().flat_map(|folder| self.find_at(folder)));
        found
    }

    fn find_at(&mut self, top: &Path) -> Findings {
        let mut found = Findings::new();
        let mut waiting: Vec<(PathBuf, FileType)> =
            top.symlink_metadata().map(|file| (top.into(), file.file_type())).into_iter().collect();
        while let Some((path, kind)) = waiting.pop() {
            let (mut hiding, is_protected) = self.scope.judge(&path, kind);
            if kind.is_dir() && hiding.is_none() && !self.scope.is_skipped(&path) {
                // First the watch, then the listing: an entry made between the two is seen twice, and never missed.
                self.watch.add(&path);
                match path.read_dir() {
                    Ok(entries) => {
                        waiting.extend(entries.flatten().filter_map(|it| Some((it.path(), it.file_type().ok()?))))
                    }
                    // A call could make it readable again.
                    Err(_) => hiding = Some(Hiding::Always),
                }
            }
            if let Some(file) = (hiding.is_some() || is_protected).then(|| path.symlink_metadata().ok()).flatten() {
                let changed =
                    hiding.filter(|it| *it != Hiding::Always).map(|_| (file.mtime(), file.mtime_nsec(), file.len()));
                let link = kind.is_symlink().then(|| path.read_link().ok()).flatten();
                found
                    .insert(path, Finding { identity: Identity::of(&file), kind, hiding, is_protected, link, changed });
            }
        }
        found
    }
}

impl Scope {
    /// Git's data, where it is not inside the project.
    pub fn outer_git(&self) -> Option<&Path> {
        self.repository.as_ref().map(|it| it.common.as_path()).filter(|common| !common.starts_with(&self.root))
    }

    /// The path below the git folder that it is in.
    fn in_git<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let Ok(inner) = path.strip_prefix(&self.root) else { return path.strip_prefix(self.outer_git()?).ok() };
        let mut rest = inner.iter();
        rest.find(|name| names::is_git(name)).map(|_| rest.as_path())
    }

    fn is_skipped(&self, folder: &Path) -> bool {
        let is_bulk = ["objects", "refs", "logs", "lfs", "rr-cache"].iter().any(|name| folder.ends_with(name));
        match self.in_git(folder) {
            Some(_) => is_bulk && folder.with_file_name("HEAD").exists(),
            None => folder.strip_prefix(&self.root).is_ok_and(names::is_dependency),
        }
    }

    /// How the entry is hidden, and whether it is protected.
    fn judge(&self, path: &Path, kind: FileType) -> (Option<Hiding>, bool) {
        let is_special = !kind.is_file() && !kind.is_dir() && !kind.is_symlink();
        let is_named =
            |names: &[&str]| path.file_name().is_some_and(|name| names.iter().any(|it| name.eq_ignore_ascii_case(it)));
        let inner = path.strip_prefix(&self.root).unwrap_or(path);
        let is_held = || inner.iter().any(|name| name.to_string_lossy().contains(names::HELD));
        if let Some(in_git) = self.in_git(path).filter(|below| !below.as_os_str().is_empty()) {
            let is_config = is_named(&["config", "config.worktree"]) && !kind.is_dir();
            // Their folders are not in the cell, so git would prune them.
            let is_other_worktree = in_git.parent() == Some(Path::new("worktrees"))
                && self.repository.as_ref().is_some_and(|it| it.own != path);
            let is_linked_hook = kind.is_symlink() && in_git.parent().is_some_and(|parent| parent.ends_with("hooks"));
            let is_protected =
                is_config || is_named(&["hooks", "commondir", "gitdir"]) || is_other_worktree || is_linked_hook;
            let hiding = if is_special { Some(Hiding::Always) } else { is_config.then_some(Hiding::GitConfig) };
            return (hiding, is_protected && !is_held());
        }
        let hiding = if path == self.state {
            Some(Hiding::Always)
        } else if inner.as_os_str().is_empty() {
            None
        } else if is_special || self.hide.covers(inner, kind.is_dir()) {
            Some(Hiding::Always).filter(|_| !self.reveal.covers(inner, kind.is_dir()))
        } else {
            (!kind.is_dir() && names::is_secret(inner) && !self.reveal.covers(inner, false)).then_some(Hiding::Secret)
        };
        // Git takes any folder with a `HEAD` for a repository, and obeys its config.
        let is_head = !kind.is_dir() && path.ends_with("HEAD");
        let is_protected =
            names::has_protected_name(inner) || is_head || kind.is_symlink() && names::is_protected(inner);
        (hiding, is_protected && !is_held())
    }
}
