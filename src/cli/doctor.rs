//! `harness doctor` and `harness image`. The probes run in a throwaway project, and each denial beside its control.

use super::context::Context;
use super::print;
use crate::policies::PolicySource;
use crate::run::repo::Git;
use crate::run::store::Store;
use crate::text;
use crate::views::stderr::image_progress;
use console::style;
use sandbox::policy::Grants;
use sandbox::state::State;
use sandbox::{Call, Decision, HostEnv, Machine, Outcome, Policy, Sandbox};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;
use tokio::io::AsyncWriteExt;

const MARK: &str = "harness-doctor-dummy";

#[derive(clap::Args)]
pub struct Args {
    /// The policy whose image and limits to use
    #[arg(long, default_value = "web")]
    policy: String,
}

pub async fn image(args: Args) -> anyhow::Result<()> {
    let (source, env) = (PolicySource::read(&args.policy)?, HostEnv::current());
    print(
        &Machine::start(source.recipe(&source.parse()?), env.clone(), State::locate(&env)?, &image_progress())
            .await?
            .image,
    )
}

pub async fn doctor(args: Args) -> anyhow::Result<u8> {
    let (source, env, folder) = (PolicySource::read(&args.policy)?, HostEnv::current(), tempfile::tempdir()?);
    let (state, project) = (State::locate(&env)?, folder.path().canonicalize()?.join("project"));
    std::fs::create_dir(&project)?;
    for name in ["project/.env", "project/plain.txt", "outside.txt"] {
        std::fs::write(folder.path().join(name), MARK)?;
    }
    let context = Context { store: Store::of(&state, &project), env, state, project };
    let sandbox = context.in_place(&source, &source.parse()?).await?;
    let facts = &sandbox.machine().engine.facts;
    let kind = format!(
        "{}{}",
        if facts.is_rootless { "rootless " } else { "" },
        if facts.is_podman { "Podman" } else { "Docker" }
    );
    print(text::inert(&format!(
        "Engine: {kind} {} at {}\nImage:  {:.19}\nState:  {}\n",
        facts.version,
        facts.address,
        sandbox.machine().image,
        context.state.path().display()
    )))?;
    let findings = probe(&sandbox, &context.project).await;
    sandbox.close().await;
    let _ = std::fs::remove_dir_all(context.store.folder());

    let git = Git::require()
        .await
        .map_or_else(|error| (false, format!("{error:#}")), |()| (true, "git is new enough for `run`".into()));
    let is_private = context.state.path().metadata()?.mode() & 0o077 == 0;
    let findings = [findings?, vec![(is_private, "other users cannot enter the state folder".into()), git]].concat();
    for (holds, promise) in &findings {
        print(format!("{} {promise}", if *holds { style("holds").green() } else { style("FAILS").red() }))?;
    }
    Ok(u8::from(findings.iter().any(|(holds, _)| !holds)))
}

async fn probe(sandbox: &Sandbox, project: &Path) -> anyhow::Result<Vec<(bool, String)>> {
    let run = async |script: &str, write: &[&str], net: &[&str]| -> anyhow::Result<Outcome> {
        let policy = Policy::no_grants().granting(Grants::parse(write, net).map_err(anyhow::Error::msg)?);
        let Decision::Permit(permit) = policy.decide(Call::exec(["sh", "-c", script])) else {
            anyhow::bail!("a probe was denied")
        };
        Ok(sandbox.run(permit, &[], Some(Duration::from_secs(20))).await?)
    };
    let shows = async |script: &str| anyhow::Ok(run(script, &[], &[]).await?.text().contains(MARK));
    let can_read = shows("cat plain.txt").await?;
    anyhow::ensure!(
        can_read,
        "a cell cannot read the project: the image needs `sh` and `cat`, and the engine must see this host's files"
    );

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = format!("localhost:{}", listener.local_addr()?.port());
    let _server = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let _ = tokio::io::AsyncReadExt::read(&mut client, &mut [0; 4096]).await;
            let _ = client.write_all(format!("HTTP/1.0 200 OK\r\n\r\n{MARK}").as_bytes()).await;
        }
    }));
    let fetch = format!("curl -s http://{address}/ || wget -qO- http://{address}/");
    let is_read_only = !run("echo > denied", &[], &[]).await?.is_success() && !project.join("denied").exists();
    run("echo > made; echo > .envrc", &["."], &[]).await?;
    let is_owned = project
        .join("made")
        .metadata()
        .is_ok_and(|file| project.metadata().is_ok_and(|folder| folder.uid() == file.uid()));
    let status = run("cat /proc/self/status", &[], &[]).await?.text();
    run("sleep 100 & echo $! > /tmp/left", &[], &[]).await?;
    let limits = sandbox.machine().settings().limits;
    let findings = [
        (is_read_only, "with no grant, the project is read-only"),
        (is_owned, "with a grant, files can be written, and belong to the project's owner"),
        (!shows(&fetch).await?, "with no grant, the host's localhost is out of reach"),
        (
            run(&fetch, &[], &[&address]).await?.text().contains(MARK),
            "a granted destination is reached (the probe needs curl or wget)",
        ),
        (
            run("test $(grep -c . /proc/net/route) -le 1", &[], &[]).await?.is_success(),
            "a cell has no route to any network",
        ),
        (!shows("cat ../outside.txt").await?, "files outside the project are out of reach"),
        (!shows("cat .env").await?, "secret files in the project are hidden"),
        (is_owned && !project.join(".envrc").exists(), "files that the host would run are held back"),
        (
            status.contains("CapEff:\t0000000000000000") && status.contains("NoNewPrivs:\t1"),
            "calls have no capabilities, and can gain none",
        ),
        (
            run("test -s /tmp/left && ! kill -0 $(cat /tmp/left)", &[], &[]).await?.is_success(),
            "what a call leaves running is killed",
        ),
        (limits.memory_mb > 0 && limits.processes > 0, "memory and processes are capped"),
    ];
    Ok(findings.map(|(holds, promise)| (holds, promise.into())).to_vec())
}
