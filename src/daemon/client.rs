//! Finds the background process, or starts it.

use super::{Order, Setup, Startup, encode};
use anyhow::{Context, bail};
use sandbox::HostEnv;
use sandbox::link::{Link, Side};
use sandbox::state::{State, at_socket, make_private};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

pub fn connect(setup: &Setup, env: &HostEnv, state: &State) -> anyhow::Result<Link> {
    let (env, folder) = (setup.environment(env), super::folder(state));
    let socket = folder.join(setup.name(&env));
    if let Ok(link) = dial(&socket) {
        return Ok(link);
    }
    make_private(&folder)?;
    // Of many that start at once, one starts the process and the others find it.
    let lock = File::create(folder.join(format!("lock-{}", super::project_prefix(&setup.project))))?;
    lock.lock()?;
    if let Ok(link) = dial(&socket) {
        return Ok(link);
    }
    start(setup, &env, state, &socket)?;
    dial(&socket).context("the background process does not answer")
}

fn dial(socket: &Path) -> std::io::Result<Link> {
    let stream = at_socket(socket, |path| UnixStream::connect(path))?;
    stream.set_nonblocking(true)?;
    Ok(Link::over(Side::Host, tokio::net::UnixStream::from_std(stream)?).0)
}

fn start(setup: &Setup, env: &HostEnv, state: &State, socket: &Path) -> anyhow::Result<()> {
    // It would hold open any pipe that we have inherited, and whoever reads that would wait for it.
    let inherited =
        std::fs::read_dir("/dev/fd")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for number in inherited.filter(|number| *number > 2) {
        // SAFETY: only a flag is set, and that fails harmlessly on a descriptor that is closed.
        let descriptor = unsafe { std::os::fd::BorrowedFd::borrow_raw(number) };
        let _ = rustix::io::fcntl_setfd(descriptor, rustix::io::FdFlags::CLOEXEC);
    }
    let mut command = Command::new(std::env::current_exe()?);
    command
        .arg("keep-warm")
        .arg(socket)
        .current_dir("/")
        .env_clear()
        .envs(&env.0)
        .env("HARNESS_STATE_DIR", state.path());
    #[allow(clippy::zombie_processes, reason = "it is meant to outlive us")]
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    child.stdin.take().context("it has no input")?.write_all(&encode(setup))?;
    let show = crate::views::stderr::image_progress();
    for line in BufReader::new(child.stdout.take().context("it has no output")?).lines() {
        match serde_json::from_str(&line?)? {
            Startup::Progress(line) => show(&line),
            Startup::Failed(why) => bail!(why),
            Startup::Ready => return Ok(()),
        }
    }
    bail!("the background process ended as it started")
}

/// Returns how many there were, once their containers are gone.
pub async fn stop_all(project: &Path, state: &State) -> usize {
    let entries = super::folder(state).read_dir().into_iter().flatten().flatten();
    let sockets =
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&super::project_prefix(project)));
    let links: Vec<Link> = sockets
        .filter_map(|socket| dial(&socket.path()).inspect_err(|_| drop(std::fs::remove_file(socket.path()))).ok())
        .collect();
    let stop = async |link: &Link| {
        let _order = link.open(&encode(&Order::Stop));
        link.closed().await;
    };
    futures_util::future::join_all(links.iter().map(stop)).await.len()
}
