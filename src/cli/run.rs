//! `harness run`.

use super::context::{Context, Where, stop_signal};
use super::models::{Dollars, ModelArgs, dollars};
use crate::agent::Supervision;
use crate::agent::approval::Approvals;
use crate::events::{Event, Events};
use crate::model::DEFAULT_MODEL;
use crate::policies::PolicySource;
use crate::run::repo::Git;
use crate::run::standing::Snapshot;
use crate::run::{Finish, MAX_FEATURES, MAX_SPEC_BYTES, Models, Options, Run, SPEC};
use crate::terminal::Terminal;
use crate::views::telemetry::Telemetry;
use crate::views::{live, log, notify, report};
use anyhow::bail;
use clap::value_parser;
use std::path::{Path, PathBuf};
use std::time::Duration;
use tokio_util::task::TaskTracker;

/// A run is meant to be left alone, so a question does not hold it up for longer.
const ANSWER_PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  harness run --policy policies/web.json
  harness run --max-iterations 1                  plan only, so that you can review the list
  harness run --max-cost 100 --max-time 8h --workers 4
  harness run --model script:try.json             try a policy at no cost

Exit codes: 0 all features pass or --max-iterations is reached, 1 an error, 2 usage,
3 out of budget or time, 4 only blocked features remain, 130 interrupted.")]
pub struct Args {
    /// A policy file, or web, python, rust, readonly or strict [default: the last run's, or web]
    #[arg(long)]
    policy: Option<String>,
    #[command(flatten)]
    place: Where,
    /// What to build [default: app_spec.txt in the project]
    #[arg(long, value_name = "FILE")]
    spec: Option<PathBuf>,
    /// How many features the initializer is asked for
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = value_parser!(u16).range(1..=MAX_FEATURES as i64))]
    features: u16,
    /// How many sessions work at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=32))]
    workers: u8,
    /// Stop after this many sessions, the initializer's included
    #[arg(long, value_name = "N")]
    max_iterations: Option<u64>,
    /// Keep the work on this branch, and leave yours alone
    #[arg(long)]
    branch: Option<String>,
    /// Accept checks without a second agent's review
    #[arg(long)]
    no_review: bool,
    /// Print events as JSON lines
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    models: ModelArgs,
    /// The most that one feature may cost before it is blocked, or `none`
    #[arg(long, value_name = "USD", default_value = "10", value_parser = dollars)]
    max_feature_cost: Dollars,
    /// Another model for the initializer
    #[arg(long, value_name = "MODEL")]
    initializer_model: Option<String>,
    /// Another model for the reviewer
    #[arg(long, value_name = "MODEL")]
    reviewer_model: Option<String>,
}

