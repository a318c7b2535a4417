//! Starts one locked-down container, and returns the stream to its first process.

use super::lane::Lane;
use super::{Engine, EngineError, api, sweep};
use crate::link::{Incoming, Link, Side};
use crate::policy::Limits;
use bollard::container::LogOutput;
use bollard::models::{self, ContainerCreateBody, HostConfig, HostConfigLogConfig, MountBindOptions, MountType};
use bollard::query_parameters::{AttachContainerOptions, CreateContainerOptions, RemoveContainerOptions};
use futures_util::{StreamExt, TryStreamExt, future};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// Chromium passes its frames through shared memory.
const SHARED_MEMORY: i64 = 256 << 20;
const MAX_COMPLAINT: usize = 2000;
/// For the guest to take the lane, or to speak on the attach stream.
const CHOICE_PATIENCE: Duration = Duration::from_secs(60);
/// For a guest to exit once its link has closed. One that is stuck is then removed.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub is_writable: bool,
}

#[derive(Default)]
pub struct Spec {
    pub image: String,
    pub argv: Vec<String>,
    pub user: (u32, u32),
    pub mounts: Vec<Mount>,
    /// Folders in memory, private to the container.
    pub scratch: Vec<&'static str>,
    /// The volume to mount at `/tmp`.
    pub shared_tmp: Option<String>,
    /// The container whose localhost this one shares. Without it, it has one of its own.
    pub neighbour: Option<String>,
    pub limits: Limits,
    /// For the helper that adds routes to its neighbour's network.
    pub may_route: bool,
    /// A private folder in which a socket for the guest may be made.
    pub lanes: Option<PathBuf>,
}

/// The container ends, and removes itself, when this is dropped.
pub struct Container {
    pub id: String,
    pub link: Link,
    complaint: Arc<Mutex<Vec<u8>>>,
}

impl Container {
    /// What the first process wrote to its standard error.
    pub fn complaint(&self) -> String {
        String::from_utf8_lossy(&self.complaint.lock()).trim().into()
    }
}

impl Engine {
    pub(crate) async fn start(&self, mut spec: Spec) -> Result<(Container, Incoming), EngineError> {
        // A socket does not cross into a virtual machine, and not every file system can hold one.
        let lane = spec.lanes.as_ref().filter(|_| self.facts.is_native).and_then(|folder| Lane::open(folder).ok());
        spec.mounts.extend(lane.as_ref().map(Lane::mount));
        let body = self.body(&spec);
        let created = self.docker.create_container(None::<CreateContainerOptions>, body).await;
        let id = created.map_err(api("create a container"))?.id;
        let started = self.attach_and_start(&id, &spec.limits, lane).await;
        if started.is_err() {
            self.remove(&id).await;
        }
        started
    }

    async fn attach_and_start(
        &self,
        id: &str,
        limits: &Limits,
        lane: Option<Lane>,
    ) -> Result<(Container, Incoming), EngineError> {
        let options =
            AttachContainerOptions { stdin: true, stdout: true, stderr: true, stream: true, ..Default::default() };
        let attached = self.docker.attach_container(id, Some(options)).await.map_err(api("attach to a container"))?;
        self.docker.start_container(id, None).await.map_err(api("start a container"))?;
        let complaint = Arc::new(Mutex::new(Vec::new()));
        let heard = complaint.clone();
        let frames = attached.output.map_err(std::io::Error::other).try_filter_map(move |output| {
            future::ok(match output {
                LogOutput::StdErr { message } => {
                    let mut heard = heard.lock();
                    let room = MAX_COMPLAINT - heard.len();
                    heard.extend(message.iter().take(room));
                    None
                }
                other => Some(other.into_bytes()),
            })
        });
        let mut frames = Box::pin(frames.peekable());
        let choice = async {
            tokio::select! { biased; socket = lane?.accept() => socket.ok(), _ = frames.as_mut().peek() => None }
        };
        let (socket, verified) = tokio::join!(tokio::time::timeout(CHOICE_PATIENCE, choice), self.verify(id, limits));
        verified?;
        let (link, incoming) = match socket.ok().flatten() {
            Some(socket) => {
                // What is left on the attach stream is the guest's complaint.
                tokio::spawn(async move {
                    (frames.take_while(|it| future::ready(it.is_ok())).count().await, attached.input)
                });
                Link::over(Side::Host, socket)
            }
            None => Link::new(Side::Host, frames, attached.input),
        };
        let (engine, closed, straggler) = (self.clone(), link.closed(), id.to_owned());
        tokio::spawn(async move {
            closed.await;
            tokio::time::sleep(EXIT_PATIENCE).await;
            engine.remove(&straggler).await;
        });
        Ok((Container { id: id.into(), link, complaint }, incoming))
    }

    /// An engine may drop a limit without a word.
    async fn verify(&self, id: &str, limits: &Limits) -> Result<(), EngineError> {
        let actual = match self.docker.inspect_container(id, None).await {
            // It has ended already, and its complaint will say why.
            Err(error) if super::is_missing(&error) => return Ok(()),
            other => other.map_err(api("inspect a container"))?.host_config.unwrap_or_default(),
        };
        let is_set = |value: Option<i64>| value.is_some_and(|value| value > 0);
        let checks = [
            ("memory_mb", limits.memory_mb == 0 || is_set(actual.memory)),
            ("processes", limits.processes == 0 || is_set(actual.pids_limit)),
            ("cpus", limits.cpus == 0.0 || is_set(actual.nano_cpus) || is_set(actual.cpu_quota)),
        ];
        checks.iter().find(|(_, holds)| !holds).map_or(Ok(()), |(limit, _)| Err(EngineError::Unenforced(limit)))
    }

