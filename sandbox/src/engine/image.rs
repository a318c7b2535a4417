//! Finds, pulls or builds the image that cells run. A built image is tagged by its content, so it is built once.

use super::context::Context;
use super::{Engine, EngineError, api, is_missing};
use bollard::query_parameters::{BuildImageOptionsBuilder, CreateImageOptionsBuilder, InspectImageOptions};
use futures_util::StreamExt;
use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;

pub const DOCKERFILE: &str = include_str!("../../Dockerfile.agent");
/// What scripts/setup makes where no image can be pulled.
const LOCAL_BASE: &str = "localhost/harness-base:latest";
const LOG_LINES: usize = 3;

/// Gets each line that the engine prints while it pulls or builds.
pub type OnProgress<'a> = &'a (dyn Fn(&str) + Send + Sync);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ImageSource {
    /// With these Debian packages added.
    BuiltIn(Vec<String>),
    Named(String),
    Dockerfile(PathBuf),
}

impl ImageSource {
    /// The files on the host that decide the image.
    pub fn inputs(&self) -> Vec<PathBuf> {
        match self {
            ImageSource::Dockerfile(path) => Context::sources(path).unwrap_or_else(|_| vec![path.clone()]),
            _ => Vec::new(),
        }
    }
}

impl Engine {
    /// Returns the image's id.
    pub(crate) async fn image(&self, source: &ImageSource, progress: OnProgress<'_>) -> Result<String, EngineError> {
        match source {
            ImageSource::BuiltIn(packages) => {
                let text = [DOCKERFILE.to_owned(), install(packages)].concat();
                self.build(Context::of([("Dockerfile", text.as_str())])?, progress).await
            }
            ImageSource::Dockerfile(path) => self.build(Context::read(path)?, progress).await,
            ImageSource::Named(name) => match self.find(name).await? {
                Some(id) => Ok(id),
                None => self.pull(name, progress).await,
            },
        }
    }

    /// The id of the user's image, if nothing has to be pulled or built for it.
    pub(crate) async fn existing(&self, source: &ImageSource) -> Option<String> {
        let name = match source {
            ImageSource::Named(name) => name.clone(),
            ImageSource::Dockerfile(path) => Context::read(path).ok()?.tag(),
            ImageSource::BuiltIn(_) => return None,
        };
        self.find(&name).await.ok()?
    }

    async fn find(&self, name: &str) -> Result<Option<String>, EngineError> {
        match self.docker.inspect_image(name, None::<InspectImageOptions>).await {
            Err(error) if is_missing(&error) => Ok(None),
            other => Ok(other.map_err(api("inspect an image"))?.id),
        }
    }

    async fn pull(&self, name: &str, progress: OnProgress<'_>) -> Result<String, EngineError> {
        // With no tag, the engine would pull them all.
        let has_tag = name.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
        let options = CreateImageOptionsBuilder::new().from_image(name).tag(if has_tag { "" } else { "latest" });
        let missing = |cause: String| EngineError::Image(format!("there is no image `{name}` here{cause}"));
        let mut steps = self.docker.create_image(Some(options.build()), None, None);
        while let Some(step) = steps.next().await {
            let step = step.map_err(|error| missing(format!(", and {}", api("pull it")(error))))?;
            progress(&step.status.unwrap_or_default());
        }
        self.find(name).await?.ok_or_else(|| missing(String::new()))
    }

    pub(super) async fn build(&self, context: Context, progress: OnProgress<'_>) -> Result<String, EngineError> {
        let tag = context.tag();
        if let Some(id) = self.find(&tag).await? {
            return Ok(id);
        }
        progress("building the image, which is done once");
        let mut options =
            BuildImageOptionsBuilder::new().dockerfile(&context.dockerfile).t(&tag).rm(true).forcerm(true);
        if context.is_ours && self.find(LOCAL_BASE).await?.is_some() {
            options = options.buildargs(&HashMap::from([("BASE", LOCAL_BASE)]));
        }
        if self.facts.is_podman || self.docker.inspect_network("bridge", None).await.is_err() {
            options = options.networkmode("host");
        }
        let mut steps = self.docker.build_image(options.build(), None, Some(bollard::body_full(context.tar.into())));
        let mut log = VecDeque::new();
        let failed = |cause: String, log: VecDeque<String>| {
            EngineError::Image(format!("{cause}; its last output: {}", Vec::from(log).join(" | ")))
        };
        while let Some(step) = steps.next().await {
            let text = match step {
                Ok(step) => step.stream.or(step.status).unwrap_or_default(),
                Err(error) => return Err(failed(api("build the image")(error).to_string(), log)),
            };
            for line in
                text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("Removing inter"))
            {
                progress(line);
                log.push_back(line.to_owned());
                log.drain(..log.len().saturating_sub(LOG_LINES));
            }
        }
        self.find(&tag).await?.ok_or_else(|| failed("the build made no image".into(), log))
    }
}

pub(super) fn install(packages: &[String]) -> String {
    if packages.is_empty() {
        return String::new();
    }
    let install = "DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends";
    format!("\nRUN apt-get update && {install} {} && rm -rf /var/lib/apt/lists/*\n", packages.join(" "))
}
