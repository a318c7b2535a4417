//! The view of a run as it goes: lines that scroll, and on a terminal a bar with a line for each worker below them.

use super::lines::{self, Depth};
use crate::events::{Event, Record};
use crate::model::Role;
use crate::text;
use indicatif::{MultiProgress, ProgressBar, ProgressState, ProgressStyle};
use std::collections::{BTreeMap, HashMap};
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_millis(200);
/// For a file or a pipe.
const PLAIN_WIDTH: usize = 160;

pub struct Live {
    /// `None` when the output is no terminal.
    view: Option<MultiProgress>,
    bar: Option<ProgressBar>,
    workers: BTreeMap<usize, ProgressBar>,
    /// Each open session's worker and role.
    sessions: HashMap<Option<u64>, (usize, Role)>,
    tally: (usize, usize, usize, f64, Option<f64>),
    is_crowded: bool,
}

impl Live {
    pub fn new(view: MultiProgress) -> Live {
        let view = (std::io::stdout().is_terminal() && !view.is_hidden()).then_some(view);
        let (bar, workers, sessions, tally, is_crowded) = Default::default();
        Live { view, bar, workers, sessions, tally, is_crowded }
    }

    pub fn show(&mut self, record: &Record) {
        self.track(record);
        let (width, post) = (width(), self.sessions.get(&record.session).copied());
        let label = post.filter(|_| self.is_crowded).map(|(worker, _)| format!("w{} ", worker + 1)).unwrap_or_default();
        let depth = if matches!(post, Some((_, Role::Task))) {
            Depth::Conversation(width)
        } else {
            Depth::Brief(width.saturating_sub(label.len()))
        };
        // The bar shows it.
        let is_shown = self.view.is_some() && matches!(record.event, Event::Progress { .. });
        let Some(text) = lines::render(record, depth).filter(|_| !is_shown) else { return };
        let text: String = text
            .lines()
            .filter(|line| !self.is_crowded || !line.is_empty())
            .map(|line| format!("{label}{line}\n"))
            .collect();
        // A closed pipe must not end the run.
        let print = || drop(std::io::stdout().write_all(text.as_bytes()));
        self.view.as_ref().map_or_else(print, |view| view.suspend(print));
    }

    fn track(&mut self, record: &Record) {
        match &record.event {
            Event::RunStarted { workers, .. } => self.is_crowded = *workers > 1,
            Event::SessionStarted { worker, role, .. } => drop(self.sessions.insert(record.session, (*worker, *role))),
            Event::Progress { passing, total, blocked, cost_usd, forecast_usd } => {
                self.tally = (*passing, *total, *blocked, *cost_usd, *forecast_usd)
            }
            Event::Billed { cost_usd, .. } => self.tally.3 += cost_usd,
            Event::RunEnded { .. } => return self.clear(),
            _ => {}
        }
        let Some(view) = &self.view else { return };
        let (passing, total, blocked, cost_usd, forecast_usd) = self.tally;
        if total > 0 {
            let bar = self.bar.get_or_insert_with(|| {
                view.insert(0, ProgressBar::new(1).with_style(styled("\n{bar:24.green/dim} {wide_msg}")))
            });
            bar.update(|state| (state.set_len(total as u64), state.set_pos(passing as u64)).0);
            bar.set_message(lines::progress(passing, total, blocked, cost_usd, forecast_usd));
        }
        let Some(&(worker, role)) = self.sessions.get(&record.session) else { return };
        let doing = match &record.event {
            Event::CallStarted { tool, subject } => format!("{tool} {subject}"),
            Event::SessionStarted { .. } | Event::Called { .. } | Event::Told { .. } => "asking the model".into(),
            Event::Waiting { reason, .. } => reason.clone(),
            Event::SessionEnded { .. } if role == Role::Task => return self.clear(),
            Event::SessionEnded { .. } => "at the gate".into(),
            _ => return,
        };
        let place = usize::from(self.bar.is_some()) + self.workers.range(..worker).count();
        let line = self.workers.entry(worker).or_insert_with(|| view.insert(place, ProgressBar::new_spinner()));
        line.set_style(match record.event {
            Event::Waiting { seconds, .. } => {
                let end = Instant::now() + Duration::try_from_secs_f64(seconds).unwrap_or_default();
                let left = move |_: &ProgressState, out: &mut dyn std::fmt::Write| {
                    let _ = out.write_str(&text::duration(end.saturating_duration_since(Instant::now()).as_secs()));
                };
                styled("{spinner:.yellow} {prefix:.bold}retry in {left}: {wide_msg}").with_key("left", left)
            }
            _ => styled("{spinner:.cyan} {prefix:.bold}{elapsed:>3.dim} {wide_msg}"),
        });
        let who = if self.is_crowded { format!("w{} ", worker + 1) } else { String::new() };
        line.set_prefix(record.feature.map_or(who.clone(), |id| {
            format!("{who}feature {id}{} ", if role == Role::Reviewer { " review" } else { "" })
        }));
        line.set_message(text::line(&doing, 300));
        line.reset_elapsed();
        line.enable_steady_tick(TICK);
    }

    fn clear(&mut self) {
        std::mem::take(&mut self.workers).into_values().chain(self.bar.take()).for_each(|bar| bar.finish_and_clear());
    }
}

fn styled(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("━━─")
}

pub fn width() -> usize {
    console::Term::stdout()
        .size_checked()
        .filter(|_| std::io::stdout().is_terminal())
        .map_or(PLAIN_WIDTH, |(_, columns)| columns.into())
}

/// `--json`: each event on a line.
pub fn json(record: &Record) {
    let _ = writeln!(std::io::stdout(), "{}", crate::text::json(record));
}
