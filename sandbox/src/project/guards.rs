//! Turns the survey's findings into what cells must be shown instead, and what they must not change.

use super::git::{self, read_text};
use super::survey::{Findings, Hiding, Identity, Scope};
use crate::Error;
use crate::policy::normalize;
use crate::state::State;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Guard {
    /// `None` for a protected path that does not exist.
    pub identity: Option<Identity>,
    /// What is mounted over it.
    pub mask: Option<PathBuf>,
    /// Its mask shows all but the credentials in it.
    pub is_redacted: bool,
    pub is_protected: bool,
    /// Where it leads, if it is a link. Nothing can be mounted on one.
    pub link: Option<PathBuf>,
}

pub type Guards = BTreeMap<PathBuf, Guard>;

/// `named` are the policy and the image's sources.
pub async fn make(findings: &Findings, scope: &Scope, named: &[PathBuf], state: &State) -> Result<Guards, Error> {
    let mut guards = Guards::new();
    let mut hidden: Vec<(PathBuf, Hiding)> = Vec::new();
    let mut protected = named.to_vec();
    for (path, finding) in findings {
        let real = || if finding.link.is_some() { path.canonicalize().ok() } else { Some(path.clone()) };
        hidden.extend(finding.hiding.and_then(|hiding| Some((real()?, hiding))));
        protected.extend(finding.is_protected.then(|| path.clone()));
        if finding.hiding == Some(Hiding::GitConfig) {
            protected.extend(named_by_config(path, scope));
        }
    }
    // The survey does not look inside `.git` or `node_modules`, and the state folder's sockets lead to other cells.
    if hidden.iter().all(|(path, _)| *path != scope.state) {
        hidden.push((scope.state.clone(), Hiding::Always));
    }
    let is_mounted =
        |path: &Path| path.starts_with(&scope.root) || scope.outer_git().is_some_and(|git| path.starts_with(git));
    for path in protected.iter().flat_map(|path| way_to(path)).filter(|path| is_mounted(path) && *path != scope.root) {
        let guard = Guard {
            identity: Identity::at(&path),
            is_protected: true,
            link: path.read_link().ok(),
            ..Guard::default()
        };
        guards.insert(path, guard);
    }
    hidden.retain(|(path, _)| is_mounted(path) && *path != scope.root);
    let secrets: Vec<&Path> =
        hidden.iter().filter(|(_, how)| *how == Hiding::Secret).map(|(path, _)| path.as_path()).collect();
    let mut tracked = match &scope.repository {
        Some(repository) => repository.tracked(&secrets).await,
        None => Default::default(),
    };
    for (path, hiding) in &hidden {
        let Ok(file) = path.symlink_metadata() else { continue };
        let shown = match hiding {
            Hiding::GitConfig => git::without_credentials(&read_text(path).unwrap_or_default()).into(),
            Hiding::Secret => tracked.remove(path).unwrap_or_default(),
            Hiding::Always => Vec::new(),
        };
        let is_all_shown = || {
            file.is_file() && file.len() == shown.len() as u64 && std::fs::read(path).is_ok_and(|real| real == shown)
        };
        // An empty secret is masked too, as it is about to be filled.
        if shown.is_empty() || !is_all_shown() {
            let mask = if file.is_dir() { state.empty_folder()? } else { state.share(&shown, 0o444)? };
            let guard = guards.entry(path.clone()).or_default();
            (guard.identity, guard.mask) = (Some(Identity::of(&file)), Some(mask));
            guard.is_redacted = *hiding == Hiding::GitConfig;
        }
    }
    Ok(guards)
}

/// The hooks folder and the included files that a git config names.
fn named_by_config(config: &Path, scope: &Scope) -> Vec<PathBuf> {
    let (text, folder) = (read_text(config).unwrap_or_default(), config.parent().unwrap_or(config));
    let ours = scope.repository.as_ref().filter(|repository| folder == repository.common || folder == repository.own);
    let submodule = git::values(&text, "worktree").next().map(|tree| folder.join(tree));
    let top = ours.map(|it| it.top.clone()).or(submodule).unwrap_or_else(|| folder.join(".."));
    let hooks = git::values(&text, "hookspath").map(|hooks| top.join(hooks));
    hooks.chain(git::values(&text, "path").map(|included| folder.join(included))).map(|path| normalize(&path)).collect()
}

/// Each link on the way to a path, then the path that they lead to: changing any of them would change the file.
fn way_to(path: &Path) -> Vec<PathBuf> {
    const MAX_LINKS: usize = 40;
    let (mut way, mut path) = (Vec::new(), path.to_owned());
    while way.len() < MAX_LINKS {
        let links = path.ancestors().filter_map(|ancestor| Some((ancestor, ancestor.read_link().ok()?)));
        let Some((link, target)) = links.last() else { break };
        way.push(link.to_owned());
        path = normalize(&link.with_file_name(target).join(path.strip_prefix(link).unwrap_or(Path::new(""))));
    }
    way.push(path);
    way
}
