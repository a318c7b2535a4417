//! The client's side of a call: its input, outputs, signals and terminal pass through byte for byte.

use super::{Exec, Order, Report, encode, receive};
use crate::agent::approval::{Answer, Approver};
use crate::terminal::Terminal;
use crate::text;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;
use rustix::termios::{self, OptionalActions, Termios};
use sandbox::link::{Duplex, Item, Link, Sender};
use sandbox::wire::{CHUNK, Kind};
use std::io::{BufRead, IsTerminal, Read, stdin};
use std::os::fd::BorrowedFd;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

/// Each signal, with its number in a cell, which is Linux's whatever the host is.
const PASSED_ON: [(Signal, i32); 6] =
    [(Signal::HUP, 1), (Signal::INT, 2), (Signal::QUIT, 3), (Signal::USR1, 10), (Signal::USR2, 12), (Signal::TERM, 15)];
const SIGPIPE: i32 = 13;
/// A pipe that is ready takes this much without waiting, on any system.
const PIPE_BUF: usize = 512;

/// Returns the exit code, or `None` if the call did not start and another background process should be tried.
pub async fn relay(link: &Link, exec: Exec) -> anyhow::Result<Option<u8>> {
    let has_terminal = exec.terminal.is_some();
    let (mut control, mut bytes) = (link.open(&encode(&Order::Exec(Box::new(exec)))), link.open(&[]));
    let orders = control.sender();
    loop {
        match receive(&mut control).await {
            Some(Report::Started) => break,
            Some(Report::Notice(notice)) => say(&notice),
            Some(Report::Ask(inquiry)) => {
                let answer = match Terminal::find() {
                    Some(terminal) => Approver::ask(&terminal, &inquiry).await,
                    None => Answer::Absent,
                };
                orders.note(&encode(&Order::Answer(answer)));
            }
            Some(Report::Failed { code, message }) => {
                say(&message);
                return Ok(Some(code));
            }
            None | Some(Report::Stale | Report::Ended(_)) => return Ok(None),
        }
    }
    let (raw, _signals) = (has_terminal.then(RawMode::enter).transpose()?, pass_signals(&orders, has_terminal)?);
    feed(bytes.sender());
    let (mut notes, is_watched) = (Vec::new(), std::io::stderr().is_terminal() && !has_terminal);
    let listen = async {
        loop {
            match receive(&mut control).await {
                // Anywhere else, a note would land in the middle of the command's own bytes.
                Some(Report::Notice(notice)) if is_watched => say(&notice),
                Some(Report::Notice(notice)) => notes.push(notice),
                Some(Report::Ended(ending)) => return Some(ending),
                _ => return None,
            }
        }
    };
    let (ending, ()) = tokio::join!(listen, drain(&mut bytes, &orders));
    drop(raw);
    let ending = ending.ok_or_else(|| anyhow::anyhow!("the background process ended during the call"))?;
    notes.iter().chain(&ending.notes).for_each(|note| say(note));
    Ok(Some(ending.code as u8))
}

fn say(message: &str) {
    crate::views::stderr::complain(&text::line(message, 2000));
}

async fn drain(bytes: &mut Duplex, orders: &Sender) {
    while let Some(item) = bytes.next().await {
        let (data, file) = match item {
            Item::Data(data) => (data, rustix::stdio::stdout()),
            Item::ErrData(data) => (data, rustix::stdio::stderr()),
            _ => continue,
        };
        // A write that may wait has a thread of its own, so that signals still pass while the reader is slow.
        let is_written = if data.len() <= PIPE_BUF && is_ready(file, PollFlags::OUT, Some(&Timespec::default())) {
            write_all(file, &data).is_ok()
        } else {
            tokio::task::spawn_blocking(move || write_all(file, &data)).await.is_ok_and(|written| written.is_ok())
        };
        if !is_written {
            orders.note(&encode(&Order::Signal(SIGPIPE)));
        }
    }
}

fn write_all(file: BorrowedFd, mut data: &[u8]) -> rustix::io::Result<()> {
    while !data.is_empty() {
        match rustix::io::write(file, data) {
            Ok(length) => data = &data[length..],
            Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => _ = is_ready(file, PollFlags::OUT, None),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Whoever shares the descriptor may have made it non-blocking, as Node does, so we may have to wait for it.
fn is_ready(file: BorrowedFd, event: PollFlags, patience: Option<&Timespec>) -> bool {
    let mut polled = [PollFd::new(&file, event)];
    poll(&mut polled, patience).is_ok() && polled[0].revents().intersects(event | PollFlags::HUP)
}

fn feed(input: Sender) {
    // Reading a terminal from the background would stop this process.
    if termios::tcgetpgrp(stdin()).is_ok_and(|group| group != rustix::process::getpgrp()) {
        return;
    }
    // Most calls have no input, and need no thread for it.
    if is_ready(rustix::stdio::stdin(), PollFlags::IN, Some(&Timespec::default()))
        && stdin().lock().fill_buf().is_ok_and(<[u8]>::is_empty)
    {
        return input.end();
    }
    let runtime = tokio::runtime::Handle::current();
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK];
        loop {
            match stdin().read(&mut buffer) {
                Ok(length @ 1..) if runtime.block_on(input.send(Kind::Data, &buffer[..length])).is_ok() => {}
                Err(error)
                    if matches!(error.kind(), std::io::ErrorKind::WouldBlock | std::io::ErrorKind::Interrupted) =>
                {
                    is_ready(rustix::stdio::stdin(), PollFlags::IN, None);
                }
                _ => return input.end(),
            }
        }
    });
}

fn pass_signals(orders: &Sender, has_terminal: bool) -> std::io::Result<JoinSet<()>> {
    let mut tasks = JoinSet::new();
    let passed = PASSED_ON.map(|(signal, number)| (signal, Some(number))).into_iter();
    for (kind, number) in passed.chain(has_terminal.then_some((Signal::WINCH, None))) {
        let (mut received, orders) = (signal(SignalKind::from_raw(kind.as_raw()))?, orders.clone());
        tasks.spawn(async move {
            while received.recv().await.is_some() {
                let order = number
                    .map(Order::Signal)
                    .or_else(|| crate::terminal::size().map(|(rows, columns)| Order::Resize(rows, columns)));
                order.iter().for_each(|order| orders.note(&encode(order)));
            }
        });
    }
    Ok(tasks)
}

/// While this lives, the terminal passes every key on, Ctrl-C included.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> std::io::Result<RawMode> {
        let before = termios::tcgetattr(stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(RawMode(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Drain, &self.0);
    }
}
