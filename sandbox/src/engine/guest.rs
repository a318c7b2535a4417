//! Puts the guest's program in the state folder: the one that was built with this crate, or else one built in a
//! container, for a host that is not Linux or whose engine has another architecture.

use super::context::Context;
use super::{DOCKERFILE, Engine, EngineError, OnProgress, api, image};
use crate::Error;
use crate::state::{State, digest};
use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{CreateContainerOptions, DownloadFromContainerOptions};
use futures_util::TryStreamExt;
use std::io::Read;
use std::path::PathBuf;

const BUILT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest"));
const SOURCES: &[(&str, &str)] = &include!(concat!(env!("OUT_DIR"), "/guest_sources.rs"));

impl Engine {
    pub(crate) async fn guest(
        &self,
        state: &State,
        is_forced: bool,
        progress: OnProgress<'_>,
    ) -> Result<PathBuf, Error> {
        let architecture = self.facts.architecture.replace("amd64", "x86_64").replace("arm64", "aarch64");
        let version = digest(SOURCES.iter().map(|(_, text)| *text).collect::<String>().as_bytes());
        if BUILT.first().is_some_and(|_| !is_forced && architecture == std::env::consts::ARCH) {
            return state.share_as(&format!("guest-{version}"), BUILT, 0o755);
        }
        let name = format!("guest-{version}-{architecture}");
        match state.shared(&name) {
            path if path.exists() => Ok(path),
            _ => state.share_as(&name, &self.build_guest(progress).await?, 0o755),
        }
    }

    async fn build_guest(&self, progress: OnProgress<'_>) -> Result<Vec<u8>, EngineError> {
        let compile = "COPY . /src\nRUN cd /src && rustc $(cat guest/rustc-flags) guest/main.rs -o /guest\n";
        let dockerfile = [DOCKERFILE, &image::install(&["rustc-web".into()]), compile].concat();
        let context = Context::of(SOURCES.iter().copied().chain([("Dockerfile", dockerfile.as_str())]))?;
        let body = ContainerCreateBody {
            image: Some(self.build(context, progress).await?),
            cmd: Some(vec!["/guest".into()]),
            labels: Some(super::sweep::labels()),
            ..Default::default()
        };
        let created = self.docker.create_container(None::<CreateContainerOptions>, body).await;
        let id = created.map_err(api("create a container"))?.id;
        let download =
            self.docker.download_from_container(&id, Some(DownloadFromContainerOptions { path: "/guest".into() }));
        let tar = download.map_ok(Vec::from).try_concat().await;
        self.remove(&id).await;
        let tar = tar.map_err(api("hand over the guest"))?;
        let unpack = || {
            let mut program = Vec::new();
            tar::Archive::new(tar.as_slice()).entries().ok()?.next()?.ok()?.read_to_end(&mut program).ok()?;
            Some(program)
        };
        unpack().ok_or_else(|| EngineError::Image("the guest's build left no program".into()))
    }
}
