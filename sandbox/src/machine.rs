//! What all the sandboxes of one policy share: the engine, the image, the guest and the way out.

use crate::cell::{Cell, GUEST, HOME, Plan, TMPDIR};
use crate::egress::registry::{self, Source};
use crate::egress::{Egress, Outside, Route};
use crate::engine::{Engine, ImageSource, Mount, OnProgress, Spec};
use crate::policy::{CacheFolder, Grants, NetGrant, Registry, Settings};
use crate::process::{Process, Site};
use crate::state::{State, digest, write_atomically};
use crate::watchers::Watcher;
use crate::wire::{Io, Life, Pairs};
use crate::{Call, Error, HostEnv, Permit, Policy};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use url::Url;

const PROBE_PATIENCE: Duration = Duration::from_secs(60);
const NOBODY: (u32, u32) = (65534, 65534);

/// What a policy asks of the machine.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub image: ImageSource,
    settings: Settings,
    pub(crate) caches: BTreeSet<CacheFolder>,
    registries: HashSet<Registry>,
}

impl Recipe {
    /// A `dockerfile` is found from `folder`, where the policy is.
    pub fn of(policy: &Policy, folder: &Path) -> Recipe {
        let settings = policy.settings().clone();
        let image = match (&settings.image, &settings.dockerfile) {
            (Some(name), _) => ImageSource::Named(name.clone()),
            (_, Some(path)) => ImageSource::Dockerfile(folder.join(path)),
            _ => ImageSource::BuiltIn(settings.packages.iter().map(ToString::to_string).collect()),
        };
        let registries = registries(policy.all_grants().flat_map(|grants| grants.net));
        Recipe { image, settings, caches: policy.all_grants().flat_map(|grants| grants.cache).collect(), registries }
    }
}

pub struct Machine {
    pub engine: Engine,
    pub state: State,
    /// The image's id.
    pub image: String,
    pub(crate) env: HostEnv,
    pub(crate) recipe: Recipe,
    pub(crate) outside: Arc<Outside>,
    guest: PathBuf,
    /// The user's name and address, for commits.
    author: [String; 2],
    /// By index. Held while a registry is looked into, so that this is done once.
    downloads: tokio::sync::Mutex<HashMap<Url, Vec<Url>>>,
}

impl Machine {
    pub async fn start(
        recipe: Recipe,
        env: HostEnv,
        state: State,
        progress: OnProgress<'_>,
    ) -> Result<Arc<Machine>, Error> {
        let engine = Engine::connect(&env).await?;
        let sweeper = engine.clone();
        tokio::spawn(async move { sweeper.sweep().await });
        let (image, name, address) =
            tokio::join!(engine.image(&recipe.image, progress), git_setting("user.name"), git_setting("user.email"));
        let guest = engine.guest(&state, env.get("HARNESS_BUILD_GUEST").is_some(), progress);
        let (image, guest) = (image?, guest.await?);
        let author = [name.unwrap_or_else(|| "harness".into()), address.unwrap_or_else(|| "harness@localhost".into())];
        let outside = Arc::new(Outside::new(recipe.settings.hosts.0.clone(), &env)?);
        Ok(Arc::new(Machine {
            engine,
            state,
            image,
            env,
            recipe,
            outside,
            guest,
            author,
            downloads: Default::default(),
        }))
    }

    pub fn settings(&self) -> &Settings {
        &self.recipe.settings
    }

    pub fn author(&self) -> (&str, &str) {
        (&self.author[0], &self.author[1])
    }

    /// Whether the user's image, or what their Dockerfile builds, is still the one in use.
    pub async fn has_current_image(&self) -> bool {
        matches!(self.recipe.image, ImageSource::BuiltIn(_))
            || self.engine.existing(&self.recipe.image).await.as_ref() == Some(&self.image)
    }

    /// Fails now, and not at some call in the night, if a header needs a variable that is not set.
    pub fn require_variables(&self, policy: &Policy) -> Result<(), Error> {
        policy.all_grants().flat_map(|grants| grants.net).try_for_each(|grant| match grant {
            NetGrant::Filtered(filter) => Route::filtered(&filter, &self.env).map(drop),
            _ => Ok(()),
        })
    }

