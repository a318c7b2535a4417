//! The project as cells see it: where it is mounted, what is hidden in it, and what is protected.

mod folders;
mod git;
mod guards;
mod ignored;
mod layout;
mod names;
mod survey;
mod watch;

pub(crate) use layout::Layout;
pub use names::{is_dependency, is_protected, is_secret};

use crate::policy::Grants;
use crate::state::State;
use crate::{Error, Machine};
use guards::Guards;
use parking_lot::Mutex;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use survey::{Findings, Identity, Scope, Survey};

/// Where a clone is mounted.
pub const WORKSPACE: &str = "/workspace";

#[derive(Debug, thiserror::Error)]
pub enum ProjectError {
    #[error(
        "{0} is the home folder, or holds it, and so holds credentials: choose the project's own folder with --project-dir"
    )]
    Home(PathBuf),
    #[error("{0} is reached through a link, so it cannot be mounted: grant the real folder")]
    Link(PathBuf),
    #[error("{0} is not a folder, and only folders can be granted")]
    NotAFolder(PathBuf),
    #[error("{0:?} must be hidden or mounted, and its name is not UTF-8: rename it")]
    NotText(PathBuf),
}

#[derive(Clone, Debug)]
pub enum Placement {
    /// The user's own folder, at its own path. `protect` adds to what no call may change.
    InPlace { project: PathBuf, protect: Vec<PathBuf> },
    /// A folder that holds nothing but the agent's work, at `/workspace`. `project` is the one that it stands for.
    Clone { folder: PathBuf, project: PathBuf },
}

pub(crate) struct Project {
    pub source: PathBuf,
    pub target: PathBuf,
    /// The user and group that new files belong to.
    pub owner: (u32, u32),
    in_place: Option<InPlace>,
    unguarded: Arc<Guards>,
}

struct InPlace {
    scope: Arc<Scope>,
    state: State,
    named: Vec<PathBuf>,
    surroundings: Option<PathBuf>,
    survey: Mutex<Survey>,
    /// With the findings that they were made from.
    guards: tokio::sync::Mutex<Option<(Arc<Findings>, Arc<Guards>)>>,
    ignored: ignored::Ignored,
}

/// The canonical path of a folder that may be a project.
pub fn locate(folder: &Path, env: &crate::HostEnv) -> Result<PathBuf, Error> {
    let project = folder.canonicalize().map_err(Error::at(folder))?;
    let homes = [env.home(), std::env::home_dir(), Some("/".into())];
    if homes.iter().flatten().any(|home| home.canonicalize().is_ok_and(|home| home.starts_with(&project))) {
        return Err(ProjectError::Home(project).into());
    }
    if project.is_dir() { Ok(project) } else { Err(Error::at(folder)(std::io::ErrorKind::NotADirectory.into())) }
}

impl Project {
    pub async fn open(machine: &Machine, placement: &Placement) -> Result<Project, Error> {
        let (source, target, in_place) = match placement {
            Placement::Clone { folder, .. } => (locate(folder, &machine.env)?, WORKSPACE.into(), None),
            Placement::InPlace { project, protect } => {
                let root = locate(project, &machine.env)?;
                (root.clone(), root.clone(), Some(InPlace::open(machine, root, protect).await?))
            }
        };
        let (folder, me) = (source.metadata().map_err(Error::at(&source))?, rustix::process::geteuid());
        let owner = if me.is_root() {
            (folder.uid(), folder.gid())
        } else {
            (me.as_raw(), rustix::process::getegid().as_raw())
        };
        Ok(Project { source, target, owner, in_place, unguarded: Arc::default() })
    }

    pub fn is_in_place(&self) -> bool {
        self.in_place.is_some()
    }

    /// The layout for these grants as of now: `known` itself, if nothing has changed.
    pub async fn layout(&self, grants: &Grants, known: Option<Arc<Layout>>) -> Result<Arc<Layout>, Error> {
        let guards = self.guards().await?;
        match known.filter(|known| Arc::ptr_eq(&known.guards, &guards) && known.has_its_sources()) {
            Some(known) => Ok(known),
            None => Layout::plan(self, grants, guards).map(Arc::new),
        }
    }

    async fn guards(&self) -> Result<Arc<Guards>, Error> {
        let Some(in_place) = &self.in_place else { return Ok(self.unguarded.clone()) };
        let mut known = in_place.guards.lock().await;
        let findings = in_place.survey.lock().findings();
        let is_current = |(source, guards): &&(Arc<Findings>, Arc<Guards>)| {
            // The survey does not report on a file that is guarded because something else names it.
            let mut named = guards.iter().filter(|(path, _)| !findings.contains_key(*path));
            Arc::ptr_eq(source, &findings) && named.all(|(path, guard)| Identity::at(path) == guard.identity)
        };
        if let Some((_, guards)) = known.as_ref().filter(is_current) {
            return Ok(guards.clone());
        }
        let guards = Arc::new(guards::make(&findings, &in_place.scope, &in_place.named, &in_place.state).await?);
        Ok(known.insert((findings, guards)).1.clone())
    }

