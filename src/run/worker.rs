//! One session from start to end: the clone is made ready, the agent works, and what it left is collected.

use super::ledger::{Stage, Work};
use super::repo::Good;
use super::workspace::Workspace;
use super::{Run, roles};
use crate::agent::End;
use crate::events::Event;
use crate::text;
use jiff::Timestamp;
use std::rc::Rc;

pub(super) const MAX_FAILURES: u32 = 3;

pub struct Job {
    pub key: String,
    /// `None` for the initializer.
    pub feature: Option<usize>,
    pub good: Rc<Good>,
}

impl Run {
    pub(super) async fn work(&self, workspace: &Workspace, Job { key, feature, good }: Job) -> anyhow::Result<End> {
        let paused = self.book.read(|ledger| ledger.work.get(&key).cloned());
        let is_resumed = paused.as_ref().is_some_and(|work| work.trouble.is_none());
        let (fork, tip, stage) = (good.commit.clone(), good.commit.clone(), Stage::Open { worker: workspace.index });
        let fresh =
            Work { feature, fork, tip, stage, claims: Vec::new(), trouble: None, returns: 0, conflicts: Vec::new() };
        let work = paused.map_or(fresh, |paused| Work { feature, stage, ..paused });
        workspace.reset(&self.site, &self.mainline.history, &work.tip).await?;
        self.book.update(|ledger| ledger.work.insert(key.clone(), work.clone()))?;

        let began = Timestamp::now();
        let end = match feature {
            None => roles::initialize(self, workspace, &work, is_resumed).await,
            Some(id) => roles::code(self, workspace, &good.list, id, &work, is_resumed).await,
        };
        let words = match &end {
            Ok(End::Finished(words)) => {
                Some(format!("The last session ended without a pass. It said: {}", text::clip(words, 1500)))
            }
            Ok(End::Failed(why)) => Some(format!("The last session was ended, as {why}.")),
            _ => None,
        };
        if words.is_some()
            && feature.is_some()
            && self.book.read(|ledger| ledger.work.get(&key).is_some_and(|work| work.claims.is_empty()))
        {
            self.site.require_ample_room()?;
        }
        self.collect(workspace, &key, words.is_some()).await?;
        if let Some(words) = words {
            // A list that was cut short would make a run end early, with all its features passing.
            if feature.is_none()
                && matches!(end, Ok(End::Failed(_)))
                && let Some(work) = self.book.read(|ledger| ledger.work.get(&key).cloned())
            {
                self.send_back((key.clone(), work), words.clone()).await?;
            }
            self.count_attempt(&key, feature, words, began)?;
        }
        end
    }

    /// Takes the work out of a clone. If its session ran to the end, or earned a pass, it goes to the gate.
    pub(super) async fn collect(&self, workspace: &Workspace, key: &str, is_finished: bool) -> anyhow::Result<()> {
        let Some(work) = self.book.read(|ledger| ledger.work.get(key).cloned()) else { return Ok(()) };
        workspace.tools.reset().await;
        self.site.require_room()?;
        let message = work.feature.map_or("Set the project up".into(), |id| format!("Work on feature {id}"));
        let snapshot = workspace.collect(&self.site, &self.mainline.history, &work.tip, &message).await?;
        let (tip, paths) = self.mainline.history.adopt(&work.tip, &snapshot, |path| self.is_guarded(path)).await?;
        if !paths.is_empty() {
            self.events.about(work.feature).emit(Event::HeldBack { paths: paths.into_iter().take(50).collect() });
        }
        let is_ready = is_finished || !work.claims.is_empty() && work.trouble.is_none();
        self.book.update(|ledger| match is_ready || tip != work.fork {
            true => ledger
                .work
                .insert(key.into(), Work { tip, stage: if is_ready { Stage::Gate } else { Stage::Paused }, ..work }),
            false => ledger.work.remove(key),
        })?;
        Ok(())
    }

    fn count_attempt(&self, key: &str, feature: Option<usize>, words: String, began: Timestamp) -> anyhow::Result<()> {
        let cap = self.options.max_feature_cost_usd.unwrap_or(f64::INFINITY);
        let reason = self.book.update(|ledger| {
            let has_passed = ledger.work.get(key).is_some_and(|work| work.claims.iter().any(|claim| claim.key == key));
            let standing = ledger.standing(key);
            standing.sessions += 1;
            if has_passed || feature.is_none() || standing.blocked.is_some() {
                return None;
            }
            standing.failures += 1;
            standing.last_words = Some(words.clone());
            match standing.counted_usd() {
                spent if spent >= cap => Some(format!("it has cost ${spent:.2}, which reaches --max-feature-cost")),
                _ => (standing.failures >= MAX_FAILURES)
                    .then(|| format!("{MAX_FAILURES} sessions did not pass it. {}", text::line(&words, 400))),
            }
        })?;
        reason.zip(feature).map_or(Ok(()), |(reason, id)| self.block(id, key, &reason, began))
    }
}
