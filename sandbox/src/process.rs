//! A running call. Dropping it kills the call and all that it started.

use crate::capture::{Capture, Outcome};
use crate::cell::Cell;
use crate::link::{Duplex, Item, Link, Sender};
use crate::project::Layout;
use crate::watchers::Watcher;
use crate::wire::{Kind, Note, Wire};
use crate::{Error, Localhost, Sandbox};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use tokio::io::AsyncRead;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

pub const SIGKILL: i32 = 9;
pub const SIGTERM: i32 = 15;
/// Between asking a call to end and killing it.
const GRACE: Duration = Duration::from_millis(300);
/// A guest that does not report a killed call in this time loses its cell.
const GUEST_PATIENCE: Duration = Duration::from_secs(5);
/// How much of the output is searched for the cause of a failure.
const EVIDENCE_BYTES: usize = 24 << 10;

#[derive(Debug)]
pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
    End(Ending),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    /// The command's own, or 124 when it timed out, 125 when its cell was lost, 126 or 127 when it could not start.
    pub code: i32,
    pub cause: Cause,
    /// What the sandbox has to say: refused connections, protected files, limits.
    pub notes: Vec<String>,
    /// Whether the policy refused something that the call tried.
    pub is_refused: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Exited,
    TimedOut,
    /// Through no fault of the command's, as when the engine stops.
    CellLost,
    /// It was stopped before it could fill the disk.
    DiskFull,
}

impl Ending {
    /// Fails if the call's cell was lost, as its code then says nothing about the command.
    pub fn require_cell(&self) -> Result<(), Error> {
        if self.cause == Cause::CellLost { Err(Error::Lost(self.notes.join("; "))) } else { Ok(()) }
    }
}

pub(crate) enum Site {
    Cell(Arc<Cell>, Arc<Layout>),
    Host(Link),
}

enum Clock {
    Unlimited,
    Running(Instant, Duration),
    Asked(Instant),
    Killed(Instant),
}

pub struct Process {
    stream: Duplex,
    watcher: Arc<Watcher>,
    site: Site,
    sandbox: Option<Sandbox>,
    clock: Clock,
    disk_guard: Option<AbortOnDropHandle<()>>,
    evidence: Capture,
    /// The guest's last word, kept so that being cancelled afterwards does not lose it.
    exit: Option<(i32, Cause)>,
    is_concluded: bool,
}

/// Reaches a call while something else reads its output.
pub struct Handle(pub(crate) Sender);

impl Handle {
    pub fn signal(&self, number: i32) {
        self.0.note(&Note::Signal { number }.encode());
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        self.0.note(&Note::Resize { rows, columns }.encode());
    }
}

impl Process {
    pub(crate) fn new(stream: Duplex, watcher: Arc<Watcher>, site: Site, sandbox: Option<Sandbox>) -> Process {
        let _ = watcher.handle.set(Handle(stream.sender()));
        let (clock, evidence) = (Clock::Unlimited, Capture::new(EVIDENCE_BYTES));
        Process { stream, watcher, site, sandbox, clock, disk_guard: None, evidence, exit: None, is_concluded: false }
    }

    pub(crate) fn keep_free(&mut self, folders: Vec<PathBuf>, free_mb: u32) {
        self.disk_guard = (!folders.is_empty()).then(|| crate::disk::guard(folders, free_mb, self.watcher.clone()));
    }

    /// The call's standard input.
    pub fn input(&self) -> Sender {
        self.stream.sender()
    }

    pub fn handle(&self) -> Handle {
        Handle(self.input())
    }

    /// Ends the call after this long, provided that its output is being read.
    pub fn limit(&mut self, timeout: Duration) {
        self.clock = Instant::now().checked_add(timeout).map_or(Clock::Unlimited, |end| Clock::Running(end, timeout));
    }

    /// Asks the call to end, and kills it if it does not.
    pub fn stop(&mut self) {
        self.handle().signal(SIGTERM);
        self.clock = Clock::Asked(Instant::now() + GRACE);
    }

    /// The notes so far. They are not repeated in the ending.
    pub fn take_notes(&self) -> Vec<String> {
        self.watcher.take_notes()
    }

    pub fn localhost(&self) -> Option<Localhost> {
        match &self.site {
            Site::Cell(cell, _) => Some(Localhost(cell.clone())),
            Site::Host(_) => None,
        }
    }

