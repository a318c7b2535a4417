//! What a batch of steps did, and its compact text for a model.

use std::fmt;

use super::limits::{MAX_ENTRIES, clip_line};
use crate::picture::Picture;

/// How much a report holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// For the agent: an outline of the page, and no HTTP cache, since the app changes between calls.
    Full,
    /// The fastest: an outline only on failure, and no screenshots.
    Verdict,
    /// A verdict with the screenshots that the steps ask for, and a final one.
    Evidence,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// From 1.
    pub step: usize,
    /// What was there instead.
    pub message: String,
}

/// Its text is bounded and holds no control character but the newline.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub failure: Option<Failure>,
    pub screenshots: Vec<Picture>,
    /// The steps that ran, the failed one included.
    pub steps: Vec<StepResult>,
    /// How many steps came after the failed one.
    pub not_run: usize,
    /// What happened to the tab itself, such as a restart.
    pub notes: Vec<String>,
    /// Empty when no page is open.
    pub url: String,
    pub outline: Option<String>,
    pub events: Events,
}

#[derive(Clone, Debug)]
pub struct StepResult {
    pub step: String,
    /// The value of `evaluate`, or a remark.
    pub output: Option<String>,
}

/// What the page did since the last report.
#[derive(Clone, Debug, Default)]
pub struct Events {
    pub console_errors: Entries,
    pub failed_requests: Entries,
    pub dialogs: Entries,
    pub windows: Entries,
    pub downloads: Entries,
}

/// The first few distinct lines, each with its count.
#[derive(Clone, Debug, Default)]
pub struct Entries {
    lines: Vec<(String, u64)>,
    left_out: u64,
}

impl Entries {
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.lines.iter().map(|(line, _)| line.as_str())
    }

    pub(super) fn push(&mut self, line: &str) {
        let line = clip_line(line);
        if let Some((_, count)) = self.lines.iter_mut().find(|(known, _)| *known == line) {
            *count += 1;
        } else if self.lines.len() < MAX_ENTRIES {
            self.lines.push((line, 1));
        } else {
            self.left_out += 1;
        }
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, heading: &str) -> fmt::Result {
        if !self.lines.is_empty() {
            writeln!(f, "{heading}:")?;
        }
        for (line, count) in &self.lines {
            match count {
                1 => writeln!(f, "- {line}")?,
                _ => writeln!(f, "- {line} ({count} times)")?,
            }
        }
        if self.left_out > 0 {
            writeln!(f, "- and {} more", self.left_out)?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for note in &self.notes {
            writeln!(f, "Note: {note}")?;
        }
        for (number, StepResult { step, output }) in (1..).zip(&self.steps) {
            match (self.failure.as_ref().filter(|failure| failure.step == number), output) {
                (Some(failure), _) => writeln!(f, "{number}. FAILED {step}: {}", failure.message)?,
                (None, Some(output)) => writeln!(f, "{number}. ok {step}: {output}")?,
                (None, None) => writeln!(f, "{number}. ok {step}")?,
            }
        }
        if self.not_run > 0 {
            writeln!(f, "Steps not run: {}", self.not_run)?;
        }
        if !self.url.is_empty() {
            writeln!(f, "URL: {}", self.url)?;
        }
        self.events.dialogs.write(f, "Dialogs")?;
        self.events.console_errors.write(f, "Console errors")?;
        self.events.failed_requests.write(f, "Failed requests")?;
        self.events.windows.write(f, "New windows")?;
        self.events.downloads.write(f, "Downloads (not saved)")?;
        if let Some(outline) = &self.outline {
            writeln!(f, "Page:")?;
            outline.lines().try_for_each(|line| writeln!(f, "  {line}"))?;
        }
        Ok(())
    }
}