pub async fn run(args: Args) -> anyhow::Result<u8> {
    // All that can be wrong is found before anything is changed or spent.
    let source = match args.place.find() {
        Ok(context) => context.policy(args.policy.as_deref())?,
        // The folder may be yet to make. Any other fault shows again below.
        Err(_) => PolicySource::read(args.policy.as_deref().unwrap_or("web"))?,
    };
    let (policy, spec) = (source.parse()?, find_spec(args.spec.as_deref(), &args.place.project_dir)?);
    let (coder, prompts) =
        (args.models.open(args.models.model.as_deref().unwrap_or(DEFAULT_MODEL))?, args.models.prompts()?);
    let other = |name: &Option<String>| name.as_ref().map_or(Ok(coder.clone()), |name| args.models.open(name));
    let models = Models { initializer: other(&args.initializer_model)?, reviewer: other(&args.reviewer_model)?, coder };
    Git::require().await?;
    if !args.place.project_dir.exists() {
        std::fs::create_dir_all(&args.place.project_dir)?;
    }
    let context = args.place.find()?;
    let (store, project, _lock) = (&context.store, &context.project, context.store.lock()?);
    store.require_room(project, 0)?;
    Snapshot::take(project, store).await?;
    let terminal = Terminal::find()
        .filter(|_| !args.json)
        .map(|terminal| Terminal { patience: Some(ANSWER_PATIENCE), ..terminal });
    let view = terminal.as_ref().map(|terminal| terminal.view.clone()).unwrap_or_default();
    let site = context.site(&source, policy, Approvals::by(terminal)).await?;
    site.machine.require_variables(&site.policy)?;
    store.remember_policy(&source)?;

    let (events, deliveries) = (Events::default(), TaskTracker::new());
    events.read_with(log::writer(store)?);
    let mut live = live::Live::new(view);
    events.read_with(move |record| if args.json { live::json(record) } else { live.show(record) });
    if let Some(whom) = site.policy.settings().notify.clone() {
        events.read_with(notify::reader(whom, project.display().to_string(), deliveries.clone()));
    }
    let telemetry = Telemetry::start(&context.env)?;
    telemetry.iter().for_each(|telemetry| events.read_with(telemetry.reader()));
    let (caps, limits) = args.models.caps(&[&models.coder, &models.initializer, &models.reviewer]);
    let told = events.clone();
    let stop = stop_signal(move || told.notice("wrapping up; Ctrl-C again stops at once"))?;
    let supervision = Supervision::new(caps, stop);
    let options = Options {
        spec,
        branch: args.branch,
        features: args.features.into(),
        workers: args.workers.into(),
        max_iterations: args.max_iterations,
        max_feature_cost_usd: args.max_feature_cost.0,
        is_reviewed: !args.no_review,
        protect: source.path.iter().cloned().chain(source.recipe(&site.policy).image.inputs()).collect(),
        policy_digest: sandbox::state::digest(source.text.as_bytes()),
    };
    let (model, workers, reviewed) = (models.coder.name().into(), options.workers, options.is_reviewed);
    let run = Run::open(site, models, prompts, supervision, options, events.clone()).await?;
    events.emit(Event::RunStarted {
        project: project.display().to_string(),
        policy: source.name,
        model,
        limits,
        workers,
        reviewed,
    });
    let finish = run.go().await;
    let concluded = conclude(&context, &args.place, &finish, &events).await;
    telemetry.into_iter().for_each(|telemetry| drop(deliveries.spawn(telemetry.finish())));
    deliveries.close();
    deliveries.wait().await;
    if let Finish::Failed(_) = finish {
        super::complain(&finish.reason());
    }
    concluded.map(|()| finish.code())
}

fn find_spec(given: Option<&Path>, project: &Path) -> anyhow::Result<PathBuf> {
    let path = given.map_or_else(|| project.join(SPEC), Into::into);
    if !path.exists() {
        bail!(
            "there is no spec at {}: write one (`harness init` makes a template), or name it with --spec",
            path.display()
        );
    }
    // A project's own link could lead to any file of the user's, and the spec goes to the model.
    if given.is_none() && !path.canonicalize()?.starts_with(project.canonicalize()?) {
        bail!(
            "{} is a link that leads outside the project: if that is meant, name the file with --spec",
            path.display()
        );
    }
    let text = crate::text::read(&path, MAX_SPEC_BYTES)?;
    if text.trim().is_empty() || text.trim() == super::init::TEMPLATE.trim() {
        bail!("{} does not describe an app yet: write in it what you want built", path.display());
    }
    Ok(path.canonicalize()?)
}

/// Says what was done, why it stopped and what to do next, and writes the report.
async fn conclude(
    Context { project, store, .. }: &Context,
    place: &Where,
    finish: &Finish,
    events: &Events,
) -> anyhow::Result<()> {
    let (mut snapshot, page) = (Snapshot::take(project, store).await?, store.path("report.html"));
    let here = if place.project_dir == Path::new(".") {
        String::new()
    } else {
        format!(" --project-dir {}", shlex::try_quote(&project.to_string_lossy())?)
    };
    let tally = snapshot.tally();
    let next = [
        snapshot.ledger.waiting.as_ref().map(|(branch, _)| format!("Take the work: git merge {branch}")),
        (tally.blocked > 0).then(|| format!("See what is blocked: harness status{here}")),
        (tally.passing > 0).then(|| format!("Try the app: harness preview{here}")),
        (!matches!(finish, Finish::Complete | Finish::Blocked)).then(|| "Go on: run the same command again".into()),
        Some(format!("The report: {}", page.display())),
    ];
    let (reason, code, next) = (finish.reason(), finish.code(), next.into_iter().flatten().collect());
    events.emit(Event::RunEnded {
        reason,
        code,
        passing: tally.passing,
        total: tally.total,
        cost_usd: tally.cost_usd,
        next,
    });
    snapshot.is_running = false;
    report::write(project, store, &snapshot, &page)
}
