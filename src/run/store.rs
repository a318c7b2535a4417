//! One project's part of the state folder.

use super::ledger::Ledger;
use crate::policies::PolicySource;
use anyhow::{Context, bail};
use sandbox::state::{State, make_private, write_atomically};
use serde::{Deserialize, Serialize};
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// `status` holds the lock for a moment, to see whether anyone else does.
const LOCK_TRIES: u32 = 20;
/// Room for a turn's records, and for git to write a landing.
const LEAST_FREE_MB: u32 = 32;

#[derive(Debug, thiserror::Error)]
#[error("the disk that holds {0} is nearly full: free some space, and the run can go on")]
pub struct DiskFull(pub PathBuf);

#[derive(Clone)]
pub struct Store(PathBuf);

/// What the user has left for a run.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Message(String),
    /// By the feature's key.
    Unblock(String),
    Skip(String),
}

impl Store {
    pub fn of(state: &State, project: &Path) -> Store {
        Store(state.project(project))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn ledger_path(&self) -> PathBuf {
        self.path("run.json")
    }

    /// It names the commit that is being landed, for as long as the user's files are changing.
    pub fn landing_path(&self) -> PathBuf {
        self.path("landing")
    }

    /// Fails if the state's disk or the project's has less than this free, or less than a run needs to go on.
    pub fn require_room(&self, project: &Path, free_mb: u32) -> anyhow::Result<()> {
        let least = u64::from(free_mb.max(LEAST_FREE_MB)) << 20;
        let is_full = |folder: &&Path| sandbox::disk::free_bytes(folder).is_some_and(|free| free < least);
        [self.folder(), project].into_iter().find(is_full).map_or(Ok(()), |folder| Err(DiskFull(folder.into()).into()))
    }

    pub fn ledger(&self) -> anyhow::Result<Ledger> {
        Ledger::load(&self.ledger_path())
    }

    /// For the commands that come after a run, and are to judge as it did.
    pub fn remember_policy(&self, source: &PolicySource) -> anyhow::Result<()> {
        Ok(write_atomically(&self.path("policy.json"), &serde_json::to_vec(source)?)?)
    }

    pub fn last_policy_source(&self) -> Option<PolicySource> {
        serde_json::from_slice(&std::fs::read(self.path("policy.json")).ok()?).ok()
    }

    /// The kernel lets go of it however the process ends.
    pub fn lock(&self) -> anyhow::Result<File> {
        make_private(&self.0).with_context(|| self.0.display().to_string())?;
        let file = File::create(self.path("run.lock"))?;
        for _ in 0..LOCK_TRIES {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(5)),
                Err(TryLockError::Error(error)) => return Err(error).context("cannot lock the state folder"),
            }
        }
        bail!("another run is already working on this project: follow it with `harness log --follow`, or stop it first")
    }

    pub fn is_running(&self) -> bool {
        File::open(self.path("run.lock"))
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub fn leave(&self, order: &Order) -> anyhow::Result<()> {
        let folder = if matches!(order, Order::Message(_)) { "messages" } else { "orders" };
        let name = format!("{folder}/{}.json", jiff::Timestamp::now().as_nanosecond());
        Ok(write_atomically(&self.path(&name), &serde_json::to_vec(order)?)?)
    }

    pub fn take_messages(&self) -> Vec<String> {
        let text = |order| if let Order::Message(text) = order { Some(text) } else { None };
        self.take("messages").into_iter().filter_map(text).collect()
    }

    /// Applies the user's unblocks and skips.
    pub fn obey(&self, ledger: &mut Ledger) {
        for order in self.take("orders") {
            match order {
                Order::Unblock(key) => ledger.standing(&key).unblock(),
                Order::Skip(key) => {
                    ledger.standing(&key).blocked =
                        Some(super::ledger::Block { reason: "the user skipped it".into(), ..Default::default() });
                }
                Order::Message(_) => {}
            }
        }
    }

    fn take(&self, folder: &str) -> Vec<Order> {
        let entries = self.path(folder).read_dir().into_iter().flatten().flatten();
        let mut paths: Vec<PathBuf> =
            entries.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|it| it == "json")).collect();
        paths.sort();
        let take = |path: &PathBuf| {
            serde_json::from_slice(&std::fs::read(path).ok().filter(|_| std::fs::remove_file(path).is_ok())?).ok()
        };
        paths.iter().filter_map(take).collect()
    }
}