    /// The user inside a cell whose files are `owner`'s outside it.
    pub(crate) fn user_for(&self, owner: (u32, u32)) -> (u32, u32) {
        if self.engine.facts.is_rootless { (0, 0) } else { owner }
    }

    pub(crate) fn spec(&self, args: &[&str], user: (u32, u32)) -> Spec {
        let argv = [GUEST].iter().chain(args).map(ToString::to_string).collect();
        Spec { image: self.image.clone(), argv, user, limits: self.settings().limits, ..Spec::default() }
    }

    /// The guest, a name for the user, and the way to our DNS stub. They are the same in any image.
    pub(crate) fn system_files(&self, (uid, gid): (u32, u32)) -> Result<Vec<Mount>, Error> {
        let files = [
            (
                "/etc/passwd",
                format!(
                    "agent:x:{uid}:{gid}:agent:{HOME}:/bin/sh\nroot:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
                ),
            ),
            ("/etc/group", format!("agent:x:{gid}:\nroot:x:0:\nnogroup:x:65534:\n")),
            // No `::1`: Podman has it and Docker does not, and a server on `localhost` must be where a client looks.
            ("/etc/hosts", "127.0.0.1 localhost harness\n".into()),
            ("/etc/resolv.conf", "nameserver 127.0.0.1\nsearch .\n".into()),
        ];
        let mount = |source, target: &str| Mount { source, target: target.into(), is_writable: false };
        let files = files.iter().map(|(target, text)| Ok(mount(self.state.share(text.as_bytes(), 0o444)?, target)));
        files.chain([Ok(mount(self.guest.clone(), GUEST))]).collect()
    }

    /// The variables and the files under the home folder that any cell with these routes starts with.
    pub(crate) fn furniture(&self, grants: &Grants, routes: &[Route]) -> Result<(Pairs, Pairs), Error> {
        let pair = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        // Without capabilities, not even root can give files away.
        let usual = [
            ("HOME", HOME),
            ("TMPDIR", TMPDIR),
            ("USER", "agent"),
            ("LOGNAME", "agent"),
            ("TAR_OPTIONS", "--no-same-owner"),
        ];
        let mut env = usual.map(pair).to_vec();
        // npm would retry a refused lookup for over a minute.
        env.extend(routes.is_empty().then(|| pair(("npm_config_fetch_retries", "0"))));
        let [name, address] = self.author.each_ref().map(|text| text.replace(['"', '\\', '\n'], ""));
        let gitconfig = format!(
            "[user]\nname = \"{name}\"\nemail = \"{address}\"\n[safe]\ndirectory = *\n[init]\ndefaultBranch = main\ntemplateDir =\n\
             [gc]\nauto = 0\nworktreePruneExpire = never\n[maintenance]\nauto = false\n"
        );
        let mut files = vec![(format!("{HOME}/.gitconfig"), gitconfig)];
        for registry in self.recipe.registries.union(&registries(grants.net.clone())) {
            files.extend(
                registry::Settings::read(*registry, &self.env)?
                    .file
                    .map(|(path, text)| (format!("{HOME}/{path}"), text)),
            );
        }
        let bundle = if routes.is_empty() { Ok(String::new()) } else { self.outside.bundle(routes) };
        let bundle = bundle.map_err(|error| Error::Grant(format!("certificates could not be set up: {error}")))?;
        if !bundle.is_empty() {
            let path = format!("{HOME}/.harness/authorities.pem");
            let readers = "SSL_CERT_FILE NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO CARGO_HTTP_CAINFO";
            env.extend(readers.split(' ').map(|name| pair((name, &path))));
            files.push((path, bundle));
        }
        env.extend(self.settings().env.iter().map(|(name, value)| pair((name.as_str(), value))));
        Ok((env, files))
    }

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

fn registries(grants: impl IntoIterator<Item = NetGrant>) -> HashSet<Registry> {
    grants
        .into_iter()
        .filter_map(|grant| if let NetGrant::Registry(registry) = grant { Some(registry) } else { None })
        .collect()
}

async fn git_setting(key: &str) -> Option<String> {
    let output = tokio::process::Command::new("git")
        .args(["config", "--global", "--includes", key])
        .current_dir("/")
        .output()
        .await
        .ok()?;
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned()).filter(|value| !value.is_empty())
}
