//! An event as lines for a person. Nothing in them can steer a terminal.

use crate::events::{Event, Record, Verdict};
use crate::model::Role;
use crate::text::{self, count, duration, inert};
use console::style;

/// How much to show.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// A line or two for each thing that happens, within this many columns.
    Brief(usize),
    /// The same, with the model's words in full.
    Conversation(usize),
    /// All that was said, and the calls' output.
    Transcript,
}

const SAID_LINES: usize = 3;

pub fn render(record: &Record, depth: Depth) -> Option<String> {
    let width = match depth {
        Depth::Brief(width) | Depth::Conversation(width) => width.max(40),
        Depth::Transcript => 400,
    };
    let feature = record.feature.map_or("the work".into(), |id| format!("feature {id}"));
    let block = |text: &str, margin: &str| {
        inert(text).trim().lines().map(|line| format!("{margin}{line}")).collect::<Vec<_>>().join("\n")
    };
    let wrapped =
        |text: &str| textwrap::fill(&text::line(text, 2000), textwrap::Options::new(width).subsequent_indent("  "));
    Some(match &record.event {
        Event::RunStarted { project, policy, model, limits, workers, reviewed } => {
            let workers = if *workers > 1 { format!(", {workers} workers") } else { String::new() };
            let review = if *reviewed { "" } else { ", no review" };
            format!(
                "{}\n{}",
                style(wrapped(&format!("Building {project}"))).bold(),
                wrapped(&format!("Model: {model}. Policy: {policy}. Limits: {limits}{workers}{review}."))
            )
        }
        Event::SessionStarted { role, title, attempt, .. } => {
            let attempt = if *attempt > 1 { format!(" (attempt {attempt})") } else { String::new() };
            let number = record.session.map(|number| format!("Session {number}: ")).unwrap_or_default();
            match role {
                Role::Reviewer => format!("  {}", style(format!("Review of {feature}")).bold()),
                Role::Coder => {
                    format!("\n{}", style(text::line(&format!("{number}{feature}{attempt}: {title}"), width)).bold())
                }
                Role::Initializer | Role::Task => {
                    format!("\n{}", style(text::line(&format!("{number}{title}{attempt}"), width)).bold())
                }
            }
        }
        Event::Said { text } if matches!(depth, Depth::Brief(_)) => {
            let short = text::line(text, (width - 12) * SAID_LINES);
            style(textwrap::fill(&short, textwrap::Options::new(width).initial_indent("  ").subsequent_indent("  ")))
                .italic()
                .to_string()
        }
        Event::Said { text } => block(text, "  "),
        Event::Told { text } if depth == Depth::Transcript => style(block(text, "  > ")).dim().to_string(),
        Event::Thought { text } if depth == Depth::Transcript => style(block(text, "  ~ ")).dim().to_string(),
        Event::Called { tool, subject, grants, result, output, ms } => {
            let mark = [style("✓").green(), style("✗").red(), style("⊘").yellow()][*result as usize].clone();
            let grants = if grants.is_empty() || grants == "no grants" {
                String::new()
            } else {
                format!(" [{}]", text::line(grants, width / 2))
            };
            let aside =
                format!("{grants}{}", if *ms >= 1000 { format!(" {}", duration(ms / 1000)) } else { String::new() });
            let call = text::line(&format!("{tool} {subject}"), width.saturating_sub(4 + aside.chars().count()));
            let detail = match (depth, result) {
                (Depth::Transcript, _) => format!("\n{}", block(output, "      ")),
                (_, Verdict::Ok) => String::new(),
                _ => format!("\n    {}", style(text::line(gist(output), width - 4)).dim()),
            };
            format!("  {mark} {call}{}{detail}", style(aside).dim())
        }
        Event::Waiting { reason, seconds } => {
            style(wrapped(&format!("Waiting {}: {reason}", duration(seconds.ceil() as u64)))).yellow().to_string()
        }
        Event::SessionEnded { reason, failed: true, .. } => {
            style(wrapped(&format!("The session ended: {reason}"))).yellow().to_string()
        }
        Event::Gated { checks, trouble: None, ms } => {
            format!("{} {} in {:.1}s", style("Gate green:").green(), count(*checks, "check"), *ms as f64 / 1e3)
        }
        Event::Gated { trouble: Some(trouble), .. } if depth == Depth::Transcript => {
            format!("{}\n{}", style("Gate red:").red(), block(trouble, "  "))
        }
        Event::Gated { trouble: Some(trouble), .. } => {
            style(wrapped(&format!("Gate red: {}", trouble.lines().next().unwrap_or_default()))).red().to_string()
        }
        Event::Landed { commit, branch, waiting: None, .. } => wrapped(&format!("Landed {commit:.7} on {branch}")),
        Event::Landed { commit, branch, waiting: Some(why), .. } => {
            style(wrapped(&format!("{commit:.7} waits on branch {branch}: {why}"))).yellow().to_string()
        }
        Event::Progress { passing, total, blocked, cost_usd, forecast_usd } => {
            progress(*passing, *total, *blocked, *cost_usd, *forecast_usd)
        }
        Event::Blocked { reason } => style(wrapped(&format!("Blocked {feature}: {reason}"))).red().to_string(),
        Event::Flaky { .. } => {
            style(wrapped(&format!("The check of {feature} also fails on the last good commit, so it is reopened")))
                .yellow()
                .to_string()
        }
        Event::HeldBack { paths } => {
            style(wrapped(&format!("Kept from landing, as protected: {}", paths.join(", ")))).yellow().to_string()
        }
        Event::Notice { text } => style(wrapped(&format!("Note: {text}"))).yellow().to_string(),
        Event::RunEnded { reason, code, passing, total, cost_usd, next } => {
            let headline = wrapped(&format!(
                "Stopped: {}. {passing} of {} passing, ${cost_usd:.2} spent in all.",
                reason.trim_end_matches('.'),
                count(*total, "feature")
            ));
            let headline = if *code == 0 { style(headline).green() } else { style(headline).yellow() };
            next.iter().fold(format!("\n{}", headline.bold()), |text, line| format!("{text}\n  {}", inert(line)))
        }
        _ => return None,
    })
}

pub fn progress(passing: usize, total: usize, blocked: usize, cost_usd: f64, forecast_usd: Option<f64>) -> String {
    let blocked = if blocked > 0 { format!(", {blocked} blocked") } else { String::new() };
    let forecast = forecast_usd
        .filter(|_| passing < total)
        .map(|forecast| format!(", about ${forecast:.2} in all"))
        .unwrap_or_default();
    format!("{passing}/{total} passing{blocked}, ${cost_usd:.2} spent{forecast}")
}

/// The line of a failed call's output that says most.
fn gist(output: &str) -> &str {
    let mut lines = output.lines().map(str::trim).filter(|line| !line.is_empty());
    let note = lines.clone().find(|line| line.starts_with("[harness: "));
    note.or_else(|| lines.clone().find(|line| line.to_lowercase().contains("error") || line.contains("fail")))
        .or_else(|| lines.next())
        .unwrap_or_default()
}