    /// The last item is `End`. Cancelling this loses nothing.
    pub async fn next(&mut self) -> Output {
        loop {
            if let Some((code, cause)) = self.exit {
                return Output::End(self.conclude(code, cause).await);
            }
            let item = match self.clock {
                Clock::Unlimited => Ok(self.stream.next().await),
                Clock::Running(end, _) | Clock::Asked(end) | Clock::Killed(end) if end <= Instant::now() => Err(()),
                Clock::Running(end, _) | Clock::Asked(end) | Clock::Killed(end) => {
                    tokio::time::timeout_at(end, self.stream.next()).await.map_err(drop)
                }
            };
            match item {
                Ok(Some(Item::Data(bytes))) => return Output::Stdout(self.witness(bytes)),
                Ok(Some(Item::ErrData(bytes))) => return Output::Stderr(self.witness(bytes)),
                Ok(Some(Item::Note(note))) => match Note::decode(&note) {
                    Some(Note::Exited { code }) => self.exit = Some((code, Cause::Exited)),
                    Some(Note::Failed { code, message }) => {
                        self.watcher.note(message);
                        self.exit = Some((code, Cause::Exited));
                    }
                    _ => {}
                },
                Ok(Some(Item::Eof)) => {}
                Ok(None) => {
                    let why = self
                        .link()
                        .fault()
                        .unwrap_or_else(|| "the engine stopped, or the cell ran out of memory".into());
                    self.watcher.note(format!("the call's cell was lost: {why}"));
                    self.exit = Some((125, Cause::CellLost));
                }
                Err(()) => self.press(),
            }
        }
    }

    /// Its standard output as bytes, which end with the call or when `watch` says so. `watch` sees all that it does.
    pub fn into_reader(self, watch: impl FnMut(&Process, &Output) -> bool + Send) -> impl AsyncRead + Send + Unpin {
        let output = futures_util::stream::unfold((self, watch), async |(mut process, mut watch)| {
            loop {
                match Some(process.next().await).filter(|output| watch(&process, output))? {
                    Output::Stdout(bytes) => return Some((std::io::Result::Ok(bytes), (process, watch))),
                    Output::Stderr(_) => {}
                    Output::End(_) => return None,
                }
            }
        });
        tokio_util::io::StreamReader::new(Box::pin(futures_util::StreamExt::fuse(output)))
    }

    /// Feeds the call, and keeps up to `limit` bytes of each output.
    pub async fn finish(mut self, stdin: &[u8], limit: usize) -> Outcome {
        let input = self.input();
        let feed = async {
            // A call need not read its input.
            let _ = input.send(Kind::Data, stdin).await;
            input.end();
            std::future::pending().await
        };
        let collect = async {
            let (mut stdout, mut stderr) = (Capture::new(limit), Capture::new(limit));
            loop {
                match self.next().await {
                    Output::Stdout(bytes) => stdout.push(&bytes),
                    Output::Stderr(bytes) => stderr.push(&bytes),
                    Output::End(ending) => return Outcome { stdout, stderr, ending },
                }
            }
        };
        tokio::select! { biased; outcome = feed => outcome, outcome = collect => outcome }
    }

    fn witness(&mut self, bytes: Bytes) -> Bytes {
        self.evidence.push(&bytes);
        bytes
    }

    fn link(&self) -> &Link {
        match &self.site {
            Site::Cell(cell, _) => cell.link(),
            Site::Host(link) => link,
        }
    }

    fn press(&mut self) {
        match self.clock {
            Clock::Running(_, timeout) => {
                let _ = self.watcher.cause.set(Cause::TimedOut);
                self.watcher.note(format!(
                    "timed out after {} s, and was killed with all that it started",
                    timeout.as_secs_f64()
                ));
                self.stop();
            }
            Clock::Asked(_) => {
                self.handle().signal(SIGKILL);
                self.clock = Clock::Killed(Instant::now() + GUEST_PATIENCE);
            }
            Clock::Killed(_) | Clock::Unlimited => {
                self.link().close();
                self.clock = Clock::Unlimited;
            }
        }
    }

    async fn conclude(&mut self, code: i32, cause: Cause) -> Ending {
        self.disk_guard = None;
        let (code, cause) = match self.watcher.cause.get() {
            Some(Cause::TimedOut) => (124, Cause::TimedOut),
            Some(Cause::DiskFull) if code != 0 => (code, Cause::DiskFull),
            _ => (code, cause),
        };
        if let (Some(sandbox), Site::Cell(cell, layout), false) = (&self.sandbox, &self.site, self.is_concluded) {
            if layout.may_write() {
                for note in sandbox.project().hold_back(layout).await {
                    self.watcher.note(note);
                }
            }
            if code != 0 {
                crate::diagnosis::explain(&self.evidence.to_string(), &self.watcher, sandbox);
            }
            let is_ours = !matches!(self.clock, Clock::Unlimited | Clock::Running(..))
                || cell.is_retired()
                || self.watcher.cause.get().is_some();
            let limits = sandbox.machine().settings().limits;
            if code == 128 + SIGKILL && !is_ours && limits.memory_mb > 0 {
                self.watcher.note(format!(
                    "it was killed, perhaps at the limit of {} MB (`limits.memory_mb`)",
                    limits.memory_mb
                ));
            }
        }
        self.is_concluded = true;
        Ending { code, cause, notes: self.take_notes(), is_refused: self.watcher.is_refused.load(Ordering::Relaxed) }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let (Some(sandbox), Site::Cell(_, layout), false) = (&self.sandbox, &self.site, self.is_concluded) {
            sandbox.abandon(layout);
        }
    }
}
