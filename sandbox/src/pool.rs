//! One warm cell for each set of grants. A call starts only in a cell whose mounts and routes are current.

use crate::audit::Audit;
use crate::cell::{Cell, HOME, Plan};
use crate::egress::{Egress, Route};
use crate::engine::Mount;
use crate::policy::Grants;
use crate::project::{Layout, Project};
use crate::state::{digest, make_private};
use crate::watchers::Watchers;
use crate::{Error, Machine, ports};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

/// Past this, the idle cell that was used longest ago goes. An idle cell costs about 10 MB of the engine's memory.
const MAX_CELLS: usize = 12;
/// How often a cell is started anew when the project changes while it starts.
const MAX_ATTEMPTS: usize = 5;

pub(crate) struct Pool {
    pub machine: Arc<Machine>,
    pub project: Project,
    pub audit: Arc<Audit>,
    /// The project's folder in the state folder.
    store: PathBuf,
    shared_tmp: tokio::sync::OnceCell<String>,
    slots: Mutex<HashMap<Grants, Slot>>,
    /// The first cell without `net`. The others join its network.
    anchor: tokio::sync::Mutex<Option<Arc<Cell>>>,
    /// Every cell that may still be running, stale ones too.
    started: Mutex<Vec<Started>>,
    is_closed: AtomicBool,
}

type Slot = Arc<tokio::sync::Mutex<Option<Warm>>>;

struct Warm {
    cell: Arc<Cell>,
    layout: Arc<Layout>,
    used: Instant,
}

struct Started {
    id: String,
    cell: Weak<Cell>,
    has_neighbour: bool,
    layout: Arc<Layout>,
}

impl Pool {
    pub fn new(machine: Arc<Machine>, project: Project, store: PathBuf) -> Result<Pool, Error> {
        let audit = Arc::new(Audit::open(&store)?);
        let (shared_tmp, slots, anchor, started, is_closed) = Default::default();
        Ok(Pool { machine, project, audit, store, shared_tmp, slots, anchor, started, is_closed })
    }

    pub async fn cell(&self, grants: &Grants) -> Result<(Arc<Cell>, Arc<Layout>), Error> {
        let slot = self.slot(grants);
        let (mut slot, routes) = (slot.lock().await, self.machine.routes(grants).await?);
        let mut changed = String::from("project");
        for _ in 0..MAX_ATTEMPTS {
            let layout = self.project.layout(grants, slot.as_ref().map(|warm| warm.layout.clone())).await?;
            let is_current = |warm: &&mut Warm| {
                let has_layout = Arc::ptr_eq(&warm.layout, &layout) || warm.layout.is_same(&layout);
                has_layout && warm.cell.is_usable() && warm.cell.egress.routes == routes
            };
            if let Some(warm) = slot.as_mut().filter(is_current) {
                (warm.layout, warm.used) = (layout.clone(), Instant::now());
                return Ok((warm.cell.clone(), layout));
            }
            *slot = match Box::pin(self.start(grants, &layout, routes.clone())).await {
                Ok(cell) => Some(Warm { cell, layout, used: Instant::now() }),
                Err(Error::Changed(path)) => {
                    changed = path;
                    None
                }
                Err(error) => return Err(error),
            };
        }
        Err(Error::Changed(changed))
    }

    fn slot(&self, grants: &Grants) -> Slot {
        let mut slots = self.slots.lock();
        if let Some(slot) = slots.get(grants) {
            return slot.clone();
        }
        if slots.len() >= MAX_CELLS {
            let idle = slots.iter().filter_map(|(grants, slot)| match &*slot.try_lock().ok()? {
                Some(warm) => (!warm.cell.is_busy()).then_some((Some(warm.used), grants)),
                None => Some((None, grants)),
            });
            let oldest = idle.min_by_key(|(used, _)| *used).map(|(_, grants)| grants.clone());
            oldest.and_then(|grants| slots.remove(&grants));
        }
        slots.entry(grants.clone()).or_default().clone()
    }

    /// A cell on the localhost that calls without `net` share.
    pub async fn anchor(&self) -> Result<Arc<Cell>, Error> {
        let known = self.anchor.lock().await.clone().filter(|cell| !cell.link().is_closed());
        match known {
            Some(anchor) => Ok(anchor),
            None => Ok(self.cell(&Grants::default()).await?.0),
        }
    }

