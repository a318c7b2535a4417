//! Fast-forwards the user's checked-out branch. It first makes sure that no file it would touch holds anything that
//! is not in git, and it can be repeated from any point at which it was killed.

use super::Origin;
use super::git::Change;
use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::Duration;

/// A git that outlived a killed run finishes within this.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
const BUSY_SIGNS: [&str; 4] = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_LOG"];

/// `imported` holds blobs of the user's own edits that `to` has taken in. `journal` exists while files are changing.
/// The inner error says what is in the way.
pub async fn fast_forward(
    origin: &Origin,
    from: &str,
    to: &str,
    imported: &[String],
    journal: &Path,
) -> anyhow::Result<Result<(), String>> {
    let (git, lock) = (&origin.git, origin.path("index.lock").await?);
    let began = journal.metadata().and_then(|journal| journal.modified()).ok();
    let unfinished = read_journal(journal);
    let is_mending = unfinished.first().is_some_and(|target| target == to);
    let imported = &[imported, unfinished.get(1..).unwrap_or_default()].concat();
    if lock.exists() {
        tokio::time::sleep(LOCK_PATIENCE).await;
        let age = lock
            .metadata()
            .and_then(|lock| lock.modified())
            .ok()
            .zip(began)
            .and_then(|(made, began)| made.duration_since(began).ok());
        if is_mending && age.is_some_and(|age| age < 30 * LOCK_PATIENCE) {
            let _ = std::fs::remove_file(&lock);
        }
    }
    if lock.exists() || BUSY_SIGNS.iter().any(|sign| lock.with_file_name(sign).exists()) {
        return Ok(Err("git is in the middle of something there".into()));
    }
    let changes = git.changes(from, to).await?;
    if let Some(path) = obstacle(origin, &changes, imported, is_mending).await? {
        return Ok(Err(format!("it would overwrite your uncommitted {}", sandbox::quote(&[path]))));
    }
    sandbox::state::write_atomically(journal, format!("{to} {}", imported.join(" ")).as_bytes())?;
    for change in changes.iter().filter(|change| change.new.is_none()) {
        // A folder above it may have become a link or a file already, in the landing that is being mended.
        if blocking_ancestor(&origin.top, &change.path).is_none()
            && std::fs::remove_file(origin.top.join(&change.path)).is_ok()
        {
            let mut folders = Path::new(&change.path)
                .ancestors()
                .skip(1)
                .take_while(|folder| !Path::new(&origin.prefix).starts_with(folder));
            let _ = folders.try_for_each(|folder| std::fs::remove_dir(origin.top.join(folder)));
        }
    }
    git.stage(&changes).await?;
    let written: String =
        changes.iter().filter(|change| change.new.is_some()).flat_map(|change| [&change.path, "\0"]).collect();
    git.fed(&["checkout-index", "--force", "--index", "-z", "--stdin"], written.as_bytes()).await?;
    git.run(&["update-ref", "-m", "harness: land", "HEAD", to, from]).await?;
    std::fs::remove_file(journal)?;
    Ok(Ok(()))
}

/// The commit that is being landed, and then the imported blobs. Empty if none is.
pub fn read_journal(journal: &Path) -> Vec<String> {
    std::fs::read_to_string(journal).unwrap_or_default().split_whitespace().map(Into::into).collect()
}

/// The first path at which something of the user's would be lost. Content is compared, as `git status` passes over
/// ignored files and those marked as unchanged.
async fn obstacle(
    origin: &Origin,
    changes: &[Change],
    imported: &[String],
    is_mending: bool,
) -> anyhow::Result<Option<String>> {
    let (git, top) = (&origin.git, &origin.top);
    let index = git.run(&["ls-files", "--stage", "-z"]).await?;
    let entries = index.split_terminator('\0').filter_map(|entry| entry.split_once('\t'));
    let staged: HashMap<&str, &str> =
        entries.filter_map(|(about, path)| Some((path, about.split(' ').nth(1)?))).collect();
    let changed: HashSet<&Path> = changes.iter().map(|change| Path::new(&change.path)).collect();
    let is_known = |change: &Change, id: &str| {
        [&change.old, &change.new].into_iter().flatten().any(|entry| entry.id == id)
            || imported.iter().any(|blob| blob == id)
    };
    let mut files = Vec::new();
    for change in changes {
        let (path, in_the_way) = (top.join(&change.path), || Ok(Some(change.path.clone())));
        if staged.get(change.path.as_str()).is_some_and(|id| !is_known(change, id)) {
            return in_the_way();
        }
        match (blocking_ancestor(top, &change.path), path.symlink_metadata()) {
            (Some(above), _) if changed.contains(above) => {}
            (Some(above), _) => return Ok(Some(above.to_string_lossy().into())),
            (None, Err(_)) if change.old.is_some() && change.new.is_some() && !is_mending => return in_the_way(),
            (None, Err(_)) => {}
            (None, Ok(file)) if file.is_file() => files.push(change),
            (None, Ok(file)) if file.is_symlink() => {
                let id = git.fed(&["hash-object", "--stdin"], path.read_link()?.as_os_str().as_encoded_bytes()).await?;
                if !is_known(change, &id) {
                    return in_the_way();
                }
            }
            (None, Ok(_)) if holds_only(top, &path, &changed) => {}
            (None, Ok(_)) => return in_the_way(),
        }
    }
    let paths: String = files.iter().flat_map(|change| ["./", &change.path, "\n"]).collect();
    let ids = git.fed(&["hash-object", "--stdin-paths"], paths.as_bytes()).await?;
    for (change, _) in files.iter().zip(ids.lines()).filter(|(change, id)| !is_known(change, id)) {
        // A file that was committed with CRLF before conversion was switched on is the same only byte for byte.
        let is_same = is_known(change, &git.run(&["hash-object", "--no-filters", "--", &change.path]).await?);
        let is_cut_short = match change.new.as_ref().filter(|_| is_mending) {
            Some(new) => git
                .bytes(&["cat-file", "blob", &new.id], &[])
                .await?
                .starts_with(&std::fs::read(top.join(&change.path))?),
            None => false,
        };
        if !is_same && !is_cut_short {
            return Ok(Some(change.path.clone()));
        }
    }
    Ok(None)
}

/// The highest thing above `path` that is there, and is no folder.
fn blocking_ancestor<'a>(top: &Path, path: &'a str) -> Option<&'a Path> {
    Path::new(path)
        .ancestors()
        .skip(1)
        .filter(|above| top.join(above).symlink_metadata().is_ok_and(|it| !it.is_dir()))
        .last()
}

/// Whether `folder` is one, and every file in it is among `changed`.
fn holds_only(top: &Path, folder: &Path, changed: &HashSet<&Path>) -> bool {
    folder.read_dir().is_ok_and(|mut entries| {
        entries.all(|entry| {
            entry.is_ok_and(|entry| match entry.file_type() {
                Ok(kind) if kind.is_dir() => holds_only(top, &entry.path(), changed),
                _ => entry.path().strip_prefix(top).is_ok_and(|inner| changed.contains(inner)),
            })
        })
    })
}
