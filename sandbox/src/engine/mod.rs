//! All that is specific to Docker's API, which Podman speaks too. The rest of the crate asks it for an image, for the
//! guest, and for a container's stream.

mod container;
mod context;
mod guest;
mod image;
mod lane;
mod sweep;

pub(crate) use container::{Container, Mount, Spec};
pub use image::{DOCKERFILE, ImageSource, OnProgress};

use crate::HostEnv;
use bollard::Docker;
use bollard::errors::Error as ApiError;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// Docker 20.10. Older engines cannot bind a folder without the mounts below it.
const MIN_API: (u32, u32) = (1, 41);
const USUAL_SOCKET: &str = "unix:///var/run/docker.sock";

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error("no container engine answers at {at}: start Docker or Podman, or run scripts/setup to install one")]
    Absent { at: String },
    #[error(
        "this user may not use the engine at {at}: join the `docker` group and log in again, or use a rootless engine"
    )]
    Forbidden { at: String },
    #[error("the engine at {at} is too old (API {version}): upgrade to Docker 20.10, Podman 4.3 or newer")]
    TooOld { at: String, version: String },
    #[error(
        "the engine cannot enforce `limits.{0}` here: give it that cgroup controller, or set the limit to 0 in the policy"
    )]
    Unenforced(&'static str),
    #[error("{0}")]
    Image(String),
    #[error("the engine failed to {doing}: {cause}")]
    Api { doing: &'static str, cause: String },
}

#[derive(Clone)]
pub struct Engine {
    docker: Docker,
    pub facts: Facts,
}

#[derive(Clone, Debug)]
pub struct Facts {
    pub address: String,
    pub version: String,
    pub is_podman: bool,
    /// The user is root inside its containers.
    pub is_rootless: bool,
    /// It sees the host's files themselves, and not through a virtual machine.
    pub is_native: bool,
    architecture: String,
}

impl Engine {
    /// Uses `DOCKER_HOST` or the Docker context, or else the first of the usual sockets that answers.
    pub async fn connect(env: &HostEnv) -> Result<Engine, EngineError> {
        let chosen = match env.get("DOCKER_HOST") {
            Some(address) => address.to_owned(),
            None => bollard::context::resolve_host("").map_err(api("read the Docker context"))?,
        };
        if !chosen.is_empty() {
            return Engine::at(chosen).await;
        }
        let failure = match Engine::at(USUAL_SOCKET.into()).await {
            Ok(engine) => return Ok(engine),
            Err(failure) => failure,
        };
        let runtime = env.get("XDG_RUNTIME_DIR").map(PathBuf::from);
        let runtime = runtime.unwrap_or_else(|| format!("/run/user/{}", rustix::process::geteuid().as_raw()).into());
        let others =
            [runtime.join("docker.sock"), runtime.join("podman/podman.sock"), "/run/podman/podman.sock".into()];
        for socket in others.into_iter().chain(env.home().map(|home| home.join(".docker/run/docker.sock"))) {
            if let Ok(engine) = Engine::at(format!("unix://{}", socket.display())).await {
                return Ok(engine);
            }
        }
        Err(failure)
    }

    async fn at(address: String) -> Result<Engine, EngineError> {
        let absent = || EngineError::Absent { at: address.clone() };
        if let Some(Err(error)) = address.strip_prefix("unix://").map(std::os::unix::net::UnixStream::connect) {
            let is_forbidden = error.kind() == std::io::ErrorKind::PermissionDenied;
            return Err(if is_forbidden { EngineError::Forbidden { at: address } } else { absent() });
        }
        let docker = Docker::connect_with_host(&address).map_err(api("accept its address"))?;
        let docker = docker.negotiate_version().await.map_err(|_| absent())?;
        let spoken = docker.client_version();
        if (spoken.major_version as u32, spoken.minor_version as u32) < MIN_API {
            return Err(EngineError::TooOld { at: address, version: spoken.to_string() });
        }
        let (version, info) = tokio::try_join!(docker.version(), docker.info()).map_err(api("describe itself"))?;
        let is_podman = version.components.iter().flatten().any(|part| part.name.contains("Podman"));
        // Podman 4.3 does not list the option.
        let socket = address.strip_prefix("unix://").and_then(|socket| std::fs::metadata(socket).ok());
        let is_users_podman = is_podman && socket.is_some_and(|socket| socket.uid() != 0);
        let facts = Facts {
            address,
            version: version.version.unwrap_or_default(),
            is_podman,
            is_rootless: is_users_podman
                || info.security_options.iter().flatten().any(|option| option.contains("rootless")),
            is_native: cfg!(target_os = "linux") && !info.operating_system.unwrap_or_default().contains("Desktop"),
            architecture: version.arch.unwrap_or_default(),
        };
        Ok(Engine { docker, facts })
    }
}

fn api(doing: &'static str) -> impl FnOnce(ApiError) -> EngineError {
    move |error| {
        let cause = match error {
            ApiError::DockerResponseServerError { message, .. } => message,
            ApiError::DockerStreamError { error } => error,
            ApiError::HyperLegacyError { .. } => "it does not answer".into(),
            other => other.to_string(),
        };
        EngineError::Api { doing, cause: cause.split_whitespace().collect::<Vec<_>>().join(" ") }
    }
}

fn is_missing(error: &ApiError) -> bool {
    matches!(error, ApiError::DockerResponseServerError { status_code: 404, .. })
}
