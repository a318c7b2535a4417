//! The commands that look at a project's runs, or leave word for one. None needs an engine.

use super::context::Where;
use super::print;
use crate::events::{Event, Record, Verdict};
use crate::run::book::Book;
use crate::run::standing::Snapshot;
use crate::run::store::Order;
use crate::text;
use crate::views::lines::{self, Depth};
use crate::views::{live, log, report, status};
use anyhow::{Context, ensure};
use std::path::PathBuf;
use std::time::Duration;

const FOLLOW_EVERY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct StatusArgs {
    #[command(flatten)]
    place: Where,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  harness log --follow\n  harness log --feature 12 --transcript\n  harness log --denials"
)]
pub struct LogArgs {
    #[command(flatten)]
    place: Where,
    /// Keep printing until the run ends
    #[arg(long, short)]
    follow: bool,
    /// Only this session
    #[arg(long, value_name = "N")]
    session: Option<u64>,
    /// Only this feature
    #[arg(long, value_name = "ID")]
    feature: Option<usize>,
    /// Only what the policy refused
    #[arg(long, alias = "denied")]
    denials: bool,
    /// With the prompts, the model's thinking and each call's output
    #[arg(long)]
    transcript: bool,
    /// Print events as JSON lines
    #[arg(long)]
    json: bool,
    /// Print the JSON Schema of an event, and nothing else
    #[arg(long)]
    schema: bool,
}

#[derive(clap::Args)]
pub struct ReportArgs {
    #[command(flatten)]
    place: Where,
    /// [default: report.html in the project's state folder]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct SteerArgs {
    #[command(flatten)]
    place: Where,
    /// What to tell the agent
    #[arg(required = true)]
    message: Vec<String>,
}

#[derive(clap::Args)]
pub struct FeatureArgs {
    #[command(flatten)]
    place: Where,
    /// Positions in the feature list, from 1
    #[arg(required = true)]
    ids: Vec<usize>,
}

pub async fn status(args: StatusArgs) -> anyhow::Result<()> {
    let context = args.place.find()?;
    let snapshot = Snapshot::take(&context.project, &context.store).await?;
    if snapshot.list.is_empty() && snapshot.ledger.sessions == 0 && !args.json {
        return print(no_run(&context.project));
    }
    print(if args.json { text::json(&status::as_json(&snapshot)) } else { status::as_text(&snapshot) })
}

fn no_run(project: &std::path::Path) -> String {
    format!("No run has begun in {}", text::line(&project.to_string_lossy(), 1000))
}

pub async fn log(args: LogArgs) -> anyhow::Result<()> {
    if args.schema {
        return print(serde_json::to_string_pretty(&schemars::schema_for!(Record))?);
    }
    let super::context::Context { store, project, .. } = args.place.find()?;
    if log::reader(&store).next().is_none() && !store.is_running() {
        super::complain(&format!(
            "{}; `harness policy suggest` shows what `exec`, `task` and `mcp` were denied",
            no_run(&project)
        ));
    }
    let is_wanted = |record: &Record| {
        let has_landed = |id| matches!(&record.event, Event::Landed { features, .. } if features.contains(&id));
        args.session.is_none_or(|number| record.session == Some(number))
            && args.feature.is_none_or(|id| record.feature == Some(id) || has_landed(id))
            && (!args.denials || matches!(record.event, Event::Called { result: Verdict::Denied, .. }))
    };
    let (mut reader, depth) = (
        log::reader(&store),
        if args.transcript || args.denials { Depth::Transcript } else { Depth::Brief(live::width()) },
    );
    loop {
        let goes_on = args.follow && store.is_running();
        let mut lines = reader
            .by_ref()
            .filter(is_wanted)
            .filter_map(|it| if args.json { Some(text::json(&it)) } else { lines::render(&it, depth) });
        lines.try_for_each(print)?;
        if !goes_on {
            return Ok(());
        }
        tokio::time::sleep(FOLLOW_EVERY).await;
    }
}

pub async fn report(args: ReportArgs) -> anyhow::Result<()> {
    let context = args.place.find()?;
    let output = std::path::absolute(args.output.unwrap_or_else(|| context.store.path("report.html")))?;
    report::write(&context.project, &context.store, &Snapshot::take(&context.project, &context.store).await?, &output)?;
    print(output.display())
}

pub fn steer(args: SteerArgs) -> anyhow::Result<()> {
    let (store, message) = (args.place.find()?.store, args.message.join(" "));
    ensure!(!message.trim().is_empty(), "the message is empty");
    store.leave(&Order::Message(message))?;
    print(if store.is_running() {
        "The agent reads it at its next turn."
    } else {
        "No run is going on; the next one reads it first."
    })
}

pub async fn order(args: FeatureArgs, order: fn(String) -> Order) -> anyhow::Result<()> {
    let context = args.place.find()?;
    let (store, Snapshot { list, is_running, .. }) =
        (&context.store, Snapshot::take(&context.project, &context.store).await?);
    let keys = args.ids.iter().map(|id| {
        Ok(list.get(*id).with_context(|| format!("there is no feature {id}; the list has {}", list.len()))?.key())
    });
    keys.collect::<anyhow::Result<Vec<_>>>()?.into_iter().try_for_each(|key| store.leave(&order(key)))?;
    let Some(_lock) = (!is_running).then(|| store.lock().ok()).flatten() else {
        return print("The run takes this up before its next session.");
    };
    Book::open(store.ledger_path())?.update(|ledger| store.obey(ledger))?;
    print("Done. It counts from the next `harness run`.")
}
