//! The `pass_feature` tool: the only way to a pass.

use super::coder::Coder;
use super::listing;
use super::reviewer::{Review, review};
use crate::agent::tools::{Attempt, Halt, Response, parse, refuse};
use crate::browser::Detail;
use crate::model::ToolSpec;
use crate::picture::Picture;
use crate::run::features::Evidence;
use crate::run::ledger::Claim;
use crate::run::proof::{Check, Trial};
use sandbox::state::{digest, write_atomically};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Offer {
    id: usize,
    /// {"browser": [steps, as for the `browser` tool]}, or {"command": …, "args": […]}, which must exit with 0.
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    check: Check,
}

pub fn spec() -> ToolSpec {
    let description = "Offers the check that proves a feature. The harness runs it on a fresh checkout of your files, with the app \
        newly started, and keeps it to replay after every later session. It must make its own data: {{unique}} in it becomes a new \
        word on each replay. Calling this for a feature that passes replaces its check.";
    crate::agent::tools::spec::<Offer>("pass_feature", description)
}

impl Coder<'_> {
    pub(super) async fn pass(&self, input: &serde_json::Value) -> Attempt {
        let (Offer { id, check }, run) = (parse(input)?, self.run);
        let (feature, site, history) = (listing::find(self.list, id)?, &run.site, &run.mainline.history);
        if let Some(flaw) = check.flaw() {
            return refuse(format!("the check is refused: {flaw}"));
        }
        let snapshot = self.workspace.collect(site, history, &self.work.tip, "Work so far").await?;
        let (commit, held) = history.adopt(&self.work.tip, &snapshot, |path| run.is_guarded(path)).await?;

        let mut prover = run.provers.lease(site).await?;
        // With no app there is no page, so a browser check cannot pass on an empty project.
        if !check.is_in_browser() {
            prover.prepare(site, history, &history.empty_tree().await?, &[]).await?;
            if prover.try_check(&check, Detail::Verdict).await?.failure.is_none() {
                return refuse(
                    "the check is refused: it passes on an empty project, so it proves nothing about this one",
                );
            }
        }
        prover.prepare(site, history, &history.tree(&commit).await?, &[&check]).await?;
        let trial = prover.try_check(&check, Detail::Evidence).await?;
        if trial.failure.is_some() {
            let held = if held.is_empty() {
                String::new()
            } else {
                format!("\nLeft out of the checkout, as protected: {}", held.join(", "))
            };
            return Err(failed(
                format!(
                    "the check failed on a fresh checkout, so feature {id} does not pass: {}{held}",
                    trial.account()
                ),
                trial,
            ));
        }
        // The gate replays it beside other checks, and on whatever data they have left.
        if let again @ Trial { failure: Some(_), .. } = prover.try_check(&check, Detail::Verdict).await? {
            let advice =
                "the check passed once and failed when it was replayed; it must make its own data, with {{unique}}";
            return Err(failed(format!("{advice}: {}", again.account()), again));
        }

        let is_new = feature.check.as_ref() != Some(&check) || !feature.evidence.as_ref().is_some_and(|it| it.reviewed);
        let reviewed = async {
            if is_new {
                review(run, &prover, self.workspace.index, id, feature, &check, &trial).await
            } else {
                Ok(Review::Approved)
            }
        };
        let (reviewed, failed_before) = tokio::join!(reviewed, self.failed_before(&check, &commit));
        let reviewed = match reviewed? {
            Review::Approved => true,
            Review::Skipped => false,
            Review::Rejected(why) => {
                return refuse(format!("the check passed, and the reviewer did not accept feature {id}: {why}"));
            }
        };
        let replaces = feature.evidence.as_ref().map_or(0, |it| it.replaces)
            + u32::from(feature.check.as_ref().is_some_and(|old| *old != check));
        let screenshot = trial.screenshots.last().map(|picture| self.keep(picture)).transpose()?;
        let evidence = Evidence { commit, screenshot, failed_before: failed_before?, reviewed, replaces };
        run.book.update(|ledger| {
            ledger.standing(&feature.key()).blocked = None;
            if let Some(work) = ledger.work.get_mut(self.key) {
                work.claims.retain(|claim| claim.id != id);
                work.claims.push(Claim { id, key: feature.key(), check, evidence });
            }
        })?;
        Ok(Response::ok(format!(
            "feature {id} passes. Its check will be replayed with all the others when you finish."
        )))
    }

    async fn failed_before(&self, check: &Check, commit: &str) -> anyhow::Result<bool> {
        let (site, history) = (&self.run.site, &self.run.mainline.history);
        if commit == self.work.fork {
            return Ok(false);
        }
        let prover = self.run.provers.at(site, history, &self.work.fork, &[check]).await?;
        Ok(prover.try_check(&check.hurried(), Detail::Verdict).await?.failure.is_some())
    }

    fn keep(&self, picture: &Picture) -> anyhow::Result<String> {
        let name = format!("{}.{}", digest(picture.bytes()), picture.media_type().trim_start_matches("image/"));
        write_atomically(&self.run.site.store.path("evidence").join(&name), picture.bytes())?;
        Ok(name)
    }
}

fn failed(text: String, trial: Trial) -> Halt {
    Halt::Told(Response { pictures: trial.screenshots, ..Response::failed(text) })
}
