//! A runner: the parent of one call. It adopts the call's daemons, so that they can be told from those of other calls.
//! One is forked ahead of need, which leaves a call to wait for its own `exec` alone.

use crate::sys::{self, Reaped, Wait};
use crate::wire::{CANNOT_RUN, Io, Life, NOT_FOUND, Note, Request, Wire};
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub struct Runner {
    pub pid: i32,
    /// Carries the request in, and the last word out.
    pub control: UnixStream,
}

/// PID 1's ends of a call's descriptors.
pub struct Ends {
    pub input: File,
    pub output: File,
    pub errors: Option<File>,
}

/// Whether anything that the call started may still be alive.
#[derive(PartialEq)]
pub enum Remains {
    None,
    Some,
}

impl Runner {
    pub fn fork(io: &Io) -> io::Result<(Runner, Ends)> {
        let (ends, theirs) = connect(io)?;
        let (control, their_control) = UnixStream::pair()?;
        let Some(pid) = sys::fork()? else {
            let placed: Vec<_> = theirs.iter().zip(0..).map(|(file, fd)| (file.as_raw_fd(), fd)).collect();
            // SAFETY: this branch ends in `exit`, and touches nothing that it inherited.
            let control = unsafe { sys::keep_only(&placed, their_control.as_raw_fd()) };
            std::process::exit(i32::from(control.and_then(run).is_err()));
        };
        [&ends.input, &ends.output].into_iter().chain(&ends.errors).for_each(sys::never_block);
        Ok((Runner { pid, control }, ends))
    }

    pub fn start(&mut self, request: &[u8]) -> io::Result<()> {
        self.control.write_all(request)?;
        self.control.shutdown(Shutdown::Write)
    }

    /// Call this once `control` is readable. A runner that says nothing was killed.
    pub fn last_word(&mut self) -> (Note, Remains) {
        let mut bytes = [0; 8192];
        let length = self.control.read(&mut bytes).unwrap_or(0);
        match <(Note, u8)>::decode(&bytes[..length]) {
            Some((note, 0)) => (note, Remains::None),
            Some((note, _)) => (note, Remains::Some),
            None => (Note::Exited { code: 128 + sys::SIGKILL }, Remains::Some),
        }
    }
}

/// Our ends, and the call's in the order of their numbers.
fn connect(io: &Io) -> io::Result<(Ends, Vec<File>)> {
    let device = |path: &str| File::options().read(true).write(true).custom_flags(sys::O_NOCTTY).open(path);
    if let Io::Terminal { rows, columns } = *io {
        let master = device("/dev/ptmx")?;
        let peer = device(&sys::terminal_peer(&master)?)?;
        sys::resize(&master, rows, columns);
        let ends = Ends { input: master.try_clone()?, output: master, errors: None };
        return Ok((ends, vec![peer.try_clone()?, peer.try_clone()?, peer]));
    }
    let ((stdin, input), (output, stdout), (errors, stderr)) = (sys::pipe()?, sys::pipe()?, sys::pipe()?);
    let theirs = match io {
        Io::DevTools => vec![device("/dev/null")?, device("/dev/null")?, stderr, stdin, stdout],
        _ => vec![stdin, stdout, stderr],
    };
    Ok((Ends { input, output, errors: Some(errors) }, theirs))
}

fn run(mut control: File) -> io::Result<()> {
    sys::lead_session();
    let mut request = Vec::with_capacity(4096);
    control.read_to_end(&mut request)?;
    let Some(Request::Spawn { argv, cwd, env, io, life }) = Request::decode(&request) else { return Ok(()) };
    if matches!(io, Io::Terminal { .. }) {
        sys::take_terminal();
    }
    let started = spawn(&argv, &cwd, env);
    sys::close_inherited();
    let word = match started {
        Ok(child) => wait(child, &life),
        Err((code, message)) => (Note::Failed { code, message: message.chars().take(1000).collect() }, Remains::None),
    };
    control.write_all(&(word.0, word.1 as u8).encode())
}

fn spawn(argv: &[String], cwd: &str, env: Vec<(String, String)>) -> Result<i32, (i32, String)> {
    let (name, args) = argv.split_first().ok_or((NOT_FOUND, "the command is empty".to_owned()))?;
    std::env::set_current_dir(cwd).map_err(|error| (CANNOT_RUN, format!("cannot work in `{cwd}`: {error}")))?;
    let program = find(name).ok_or_else(|| (NOT_FOUND, format!("`{name}` is not on the image's PATH")))?;
    const ENOEXEC: i32 = 8;
    match Command::new(&program).arg0(name).args(args).envs(env).spawn() {
        Ok(child) => Ok(child.id() as i32),
        Err(_) if !program.exists() => Err((NOT_FOUND, format!("`{name}` does not exist in {cwd}"))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err((
            NOT_FOUND,
            format!("the interpreter on the first line of `{name}` is not in the image, or that line ends in CRLF"),
        )),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            Err((CANNOT_RUN, format!("`{name}` is not executable: run `chmod +x` on it")))
        }
        Err(error) if error.raw_os_error() == Some(ENOEXEC) => {
            Err((CANNOT_RUN, format!("`{name}` is not a program: a script needs a first line such as #!/bin/sh")))
        }
        Err(error) => Err((CANNOT_RUN, format!("cannot run `{name}`: {error}"))),
    }
}

/// Searches the image's `PATH`, never the call's: a rule for `npm` must not run a planted one.
pub fn find(name: &str) -> Option<PathBuf> {
    if name.contains('/') {
        return Some(name.into());
    }
    let is_program =
        |path: &Path| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    let path = std::env::var_os("PATH")?;
    let mut folders = std::env::split_paths(&path).filter(|folder| folder.is_absolute());
    folders.find_map(|folder| Some(folder.join(name)).filter(|path| is_program(path)))
}

fn wait(child: i32, life: &Life) -> (Note, Remains) {
    let mut exit = None;
    loop {
        let reaped = sys::reap(if exit.is_some() && *life == Life::Call { Wait::Poll } else { Wait::Block });
        let note = Note::Exited { code: exit.unwrap_or(0) };
        match reaped {
            Reaped::Child { pid, code } if pid == child => exit = Some(code),
            Reaped::Child { .. } => {}
            Reaped::StillRunning => return (note, Remains::Some),
            Reaped::NoChildren => return (note, Remains::None),
        }
    }
}
