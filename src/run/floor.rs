//! Who is doing what: the sessions and the gate that are running, and the workers that are free or keep failing.

use super::workspace::Workspace;
use super::{Finish, Run};
use crate::agent::End;
use futures_util::FutureExt;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use tokio::task::JoinSet;

/// A worker that has failed this often in a row sits out while others work, so that it does not end their run.
const SIT_OUT_AT: u32 = 2;

pub(super) enum Task {
    Session { worker: usize, key: String },
    Gate,
}

#[derive(Default)]
pub(super) struct Floor {
    pub tasks: JoinSet<(Task, anyhow::Result<Option<End>>)>,
    pub workspaces: Vec<Rc<Workspace>>,
    idle: BTreeSet<usize>,
    /// By worker, the errors in a row.
    errors: HashMap<usize, u32>,
    /// The keys of the work that is in a session.
    pub taken: HashSet<String>,
    pub is_gating: bool,
    pub sessions: u64,
    /// The waits since a task last ended well.
    pub faults: usize,
    /// How many tasks were running at the last fault.
    pub echoes: usize,
    /// How many features passed, and how many sessions have ended since that changed.
    pub fruitless: (usize, u32),
    pub finish: Option<Finish>,
}

impl Floor {
    pub fn new(workers: usize) -> Floor {
        Floor { idle: (0..workers).collect(), ..Floor::default() }
    }

    /// The idle workers that may be given work, the soundest first.
    pub fn fit_workers(&self) -> Vec<usize> {
        let errors = |worker: &usize| self.errors.get(worker).copied().unwrap_or(0);
        let mut fit = Vec::from_iter(self.idle.iter().copied());
        fit.retain(|worker| self.tasks.is_empty() || errors(worker) < SIT_OUT_AT);
        fit.sort_by_key(errors);
        fit
    }

    /// Returns how many errors in a row that makes.
    pub fn blame(&mut self, worker: usize) -> u32 {
        *self.errors.entry(worker).and_modify(|errors| *errors += 1).or_insert(1)
    }

    pub async fn workspace(&mut self, run: &Run, index: usize) -> anyhow::Result<Rc<Workspace>> {
        if let Some(workspace) = self.workspaces.iter().find(|workspace| workspace.index == index) {
            return Ok(workspace.clone());
        }
        let workspace = Rc::new(Workspace::open(&run.site, index).await.inspect_err(|_| _ = self.blame(index))?);
        self.workspaces.push(workspace.clone());
        Ok(workspace)
    }

    pub fn start(&mut self, task: Task, work: impl Future<Output = anyhow::Result<Option<End>>> + 'static) {
        match &task {
            Task::Gate => self.is_gating = true,
            Task::Session { worker, key } => {
                self.sessions += 1;
                self.idle.remove(worker);
                self.taken.insert(key.clone());
            }
        }
        let crashed = |_| Err(anyhow::anyhow!("harness met a bug of its own"));
        self.tasks
            .spawn_local(AssertUnwindSafe(work).catch_unwind().map(move |end| (task, end.unwrap_or_else(crashed))));
    }

    /// Waits for a task to end.
    pub async fn take_next(&mut self) -> anyhow::Result<()> {
        let Some((task, result)) = self.tasks.join_next().await.transpose()? else { return Ok(()) };
        match task {
            Task::Gate => self.is_gating = false,
            Task::Session { worker, key } => {
                self.idle.insert(worker);
                self.taken.remove(&key);
                if result.is_ok() {
                    self.errors.remove(&worker);
                    // Whatever was wrong may have passed, so each gets another try.
                    self.errors.values_mut().for_each(|errors| *errors = SIT_OUT_AT - 1);
                } else {
                    self.sessions -= 1;
                    self.blame(worker);
                }
            }
        }
        match result? {
            Some(End::OutOfBudget(why)) => drop(self.finish.get_or_insert(Finish::OutOfBudget(why))),
            Some(End::Finished(_) | End::Failed(_)) => self.fruitless.1 += 1,
            Some(End::Interrupted) | None => {}
        }
        (self.faults, self.echoes) = (0, self.echoes.saturating_sub(1));
        Ok(())
    }
}
