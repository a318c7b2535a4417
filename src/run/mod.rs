//! The two-agent loop: an initializer turns a spec into features, coding sessions build them, and a gate lands them.

pub mod app;
pub mod book;
pub mod features;
mod finish;
mod floor;
mod folders;
mod gate;
pub mod ledger;
pub mod proof;
pub mod repo;
mod roles;
mod schedule;
mod setup;
pub mod site;
pub mod standing;
pub mod store;
mod triage;
mod worker;
mod workspace;

pub(crate) use finish::Fatal;
pub use finish::Finish;
pub use roles::{GUIDE_BYTES, GUIDES};

use crate::agent::Supervision;
use crate::events::{Event, Events};
use crate::model::{Model, Role};
use crate::prompts::Prompts;
use book::Book;
use features::FeatureList;
use jiff::Timestamp;
use ledger::Block;
use proof::Provers;
use repo::{History, KEPT_APART, Mainline, Origin};
use site::Site;
use standing::Tally;
use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub const SPEC: &str = "app_spec.txt";
pub const FEATURE_LIST: &str = "feature_list.json";
pub const INIT: &str = "init.sh";
pub const NOTES: &str = "claude-progress.txt";
/// The spec goes whole into every session's first message.
pub const MAX_SPEC_BYTES: usize = 256 << 10;
pub const MAX_FEATURES: usize = 5000;
const MAX_SUGGESTIONS: usize = 5;

pub struct Options {
    pub spec: PathBuf,
    pub branch: Option<String>,
    pub features: usize,
    pub workers: usize,
    pub max_iterations: Option<u64>,
    pub max_feature_cost_usd: Option<f64>,
    pub is_reviewed: bool,
    /// The policy's file and the image's sources, which no work may change.
    pub protect: Vec<PathBuf>,
    /// Tells one policy from another.
    pub policy_digest: String,
}

pub struct Models {
    pub coder: Model,
    pub initializer: Model,
    pub reviewer: Model,
}

impl Models {
    fn of(&self, role: Role) -> &Model {
        match role {
            Role::Initializer => &self.initializer,
            Role::Reviewer => &self.reviewer,
            Role::Coder | Role::Task => &self.coder,
        }
    }
}

pub struct Run {
    site: Site,
    mainline: Mainline,
    book: Book,
    provers: Provers,
    models: Models,
    prompts: Prompts,
    supervision: Supervision,
    options: Options,
    events: Events,
    /// Paths in the project, in lower case, whose changes never land.
    guarded: Vec<PathBuf>,
    began: Timestamp,
    reported: Cell<Option<(usize, usize, usize)>>,
}

impl Run {
    /// The caller holds the project's lock.
    pub async fn open(
        site: Site,
        models: Models,
        prompts: Prompts,
        supervision: Supervision,
        options: Options,
        events: Events,
    ) -> anyhow::Result<Run> {
        let (store, author, hide) = (&site.store, site.machine.author(), &site.policy.settings().hide);
        let book = Book::open(store.ledger_path())?;
        let (reader, keeper, inbox) = (book.clone(), book.clone(), store.clone());
        events.read_with(move |record| reader.observe(record));
        let (disk, project) = (store.clone(), site.project.clone());
        let supervision = Supervision {
            inbox: Box::new(move || inbox.take_messages()),
            can_record: Box::new(move || disk.require_room(&project, 0).and_then(|()| keeper.update(|_| ()))),
            ..supervision
        };

        let state = site.machine.state.path().strip_prefix(&site.project).ok();
        let is_hidden = |path: &Path| hide.covers(path, false) || state.is_some_and(|state| path.starts_with(state));
        let origin = Origin::establish(&site.project, author, is_hidden).await?;
        let history = History::open(&store.path("work.git"), &origin, author).await?;
        let outside = options
            .protect
            .iter()
            .chain([&options.spec])
            .flat_map(|path| [Some(path.clone()), path.canonicalize().ok()])
            .flatten()
            .chain(origin.hooks().await);
        let inside = outside.filter_map(|path| {
            Some(sandbox::policy::normalize(&path).strip_prefix(&site.project).ok()?.to_string_lossy().into_owned())
        });
        let guarded = inside
            .chain(site.revealed.iter().cloned())
            .chain([SPEC, FEATURE_LIST, ".gitmodules", ".lfsconfig"].map(Into::into));
        let guarded = guarded.filter(|path| !path.is_empty()).map(|path| path.to_lowercase().into()).collect();
        let mainline = Mainline::open(
            origin,
            history,
            options.branch.as_deref(),
            options.spec.clone(),
            store.landing_path(),
            events.clone(),
        )
        .await?;
        if let Some((branch, _)) = book.read(|ledger| ledger.waiting.clone()).filter(|(_, why)| why == KEPT_APART)
            && options.branch.is_none()
            && branch != mainline.waiting_branch
            && let Some(tip) = mainline.origin.tip(&branch).await
            && !mainline.origin.git.is_ancestor(&tip, "HEAD").await
        {
            anyhow::bail!(
                "the last run left work on `{branch}`, which this one would build again: go on with --branch {branch}, \
                 or merge or delete that branch"
            );
        }
        let (provers, began) = (Provers::new(store.path("checkouts")), Timestamp::now());
        Ok(Run {
            site,
            mainline,
            book,
            provers,
            models,
            prompts,
            supervision,
            options,
            events,
            guarded,
            began,
            reported: Cell::new(None),
        })
    }

