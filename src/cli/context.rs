//! What most commands start from: the project, the state folder, a policy and its machine.

use crate::agent::approval::Approvals;
use crate::policies::{PolicySource, host_warning};
use crate::run::site::Site;
use crate::run::store::Store;
use crate::views::stderr::image_progress;
use sandbox::state::State;
use sandbox::{HostEnv, Machine, Policy, Sandbox};
use std::path::PathBuf;
use std::sync::Arc;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

#[derive(clap::Args)]
pub struct Where {
    /// The project's folder
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub project_dir: PathBuf,
}

pub struct Context {
    pub env: HostEnv,
    pub state: State,
    pub project: PathBuf,
    pub store: Store,
}

impl Where {
    pub fn find(&self) -> anyhow::Result<Context> {
        let env = HostEnv::current();
        let (project, state) = (sandbox::project::locate(&self.project_dir, &env)?, State::locate(&env)?);
        Ok(Context { store: Store::of(&state, &project), env, state, project })
    }
}

impl Context {
    pub async fn machine(&self, source: &PolicySource, policy: &Policy) -> anyhow::Result<Arc<Machine>> {
        host_warning(policy).iter().for_each(|warning| super::complain(warning));
        Ok(Machine::start(source.recipe(policy), self.env.clone(), self.state.clone(), &image_progress()).await?)
    }

    pub async fn in_place(&self, source: &PolicySource, policy: &Policy) -> anyhow::Result<Sandbox> {
        Ok(Sandbox::open(self.machine(source, policy).await?, source.in_place(&self.project)).await?)
    }

    pub async fn site(&self, source: &PolicySource, policy: Policy, approvals: Approvals) -> anyhow::Result<Site> {
        let machine = self.machine(source, &policy).await?;
        Ok(Site::new(machine, Arc::new(policy), Arc::new(approvals), self.project.clone(), self.store.clone()))
    }

    /// The one that is named, or else the one of this project's last run, or else `web`.
    pub fn policy(&self, name: Option<&str>) -> anyhow::Result<PolicySource> {
        let last = || self.store.last_policy_source().map(|last| last.lasting_name());
        PolicySource::read(&name.map(Into::into).or_else(last).unwrap_or_else(|| "web".into()))
    }
}

/// Is cancelled at the first Ctrl-C, or when we are asked to end. The second ends the process, and so every cell.
pub fn stop_signal(announce: impl FnOnce() + Send + 'static) -> anyhow::Result<CancellationToken> {
    let stop = CancellationToken::new();
    let (mut interrupt, mut terminate, first) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, stop.clone());
    tokio::spawn(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        first.cancel();
        announce();
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        std::process::exit(130);
    });
    Ok(stop)
}
