//! `harness preview`.

use super::context::{Where, stop_signal};
use super::print;
use crate::agent::approval::Approvals;
use crate::run::app::APP;
use crate::run::proof::Stand;
use crate::run::standing::Snapshot;
use anyhow::{Context, bail};
use std::collections::HashSet;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

/// An app decides how many ports it listens on.
const MAX_PORTS: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// A policy file, or the name of a built-in [default: the last run's, or web]
    #[arg(long)]
    policy: Option<String>,
    #[command(flatten)]
    place: Where,
    /// Show only this port, as PORT or HOST_PORT:PORT [default: those that the app listens on]
    #[arg(long, alias = "port", value_name = "PORT", value_parser = super::exec::ports)]
    publish: Vec<(u16, u16)>,
}

pub async fn preview(args: Args) -> anyhow::Result<()> {
    let context = args.place.find()?;
    let (source, waiting) = (
        context.policy(args.policy.as_deref())?,
        Snapshot::take(&context.project, &context.store).await?.ledger.waiting,
    );
    let revision = waiting.map_or("HEAD".into(), |(branch, _)| format!("refs/heads/{branch}"));
    let stand = Stand::open(context.site(&source, source.parse()?, Approvals::default()).await?, &revision).await?;
    let shown = stop_signal(|| ())?.run_until_cancelled(show(&stand, &args.publish)).await;
    stand.close().await;
    shown.unwrap_or(Ok(()))
}

async fn show(stand: &Stand, chosen: &[(u16, u16)]) -> anyhow::Result<()> {
    print(format!(
        "Starting commit {:.7} in the sandbox. Ctrl-C stops it, and what you store in it is not kept.",
        stand.commit
    ))?;
    let prover = stand.start(&[]).await?;
    if let Some(trouble) = &prover.trouble {
        bail!("the app does not start: {trouble}");
    }
    let app = prover.tools.services.get(APP).context("this folder has no committed init.sh to start an app")?;
    let localhost = prover.tools.sandbox.localhost().await?;
    let (mut listening, mut shown, mut relays) = (localhost.listening(), HashSet::new(), JoinSet::new());
    loop {
        let ports = tokio::select! {
            Some(ports) = listening.next() => ports,
            () = app.ended() => bail!("the app has {}: {}", app.state(), app.read()),
        };
        let pairs =
            if chosen.is_empty() { ports.into_iter().map(|port| (port, port)).collect() } else { chosen.to_vec() };
        for (outer, inner) in pairs {
            if chosen.is_empty() && shown.len() == MAX_PORTS || !shown.insert(outer) {
                continue;
            }
            let listener = match TcpListener::bind(("127.0.0.1", outer)).await {
                Err(_) if chosen.is_empty() => TcpListener::bind("127.0.0.1:0").await?,
                bound => bound.with_context(|| format!("cannot publish on port {outer}"))?,
            };
            let (port, localhost) = (listener.local_addr()?.port(), localhost.clone());
            print(format!(
                "  http://localhost:{port}/{}",
                if port == inner { String::new() } else { format!(" (its port {inner})") }
            ))?;
            relays.spawn(async move { localhost.publish(listener, inner).await });
        }
    }
}
