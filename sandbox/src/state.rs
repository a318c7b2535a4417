//! The state folder, which only its user can enter.

use crate::{Error, HostEnv};
use sha2::{Digest, Sha256};
use std::fs::{self, DirBuilder, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct State(PathBuf);

impl State {
    /// `HARNESS_STATE_DIR`, or else the platform's place for state.
    pub fn locate(env: &HostEnv) -> Result<State, Error> {
        let usual = if cfg!(target_os = "macos") { "Library/Application Support" } else { ".local/state" };
        let platform = || env.get("XDG_STATE_HOME").map(PathBuf::from).or_else(|| Some(env.home()?.join(usual)));
        match env.get("HARNESS_STATE_DIR").map(PathBuf::from).or_else(|| Some(platform()?.join("harness"))) {
            Some(path) => State::at(&path),
            None => Err(Error::Grant("there is no home folder: set HOME or HARNESS_STATE_DIR".into())),
        }
    }

    pub fn at(path: &Path) -> Result<State, Error> {
        let open = || {
            make_private(path)?;
            let folder = path.metadata()?;
            if folder.uid() != rustix::process::geteuid().as_raw() {
                return Err(io::Error::other("the state folder belongs to another user: set HARNESS_STATE_DIR"));
            }
            if folder.mode() & 0o1000 != 0 {
                return Err(io::Error::other("this folder is shared: point HARNESS_STATE_DIR at one of its own"));
            }
            if folder.mode() & 0o077 != 0 {
                fs::set_permissions(path, Permissions::from_mode(0o700))?;
            }
            path.canonicalize()
        };
        open().map(State).map_err(Error::at(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The folder for one project, given by its canonical path. It may not exist yet.
    pub fn project(&self, project: &Path) -> PathBuf {
        let name = project.file_name().unwrap_or_default().to_string_lossy();
        let name: String = name.chars().filter(char::is_ascii_alphanumeric).take(16).collect();
        self.0.join("projects").join(format!("{name}-{}", digest(project.as_os_str().as_encoded_bytes())))
    }

    /// Stores a file that cells mount, named by its content.
    pub(crate) fn share(&self, content: &[u8], mode: u32) -> Result<PathBuf, Error> {
        self.share_as(&digest(content), content, mode)
    }

    pub(crate) fn empty_folder(&self) -> Result<PathBuf, Error> {
        let path = self.shared("empty");
        make_private(&path)
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o755)))
            .map_err(Error::at(&path))?;
        Ok(path)
    }

    pub(crate) fn shared(&self, name: &str) -> PathBuf {
        self.0.join("shared").join(name)
    }

    pub(crate) fn share_as(&self, name: &str, content: &[u8], mode: u32) -> Result<PathBuf, Error> {
        let path = self.shared(name);
        if !path.exists() {
            let store = || {
                let draft = draft(&path, content)?;
                draft.as_file().set_permissions(Permissions::from_mode(mode))?;
                // Never replaced: that would take it away from the cells that have it mounted.
                draft
                    .persist_noclobber(&path)
                    .map(drop)
                    .or_else(|lost| if path.exists() { Ok(()) } else { Err(lost.error) })
            };
            store().map_err(Error::at(&path))?;
        }
        Ok(path)
    }
}

pub fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// After a crash or a full disk, the file is either the old one or the new one.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    draft(path, content)?.persist(path).map(drop).map_err(|failed| failed.error)
}

fn draft(path: &Path, content: &[u8]) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().unwrap_or(Path::new("."));
    make_private(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(content)?;
    draft.as_file().sync_data()?;
    Ok(draft)
}

/// Runs `use_path` with a path to the socket that is short enough for the kernel.
pub fn at_socket<T>(socket: &Path, use_path: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    const MAX_PATH: usize = 100;
    match socket
        .parent()
        .zip(socket.file_name())
        .filter(|_| cfg!(target_os = "linux") && socket.as_os_str().len() > MAX_PATH)
    {
        Some((folder, name)) => {
            let folder = fs::File::open(folder)?;
            use_path(&Path::new(&format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&folder))).join(name))
        }
        None => use_path(socket),
    }
}

/// A short name for some content.
pub fn digest(content: &[u8]) -> String {
    Sha256::digest(content)[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}
