//! `harness task` and `harness mcp`: the two ways for an agent to work in the user's own folder.

use super::context::{Where, stop_signal};
use super::models::ModelArgs;
use crate::agent::approval::Approvals;
use crate::agent::tools::Tools;
use crate::agent::{End, Supervision};
use crate::events::{Event, Events};
use crate::policies::PolicySource;
use crate::task::{Job, Task, Terms, find_memory};
use crate::terminal::Terminal;
use crate::views::live::{self, Live};
use parking_lot::Mutex;
use sandbox::policy::Grants;
use std::sync::Arc;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  harness task \"add a dark theme, like @docs/mock.png\"
  harness task \"why is @src/cart.js:40-80 slow?\"
  harness task                  take the top entry of .agent/instructions.md
  harness task --resume         go on with the last task")]
pub struct Args {
    /// What to do. @path and @path:100-200 attach a file
    text: Vec<String>,
    /// A policy file, or web, python, rust, readonly or strict [default: web, or with --resume that task's]
    #[arg(long)]
    policy: Option<String>,
    #[command(flatten)]
    place: Where,
    /// Go on with the last task, or with =ID an earlier one
    #[arg(long, value_name = "ID", require_equals = true)]
    resume: Option<Option<String>>,
    /// Print events as JSON lines
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    models: ModelArgs,
}

#[derive(clap::Args)]
pub struct McpArgs {
    /// A policy file, or web, python, rust, readonly or strict [default: no grants]
    #[arg(long)]
    policy: Option<String>,
    #[command(flatten)]
    place: Where,
}

pub async fn task(args: Args) -> anyhow::Result<u8> {
    let context = args.place.find()?;
    let text = Some(args.text.join(" ")).filter(|text| !text.trim().is_empty());
    let job = match (args.resume, text) {
        (Some(None), Some(id)) if id.parse::<u32>().is_ok() => {
            Job::Resumed(find_memory(&context.project, Some(&id))?, None)
        }
        (Some(id), more) => Job::Resumed(find_memory(&context.project, id.as_deref())?, more),
        (None, text) => text.map_or(Job::Listed, Job::New),
    };
    let before = Terms::of(&context.store, if let Job::Resumed(memory, _) = &job { Some(memory) } else { None });
    let source = PolicySource::read(&args.policy.unwrap_or(before.policy))?;
    let terms = Terms { policy: source.lasting_name(), model: args.models.model.clone().unwrap_or(before.model) };
    let (policy, model, prompts) = (source.parse()?, args.models.open(&terms.model)?, args.models.prompts()?);
    let (sandbox, terminal) = (context.in_place(&source, &policy).await?, Terminal::find().filter(|_| !args.json));
    let approvals = Approvals::by(terminal.clone()).checking_in(policy.settings().max_approvals);
    let tools = Tools::new(sandbox, Arc::new(policy), Arc::new(approvals));

    let (events, spent) = (Events::default(), Arc::new(Mutex::new(0.0)));
    let (mut live, tally) =
        (Live::new(terminal.as_ref().map(|terminal| terminal.view.clone()).unwrap_or_default()), spent.clone());
    events.read_with(move |record| {
        if let Event::Billed { cost_usd, .. } = record.event {
            *tally.lock() += cost_usd;
        }
        if args.json { live::json(record) } else { live.show(record) }
    });
    let (caps, limits) = args.models.caps(&[&model]);
    super::complain(&format!("model: {}; policy: {}; limits: {limits}", model.name(), source.name));
    let supervision = Supervision::new(caps, stop_signal(|| ())?);
    let task = Task {
        project: &context.project,
        tools: &tools,
        model: &model,
        prompts: &prompts,
        supervision: &supervision,
        terminal,
        events,
        store: &context.store,
        terms,
    };
    let end = task.run(job).await;
    tools.sandbox.close().await.iter().for_each(|note| super::complain(note));
    let (code, why) = match end? {
        End::Finished(_) => (0, "finished".into()),
        End::Failed(why) => (1, why),
        End::OutOfBudget(why) => (3, why),
        End::Interrupted => (130, "interrupted".into()),
    };
    super::complain(&format!("{why}; ${:.2} spent; `harness task --resume` goes on from its notes", *spent.lock()));
    Ok(code)
}

pub async fn mcp(args: McpArgs) -> anyhow::Result<()> {
    let source = args.policy.as_deref().map_or(Ok(PolicySource::without_grants()), PolicySource::read)?;
    let policy = source.parse()?;
    let sandbox = args.place.find()?.in_place(&source, &policy).await?;
    let early = sandbox.clone();
    tokio::spawn(async move { early.warm(&Grants::default()).await });
    let served = stop_signal(|| ())?.run_until_cancelled(crate::mcp::serve(sandbox.clone(), policy)).await;
    sandbox.close().await.iter().for_each(|note| super::complain(note));
    served.unwrap_or(Ok(()))
}
