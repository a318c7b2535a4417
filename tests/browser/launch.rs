//! A container with a fixture's server, and Chromium beside it.

use std::{
    path::Path,
    pin::Pin,
    process::Stdio,
    sync::Arc,
    task::{Context, Poll},
};

use harness::browser::{Launcher, PROGRAMS, Pipe, flags};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, BufReader, ReadBuf},
    process::{Child, ChildStdout, Command},
};

const IMAGE: &str = "scratch-agent";
/// Where the project is in the container.
pub const ROOT: &str = "/workspace";

/// Runs `command` in `project` until the launcher is dropped, and returns once it serves port 3000.
pub async fn serve(project: &Path, command: &str) -> Launcher {
    let name = format!("browser-test-{:016x}", fastrand::u64(..));
    let wait = "timeout 60 sh -c 'until curl -s -o /dev/null localhost:3000; do sleep 0.1; done'";
    // `cat` ends with our end of the pipe, and the container with it.
    let script = format!("{command} >&2 & {wait} && echo ready && cat");
    let mut container = docker_run(project)
        .args(["--name", &name, "--network=none", IMAGE, "sh", "-c", &script])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let first_line = BufReader::new(container.stdout.take().unwrap()).lines().next_line().await.unwrap();
    assert_eq!(first_line.as_deref(), Some("ready"), "`{command}` did not start");

    Arc::new(move || {
        let _keep_alive = &container;
        let spawned = Command::new("docker")
            .args(["exec", "-i", &name, "sh", "-c", r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#])
            .arg(PROGRAMS[0])
            .args(flags())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn();
        Box::pin(async move {
            let mut child = spawned?;
            let (stdin, stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
            Ok(Pipe { input: Box::new(Output { stdout, _child: child }), output: Box::new(stdin) })
        })
    })
}

/// Installs the project's npm packages.
pub async fn install(project: &Path) {
    let mut docker = docker_run(project);
    if let Ok(bundle) = std::env::var("NODE_EXTRA_CA_CERTS") {
        docker.arg(format!("--volume={bundle}:/ca.pem:ro")).arg("--env=NODE_EXTRA_CA_CERTS=/ca.pem");
    }
    docker.args(["--network=host", IMAGE, "npm", "install", "--no-audit"]);
    assert!(docker.status().await.unwrap().success());
}

/// As confined as a cell.
fn docker_run(project: &Path) -> Command {
    let mut docker = Command::new("docker");
    docker.args(["run", "-i", "--rm", "--init", "--read-only", "--cap-drop=ALL", "--env=HOME=/home/test"]);
    docker.args(["--tmpfs=/tmp", "--tmpfs=/var/tmp", "--tmpfs=/home/test:mode=1777", "--workdir", ROOT]);
    docker.arg(format!("--user={}", rustix::process::getuid().as_raw()));
    docker.arg(format!("--volume={}:{ROOT}", project.display()));
    docker
}

struct Output {
    stdout: ChildStdout,
    _child: Child,
}

impl AsyncRead for Output {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<std::io::Result<()>> {
        Pin::new(&mut self.stdout).poll_read(cx, buf)
    }
}
