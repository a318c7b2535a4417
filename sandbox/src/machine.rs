//! What all the sandboxes of one policy share: the engine, the image, the guest and the way out.

use crate::cell::GUEST;
use crate::egress::{Outside, Route};
use crate::engine::{Engine, ImageSource, OnProgress, Spec};
use crate::policy::{CacheFolder, NetGrant, Registry, Settings};
use crate::state::State;
use crate::{Error, HostEnv, Policy};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use url::Url;

/// What a policy asks of the machine.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub image: ImageSource,
    settings: Settings,
    pub(crate) caches: BTreeSet<CacheFolder>,
    pub(crate) registries: HashSet<Registry>,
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
    pub(crate) guest: PathBuf,
    /// The user's name and address, for commits.
    pub(crate) author: [String; 2],
    /// By index. Held while a registry is looked into, so that this is done once.
    pub(crate) downloads: tokio::sync::Mutex<HashMap<Url, Vec<Url>>>,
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
}

pub(crate) fn registries(grants: impl IntoIterator<Item = NetGrant>) -> HashSet<Registry> {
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
