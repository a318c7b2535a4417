//! Keeps what `setup` installed between fresh checkouts, by the hash of the files that decided it. It is moved, not
//! copied, and is thrown away if anything has changed it.

use crate::run::folders;
use crate::run::setup::Setup;
use sandbox::state::make_private;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Enough for a bisect and a few workers.
const MAX_KEPT: usize = 10;
/// What tools write while they run, and rebuild when it is stale.
const CACHES: [&str; 5] = [".vite", ".vite-temp", ".cache", ".tmp", "__pycache__"];

/// Folders that are in a checkout, as they were when `setup` had made them.
pub struct Installed {
    key: String,
    folders: Vec<PathBuf>,
    fingerprint: String,
}

impl Installed {
    /// `None` if `setup` has added to the checkout's `files` elsewhere too, as moving its folders would not bring that.
    pub async fn note(checkout: &Path, setup: &Setup, files: usize) -> Option<Installed> {
        let (key, folders) = (setup.key.clone().filter(|_| !setup.kept.is_empty())?, setup.kept.clone());
        let (root, kept) = (checkout.to_owned(), folders.clone());
        let is_ours = move |entry: &ignore::DirEntry| !kept.iter().any(|folder| entry.path() == root.join(folder));
        let entries =
            ignore::WalkBuilder::new(checkout).standard_filters(false).filter_entry(is_ours).build().flatten();
        let found = entries.filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir())).count();
        // A lockfile that was missing says only what is in the folders.
        if found > files + setup.missing_inputs.iter().filter(|path| checkout.join(path).exists()).count() {
            return None;
        }
        Some(Installed { fingerprint: fingerprint(checkout, &folders).await?, key, folders })
    }

    pub async fn take(shelf: &Path, checkout: &Path, setup: &Setup) -> Option<Installed> {
        let key = setup.key.clone()?;
        let entries = shelf.read_dir().ok()?.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned());
        // The rename claims it: another process may be looking too.
        let claimed = shelf.join(format!("taken-{}", fastrand::u64(..)));
        let name = entries
            .filter(|name| name.starts_with(&key))
            .find(|name| std::fs::rename(shelf.join(name), &claimed).is_ok())?;
        let mut places = setup
            .kept
            .iter()
            .enumerate()
            .map(|(index, folder)| (claimed.join(index.to_string()), checkout.join(folder)));
        let is_moved = places
            .all(|(from, to)| !from.exists() || to.parent().is_some_and(is_real) && std::fs::rename(from, to).is_ok());
        let _ = folders::remove(&claimed).await;
        Some(Installed {
            key,
            folders: setup.kept.clone(),
            fingerprint: name.split('-').nth(1).filter(|_| is_moved)?.into(),
        })
    }

    /// Nothing may be running in the checkout.
    pub async fn shelve(self, shelf: &Path, checkout: &Path) -> anyhow::Result<()> {
        if fingerprint(checkout, &self.folders).await.as_ref() != Some(&self.fingerprint) {
            return Ok(());
        }
        let draft = shelf.join(format!("draft-{}", fastrand::u64(..)));
        make_private(&draft)?;
        for (index, folder) in
            self.folders.iter().map(|folder| checkout.join(folder)).enumerate().filter(|(_, folder)| is_real(folder))
        {
            std::fs::rename(folder, draft.join(index.to_string()))?;
        }
        std::fs::rename(draft, shelf.join(format!("{}-{}-{}", self.key, self.fingerprint, fastrand::u32(..))))?;
        let mut entries: Vec<_> = shelf.read_dir()?.flatten().collect();
        entries.sort_by_cached_key(|entry| std::cmp::Reverse(entry.metadata().and_then(|it| it.modified()).ok()));
        for entry in entries.iter().skip(MAX_KEPT) {
            folders::remove(&entry.path()).await?;
        }
        Ok(())
    }
}

/// A folder that is reached through no link.
fn is_real(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| real == path && real.is_dir())
}

/// How many files there are, and when the kernel last saw one change, which no call can set.
async fn fingerprint(checkout: &Path, folders: &[PathBuf]) -> Option<String> {
    let mut waiting: Vec<PathBuf> =
        folders.iter().map(|folder| checkout.join(folder)).filter(|folder| is_real(folder)).collect();
    let walk = move || {
        let (mut count, mut latest) = (0_u64, (0, 0));
        while let Some(folder) = waiting.pop() {
            for entry in
                folder.read_dir().ok()?.flatten().filter(|entry| !CACHES.iter().any(|name| entry.file_name() == *name))
            {
                match entry.metadata().ok()? {
                    file if file.is_dir() => waiting.push(entry.path()),
                    file => (count, latest) = (count + 1, latest.max((file.ctime(), file.ctime_nsec()))),
                }
            }
        }
        Some(format!("{count}.{}.{}", latest.0, latest.1))
    };
    tokio::task::spawn_blocking(walk).await.ok()?
}
