//! The mounts of one cell: the project read-only, its granted folders writable, and the guards on top.

use super::guards::Guards;
use super::survey::Identity;
use super::{Project, ProjectError, folders, names};
use crate::Error;
use crate::engine::Mount;
use crate::policy::Grants;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Debug, Default)]
pub struct Layout {
    /// By target, each with the identity of the project's file at that place.
    mounts: BTreeMap<PathBuf, (Mount, Option<Identity>)>,
    /// The folders on the host that the grants open.
    pub(super) granted: Vec<PathBuf>,
    /// The git folders that the rule names.
    pub(super) open_git: Vec<PathBuf>,
    pub(super) guards: Arc<Guards>,
    /// The hidden files, for git in the cell to ignore.
    pub excludes: String,
}

impl Layout {
    pub(super) fn plan(project: &Project, grants: &Grants, guards: Arc<Guards>) -> Result<Layout, Error> {
        let mut layout = Layout { guards: guards.clone(), ..Layout::default() };
        let scope = project.in_place.as_ref().map(|in_place| &*in_place.scope);
        let repository = scope.and_then(|scope| scope.repository.as_ref());
        if let Some((copy, repository)) =
            project.in_place.as_ref().and_then(|it| it.surroundings.as_ref()).zip(repository)
        {
            layout.mounts.insert(
                repository.top.clone(),
                (Mount { source: copy.clone(), target: repository.top.clone(), is_writable: false }, None),
            );
        }
        layout.bind(project, &project.source, false)?;
        scope.and_then(|scope| scope.outer_git()).map(|git| layout.bind(project, git, false)).transpose()?;

        for folder in &grants.write {
            let path = normal(project.source.join(folder.path()));
            let is_guarded =
                path.ancestors().any(|above| guards.contains_key(above)) || names::is_protected(folder.path());
            if scope.is_some() && folder.path().file_name().is_some_and(names::is_git) {
                let outer = scope.and_then(|scope| scope.outer_git()).filter(|_| folder.path() == Path::new(".git"));
                for git in [path.as_path()].into_iter().chain(outer) {
                    layout.open_git.push(git.into());
                    if git.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                        layout.grant(project, git)?;
                    }
                }
            } else if scope.is_none() || !is_guarded {
                folders::make(&project.source, folder.path(), project.owner)?;
                layout.grant(project, &path)?;
            }
        }

        for (path, guard) in guards.iter() {
            if layout
                .covering(path)
                .is_some_and(|mount| guards.get(&mount.target).is_some_and(|above| above.mask.is_some()))
            {
                continue;
            }
            let is_open = layout.granted.contains(path);
            let is_writable = layout.covering(path).is_some_and(|mount| mount.is_writable);
            if is_writable && guard.identity.is_some() {
                layout.pin_folders_above(project, path)?;
            }
            if let Some(mask) = &guard.mask {
                layout.mounts.insert(
                    path.clone(),
                    (Mount { source: mask.clone(), target: path.clone(), is_writable: false }, guard.identity),
                );
                let in_tree = repository
                    .and_then(|it| path.strip_prefix(&it.top).ok())
                    .or_else(|| path.strip_prefix(&project.source).ok());
                layout.excludes.extend(in_tree.map(|path| format!("/{}\n", globset::escape(&path.to_string_lossy()))));
            } else if is_writable && !is_open && guard.identity.is_some() && guard.link.is_none() {
                layout.bind(project, path, false)?;
            }
        }
        match layout.mounts.keys().find(|target| target.to_str().is_none()) {
            Some(target) => Err(ProjectError::NotText(target.clone()).into()),
            None => Ok(layout),
        }
    }

    fn grant(&mut self, project: &Project, folder: &Path) -> Result<(), Error> {
        self.granted.push(folder.into());
        self.bind(project, folder, true)
    }

    fn bind(&mut self, project: &Project, source: &Path, is_writable: bool) -> Result<(), Error> {
        let identity = Identity::of(&source.symlink_metadata().map_err(Error::at(source))?);
        if source.canonicalize().map_err(Error::at(source))? != source {
            return Err(ProjectError::Link(source.into()).into());
        }
        let target =
            source.strip_prefix(&project.source).map_or(source.into(), |inner| normal(project.target.join(inner)));
        self.mounts.insert(target.clone(), (Mount { source: source.into(), target, is_writable }, Some(identity)));
        Ok(())
    }

    /// A mount point cannot be renamed. Any other folder could be, taking the guarded file to where nothing guards it.
    fn pin_folders_above(&mut self, project: &Project, path: &Path) -> Result<(), Error> {
        let loose: Vec<&Path> =
            path.ancestors().skip(1).take_while(|above| !self.mounts.contains_key(*above)).collect();
        let is_under_mount = loose.last().is_none_or(|highest| highest.parent().is_some());
        loose.into_iter().filter(|_| is_under_mount).try_for_each(|folder| self.bind(project, folder, true))
    }

    fn covering(&self, target: &Path) -> Option<&Mount> {
        target.ancestors().find_map(|above| Some(&self.mounts.get(above)?.0))
    }

    pub fn mounts(&self) -> impl Iterator<Item = &Mount> {
        self.mounts.values().map(|(mount, _)| mount)
    }

    /// The inode that a cell must find at each target. A source could become a link between our check and the mount.
    pub fn inodes(&self) -> impl Iterator<Item = (&Path, Option<u64>)> {
        self.mounts.iter().map(|(target, (mount, identity))| {
            let is_masked = self.guards.get(target).is_some_and(|guard| guard.mask.is_some());
            let identity = identity.filter(|_| !is_masked).or_else(|| Identity::at(&mount.source));
            (target.as_path(), identity.map(|it| it.inode))
        })
    }

    pub fn is_same(&self, other: &Layout) -> bool {
        self.mounts == other.mounts
    }

    /// Whether the project and the granted folders are still the ones that were mounted.
    pub(super) fn has_its_sources(&self) -> bool {
        let mut own = self.mounts.values().filter(|(mount, identity)| {
            identity.is_some() && self.guards.get(&mount.target).is_none_or(|guard| guard.mask.is_none())
        });
        own.all(|(mount, identity)| Identity::at(&mount.source) == *identity)
    }

    pub fn may_write(&self) -> bool {
        !self.granted.is_empty()
    }

    /// Whether a call could have made this file.
    pub(super) fn could_make(&self, path: &Path) -> bool {
        !self.mounts.contains_key(path) && self.covering(path).is_some_and(|mount| mount.is_writable)
    }

    /// A file that `now` guards, and that is open to a cell with this layout: a mount falls off a file that is replaced.
    pub(super) fn exposed<'a>(&self, now: &'a Guards) -> Option<&'a Path> {
        let exposed = now.iter().find(|(path, guard)| {
            let before = self.guards.get(*path);
            let is_replaced = before.is_none_or(|before| before.identity != guard.identity);
            match guard.mask {
                Some(_) => is_replaced || before.is_some_and(|before| before.mask.is_none()),
                None => is_replaced && guard.identity.is_some() && self.mounts.contains_key(*path),
            }
        });
        exposed.map(|(path, _)| path.as_path())
    }
}

/// Without the `/` that joining an empty path leaves.
fn normal(path: PathBuf) -> PathBuf {
    path.components().collect()
}
