//! Where a project stands, for those who only look: it changes nothing, and needs no engine.

use super::FEATURE_LIST;
use super::features::FeatureList;
use super::ledger::Ledger;
use super::repo::{Git, read_journal};
use super::store::Store;
use serde::Serialize;
use std::path::Path;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Tally {
    pub passing: usize,
    pub total: usize,
    pub blocked: usize,
    /// Marked as passing, with no check.
    pub unproven: usize,
    pub cost_usd: f64,
    /// The total at the end, if the rest cost what the features so far did.
    pub forecast_usd: Option<f64>,
}

impl Tally {
    pub fn of(list: &FeatureList, ledger: &Ledger) -> Tally {
        let (passing, total, cost_usd) = (list.proven(), list.len(), ledger.cost_usd);
        let blocked = list.iter().filter(|(_, feature)| ledger.block_on(feature).is_some()).count();
        let unproven = list.iter().filter(|(_, feature)| feature.passes).count() - passing;
        let settled = list.iter().filter(|(_, feature)| feature.is_proven() || ledger.block_on(feature).is_some());
        let costs: Vec<f64> = settled
            .filter_map(|(_, feature)| Some(ledger.standings.get(&feature.key())?.cost_usd))
            .filter(|cost| *cost > 0.0)
            .collect();
        let each = (!costs.is_empty()).then(|| costs.iter().sum::<f64>() / costs.len() as f64);
        let forecast_usd = each.map(|each| cost_usd + each * (total - passing - blocked) as f64);
        Tally { passing, total, blocked, unproven, cost_usd, forecast_usd }
    }
}

pub struct Snapshot {
    pub list: FeatureList,
    pub ledger: Ledger,
    pub is_running: bool,
}

impl Snapshot {
    pub async fn take(project: &Path, store: &Store) -> anyhow::Result<Snapshot> {
        let mut ledger = store.ledger()?;
        let (git, path, mut bytes) = (Git::users(project), project.join(FEATURE_LIST), None);
        let waiting = ledger.waiting.as_ref().map(|(branch, _)| format!("refs/heads/{branch}"));
        // While a landing is unfinished, the file on disk may be half written.
        if let Some(commit) = waiting.or_else(|| read_journal(&store.landing_path()).into_iter().next())
            && !git.is_ancestor(&commit, "HEAD").await
        {
            bytes = git.bytes(&["cat-file", "blob", &format!("{commit}:./{FEATURE_LIST}")], &[]).await.ok();
        }
        let bytes = match bytes {
            Some(bytes) => bytes,
            None => {
                // The user has merged the branch, or deleted it.
                ledger.waiting = None;
                if path.exists() { crate::text::read_bytes(&path, FeatureList::MAX_BYTES)? } else { Vec::new() }
            }
        };
        Ok(Snapshot { list: FeatureList::parse(&bytes)?, ledger, is_running: store.is_running() })
    }

    pub fn tally(&self) -> Tally {
        Tally::of(&self.list, &self.ledger)
    }
}