    async fn start(&self, grants: &Grants, layout: &Arc<Layout>, routes: Vec<Route>) -> Result<Arc<Cell>, Error> {
        if self.is_closed.load(Ordering::SeqCst) {
            return Err(Error::Cell("its sandbox is closed".into()));
        }
        let mut plan = self.plan(grants, layout, routes).await?;
        let cell = if grants.net.is_empty() {
            let mut anchor = self.anchor.lock().await;
            match anchor.clone().filter(|cell| !cell.link().is_closed()) {
                Some(neighbour) => {
                    drop(anchor);
                    (plan.egress, plan.neighbour) = (neighbour.egress.clone(), Some(neighbour));
                    Cell::start(&self.machine, plan).await?
                }
                None => {
                    let stranded = self.cells().into_iter().filter(|(cell, _)| cell.neighbour.is_some());
                    stranded.for_each(|(cell, _)| {
                        cell.retire("it was stopped, as the cell that held its localhost was lost")
                    });
                    anchor.insert(Cell::start(&self.machine, plan).await?).clone()
                }
            }
        } else {
            Cell::start(&self.machine, plan).await?
        };
        {
            let mut started = self.started.lock();
            // One that was dropped long ago has removed itself.
            let mut old = started.len().saturating_sub(2 * MAX_CELLS);
            started.retain(|it| it.cell.strong_count() > 0 || old.checked_sub(1).map(|left| old = left).is_none());
            started.push(Started {
                id: cell.id().into(),
                cell: Arc::downgrade(&cell),
                has_neighbour: cell.neighbour.is_some(),
                layout: layout.clone(),
            });
        }
        if !grants.ports.is_empty() {
            let (anchor, ports) = (Box::pin(self.anchor()).await?, Vec::from_iter(grants.ports.iter().copied()));
            tokio::join!(ports::relay(&anchor, &cell, ports.clone()), ports::relay(&cell, &anchor, ports));
        }
        Ok(cell)
    }

    async fn plan(&self, grants: &Grants, layout: &Layout, routes: Vec<Route>) -> Result<Plan, Error> {
        let machine = &self.machine;
        let create = || machine.engine.create_shared_tmp(&machine.settings().limits);
        let shared_tmp = Some(self.shared_tmp.get_or_try_init(create).await?.clone());
        let (env, mut files) = machine.furniture(grants, &routes)?;
        files.push((format!("{HOME}/.config/git/ignore"), layout.excludes.clone()));
        let (mut mounts, mut links) = (Vec::from_iter(layout.mounts().cloned()), Vec::new());
        for cache in &machine.recipe.caches {
            // Mounted elsewhere and linked: the engine would make the folders above a mount for root.
            let name = digest(cache.as_str().as_bytes());
            let (source, target) = (self.store.join("caches").join(&name), format!("/.harness/caches/{name}"));
            let (uid, gid) = self.project.owner;
            make_private(&source)
                .and_then(|()| std::os::unix::fs::chown(&source, Some(uid), Some(gid)))
                .map_err(Error::at(&source))?;
            mounts.push(Mount { source, target: target.clone().into(), is_writable: grants.cache.contains(cache) });
            links.push((cache.as_str().replacen('~', HOME, 1), target));
        }
        let egress =
            Arc::new(Egress::new(machine.outside.clone(), routes, Arc::new(Watchers::recorded_in(self.audit.clone()))));
        Ok(Plan {
            user: machine.user_for(self.project.owner),
            mounts,
            expected: layout.inodes().map(|(path, inode)| (path.to_string_lossy().into(), inode)).collect(),
            shared_tmp,
            neighbour: None,
            ports: egress.ports().difference(&grants.ports).copied().collect(),
            egress,
            env,
            files,
            links,
        })
    }

    /// The cells that are alive, each with the layout that it started with.
    pub fn cells(&self) -> Vec<(Arc<Cell>, Arc<Layout>)> {
        self.started.lock().iter().filter_map(|it| Some((it.cell.upgrade()?, it.layout.clone()))).collect()
    }

    /// Returns when the containers are gone.
    pub async fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
        let slots: Vec<Slot> = self.slots.lock().drain().map(|(_, slot)| slot).collect();
        // A cell that is starting is not listed until it has started.
        for slot in slots {
            slot.lock().await.take();
        }
        self.cells().iter().for_each(|(cell, _)| cell.link().close());
        let started = std::mem::take(&mut *self.started.lock());
        // Podman keeps a container for as long as another is on its network.
        let (joined, others): (Vec<_>, Vec<_>) = started.into_iter().partition(|it| it.has_neighbour);
        for group in [joined, others] {
            futures_util::future::join_all(group.iter().map(|it| self.machine.engine.remove(&it.id))).await;
        }
        if let Some(volume) = self.shared_tmp.get() {
            self.machine.engine.remove_volume(volume).await;
        }
    }
}
