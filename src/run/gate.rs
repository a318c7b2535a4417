//! The gate: finished work is put on the last good commit, every check is replayed with no model, and only green lands.

use super::features::{Feature, FeatureList};
use super::ledger::{Stage, Work};
use super::repo::{Good, Rebased};
use super::worker::MAX_FAILURES;
use super::{FEATURE_LIST, INIT, Run};
use crate::events::{Event, milliseconds};
use crate::text;
use jiff::Timestamp;
use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

/// The first return, and three failed repairs.
const MAX_RETURNS: u32 = 3;

/// A piece of work, by its key in the ledger.
type Entry = (String, Work);

impl Run {
    /// Gates these pieces of work together, and splits a batch only when it is red.
    pub(super) async fn gate(&self, entries: Vec<Entry>) -> anyhow::Result<()> {
        self.mainline.mend().await?;
        let mut batches = VecDeque::from([entries]);
        while let Some(batch) = batches.pop_front() {
            let (good, started) = (self.mainline.good().await?, Instant::now());
            let (mut stacked, tip) = self.stack(&good, batch, &mut batches).await?;
            let Some((_, first)) = stacked.first() else { continue };
            let events = self.events.about(first.feature.filter(|_| stacked.len() == 1));
            let mut list = match first.feature {
                None => FeatureList::of(&self.book.read(|ledger| ledger.draft.clone()))?,
                Some(_) => good.list.clone(),
            };
            let mut claimed = Vec::new();
            for claim in stacked.iter().flat_map(|(_, work)| &work.claims) {
                let Some(id) = list.find(claim.id, &claim.key) else { continue };
                list.pass(
                    id,
                    claim.check.clone(),
                    super::features::Evidence { commit: tip.clone(), ..claim.evidence.clone() },
                );
                claimed.push(id);
            }
            if tip == good.commit && claimed.is_empty() && first.feature.is_some() {
                self.book.update(|ledger| stacked.iter().for_each(|(key, _)| drop(ledger.work.remove(key))))?;
                continue;
            }
            let (checks, mut flaky) = (list.checks().len(), BTreeMap::new());
            let trouble = match self.omission(&tip, &list).await? {
                Some(omission) => Some(omission),
                None => match self.first_red(&good, &tip, &list, &claimed, &mut flaky).await? {
                    Some(_) if stacked.len() > 1 => {
                        let second = stacked.split_off(stacked.len() / 2);
                        batches.extend([stacked, second]);
                        continue;
                    }
                    Some(red) => Some(self.explain(&good, &tip, &list, red).await?),
                    None => None,
                },
            };
            if trouble.is_some() || !flaky.is_empty() {
                self.site.require_ample_room()?;
            }
            self.site.require_room()?;
            // The user has committed, reset or edited the list meanwhile, so this is not what would land.
            if trouble.is_none() && self.mainline.good().await?.commit != good.commit {
                batches.push_front(stacked);
                continue;
            }
            let summary = trouble.as_ref().map(|trouble| text::clip(trouble, 2000));
            events.emit(Event::Gated { checks, trouble: summary, ms: milliseconds(started) });
            match trouble {
                Some(trouble) => self.send_back(stacked.remove(0), trouble).await?,
                None => self.accept(&good, &stacked, &tip, list, claimed, flaky).await?,
            }
        }
        Ok(())
    }

    /// Puts each piece on the one before. One that conflicts with the good commit goes back, and one that conflicts
    /// only with its batch waits for the next.
    async fn stack(
        &self,
        good: &Good,
        batch: Vec<Entry>,
        later: &mut VecDeque<Vec<Entry>>,
    ) -> anyhow::Result<(Vec<Entry>, String)> {
        let (history, mut stacked, mut tip) = (&self.mainline.history, Vec::new(), good.commit.clone());
        for (key, mut work) in batch {
            let mut unresolved = Vec::new();
            for path in &work.conflicts {
                let text =
                    String::from_utf8_lossy(&history.read(&work.tip, path).await?.unwrap_or_default()).into_owned();
                unresolved.extend(text.lines().any(|line| line.starts_with("<<<<<<< ")).then_some(path.as_str()));
            }
            if !unresolved.is_empty() {
                let trouble = format!(
                    "Conflict markers are still in {}. Resolve them, keeping both sides' features.",
                    unresolved.join(", ")
                );
                self.send_back((key, work), trouble).await?;
                continue;
            }
            if !std::mem::take(&mut work.conflicts).is_empty() {
                // One commit, so that no commit with markers lands.
                let first =
                    history.between(&work.fork, &work.tip).await?.into_iter().next().unwrap_or(work.tip.clone());
                work.tip = history
                    .commit(&format!("{}^{{tree}}", work.tip), &[&work.fork], &history.message(&first).await?)
                    .await?;
            }
            match history.rebase(&work.fork, &work.tip, &tip).await? {
                Rebased::Clean(rebased) => {
                    // The first is on the good commit, and goes back as it was gated.
                    if stacked.is_empty() {
                        (work.fork, work.tip) = (tip, rebased.clone());
                    }
                    tip = rebased;
                    stacked.push((key, work));
                }
                Rebased::Conflict(..) if !stacked.is_empty() => later.push_back(vec![(key, work)]),
                // No session would come for it.
                Rebased::Conflict(..) if self.is_blocked(&key) => self.send_back((key, work), String::new()).await?,
                Rebased::Conflict(commit, conflicts) => {
                    let trouble = format!(
                        "Your work conflicts with work that has landed since. Both are now in the project, with conflict markers in {}. \
                         Resolve them so that the features of both sides work.",
                        conflicts.join(", ")
                    );
                    self.events
                        .about(work.feature)
                        .notice(format!("a merge conflict in {} goes back to its agent", conflicts.join(", ")));
                    let work = Work {
                        fork: tip.clone(),
                        tip: commit,
                        stage: Stage::Paused,
                        trouble: Some(trouble),
                        conflicts,
                        ..work
                    };
                    self.book.update(|ledger| ledger.work.insert(key, work))?;
                }
            }
        }
        Ok((stacked, tip))
    }