    fn body(&self, spec: &Spec) -> ContainerCreateBody {
        let Spec { limits, user: (uid, gid), .. } = spec;
        let memory = (limits.memory_mb > 0).then_some(i64::from(limits.memory_mb) << 20);
        let scratch = format!("rw,exec,nosuid,nodev,mode=1777,size={}m", limits.tmp_mb);
        // Its own DNS stub and relays listen on low ports. Joining a network takes that network's settings.
        let sysctls = HashMap::from([("net.ipv4.ip_unprivileged_port_start".into(), "0".into())]);
        let volume = spec.shared_tmp.iter().map(|name| models::Mount {
            typ: Some(MountType::VOLUME),
            source: Some(name.clone()),
            target: Some("/tmp".into()),
            volume_options: Some(models::MountVolumeOptions { no_copy: Some(true), ..Default::default() }),
            ..Default::default()
        });
        let host_config = HostConfig {
            auto_remove: Some(true),
            network_mode: Some(spec.neighbour.as_ref().map_or("none".into(), |id| format!("container:{id}"))),
            sysctls: spec.neighbour.is_none().then_some(sysctls),
            readonly_rootfs: Some(true),
            cap_drop: Some(vec!["ALL".into()]),
            cap_add: spec.may_route.then(|| vec!["NET_ADMIN".into()]),
            // A project's files keep their SELinux labels, so a container's own label could not read them.
            security_opt: Some(vec!["no-new-privileges".into(), "label=disable".into()]),
            init: Some(false),
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            memory,
            memory_swap: memory,
            pids_limit: Some(if limits.processes > 0 { limits.processes.into() } else { -1 }),
            nano_cpus: (limits.cpus > 0.0).then_some((limits.cpus * 1e9) as i64),
            shm_size: Some(SHARED_MEMORY),
            tmpfs: Some(spec.scratch.iter().map(|folder| (folder.to_string(), scratch.clone())).collect()),
            mounts: Some(volume.chain(spec.mounts.iter().map(bind)).collect()),
            ..Default::default()
        };
        ContainerCreateBody {
            image: Some(spec.image.clone()),
            entrypoint: Some(spec.argv[..1].to_vec()),
            cmd: Some(spec.argv[1..].to_vec()),
            user: Some(format!("{uid}:{gid}")),
            hostname: spec.neighbour.is_none().then(|| "harness".into()),
            working_dir: Some("/".into()),
            // Podman would try to schedule even this.
            healthcheck: Some(models::HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() })
                .filter(|_| !self.facts.is_podman),
            labels: Some(sweep::labels()),
            // With these, the guest's input ends when its one client goes, however that client dies.
            open_stdin: Some(true),
            stdin_once: Some(true),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            host_config: Some(host_config),
            ..Default::default()
        }
    }

    /// Returns when the container's processes are dead.
    pub(crate) async fn remove(&self, id: &str) {
        let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
        // It fails when the container is removing itself.
        if self.docker.remove_container(id, Some(options)).await.is_err_and(|error| !super::is_missing(&error)) {
            let removed = bollard::query_parameters::WaitContainerOptions { condition: "removed".into() };
            let mut wait = self.docker.wait_container(id, Some(removed));
            let _ = tokio::time::timeout(Duration::from_secs(5), wait.next()).await;
        }
    }

    /// A volume in memory, which is emptied when its last container ends.
    pub(crate) async fn create_shared_tmp(&self, limits: &Limits) -> Result<String, EngineError> {
        // Podman takes `size` for a disk quota. A block is a page, of which a megabyte has 256 on most machines.
        let size = match self.facts.is_podman {
            true => format!("nr_blocks={}", u64::from(limits.tmp_mb.get()) * 256),
            false => format!("size={}m", limits.tmp_mb),
        };
        let options = format!("exec,nosuid,nodev,mode=1777,{size}");
        let options = [("type", "tmpfs"), ("device", "tmpfs"), ("o", &options)];
        let request = models::VolumeCreateRequest {
            driver_opts: Some(options.map(|(key, value)| (key.into(), value.into())).into()),
            labels: Some(sweep::labels()),
            ..Default::default()
        };
        Ok(self.docker.create_volume(request).await.map_err(api("create a volume"))?.name)
    }

    pub(crate) async fn remove_volume(&self, name: &str) {
        // One that is still in use is left to the sweep.
        let _ = self.docker.remove_volume(name, None::<bollard::query_parameters::RemoveVolumeOptions>).await;
    }
}

fn bind(mount: &Mount) -> models::Mount {
    models::Mount {
        typ: Some(MountType::BIND),
        source: Some(mount.source.to_string_lossy().into()),
        target: Some(mount.target.to_string_lossy().into()),
        read_only: Some(!mount.is_writable),
        // A mount below a read-only one would stay writable.
        bind_options: Some(MountBindOptions { non_recursive: Some(true), ..Default::default() }),
        ..Default::default()
    }
}
