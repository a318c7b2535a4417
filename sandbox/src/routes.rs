//! Turns `net` grants into routes. For a registry, that takes the user's settings, or else a question to the image.

use crate::cell::{Cell, HOME, Plan, TMPDIR};
use crate::egress::registry::{self, Source};
use crate::egress::{Egress, Route};
use crate::policy::{Grants, NetGrant, Registry};
use crate::process::{Process, Site};
use crate::state::{digest, write_atomically};
use crate::watchers::Watcher;
use crate::wire::{Io, Life};
use crate::{Call, Error, Machine, Permit};
use std::sync::Arc;
use std::time::Duration;

const PROBE_PATIENCE: Duration = Duration::from_secs(60);
const NOBODY: (u32, u32) = (65534, 65534);

impl Machine {
    /// The user's settings are read each time, so a new token or registry counts from the next call.
    pub(crate) async fn routes(&self, grants: &Grants) -> Result<Vec<Route>, Error> {
        let mut routes = Vec::new();
        for grant in &grants.net {
            match grant {
                NetGrant::Open(to) => routes.push(Route { to: to.clone(), requests: None }),
                NetGrant::Filtered(filter) => routes.push(Route::filtered(filter, &self.env)?),
                NetGrant::Registry(registry) => routes.extend(self.registry_routes(*registry).await?),
            }
        }
        // A request takes the first route that admits it, and one that admits any path adds no token.
        routes.sort_by_key(|route| {
            route.requests.as_ref().is_some_and(|it| it.paths.is_empty() && it.headers.is_empty())
        });
        Ok(routes)
    }

    async fn registry_routes(&self, registry: Registry) -> Result<Vec<Route>, Error> {
        let (settings, mut downloads) = (registry::Settings::read(registry, &self.env)?, self.downloads.lock().await);
        let main: Source = match &settings.main {
            Some(source) => source.clone(),
            None => settings.source(&self.default_registry(registry).await?)?,
        };
        let mut routes = Vec::new();
        for source in settings.others.iter().chain([&main]) {
            if !downloads.contains_key(&source.url) {
                let found = registry::download_hosts(&self.outside, registry, source).await;
                downloads.extend(found.map(|found| (source.url.clone(), found)));
            }
            routes.extend(registry::routes(registry, source, downloads.get(&source.url).map_or(&[], Vec::as_slice))?);
        }
        Ok(routes)
    }

    /// Asks the image's copy of the tool, in a cell with no project in it.
    async fn default_registry(&self, registry: Registry) -> Result<String, Error> {
        let known = self.state.shared(&format!("{registry}-registry-{}", digest(self.image.as_bytes())));
        if let Ok(address) = std::fs::read_to_string(&known) {
            return Ok(address);
        }
        let egress = Arc::new(Egress::new(self.outside.clone(), Vec::new(), Arc::default()));
        let (mounts, expected, ports, files, links) = Default::default();
        let env = vec![("HOME".into(), HOME.into()), ("TMPDIR".into(), TMPDIR.into())];
        let plan = Plan {
            user: self.user_for(NOBODY),
            mounts,
            expected,
            shared_tmp: None,
            neighbour: None,
            egress,
            ports,
            env,
            files,
            links,
        };
        let cell = Cell::start(self, plan).await?;
        let watcher = Watcher::new(Permit::to_read(Call::exec(registry::probe(registry))), Life::Call);
        let stream = cell.spawn(&watcher, watcher.permit.call.argv.clone(), "/".into(), Io::Pipes, Life::Call);
        let mut process = Process::new(stream, watcher, Site::Cell(cell, Arc::default()), None);
        process.limit(PROBE_PATIENCE);
        let outcome = process.finish(&[], 4096).await;
        let answer = outcome.stdout.to_string();
        let address =
            answer.lines().last().filter(|line| outcome.is_success() && line.contains("://")).ok_or_else(|| {
                Error::Grant(format!(
                    "the image has no working {registry} to name its registry: add it, or grant the host in `net`"
                ))
            })?;
        write_atomically(&known, address.as_bytes()).map_err(Error::at(&known))?;
        Ok(address.into())
    }
}
