//! The loop: it hands features to idle workers and finished work to the gate, until there is a reason to stop.

use super::finish::{is_the_machines, may_pass};
use super::floor::{Floor, Task};
use super::ledger::{Stage, Work};
use super::worker::{Job, MAX_FAILURES};
use super::{Finish, Run};
use crate::events::Event;
use std::collections::HashSet;
use std::rc::Rc;
use std::time::Duration;

/// The waits after failures of the machinery, as when the engine restarts. One more in a row ends the run.
const WAITS_S: [u64; 4] = [1, 5, 20, 60];
const SALVAGE_TRIES: u32 = 2;
/// After this many sessions in a row that end with nothing passed, more would only spend money.
const MAX_FRUITLESS: u32 = 5 * MAX_FAILURES;

impl Run {
    pub(super) async fn schedule(self: &Rc<Self>) -> Finish {
        let mut floor = Floor::new(self.options.workers);
        let finish = loop {
            if self.supervision.stop.is_cancelled() {
                floor.finish.get_or_insert(Finish::Interrupted);
            }
            let outcome = match self.dispatch(&mut floor).await {
                Err(error) => Err(error),
                Ok(Some(finish)) => break finish,
                Ok(None) => floor.take_next().await,
            };
            if let Err(error) = outcome {
                self.recover(&mut floor, error).await;
            }
            if matches!(floor.finish, Some(Finish::Failed(_))) {
                self.supervision.stop.cancel();
                if floor.tasks.is_empty() {
                    break floor.finish.take().unwrap_or(Finish::Interrupted);
                }
            }
        };
        floor.tasks.shutdown().await;
        let closing =
            futures_util::future::join_all(floor.workspaces.iter().map(|workspace| workspace.tools.sandbox.close()));
        tokio::join!(closing, self.provers.close(&self.site));
        finish
    }

    /// Starts what can be started. Returns how the run ends, if nothing is left to wait for.
    async fn dispatch(self: &Rc<Self>, floor: &mut Floor) -> anyhow::Result<Option<Finish>> {
        if matches!(floor.finish, Some(Finish::Failed(_))) {
            return Ok(None);
        }
        self.site.require_room()?;
        self.book.update(|ledger| self.site.store.obey(ledger))?;
        let fit = floor.fit_workers();
        self.salvage(floor, &fit).await?;
        let finished: Vec<_> = self.book.read(|ledger| {
            let ready =
                ledger.work.iter().filter(|(key, work)| work.stage == Stage::Gate && !floor.taken.contains(*key));
            ready.map(|(key, work)| (key.clone(), work.clone())).collect()
        });
        if !floor.is_gating && !finished.is_empty() {
            let run = self.clone();
            floor.start(Task::Gate, async move { run.gate(finished).await.map(|()| None) });
        }
        // A lone worker waits for the gate, so that each feature is built on the last.
        if floor.is_gating && self.options.workers == 1 {
            return Ok(None);
        }
        let good = self.mainline.good().await?;
        self.report_progress(&good.list);
        let has_fresh_pass = |work: &Work| work.returns == 0 && !work.claims.is_empty();
        if floor.fruitless.0 != good.list.proven() || self.book.read(|ledger| ledger.work.values().any(has_fresh_pass))
        {
            floor.fruitless = (good.list.proven(), 0);
        }
        for worker in fit {
            let Some(job) = self.next_job(&good, &floor.taken).filter(|_| floor.finish.is_none()) else { break };
            if self.options.max_iterations.is_some_and(|most| floor.sessions >= most) {
                floor.finish = Some(Finish::Iterations);
            } else if floor.fruitless.1 >= MAX_FRUITLESS {
                floor.finish = Some(Finish::Failed(anyhow::anyhow!(
                    "{MAX_FRUITLESS} sessions in a row passed no feature; see `harness log`"
                )));
            } else {
                let (run, workspace) = (self.clone(), floor.workspace(self, worker).await?);
                let task = Task::Session { worker, key: job.key.clone() };
                floor.start(task, async move { run.work(&workspace, job).await.map(Some) });
            }
        }
        let is_complete = !good.list.is_empty() && good.list.proven() == good.list.len();
        Ok(floor.tasks.is_empty().then(|| match floor.finish.take() {
            Some(Finish::Interrupted) => Finish::Interrupted,
            _ if is_complete => Finish::Complete,
            other => other.unwrap_or(Finish::Blocked),
        }))
    }

