//! What each task was started with. One that went on under another policy could do what it had been refused.

use crate::model::DEFAULT_MODEL;
use crate::run::store::Store;
use sandbox::state::{digest, write_atomically};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// Stands for a memory file that no task here has had, as when the agent has renamed its own.
const LATEST: &str = "";

#[derive(Serialize, Deserialize)]
pub struct Terms {
    pub policy: String,
    pub model: String,
}

impl Terms {
    /// For the task with this memory file, or for a new one.
    pub fn of(store: &Store, memory: Option<&str>) -> Terms {
        let load = |memory| serde_json::from_slice(&std::fs::read(path(store, memory)).ok()?).ok();
        let known = memory.and_then(|memory| load(memory).or_else(|| load(LATEST)));
        known.unwrap_or_else(|| Terms { policy: "web".into(), model: DEFAULT_MODEL.into() })
    }

    pub(super) fn save(&self, store: &Store, memory: &str) -> anyhow::Result<()> {
        let bytes = serde_json::to_vec(self)?;
        Ok([memory, LATEST].iter().try_for_each(|memory| write_atomically(&path(store, memory), &bytes))?)
    }
}

fn path(store: &Store, memory: &str) -> PathBuf {
    store.path(&format!("tasks/{}.json", digest(memory.as_bytes())))
}
