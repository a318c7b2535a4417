//! A socket straight to a guest. The attach stream passes through two of the engine's processes each way, which is most
//! of what a call costs beyond its own program.
//!
//! It takes one connection, before any call has run, and is then closed and removed. So what stays mounted in the cell
//! leads nowhere.

use super::Mount;
use crate::state::{at_socket, make_private};
use crate::wire::LANE;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};
use tokio::net::{UnixListener, UnixStream};

/// An older socket was left by a process that was killed as it started a cell.
const LIFETIME: Duration = Duration::from_secs(3600);

pub(super) struct Lane(tempfile::NamedTempFile<UnixListener>);

impl Lane {
    pub fn open(folder: &Path) -> io::Result<Lane> {
        make_private(folder)?;
        for socket in folder.read_dir()?.flatten() {
            let age = socket.metadata().and_then(|it| it.modified()).ok().and_then(|made| made.elapsed().ok());
            if age.is_some_and(|age| age > LIFETIME) {
                let _ = fs::remove_file(socket.path());
            }
        }
        let socket =
            tempfile::Builder::new().make_in(folder, |path| at_socket(path, |path| UnixListener::bind(path)))?;
        // The cell's user may not be ours. The folder keeps everyone else out.
        fs::set_permissions(socket.path(), PermissionsExt::from_mode(0o666))?;
        Ok(Lane(socket))
    }

    pub fn mount(&self) -> Mount {
        Mount { source: self.0.path().into(), target: LANE.into(), is_writable: false }
    }

    pub async fn accept(self) -> io::Result<UnixStream> {
        Ok(self.0.as_file().accept().await?.0)
    }
}
