//! A sandbox of its own, in which a commit is checked out afresh, set up, started and checked.

use super::kept::Installed;
use super::{Check, Trial};
use crate::agent::tools::Tools;
use crate::browser::{Detail, Tab};
use crate::run::app::APP;
use crate::run::repo::History;
use crate::run::site::Site;
use crate::run::{INIT, folders};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;

/// After this many reds, it is likelier that the app is broken than that the next check will tell more.
const REDS_AT_ONCE: usize = 4;
const KILLED: i32 = 128 + 9;

pub struct Prover {
    pub tools: Tools,
    folder: PathBuf,
    installed: Option<Installed>,
    tabs: RefCell<Vec<Tab>>,
    /// Why the app is not running, if it should be.
    pub trouble: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    FirstRed,
    End,
}

impl Prover {
    /// `checks` tells which ports to wait for, and whether a browser will be needed.
    pub async fn prepare(
        &mut self,
        site: &Site,
        history: &History,
        tree: &str,
        checks: &[&Check],
    ) -> anyhow::Result<()> {
        self.clear(site).await?;
        history.check_out(tree, &self.folder).await?;
        let (shelf, files) = (site.store.path("kept"), history.files(tree).await?);
        site.reveal(&self.tools).await?;
        let (setup, browser) = (site.setup(&files), self.tools.browser.clone());
        if checks.iter().any(|check| check.is_in_browser()) {
            tokio::spawn(async move { browser.warm().await });
        }
        self.installed = Installed::take(&shelf, &self.folder, &setup).await;
        if self.installed.is_none() {
            self.trouble = site.run_setup(&self.tools, &setup).await?.err();
            if self.trouble.is_none() {
                self.installed = Installed::note(&self.folder, &setup, files.len() + site.revealed.len()).await;
            }
        }
        if self.trouble.is_none() && files.iter().any(|(_, path)| path == INIT) {
            self.trouble =
                site.start_app(&self.tools, &checks.iter().flat_map(|check| check.ports()).collect()).await?.err();
        }
        Ok(())
    }

    /// Leaves nothing of the last checkout: no process, and no file, not even a temporary one.
    async fn clear(&mut self, site: &Site) -> anyhow::Result<()> {
        site.observe_app(&self.tools).await?;
        self.tools.reset().await;
        self.trouble = None;
        self.tools.sandbox.forget().await?;
        if let Some(installed) = self.installed.take() {
            installed.shelve(&site.store.path("kept"), &self.folder).await?;
        }
        folders::wipe(&self.folder).await
    }

    pub async fn try_check(&self, check: &Check, detail: Detail) -> anyhow::Result<Trial> {
        let mut tab = if check.is_in_browser() { self.tabs.borrow_mut().pop() } else { None };
        let mut trial = check.run(&self.tools, &mut tab, detail).await?;
        self.tabs.borrow_mut().extend(tab);
        if trial.failure.is_some() {
            let app = self.tools.services.get(APP);
            app.iter().try_for_each(|app| app.require_cell())?;
            let log = app.map(|app| (app.state(), app.read())).filter(|(_, log)| !log.is_empty());
            let log = log.map(|(state, log)| format!("The app ({state}) wrote:\n{}", crate::text::clip(&log, 3000)));
            trial.output.extend(self.trouble.clone().or(log).map(|about| format!("\n{about}")));
        }
        Ok(trial)
    }

    /// As the kernel does when a cell runs out of memory, whichever call had used it.
    pub fn is_app_killed(&self) -> bool {
        self.tools.services.get(APP).is_some_and(|app| app.exit() == Some(KILLED))
    }

    /// Runs the checks side by side, and then each red one alone: they may have got in each other's way.
    pub async fn replay(&self, checks: &[(usize, Check)], until: Until) -> anyhow::Result<BTreeMap<usize, Trial>> {
        let (waiting, mut trials) = (RefCell::new(VecDeque::from_iter(checks)), BTreeMap::new());
        let lanes = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 8));
        while !waiting.borrow().is_empty() {
            let (reds, greens) = (RefCell::new(Vec::new()), RefCell::new(Vec::new()));
            let next = || if reds.borrow().len() < REDS_AT_ONCE { waiting.borrow_mut().pop_front() } else { None };
            let lane = async || {
                while let Some(entry) = next() {
                    let trial = self.try_check(&entry.1, Detail::Verdict).await?;
                    if trial.failure.is_some() {
                        reds.borrow_mut().push(entry)
                    } else {
                        greens.borrow_mut().push((entry.0, trial))
                    }
                }
                anyhow::Ok(())
            };
            futures_util::future::try_join_all((0..lanes).map(|_| lane())).await?;
            trials.extend(greens.take());
            let mut reds = reds.take();
            reds.sort_by_key(|(id, _)| *id);
            for (id, check) in reds {
                let trial = self.try_check(check, Detail::Verdict).await?;
                let is_red = trial.failure.is_some();
                trials.insert(*id, Trial { is_retry: true, ..trial });
                if is_red && until == Until::FirstRed {
                    return Ok(trials);
                }
            }
        }
        Ok(trials)
    }
}

/// The provers of one process. There are as many as have been needed at once.
pub struct Provers {
    folder: PathBuf,
    idle: RefCell<Vec<Prover>>,
    made: Cell<usize>,
}

/// Goes back to the pool when dropped.
pub struct Lease<'a> {
    pool: &'a Provers,
    prover: Vec<Prover>,
}

impl Provers {
    pub fn new(folder: PathBuf) -> Provers {
        Provers { folder, idle: RefCell::default(), made: Cell::new(0) }
    }

    pub async fn lease(&self, site: &Site) -> anyhow::Result<Lease<'_>> {
        let idle = self.idle.borrow_mut().pop();
        let prover = match idle {
            Some(prover) => prover,
            None => {
                let folder = self.folder.join(self.made.replace(self.made.get() + 1).to_string());
                Prover {
                    tools: site.open(&folder).await?,
                    folder,
                    installed: None,
                    tabs: RefCell::default(),
                    trouble: None,
                }
            }
        };
        Ok(Lease { pool: self, prover: vec![prover] })
    }

    /// A prover with this commit running.
    pub async fn at(
        &self,
        site: &Site,
        history: &History,
        commit: &str,
        checks: &[&Check],
    ) -> anyhow::Result<Lease<'_>> {
        let mut prover = self.lease(site).await?;
        prover.prepare(site, history, &history.tree(commit).await?, checks).await?;
        Ok(prover)
    }

    pub async fn close(&self, site: &Site) {
        let closing = self.idle.take().into_iter().map(async |prover| {
            prover.tools.sandbox.close().await;
            if let Some(installed) = prover.installed {
                let _ = installed.shelve(&site.store.path("kept"), &prover.folder).await;
            }
        });
        futures_util::future::join_all(closing).await;
        let _ = folders::remove(&self.folder).await;
    }
}

impl Deref for Lease<'_> {
    type Target = Prover;
    fn deref(&self) -> &Prover {
        &self.prover[0]
    }
}

impl DerefMut for Lease<'_> {
    fn deref_mut(&mut self) -> &mut Prover {
        &mut self.prover[0]
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.pool.idle.borrow_mut().append(&mut self.prover);
    }
}
