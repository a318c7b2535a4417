//! The built program on a pseudo-terminal.
#![allow(dead_code, reason = "each test program uses its own part")]

use super::fixture::{Fixture, eventually, program};
use parking_lot::Mutex;
use rustix::pty::{self, OpenptFlags};
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::sync::Arc;

pub struct Screen {
    child: Child,
    keyboard: File,
    shown: Arc<Mutex<String>>,
    /// How much of it has been waited for.
    seen: usize,
    reader: std::thread::JoinHandle<()>,
}

impl Screen {
    pub fn start(fixture: &Fixture, args: &[&str]) -> Screen {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).expect("a terminal");
        pty::unlockpt(&master).expect("it unlocks");
        let path = pty::ptsname(&master, Vec::new()).expect("its name");
        let flags = rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NOCTTY | rustix::fs::OFlags::CLOEXEC;
        let open = || File::from(rustix::fs::open(&path, flags, rustix::fs::Mode::empty()).expect("its other end"));
        let size = rustix::termios::Winsize { ws_row: 30, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 };
        rustix::termios::tcsetwinsize(&master, size).expect("its size");
        let mut command = fixture.command(program(), args);
        let take_terminal =
            || Ok(rustix::process::setsid().and_then(|_| rustix::process::ioctl_tiocsctty(rustix::stdio::stdin()))?);
        // SAFETY: it makes two system calls, and allocates nothing.
        unsafe { command.pre_exec(take_terminal) };
        let child =
            command.stdin(open()).stdout(open()).stderr(open()).env("TERM", "xterm").spawn().expect("harness starts");
        let (keyboard, shown) = (File::from(master), Arc::new(Mutex::new(String::new())));
        let (mut output, log) = (keyboard.try_clone().expect("a copy"), shown.clone());
        let reader = std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut buffer) {
                log.lock().push_str(&String::from_utf8_lossy(&buffer[..length]));
            }
        });
        Screen { child, keyboard, shown, seen: 0, reader }
    }

    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        eventually(text, || {
            let has_ended = self.reader.is_finished();
            let found = self.shown.lock()[self.seen..].find(text).inspect(|at| self.seen += at + text.len());
            assert!(found.is_some() || !has_ended, "it ended without {text:?}:\n{}", self.shown.lock());
            found.is_some()
        });
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).expect("it takes keys");
    }

    /// The exit code, and all that was shown.
    pub fn finish(mut self) -> (i32, String) {
        let code = self.child.wait().expect("it ends").code().unwrap_or(-1);
        self.reader.join().expect("its output ends");
        (code, std::mem::take(&mut self.shown.lock()))
    }
}
