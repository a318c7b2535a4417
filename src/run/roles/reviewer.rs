//! The reviewer: a fresh context that judges whether a check covers its feature. It can look, and cannot write.

use super::Post;
use crate::agent::tools::{Response, Tools, conclude, parse, spec};
use crate::agent::{End, Extra};
use crate::model::{Part, Role};
use crate::prompts::Prompt;
use crate::run::features::Feature;
use crate::run::proof::{Check, Prover, Trial};
use crate::run::{Run, SPEC};
use crate::text;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

const TOOLS: [&str; 4] = ["read_file", "glob", "grep", "browser"];
const REMINDER: &str = "Give your decision by calling `verdict`.";

pub enum Review {
    Approved,
    Rejected(String),
    Skipped,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Verdict {
    /// What you saw. For a rejection, exactly what must change.
    reasons: String,
    approved: bool,
}

struct Reviewer(Option<Verdict>);

pub async fn review(
    run: &Run,
    prover: &Prover,
    worker: usize,
    id: usize,
    feature: &Feature,
    check: &Check,
    trial: &Trial,
) -> anyhow::Result<Review> {
    if !run.options.is_reviewed {
        return Ok(Review::Skipped);
    }
    let looking = Tools::common().into_iter().filter(|tool| TOOLS.contains(&tool.name.as_str()));
    let specs = looking.chain([spec::<Verdict>("verdict", "Gives your decision, and ends the review.")]).collect();
    let key = feature.key();
    let attempt = run.book.read(|ledger| ledger.standings.get(&key).map_or(0, |it| it.sessions)) + 1;
    let post = Post { role: Role::Reviewer, worker, feature: Some(id), key: &key, title: feature.title(), attempt };
    let mut session = run.session(post, &prover.tools, specs)?;
    let replaced = feature.check.as_ref().filter(|old| *old != check).map(|old| old.as_json().to_string());
    let facts = [
        ("spec", run.text_at(&run.mainline.good().await?.commit, SPEC).await?),
        ("feature", feature.brief(id)),
        ("check", check.as_json().to_string()),
        ("check_it_replaces", replaced.unwrap_or_default()),
        ("result", text::clip(&trial.output, 8000)),
    ];
    let message =
        Part::Text(run.prompts.message(Prompt::Reviewer, &facts.each_ref().map(|(tag, text)| (*tag, text.as_str()))));
    let (pictures, mut reviewer) = (trial.screenshots.iter().cloned().map(Part::Picture), Reviewer(None));
    let mut end = session.work([message].into_iter().chain(pictures).collect(), &mut reviewer).await?;
    let is_scripted = run.models.of(Role::Reviewer).is_scripted();
    if reviewer.0.is_none() && matches!(end, End::Finished(_)) && !is_scripted {
        end = session.work(vec![Part::Text(REMINDER.into())], &mut reviewer).await?;
    }
    Ok(match (reviewer.0, end) {
        (Some(Verdict { approved: true, .. }), _) => Review::Approved,
        (Some(Verdict { reasons, .. }), _) => Review::Rejected(text::clip(&reasons, 6000)),
        // A script with no reviewer in it is a run without one, and its evidence says so.
        (None, End::Finished(_)) if is_scripted => Review::Skipped,
        (None, End::Finished(words)) => {
            Review::Rejected(format!("it gave no verdict. It said: {}", text::clip(&words, 3000)))
        }
        (None, End::Failed(why) | End::OutOfBudget(why)) => {
            Review::Rejected(format!("the review did not finish, as {why}"))
        }
        (None, End::Interrupted) => Review::Rejected("the review was interrupted".into()),
    })
}

impl Extra for Reviewer {
    async fn call(&mut self, tool: &str, input: &Value) -> Option<anyhow::Result<Response>> {
        (tool == "verdict").then(|| {
            conclude(parse(input).map(|verdict: Verdict| {
                let text = format!("{}: {}", if verdict.approved { "approved" } else { "rejected" }, verdict.reasons);
                self.0 = Some(verdict);
                Response::ok(text)
            }))
        })
    }

    fn is_done(&self) -> bool {
        self.0.is_some()
    }
}