    /// Readable when the project changes. `None` where it has to be looked at from time to time.
    pub fn change_signal(&self) -> Option<OwnedFd> {
        self.in_place.as_ref()?.survey.lock().watch.signal()
    }

    pub fn is_watched(&self) -> bool {
        self.in_place.as_ref().is_some_and(|in_place| in_place.survey.lock().watch.is_working())
    }

    /// Takes in the changes so far, and returns a file that a cell with this layout should no longer have, with
    /// whether the cell could have made it.
    pub async fn exposed(&self, layout: &Layout) -> Result<Option<(String, bool)>, Error> {
        let guards = self.guards().await?;
        let exposed = if Arc::ptr_eq(&guards, &layout.guards) { None } else { layout.exposed(&guards) };
        Ok(exposed.map(|path| (self.shown(path), layout.could_make(path))))
    }

    /// Moves aside the protected files that have appeared where this layout may write, and says so.
    pub async fn hold_back(&self, layout: &Layout) -> Vec<String> {
        let Some(now) = self.guards().await.ok().filter(|now| layout.may_write() && !Arc::ptr_eq(now, &layout.guards))
        else {
            return Vec::new();
        };
        let (mut notes, mut last_held) = (Vec::new(), None::<&Path>);
        for (path, guard) in now.iter().filter(|(path, guard)| guard.identity.is_some() && layout.could_make(path)) {
            let is_new = layout.guards.get(path).is_none_or(|before| before.identity != guard.identity);
            if !is_new || last_held.is_some_and(|held| path.starts_with(held)) {
                continue;
            }
            let is_fresh_git = layout.open_git.iter().any(|git| {
                let is_fresh = |text: String| git::is_fresh_config(&text);
                path == git && guard.link.is_none() && path.is_dir()
                    || *path == git.join("config") && git::read_text(path).is_some_and(is_fresh)
            });
            let shown = self.shown(path);
            if guard.is_protected && !is_fresh_git {
                last_held = Some(path);
                notes.push(match folders::hold_aside(path) {
                    Ok(held) => {
                        format!("{shown} is protected, as the host would run it: it was moved to {}", self.shown(&held))
                    }
                    Err(error) => {
                        format!("{shown} is protected, and could not be moved aside ({error}): review it now")
                    }
                });
            } else if guard.mask.is_some() {
                notes.push(format!("{shown} counts as a secret, so later calls cannot see what is in it; `reveal` in the policy lifts that"));
            }
        }
        for (path, guard) in layout.guards.iter().filter(|(path, _)| layout.could_make(path)) {
            if guard.link.as_ref().is_some_and(|target| folders::restore_link(path, target).is_ok()) {
                notes.push(format!("{} is a protected link, and was put back", self.shown(path)));
            }
        }
        notes
    }

    pub async fn is_hidden(&self, inner: &Path) -> bool {
        let path = self.source.join(inner);
        let (path, guards) = (path.canonicalize().unwrap_or(path), self.guards().await.unwrap_or_default());
        path.ancestors().any(|above| guards.get(above).is_some_and(|guard| guard.mask.is_some() && !guard.is_redacted))
    }

    /// Whether this is one of the user's own git-ignored files.
    pub async fn is_ignored(&self, inner: &Path) -> bool {
        let Some(InPlace { scope, ignored, .. }) = &self.in_place else { return false };
        let Ok(path) = self.source.join(inner).canonicalize() else { return false };
        let Ok(inner) = path.strip_prefix(&self.source) else { return false };
        let is_folder = path.is_dir();
        if is_dependency(inner) || scope.reveal.covers(inner, is_folder) || !ignored.covers(scope, &path, is_folder) {
            return false;
        }
        match &scope.repository {
            Some(repository) if !is_folder => repository.tracked(&[&path]).await.is_empty(),
            _ => true,
        }
    }

    fn shown(&self, path: &Path) -> String {
        crate::quote(&[path.strip_prefix(&self.source).unwrap_or(path).to_string_lossy().into()])
    }
}

impl InPlace {
    async fn open(machine: &Machine, root: PathBuf, protect: &[PathBuf]) -> Result<InPlace, Error> {
        let home = machine.env.home().and_then(|home| home.canonicalize().ok()).unwrap_or_else(|| "/".into());
        let repository = git::Repository::find(&root, &home);
        let surroundings = match &repository {
            Some(repository) => repository.surroundings(&root, &machine.state.project(&root)).await?,
            None => None,
        };
        let named = protect
            .iter()
            .cloned()
            .chain(machine.recipe.image.inputs())
            .filter_map(|path| std::path::absolute(path).ok());
        let (hide, reveal) = (machine.settings().hide.clone(), machine.settings().reveal.clone());
        let scope = Arc::new(Scope { root, repository, hide, reveal, state: machine.state.path().into() });
        Ok(InPlace {
            survey: Mutex::new(Survey::new(scope.clone())),
            scope,
            state: machine.state.clone(),
            named: named.map(|path| crate::policy::normalize(&path)).collect(),
            surroundings,
            guards: Default::default(),
            ignored: Default::default(),
        })
    }
}
