//! Tells the survey which entries have changed. Where the kernel cannot, the answer is always "any of them".

use std::path::PathBuf;

pub enum Change {
    Entry(PathBuf),
    /// The same file, with other content or another mode.
    Content(PathBuf),
    Unknown,
}

#[cfg(target_os = "linux")]
pub use linux::Watch;

#[cfg(target_os = "linux")]
mod linux {
    use super::Change;
    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;
    use std::collections::HashMap;
    use std::ffi::OsStr;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Path, PathBuf};

    pub struct Watch {
        /// `None` once the kernel's limit on watches is reached.
        queue: Option<OwnedFd>,
        folders: HashMap<i32, PathBuf>,
    }

    impl Watch {
        pub fn new() -> Watch {
            Watch { queue: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(), folders: HashMap::new() }
        }

        /// Readable when there are changes.
        pub fn signal(&self) -> Option<OwnedFd> {
            self.queue.as_ref()?.try_clone().ok()
        }

        pub fn is_working(&self) -> bool {
            self.queue.is_some()
        }

        pub fn add(&mut self, folder: &Path) {
            let events = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::CLOSE_WRITE;
            let flags = events | WatchFlags::ATTRIB | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
            match self.queue.as_ref().map(|queue| inotify::add_watch(queue, folder, flags)) {
                Some(Ok(id)) => drop(self.folders.insert(id, folder.into())),
                Some(Err(Errno::NOSPC | Errno::NOMEM)) => self.queue = None,
                _ => {}
            }
        }

        pub fn changes(&mut self) -> Vec<Change> {
            let Some(queue) = &self.queue else { return vec![Change::Unknown] };
            let (mut buffer, mut changes) = ([MaybeUninit::uninit(); 8192], Vec::new());
            let mut reader = inotify::Reader::new(queue, &mut buffer);
            while let Ok(event) = reader.next() {
                let path =
                    || Some(self.folders.get(&event.wd())?.join(OsStr::from_bytes(event.file_name()?.to_bytes())));
                match event.events() {
                    kind if kind.contains(ReadFlags::QUEUE_OVERFLOW) => changes.push(Change::Unknown),
                    kind if kind.contains(ReadFlags::IGNORED) => drop(self.folders.remove(&event.wd())),
                    kind if kind.intersects(ReadFlags::CLOSE_WRITE | ReadFlags::ATTRIB) => {
                        changes.extend(path().map(Change::Content))
                    }
                    _ => changes.extend(path().map(Change::Entry)),
                }
            }
            changes
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub struct Watch;

#[cfg(not(target_os = "linux"))]
impl Watch {
    pub fn new() -> Watch {
        Watch
    }

    pub fn signal(&self) -> Option<std::os::fd::OwnedFd> {
        None
    }

    pub fn is_working(&self) -> bool {
        false
    }

    pub fn add(&mut self, _: &std::path::Path) {}

    pub fn changes(&mut self) -> Vec<Change> {
        vec![Change::Unknown]
    }
}
