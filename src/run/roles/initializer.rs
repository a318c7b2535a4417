//! The initializer, which turns the spec into features and a skeleton.

use super::{Post, listing};
use crate::agent::tools::{Attempt, Response, conclude, parse, refuse, spec};
use crate::agent::{End, Extra};
use crate::model::{Part, Role};
use crate::prompts::Prompt;
use crate::run::features::{Feature, FeatureList, check_dependencies};
use crate::run::ledger::Work;
use crate::run::workspace::Workspace;
use crate::run::{MAX_FEATURES, Run};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use std::collections::HashSet;

/// A feature goes whole into a session's first message.
const MAX_FEATURE_BYTES: usize = 8000;
const LISTED_FILES: usize = 150;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Batch {
    features: Vec<NewFeature>,
}

/// Any `passes` or `check` that a model adds is passed over.
#[derive(Deserialize, JsonSchema)]
struct NewFeature {
    /// "functional" or "style".
    category: String,
    /// One thing that a user can do or see.
    description: String,
    /// How a person would confirm it, in order.
    steps: Vec<String>,
    /// The ids of the features that must pass first. An id is a position in the list, from 1.
    #[serde(default)]
    depends_on: Vec<usize>,
}

struct Initializer<'a>(&'a Run);

pub async fn initialize(run: &Run, workspace: &Workspace, work: &Work, is_resumed: bool) -> anyhow::Result<End> {
    let history = &run.mainline.history;
    let add =
        spec::<Batch>("add_features", "Appends features to the list, in priority order. Send about 25 at a time.");
    let specs = [workspace.tools.specs().await?, vec![add, listing::spec()]].concat();
    let (attempt, drafted) =
        run.book.read(|ledger| (ledger.standings.get("").map_or(0, |it| it.sessions) + 1, ledger.draft.len()));
    let post = Post {
        role: Role::Initializer,
        worker: workspace.index,
        feature: None,
        key: "",
        title: "plan the features".into(),
        attempt,
    };
    let mut session = run.session(post, &workspace.tools, specs)?;

    let [spec, guide, _] = run.papers(&work.tip).await?;
    let files = history.files(&history.tree(&work.tip).await?).await?;
    let mut paths: Vec<&str> = files.iter().map(|(_, path)| path.as_str()).collect();
    paths.sort_by_key(|path| path.matches('/').count());
    let more = paths
        .len()
        .checked_sub(LISTED_FILES)
        .filter(|more| *more > 0)
        .map(|more| format!("\n[and {more} more]"))
        .unwrap_or_default();
    paths.truncate(LISTED_FILES);
    let earlier = (is_resumed || drafted > 0).then(|| {
        format!("An earlier session began this job. Its files are here, and the list has {drafted} features already; go on from there.")
    });
    let facts = [
        ("spec", spec.as_str()),
        ("project_instructions", &guide),
        ("files", &(paths.join("\n") + &more)),
        ("features_wanted", &run.options.features.to_string()),
        ("earlier", &earlier.unwrap_or_default()),
        ("trouble", work.trouble.as_deref().unwrap_or_default()),
    ];
    session.work(vec![Part::Text(run.prompts.message(Prompt::Initializer, &facts))], &mut Initializer(run)).await
}

impl Extra for Initializer<'_> {
    async fn call(&mut self, tool: &str, input: &Value) -> Option<anyhow::Result<Response>> {
        let list = || self.0.book.read(|ledger| listing::list(&FeatureList::of(&ledger.draft)?, ledger, &[], input));
        Some(conclude(match tool {
            "add_features" => self.add(input),
            "list_features" => list(),
            _ => return None,
        }))
    }
}

impl Initializer<'_> {
    fn add(&self, input: &Value) -> Attempt {
        let (Batch { features }, mut draft) = (parse(input)?, self.0.book.read(|ledger| ledger.draft.clone()));
        let (before, offered) = (draft.len(), features.len());
        let mut known: HashSet<String> = draft.iter().map(Feature::key).collect();
        for (position, NewFeature { category, description, steps, depends_on }) in (1..).zip(features) {
            let feature =
                Feature { category, description, steps, depends_on, passes: false, check: None, evidence: None };
            if feature.description.trim().is_empty()
                || feature.steps.is_empty()
                || feature.brief(0).len() > MAX_FEATURE_BYTES
            {
                return refuse(format!(
                    "nothing was added: entry {position} needs a description and steps, of at most 8 kB in all"
                ));
            }
            if known.insert(feature.key()) {
                draft.push(feature);
            }
        }
        if draft.len() > MAX_FEATURES {
            return refuse(format!("nothing was added: a list holds at most {MAX_FEATURES} features"));
        }
        check_dependencies(&draft).or_else(|why| refuse(format!("nothing was added: {why}")))?;
        let (total, added) = (draft.len(), draft.len() - before);
        self.0.book.update(|ledger| ledger.draft = draft)?;
        let repeated = if added < offered {
            format!(", and left out {} that it had already", offered - added)
        } else {
            String::new()
        };
        Ok(Response::ok(format!(
            "added {added}{repeated}; the list has {total} of the {} wanted",
            self.0.options.features
        )))
    }
}
