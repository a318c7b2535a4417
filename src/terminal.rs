//! Questions for the person at the terminal.

use crate::agent::approval::{Answer, Approver, Inquiry};
use crate::text;
use futures_util::future::BoxFuture;
use indicatif::MultiProgress;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{QueueSelector, tcflush};
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};
use tokio_util::sync::CancellationToken;

const GLANCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

#[derive(Clone)]
pub struct Terminal {
    /// The live view, which makes way for a question.
    pub view: MultiProgress,
    /// After this long without an answer, nobody is there.
    pub patience: Option<Duration>,
}

impl Terminal {
    pub fn find() -> Option<Terminal> {
        let is_there = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
        is_there.then(|| Terminal { view: MultiProgress::new(), patience: None })
    }

    /// Shows `prompt`, and returns the line that is typed after it. `None` if there is none.
    pub async fn ask(&self, prompt: String) -> Option<String> {
        let (Terminal { view, patience }, dropped) = (self.clone(), CancellationToken::new());
        let _guard = dropped.clone().drop_guard();
        let read = move || {
            // What was typed before the question is no answer to it.
            let _ = tcflush(std::io::stdin(), QueueSelector::IFlush);
            write!(std::io::stderr(), "{prompt}").ok()?;
            let asked = Instant::now();
            while !dropped.is_cancelled() && patience.is_none_or(|patience| asked.elapsed() < patience) {
                if poll(&mut [PollFd::new(&std::io::stdin(), PollFlags::IN)], Some(&GLANCE))
                    .is_ok_and(|ready| ready > 0)
                {
                    let mut line = [0; 4096];
                    let length = rustix::io::read(std::io::stdin(), &mut line).ok().filter(|length| *length > 0);
                    if let Some(length) = length {
                        return Some(String::from_utf8_lossy(&line[..length]).trim().to_owned());
                    }
                    break;
                }
            }
            eprintln!();
            None
        };
        tokio::task::spawn_blocking(move || view.suspend(read)).await.ok()?
    }
}

/// Rows and columns.
pub fn size() -> Option<(u16, u16)> {
    rustix::termios::tcgetwinsize(std::io::stdout()).ok().map(|size| (size.ws_row, size.ws_col))
}

impl Approver for Terminal {
    fn ask<'a>(&'a self, inquiry: &'a Inquiry) -> BoxFuture<'a, Answer> {
        Box::pin(async move {
            let Inquiry { call, grants, rule, reason } = inquiry;
            let question =
                text::inert(&format!("\n  Run:     {call}\n  With:    {grants} ({rule})\n  Asked:   {reason}\n"));
            let choices = "  [y] yes, once   [a] yes, for this run   [n] no, or type why not: ";
            match Terminal::ask(self, format!("{question}{}", console::style(choices).bold().for_stderr())).await {
                Some(line) => Answer::from_line(&line),
                None => Answer::Absent,
            }
        })
    }
}