    /// What the initializer has left undone.
    async fn omission(&self, tip: &str, list: &FeatureList) -> anyhow::Result<Option<String>> {
        let is_first = self.book.read(|ledger| ledger.work.contains_key(""));
        let lacks_script = is_first && self.mainline.history.read(tip, INIT).await?.is_none();
        let omissions = [
            list.is_empty()
                .then_some("The feature list is empty. Add the features with `add_features`; no other way counts."),
            lacks_script
                .then_some("There is no init.sh. Write it, so that every later session and check can start the app."),
        ];
        Ok(Some(omissions.into_iter().flatten().collect::<Vec<_>>().join("\n")).filter(|text| !text.is_empty()))
    }

    fn is_blocked(&self, key: &str) -> bool {
        self.book.read(|ledger| ledger.standings.get(key).is_some_and(|it| it.blocked.is_some()))
    }

    pub(super) async fn send_back(&self, (key, work): Entry, trouble: String) -> anyhow::Result<()> {
        let is_blocked = self.is_blocked(&key);
        if work.returns < MAX_RETURNS && !is_blocked {
            let work = Work { stage: Stage::Paused, trouble: Some(trouble), returns: work.returns + 1, ..work };
            return self.book.update(|ledger| drop(ledger.work.insert(key, work)));
        }
        let Some(id) = work.feature else {
            let work = Work { stage: Stage::Paused, trouble: Some(trouble.clone()), returns: 0, ..work };
            self.book.update(|ledger| ledger.work.insert(key, work))?;
            return Err(super::Fatal(format!(
                "the initializer failed {} times; run again to go on. {}",
                MAX_RETURNS + 1,
                text::line(&trouble, 300)
            ))
            .into());
        };
        let kept = self.mainline.set_aside(&work.tip, &format!("feature-{id}")).await?;
        if is_blocked {
            self.events
                .about(Some(id))
                .notice(format!("the work so far does not pass the gate, and is kept under {kept}"));
        } else {
            let reason = format!(
                "{MAX_RETURNS} repairs failed, and the work is kept under {kept}. {}",
                text::line(trouble.lines().next().unwrap_or_default(), 400)
            );
            self.block(id, &key, &reason, self.began)?;
        }
        self.book.update(|ledger| drop(ledger.work.remove(&key)))
    }

    async fn accept(
        &self,
        good: &Good,
        stacked: &[Entry],
        tip: &str,
        mut list: FeatureList,
        claimed: Vec<usize>,
        flaky: BTreeMap<usize, String>,
    ) -> anyhow::Result<()> {
        let history = &self.mainline.history;
        flaky.keys().for_each(|id| list.fail(*id));
        let passed = claimed.iter().filter_map(|id| Some(format!("Pass feature {id}: {}", list.get(*id)?.title())));
        let lines: Vec<String> =
            passed.chain(flaky.keys().map(|id| format!("Reopen feature {id}, whose check is flaky"))).collect();
        let message = match lines.as_slice() {
            [] => good.list.is_empty().then(|| format!("Plan {}", text::count(list.len(), "feature"))),
            [line] => Some(line.clone()),
            _ => Some(format!("Update {}\n\n{}", text::count(lines.len(), "feature"), lines.join("\n"))),
        };
        // Work that landed just before a kill comes to the gate again.
        let is_repeat =
            tip == good.commit && flaky.is_empty() && list.checks() == good.list.checks() && !good.list.is_empty();
        let commit = match message.filter(|_| !is_repeat) {
            Some(message) => {
                let blob = history.git.fed(&["hash-object", "-w", "--stdin"], &list.to_bytes()?).await?;
                history.set_files(tip, &[(FEATURE_LIST, blob)], &message, None).await?
            }
            None => tip.into(),
        };
        let place = self.mainline.publish(good, &commit).await?;
        self.book.update(|ledger| {
            ledger.draft.clear();
            stacked.iter().for_each(|(key, _)| drop(ledger.work.remove(key)));
            for (id, feature) in list.iter().filter(|(id, _)| claimed.contains(id) || flaky.contains_key(id)) {
                let standing = ledger.standing(&feature.key());
                (standing.flaky, standing.last_words) = (flaky.get(&id).cloned(), None);
                standing.failures += u32::from(standing.flaky.is_some());
            }
        })?;
        for (id, failure) in flaky {
            self.events.about(Some(id)).emit(Event::Flaky { failure });
            let key = list.get(id).map(Feature::key).unwrap_or_default();
            if self.book.read(|ledger| ledger.standings.get(&key).is_some_and(|it| it.failures >= MAX_FAILURES)) {
                self.block(id, &key, "its check keeps turning flaky", Timestamp::now())?;
            }
        }
        self.landed(commit, claimed, place)
    }
}
