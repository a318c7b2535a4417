//! Clears folders that cells have written.

use anyhow::Context;
use sandbox::state::make_private;
use std::path::Path;

/// Empties a folder, following no link. Nothing may be running in it.
pub async fn wipe(folder: &Path) -> anyhow::Result<()> {
    fn open_up(folder: &Path) {
        let _ = std::fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o755));
        let entries = folder.read_dir().into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .for_each(|entry| open_up(&entry.path()));
    }
    fn empty(folder: &Path) -> std::io::Result<()> {
        folder.read_dir()?.try_for_each(|entry| {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                std::fs::remove_dir_all(entry.path())
            } else {
                std::fs::remove_file(entry.path())
            }
        })
    }
    let folder = folder.to_owned();
    let work = move || {
        make_private(&folder)?;
        empty(&folder)
            .or_else(|_| {
                open_up(&folder);
                empty(&folder)
            })
            .with_context(|| format!("cannot empty {}", folder.display()))
    };
    tokio::task::spawn_blocking(work).await?
}

pub async fn remove(folder: &Path) -> anyhow::Result<()> {
    wipe(folder).await?;
    Ok(std::fs::remove_dir(folder)?)
}
