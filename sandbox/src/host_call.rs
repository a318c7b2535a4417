//! Runs a call that a rule sends to the host. It gets a clean environment, and speaks as a guest would.

use crate::link::{Duplex, Item, Link, Sender, Side};
use crate::wire::{CANNOT_RUN, CHUNK, Kind, NOT_FOUND, Note, Wire};
use crate::{Call, Machine};
use rustix::process::{Pid, Signal, kill_process_group};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

/// A daemon that left the call's group may hold its outputs open.
const DRAIN: Duration = Duration::from_secs(1);

pub(crate) fn start(machine: &Machine, project: &Path, cwd: &Path, call: &Call) -> (Link, Duplex) {
    let (near, far) = tokio::io::duplex(CHUNK);
    let ((link, _), (guest, mut incoming)) = (Link::over(Side::Host, near), Link::over(Side::Guest, far));
    let child = spawn(machine, project, cwd, call);
    let (stream, name) = (link.open(&[]), call.argv.first().cloned().unwrap_or_default());
    tokio::spawn(async move {
        let Some((_, mut stream)) = incoming.recv().await else { return };
        let note = match child {
            Ok(child) => Note::Exited { code: attend(child, &mut stream).await },
            Err(error) => {
                let code = if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
                Note::Failed { code, message: format!("cannot run `{name}` on the host: {error}") }
            }
        };
        stream.sender().note(&note.encode());
        guest.closed().await;
    });
    (link, stream)
}

/// Kills the call's process group when dropped.
struct Group(Option<Pid>);

impl Group {
    fn signal(&self, signal: Signal) {
        let _ = self.0.map(|pid| kill_process_group(pid, signal));
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

fn spawn(machine: &Machine, project: &Path, cwd: &Path, call: &Call) -> io::Result<Child> {
    let (name, args) = call.argv.split_first().ok_or(io::ErrorKind::NotFound)?;
    let cwd = project.join(cwd).canonicalize()?;
    if !cwd.starts_with(project) {
        return Err(io::Error::other("a link in its `cwd` leads outside the project"));
    }
    // A cell could plant a program in a folder of the project that is on the PATH.
    let folders = std::env::split_paths(machine.env.get("PATH").unwrap_or("/usr/bin:/bin"));
    let folders = folders
        .filter(|folder| folder.is_absolute() && folder.canonicalize().is_ok_and(|real| !real.starts_with(project)));
    let mut command = Command::new(name);
    command
        .args(args)
        .current_dir(cwd)
        .env_clear()
        .env("PATH", std::env::join_paths(folders).map_err(io::Error::other)?);
    command.envs(["HOME", "USER", "LANG"].into_iter().filter_map(|name| Some((name, machine.env.get(name)?))));
    command.envs(machine.settings().env.iter().map(|(name, value)| (name.as_str(), value))).envs(&call.env);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .kill_on_drop(true)
        .spawn()
}

async fn attend(mut child: Child, stream: &mut Duplex) -> i32 {
    let group = Group(child.id().and_then(|pid| Pid::from_raw(pid as i32)));
    let stdout = tokio::spawn(pass(child.stdout.take(), stream.sender(), Kind::Data));
    let stderr = tokio::spawn(pass(child.stderr.take(), stream.sender(), Kind::ErrData));
    let mut stdin = child.stdin.take();
    let obey = async {
        while let Some(item) = stream.next().await {
            match (item, &mut stdin) {
                (Item::Data(bytes), Some(stdin)) => drop(stdin.write_all(&bytes).await),
                (Item::Eof, _) => stdin = None,
                (Item::Note(note), _) => {
                    if let Some(Note::Signal { number }) = Note::decode(&note) {
                        Signal::from_named_raw(number).into_iter().for_each(|signal| group.signal(signal));
                    }
                }
                _ => {}
            }
        }
    };
    let status = tokio::select! { status = child.wait() => status.ok(), () = obey => None };
    drop(group);
    let _ = tokio::time::timeout(DRAIN, async { tokio::join!(stdout, stderr) }).await;
    status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal))).unwrap_or(CANNOT_RUN)
}

async fn pass(output: Option<impl AsyncRead + Unpin>, sender: Sender, kind: Kind) -> Option<()> {
    let (mut output, mut buffer) = (output?, vec![0; CHUNK]);
    loop {
        let length = output.read(&mut buffer).await.ok().filter(|length| *length > 0)?;
        sender.send(kind, &buffer[..length]).await.ok()?;
    }
}
