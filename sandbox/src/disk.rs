//! Stops a call before it fills the host's disk. No engine has a quota for a mounted folder, so the free space is watched.

use crate::process::{Cause, SIGKILL};
use crate::watchers::Watcher;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use tokio_util::task::AbortOnDropHandle;

/// The next look comes before the fastest disk could use up the room.
const BYTES_A_SECOND: f64 = 4e9;
const LOOK_EVERY_S: (f64, f64) = (0.005, 5.0);

/// `None` on a file system that does not say.
pub fn free_bytes(folder: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(folder).ok().filter(|disk| disk.f_blocks > 0)?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// A call on a disk that is short of room already may take half of what is left, so it can still clean up.
pub(crate) fn guard(folders: Vec<PathBuf>, free_mb: u32, watcher: Arc<Watcher>) -> AbortOnDropHandle<()> {
    let floor_of = |folder: PathBuf| Some(((free_bytes(&folder)? / 2).min(u64::from(free_mb) << 20), folder));
    let floors: Vec<_> = folders.into_iter().filter_map(floor_of).collect();
    AbortOnDropHandle::new(tokio::spawn(async move {
        let room = |(floor, folder): &(u64, PathBuf)| free_bytes(folder).unwrap_or(u64::MAX).checked_sub(*floor);
        while let Some(room) = floors.iter().map(room).min().unwrap_or(Some(u64::MAX)) {
            let seconds = (room as f64 / BYTES_A_SECOND).clamp(LOOK_EVERY_S.0, LOOK_EVERY_S.1);
            tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
        }
        watcher.note("it was stopped, as the disk is nearly full (`limits.free_disk_mb`); remove what it wrote".into());
        let _ = watcher.cause.set(Cause::DiskFull);
        watcher.handle.get().inspect(|handle| handle.signal(SIGKILL));
    }))
}
