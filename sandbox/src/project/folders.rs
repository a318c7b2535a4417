//! The host's few changes to a project. Each walks down from the root by descriptors, so that it follows no link.

use super::ProjectError;
use crate::Error;
use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Makes a granted folder, if it is missing.
pub fn make(root: &Path, inner: &Path, (uid, gid): (u32, u32)) -> Result<(), Error> {
    let path = root.join(inner);
    let descend = |above: OwnedFd, name: &OsStr| {
        if fs::mkdirat(&above, name, Mode::from_raw_mode(0o777)).is_ok() && rustix::process::geteuid().is_root() {
            fs::chownat(&above, name, Some(Uid::from_raw(uid)), Some(Gid::from_raw(gid)), AtFlags::SYMLINK_NOFOLLOW)?;
        }
        fs::openat(&above, name, FOLDER, Mode::empty())
    };
    match fs::open(root, FOLDER, Mode::empty()).and_then(|root| inner.iter().try_fold(root, descend)) {
        Ok(_) => Ok(()),
        Err(Errno::NOTDIR | Errno::LOOP) if path.ancestors().any(Path::is_symlink) => {
            Err(ProjectError::Link(path).into())
        }
        Err(Errno::NOTDIR) => Err(ProjectError::NotAFolder(path).into()),
        Err(other) => Err(Error::at(&path)(other.into())),
    }
}

/// Renames a file within its folder, to a name that nothing runs, and returns its new path.
pub fn hold_aside(path: &Path) -> io::Result<PathBuf> {
    let (folder, name) = open_parent(path)?;
    let names = (1..).map(|count| {
        let mut held = name.to_owned();
        held.push(if count == 1 { super::names::HELD.into() } else { format!("{}-{count}", super::names::HELD) });
        held
    });
    let held = names
        .into_iter()
        .find(|held| fs::statat(&folder, held, AtFlags::SYMLINK_NOFOLLOW).is_err())
        .unwrap_or_default();
    // A call may have taken the write permission away from the folder.
    let mode = Mode::from_raw_mode(fs::fstat(&folder)?.st_mode);
    if !mode.contains(Mode::WUSR) {
        fs::fchmod(&folder, mode | Mode::WUSR)?;
    }
    fs::renameat(&folder, name, &folder, &held)?;
    Ok(path.with_file_name(held))
}

pub fn restore_link(path: &Path, target: &Path) -> io::Result<()> {
    let (folder, name) = open_parent(path)?;
    Ok(fs::symlinkat(target, folder, name)?)
}

fn open_parent(path: &Path) -> io::Result<(OwnedFd, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    // Folders above the project may be entered without being listed.
    #[cfg(target_os = "linux")]
    let passing = FOLDER | OFlags::PATH;
    #[cfg(not(target_os = "linux"))]
    let passing = FOLDER;
    let root = fs::open("/", passing, Mode::empty())?;
    let folder =
        parent.iter().skip(1).try_fold(root, |above, name| fs::openat(&above, name, passing, Mode::empty()))?;
    Ok((fs::openat(folder, ".", FOLDER, Mode::empty())?, name))
}
