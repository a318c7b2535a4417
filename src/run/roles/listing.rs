//! The `list_features` tool.

use crate::agent::tools::{Attempt, Response, parse, refuse};
use crate::model::ToolSpec;
use crate::run::features::{Feature, FeatureList};
use crate::run::ledger::Ledger;
use schemars::JsonSchema;
use serde::Deserialize;

const PAGE: usize = 100;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Filter {
    /// One feature, in full, with its check.
    id: Option<usize>,
    #[serde(alias = "filter")]
    status: Option<Status>,
    /// Words that the description must contain.
    text: Option<String>,
    /// The first id to consider.
    from: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Status {
    All,
    Passing,
    Failing,
    Blocked,
}

pub fn spec() -> ToolSpec {
    crate::agent::tools::spec::<Filter>("list_features", "Lists the features, 100 at a time, or shows one in full.")
}

/// `claimed` holds the ids that this session has passed.
pub fn list(list: &FeatureList, ledger: &Ledger, claimed: &[usize], input: &serde_json::Value) -> Attempt {
    let Filter { id, status, text, from } = parse(input)?;
    let status_of = |id: usize, feature: &Feature| match ledger.block_on(feature) {
        _ if feature.is_proven() || claimed.contains(&id) => Status::Passing,
        Some(_) => Status::Blocked,
        None => Status::Failing,
    };
    let word = |id, feature| format!("{:?}", status_of(id, feature)).to_lowercase();
    if let Some(id) = id {
        let feature = find(list, id)?;
        let check = feature.check.as_ref().map(|check| format!("\nIts check: {}", check.as_json())).unwrap_or_default();
        return Ok(Response::ok(format!("{}\nIt is {}.{check}", feature.brief(id), word(id, feature))));
    }
    let text = text.unwrap_or_default().to_lowercase();
    let matches = |(id, feature): &(usize, &Feature)| {
        *id >= from.unwrap_or(1)
            && status.is_none_or(|status| status == Status::All || status == status_of(*id, feature))
            && feature.description.to_lowercase().contains(&text)
    };
    let mut found = list.iter().filter(matches);
    let lines: String = found
        .by_ref()
        .take(PAGE)
        .map(|(id, feature)| format!("{id} [{}] {}\n", word(id, feature), feature.title()))
        .collect();
    let more = found.next().map(|(id, _)| format!("; go on with `from` {id}")).unwrap_or_default();
    Ok(Response::ok(format!("{lines}[{} features in all{more}]", list.len())))
}

pub fn find(list: &FeatureList, id: usize) -> Attempt<&Feature> {
    list.get(id).map_or_else(|| refuse(format!("there is no feature {id}; the ids go from 1 to {}", list.len())), Ok)
}
