//! What a run remembers between invocations: spend, attempts, and work that has not landed. Passes are not here; they
//! are in the feature list, and so land together with the code.

use super::features::{Evidence, Feature};
use super::proof::Check;
use crate::model::Usage;
use anyhow::{Context, bail};
use sandbox::policy::Suggestion;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    version: u32,
    pub cost_usd: f64,
    pub usage: Usage,
    pub sessions: u64,
    /// The initializer's features, until they land.
    pub draft: Vec<Feature>,
    /// By the feature's key. The initializer's is the empty one.
    pub standings: BTreeMap<String, Standing>,
    /// By the same keys.
    pub work: BTreeMap<String, Work>,
    /// The branch that has work which the user's lacks, and why.
    pub waiting: Option<(String, String)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    /// Sessions that ran to their end.
    pub sessions: u32,
    /// Those of them, since it was last unblocked, that earned no pass.
    pub failures: u32,
    pub cost_usd: f64,
    /// What had been spent on it when it was last unblocked.
    pub forgiven_usd: f64,
    /// What the next session should know about the last.
    pub last_words: Option<String>,
    pub blocked: Option<Block>,
    /// How its check failed on a commit that had landed.
    pub flaky: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Block {
    pub reason: String,
    /// The rules that would allow what was denied.
    pub rules: Vec<Suggestion>,
    /// A digest of the policy. If there are `rules`, another policy is worth another try.
    pub policy: String,
}

/// Commits from `fork` to `tip`, in the bare repository.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Work {
    /// The feature's id when the work began. `None` for the initializer.
    pub feature: Option<usize>,
    pub fork: String,
    pub tip: String,
    pub stage: Stage,
    pub claims: Vec<Claim>,
    /// What the gate found, for the next session to repair.
    pub trouble: Option<String>,
    /// How often the gate has sent it back.
    pub returns: u32,
    /// Files that were given back with conflict markers.
    pub conflicts: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// In a session: this worker's clone may hold more than `tip`.
    Open {
        worker: usize,
    },
    /// Waiting for a session to go on with it.
    Paused,
    Gate,
}

/// A check that `pass_feature` accepted. It counts once the gate has replayed it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub id: usize,
    pub key: String,
    pub check: Check,
    pub evidence: Evidence,
}

impl Ledger {
    pub fn load(path: &Path) -> anyhow::Result<Ledger> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let bytes = match std::fs::read(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                return Ok(Ledger { version: VERSION, ..Ledger::default() });
            }
            other => other.with_context(|| path.display().to_string())?,
        };
        let damaged = || format!("{} is damaged; delete it to go on from what has landed", path.display());
        if serde_json::from_slice::<Versioned>(&bytes).with_context(damaged)?.version != VERSION {
            bail!("{} was written by a newer harness: upgrade this one", path.display());
        }
        serde_json::from_slice(&bytes).with_context(damaged)
    }

    pub fn standing(&mut self, key: &str) -> &mut Standing {
        self.standings.entry(key.into()).or_default()
    }

    pub fn block_on(&self, feature: &Feature) -> Option<&Block> {
        self.standings.get(&feature.key())?.blocked.as_ref().filter(|_| !feature.is_proven())
    }
}

impl Standing {
    /// What counts against `--max-feature-cost`.
    pub fn counted_usd(&self) -> f64 {
        self.cost_usd - self.forgiven_usd
    }

    pub fn unblock(&mut self) {
        if let Some(block) = self.blocked.take() {
            (self.failures, self.forgiven_usd) = (0, self.cost_usd);
            self.last_words =
                Some(format!("It was blocked, and is now to be tried again. The reason was: {}", block.reason));
        }
    }
}
