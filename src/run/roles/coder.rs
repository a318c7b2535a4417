//! A coding session, which builds one feature.

use super::{Post, listing, pass};
use crate::agent::tools::{Attempt, Response, conclude, parse, refuse, spec};
use crate::agent::{End, Extra};
use crate::model::{Part, Role};
use crate::prompts::Prompt;
use crate::run::Run;
use crate::run::features::FeatureList;
use crate::run::ledger::Work;
use crate::run::workspace::Workspace;
use crate::text;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

const RESUMED: &str =
    "An earlier session on this feature was cut short. What it had done is in the project, and may be half finished.";
const UNPROVEN: &str =
    "The list marks this feature as passing, and it has no check. Try it, mend it if need be, and give it one.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Blocking {
    id: usize,
    /// What is missing, and what the user could do about it.
    reason: String,
}

pub(super) struct Coder<'a> {
    pub run: &'a Run,
    pub workspace: &'a Workspace,
    pub list: &'a FeatureList,
    pub key: &'a str,
    /// As it was when the session began.
    pub work: &'a Work,
    began: Timestamp,
}

pub async fn code(
    run: &Run,
    workspace: &Workspace,
    list: &FeatureList,
    id: usize,
    work: &Work,
    is_resumed: bool,
) -> anyhow::Result<End> {
    let (history, feature) =
        (&run.mainline.history, list.get(id).ok_or_else(|| anyhow::anyhow!("feature {id} is gone"))?);
    let key = feature.key();
    let (app, papers, log) =
        tokio::join!(workspace.start(&run.site, history, &work.tip), run.papers(&work.tip), history.log(&work.tip));
    let [spec_text, guide, notes] = papers?;
    let standing = run.book.read(|ledger| ledger.standings.get(&key).cloned().unwrap_or_default());
    let flaky = standing.flaky.map(|failure| {
        let check = feature.check.as_ref().map(|check| check.as_json().to_string()).unwrap_or_default();
        format!("Its check passed once, and has since failed on code that had landed. Find out whether the app or the check is unreliable, \
            mend that, and pass it again.\nThe check: {check}\nThe failure: {failure}")
    });
    let earlier = [
        flaky,
        standing.last_words,
        is_resumed.then(|| RESUMED.into()),
        (feature.passes && !feature.is_proven()).then(|| UNPROVEN.into()),
    ];
    let facts = [
        ("spec", spec_text.as_str()),
        ("project_instructions", &guide),
        ("notes", &notes),
        ("recent_commits", &log.lines().map(str::trim_end).collect::<Vec<_>>().join("\n")),
        ("app", &text::clip(&app?, 6000)),
        ("progress", &format!("{} of {} features pass.", list.proven(), list.len())),
        ("feature", &text::clip(&feature.brief(id), 12_000)),
        ("earlier", &text::clip(&earlier.into_iter().flatten().collect::<Vec<_>>().join("\n\n"), 12_000)),
        ("trouble", work.trouble.as_deref().unwrap_or_default()),
    ];
    let block = spec::<Blocking>(
        "block_feature",
        "Sets a feature aside because it needs something that only the user can give.",
    );
    let specs = [workspace.tools.specs().await?, vec![listing::spec(), pass::spec(), block]].concat();
    let post = Post {
        role: Role::Coder,
        worker: workspace.index,
        feature: Some(id),
        key: &key,
        title: feature.title(),
        attempt: standing.sessions + 1,
    };
    let mut session = run.session(post, &workspace.tools, specs)?;
    let mut coder = Coder { run, workspace, list, key: &key, work, began: Timestamp::now() };
    session.work(vec![Part::Text(run.prompts.message(Prompt::Coding, &facts))], &mut coder).await
}

impl Extra for Coder<'_> {
    async fn call(&mut self, tool: &str, input: &Value) -> Option<anyhow::Result<Response>> {
        Some(conclude(match tool {
            "pass_feature" => Box::pin(self.pass(input)).await,
            "block_feature" => self.block(input),
            "list_features" => {
                self.run.book.read(|ledger| listing::list(self.list, ledger, &self.claimed(ledger), input))
            }
            _ => return None,
        }))
    }
}

impl Coder<'_> {
    fn claimed(&self, ledger: &crate::run::ledger::Ledger) -> Vec<usize> {
        ledger.work.get(self.key).into_iter().flat_map(|work| &work.claims).map(|claim| claim.id).collect()
    }

    fn block(&self, input: &Value) -> Attempt {
        let Blocking { id, reason } = parse(input)?;
        let feature = listing::find(self.list, id)?;
        if feature.is_proven() || self.run.book.read(|ledger| self.claimed(ledger).contains(&id)) {
            return refuse(format!("feature {id} passes, and must go on passing"));
        }
        if reason.trim().is_empty() {
            return refuse("say what is missing: the user reads this reason");
        }
        self.run.block(id, &feature.key(), &text::clip(&reason, 2000), self.began)?;
        Ok(Response::ok(format!(
            "feature {id} is blocked, and the user will be told why. Leave the app working, and finish."
        )))
    }
}
