//! What is checked before and after the policy's rules: where a call's paths lead.

use crate::cell::{HOME, TMPDIR};
use crate::policy::{Place, normalize};
use crate::project::Project;
use crate::{Call, Decision, Policy, Question};
use std::path::{Path, PathBuf};

/// Longer words are no paths.
const MAX_PATH: usize = 4096;
/// These are the cell's own, and hold nothing of the host's.
pub(crate) const SCRATCH: [&str; 3] = ["/tmp", TMPDIR, HOME];
const SYSTEM: [&str; 10] = ["/bin", "/etc", "/lib", "/lib64", "/opt", "/proc", "/run", "/sbin", "/sys", "/usr"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// A person who typed the command, and knows that the system's folders are the image's.
    User,
    Agent,
}

pub(crate) async fn decide(project: &Project, policy: &Policy, mut call: Call, caller: Caller) -> Decision {
    let within = |path: &str| {
        let path = normalize(&project.target.join(path));
        path.strip_prefix(&project.target).map(Path::to_owned).map_err(|_| path.clone())
    };
    let text = |path: &Path| if path.as_os_str().is_empty() { ".".into() } else { path.to_string_lossy().into_owned() };
    let cwd = within(call.cwd.as_deref().unwrap_or("."));
    call.cwd = cwd.as_ref().map_or_else(|_| call.cwd.clone(), |cwd| Some(text(cwd)).filter(|cwd| cwd != "."));
    let path = call.path.as_deref().map(within);
    call.path = path.as_ref().map(|(Ok(path) | Err(path))| text(path));

    let (mut permit, asked) = match policy.decide(call) {
        Decision::Permit(permit) => (permit, None),
        Decision::Ask(Question { permit, reason }) => (permit, Some(reason)),
        denial => return denial,
    };
    let Ok(cwd) = cwd else { return Decision::Deny(permit.deny("its `cwd` is outside the project".into())) };
    let mut concern = None;
    if let Some(path) = path {
        permit.leaves_project = path.as_ref().is_err_and(|path| !is_scratch(path));
        concern = concern_about(project, path, |_| permit.leaves_project).await;
    }
    let words = permit
        .call
        .argv
        .iter()
        .skip(1)
        .flat_map(|arg| [Some(arg.as_str()), arg.split_once('=').map(|(_, value)| value)]);
    let words: Vec<&str> = words.flatten().filter(|word| (1..MAX_PATH).contains(&word.len())).collect();
    for word in words {
        if concern.is_some() {
            break;
        }
        // Only a word that names something on the host is taken for a path: `/api/users` is more likely a pattern.
        let is_outside = |path: &Path| {
            let is_system = caller == Caller::User && (is_under(path, &SYSTEM) || path == Path::new("/"));
            let is_the_cells = permit.place == Place::Cell && (is_scratch(path) || is_system);
            !is_the_cells && !path.starts_with("/dev") && path.symlink_metadata().is_ok()
        };
        concern = concern_about(project, within(&cwd.join(word).to_string_lossy()), is_outside).await;
    }
    match concern.or(asked) {
        Some(reason) => Decision::Ask(Question { permit, reason }),
        None => Decision::Permit(permit),
    }
}

/// `path` is relative to the project, or else an error that holds the absolute one.
async fn concern_about(
    project: &Project,
    path: Result<PathBuf, PathBuf>,
    is_outside: impl Fn(&Path) -> bool,
) -> Option<String> {
    match path {
        Ok(inner) => project
            .is_ignored(&inner)
            .await
            .then(|| format!("{inner:?} is git-ignored, so it may be private (`reveal` in the policy lifts that)")),
        Err(outer) => is_outside(&outer).then(|| format!("{outer:?} is outside the project")),
    }
}

/// Whether the path is in a scratch folder, and could not be meant for the host's folder of that name.
fn is_scratch(path: &Path) -> bool {
    let mut inner = SCRATCH.iter().filter_map(|folder| Some((Path::new(folder), path.strip_prefix(folder).ok()?)));
    inner.any(|(folder, inner)| inner.iter().next().is_none_or(|first| folder.join(first).symlink_metadata().is_err()))
}

fn is_under(path: &Path, folders: &[&str]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}