    /// Collects the work that was in a session when that broke, or when the last run was killed.
    async fn salvage(&self, floor: &mut Floor, fit: &[usize]) -> anyhow::Result<()> {
        for (key, work) in self.book.read(|ledger| ledger.work.clone()) {
            if floor.taken.contains(&key) {
                continue;
            }
            if self.mainline.history.git.object(&format!("{}^{{tree}}", work.tip)).await?.is_none() {
                self.book.update(|ledger| ledger.work.remove(&key))?;
                continue;
            }
            let Stage::Open { worker } = work.stage else { continue };
            if worker < self.options.workers && !fit.contains(&worker) {
                continue;
            }
            let Err(error) = self.collect(&*floor.workspace(self, worker).await?, &key, false).await else { continue };
            anyhow::ensure!(floor.blame(worker) > SALVAGE_TRIES && !is_the_machines(&error), error);
            // The cells and the disk work, so the fault is in the clone, and would stop every run from now on.
            self.site.require_ample_room()?;
            self.events.about(work.feature).notice(format!("a session's files are given up: {error:#}"));
            self.book
                .update(|ledger| ledger.work.insert(key, Work { stage: Stage::Paused, claims: Vec::new(), ..work }))?;
        }
        Ok(())
    }

    /// Unfinished work comes first, and then the first feature that is ready.
    fn next_job(&self, good: &Rc<super::repo::Good>, taken: &HashSet<String>) -> Option<Job> {
        self.book.read(|ledger| {
            let stage = |key: &str| ledger.work.get(key).map(|work| work.stage);
            let is_free = |key: &str| !taken.contains(key) && stage(key).is_none_or(|stage| stage == Stage::Paused);
            if good.list.is_empty() {
                return is_free("").then(|| Job { key: String::new(), feature: None, good: good.clone() });
            }
            let claimed: HashSet<&String> =
                ledger.work.values().flat_map(|work| &work.claims).map(|claim| &claim.key).collect();
            let paused = ledger.work.iter().filter_map(|(key, work)| good.list.find(work.feature?, key));
            let open = good
                .list
                .iter()
                .filter(|(_, feature)| !feature.is_proven() && !claimed.contains(&feature.key()))
                .map(|(id, _)| id);
            paused.chain(open).find_map(|id| {
                let feature = good.list.get(id)?;
                let is_ready =
                    feature.depends_on.iter().all(|needed| good.list.get(*needed).is_some_and(|needed| needed.passes));
                let key = feature.key();
                (is_ready && is_free(&key) && ledger.block_on(feature).is_none()).then(|| Job {
                    key,
                    feature: Some(id),
                    good: good.clone(),
                })
            })
        })
    }

    async fn recover(&self, floor: &mut Floor, error: anyhow::Error) {
        let is_final = !may_pass(&error) || self.supervision.stop.is_cancelled();
        // One fault takes down every worker, and their errors have queued up during the wait for the first.
        if !is_final && floor.echoes > 0 {
            floor.echoes -= 1;
            return;
        }
        match WAITS_S.get(floor.faults).filter(|_| !is_final) {
            Some(&seconds) => {
                (floor.faults, floor.echoes) = (floor.faults + 1, floor.tasks.len());
                self.events.emit(Event::Waiting { reason: format!("{error:#}"), seconds: seconds as f64 });
                self.supervision.stop.run_until_cancelled(tokio::time::sleep(Duration::from_secs(seconds))).await;
            }
            None if matches!(floor.finish, Some(Finish::Failed(_))) => {}
            None => floor.finish = Some(Finish::Failed(error)),
        }
    }
}