    /// Must be called within a `LocalSet`.
    pub async fn go(self) -> Finish {
        let run = Rc::new(self);
        if let Err(error) = run.resume().await {
            run.provers.close(&run.site).await;
            return Finish::Failed(error);
        }
        let finish = run.schedule().await;
        if run.book.read(|ledger| ledger.work.is_empty()) {
            // All that they hold is in the user's repository by now.
            for folder in ["work.git", "workers"].iter().take(if matches!(finish, Finish::Complete) { 2 } else { 1 }) {
                let _ = folders::remove(&run.site.store.path(folder)).await;
            }
        }
        finish
    }

    async fn resume(&self) -> anyhow::Result<()> {
        self.catch_up().await?;
        let good = self.mainline.good().await?;
        self.book.update(|ledger| {
            ledger
                .work
                .retain(|key, work| work.feature.map_or(good.list.is_empty(), |id| good.list.find(id, key).is_some()));
            let is_worth_a_try = |block: &Block| !block.rules.is_empty() && block.policy != self.options.policy_digest;
            ledger
                .standings
                .values_mut()
                .filter(|it| it.blocked.as_ref().is_some_and(is_worth_a_try))
                .for_each(ledger::Standing::unblock);
        })
    }

    /// Lands the work that waits on a branch, if the way is clear by now. This also mends a landing that was killed.
    async fn catch_up(&self) -> anyhow::Result<()> {
        let mainline = &self.mainline;
        let Some(waiting) = mainline.origin.tip(&mainline.waiting_branch).await else {
            mainline.forget_landing().await;
            return self.book.update(|ledger| ledger.waiting = None);
        };
        let place = mainline.land(&[]).await?;
        if place.1.is_none() || mainline.is_apart {
            return self.landed(waiting, Vec::new(), place);
        }
        let good = mainline.good().await?;
        if good.commit != waiting && !self.is_green(&good).await? {
            return self.landed(
                waiting,
                Vec::new(),
                (place.0, Some("merged with your commits, it fails its checks".into())),
            );
        }
        self.landed(good.commit.clone(), Vec::new(), mainline.publish(&good, &good.commit).await?)
    }

    fn is_guarded(&self, path: &Path) -> bool {
        let lower = PathBuf::from(path.to_string_lossy().to_lowercase());
        let is_named = self.guarded.iter().any(|guarded| lower.starts_with(guarded) || guarded.starts_with(&lower));
        is_named || sandbox::project::is_protected(path) || path.ends_with("HEAD")
    }

    /// Sets a feature aside, with the rules that would allow what was denied `since`.
    fn block(&self, id: usize, key: &str, reason: &str, since: Timestamp) -> anyhow::Result<()> {
        let denials = sandbox::audit::read(self.site.store.folder())
            .filter(|record| record.time >= since)
            .map(|record| record.entry);
        let mut rules = sandbox::policy::suggest(&self.site.policy, denials);
        rules.truncate(MAX_SUGGESTIONS);
        let block = Block { reason: reason.into(), rules, policy: self.options.policy_digest.clone() };
        self.book.update(|ledger| ledger.standing(key).blocked = Some(block))?;
        self.events.about(Some(id)).emit(Event::Blocked { reason: reason.into() });
        Ok(())
    }

    fn landed(
        &self,
        commit: String,
        features: Vec<usize>,
        (branch, waiting): (String, Option<String>),
    ) -> anyhow::Result<()> {
        self.book.update(|ledger| ledger.waiting = waiting.clone().map(|why| (branch.clone(), why)))?;
        self.events.emit(Event::Landed { commit, features, branch, waiting });
        Ok(())
    }

    fn report_progress(&self, list: &FeatureList) {
        let Tally { passing, total, blocked, cost_usd, forecast_usd, .. } =
            self.book.read(|ledger| Tally::of(list, ledger));
        if total > 0 && self.reported.replace(Some((passing, total, blocked))) != Some((passing, total, blocked)) {
            self.events.emit(Event::Progress { passing, total, blocked, cost_usd, forecast_usd });
        }
    }
}
