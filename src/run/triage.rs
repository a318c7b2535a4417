//! Replays the checks on a candidate, and works out what a red one means: flaky, or broken by which commit.

use super::Run;
use super::features::FeatureList;
use super::proof::{Check, Lease, Trial, Until};
use super::repo::Good;
use crate::browser::Detail;
use crate::text;
use std::collections::BTreeMap;

/// A check must hold this often on the last good commit before new work is blamed for it.
const TRIES_ON_GOOD: usize = 2;

/// What fails on a candidate.
pub(super) enum Red {
    App(String),
    Check(usize, Check, Trial),
}

impl Run {
    /// The first thing that the new work has broken. Checks that fail on the good commit too are put in `flaky`.
    pub(super) async fn first_red(
        &self,
        good: &Good,
        tip: &str,
        list: &FeatureList,
        claimed: &[usize],
        flaky: &mut BTreeMap<usize, String>,
    ) -> anyhow::Result<Option<Red>> {
        let mut checks = list.checks();
        let start =
            async || self.prover_at(tip, &list.checks().iter().map(|(_, check)| check).collect::<Vec<_>>()).await;
        let (mut prover, mut before, mut is_restarted) = (start().await?, None, false);
        if let Some(trouble) = &prover.trouble
            && before.insert(self.prover_at(&good.commit, &[]).await?).trouble.is_none()
        {
            return Ok(Some(Red::App(trouble.clone())));
        }
        loop {
            let trials = prover.replay(&checks, Until::FirstRed).await?;
            let red = checks.iter().find_map(|(id, check)| {
                Some((*id, check.clone(), trials.get(id).filter(|it| it.failure.is_some())?.clone()))
            });
            let Some((id, check, trial)) = red else { return Ok(None) };
            if prover.is_app_killed() && !std::mem::replace(&mut is_restarted, true) {
                drop(prover);
                prover = start().await?;
                continue;
            }
            // With the app down, a red check says nothing about itself.
            if let Some(trouble) = &prover.trouble {
                return Ok(Some(Red::App(trouble.clone())));
            }
            if !claimed.contains(&id) {
                let before = match &mut before {
                    Some(before) => before,
                    None => before.insert(self.prover_at(&good.commit, &[&check]).await?),
                };
                for _ in (0..TRIES_ON_GOOD).filter(|_| before.trouble.is_none()) {
                    if !flaky.contains_key(&id) && before.try_check(&check, Detail::Verdict).await?.failure.is_some() {
                        flaky.insert(id, text::clip(&trial.account(), 4000));
                    }
                }
            }
            if !flaky.contains_key(&id) {
                return Ok(Some(Red::Check(id, check, trial)));
            }
            checks.retain(|(id, _)| !trials.contains_key(id));
        }
    }

    async fn prover_at(&self, commit: &str, checks: &[&Check]) -> anyhow::Result<Lease<'_>> {
        self.provers.at(&self.site, &self.mainline.history, commit, checks).await
    }

    /// Says what is red, and bisects to the commit that broke it.
    pub(super) async fn explain(&self, good: &Good, tip: &str, list: &FeatureList, red: Red) -> anyhow::Result<String> {
        let (check, what) = match &red {
            Red::App(trouble) => {
                (None, format!("The app does not start on a fresh checkout. {}", text::clip(trouble, 8000)))
            }
            Red::Check(id, check, trial) => {
                let feature = list.get(*id).map(|feature| feature.brief(*id)).unwrap_or_default();
                let what = format!(
                    "The check of feature {id} fails: {}\n\n{feature}\nIts check: {}",
                    trial.account(),
                    check.as_json()
                );
                if good.list.get(*id).is_none_or(|old| !old.passes || old.check.as_ref() != Some(check)) {
                    return Ok(format!(
                        "{what}\n\nIt passed when it was offered, and fails on the finished work, so nothing has landed."
                    ));
                }
                (Some(check), what)
            }
        };
        let history = &self.mainline.history;
        let commits = history.between(&good.commit, tip).await?;
        let (mut low, mut high) = (0, commits.len().saturating_sub(1));
        while low < high {
            let middle = (low + high) / 2;
            let prover = self.prover_at(&commits[middle], check.as_slice()).await?;
            let is_red = match check {
                Some(check) => prover.try_check(check, Detail::Verdict).await?.failure.is_some(),
                None => prover.trouble.is_some(),
            };
            if is_red { high = middle } else { low = middle + 1 }
        }
        let culprit = commits.get(low).map_or(tip, String::as_str);
        let subject = text::line(history.message(culprit).await?.lines().next().unwrap_or_default(), 100);
        let changed = history
            .git
            .ask(&["diff-tree", "--no-commit-id", "--stat=100", "--stat-count=20", culprit])
            .await
            .unwrap_or_default();
        Ok(format!(
            "Regression from commit {culprit} ({subject}). {what}\n\nThat commit changed:\n{changed}\nNothing of this work has landed."
        ))
    }

    /// Whether every check holds on the good commit itself.
    pub(super) async fn is_green(&self, good: &Good) -> anyhow::Result<bool> {
        let checks = good.list.checks();
        let prover = self.prover_at(&good.commit, &checks.iter().map(|(_, check)| check).collect::<Vec<_>>()).await?;
        Ok(prover.replay(&checks, Until::FirstRed).await?.values().all(|trial| trial.failure.is_none()))
    }
}
