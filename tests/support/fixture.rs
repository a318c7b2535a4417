//! A throwaway project, home and state folder, and the built program run on them.
#![allow(dead_code, reason = "each test program uses its own part")]

use serde_json::Value;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// What stands in for a credential.
pub const DUMMY: &str = "dummy-credential-7f3a";
const ENGINE_VARIABLES: [&str; 5] = ["PATH", "DOCKER_HOST", "XDG_RUNTIME_DIR", "SSL_CERT_FILE", "SSL_CERT_DIR"];

pub struct Fixture {
    folder: tempfile::TempDir,
    pub root: PathBuf,
    pub project: PathBuf,
    pub home: PathBuf,
    pub state: PathBuf,
    pub env: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// scripts/test names a copy, for a user who cannot enter the checkout.
pub fn program() -> PathBuf {
    std::env::var_os("HARNESS_TEST_PROGRAM").map_or(env!("CARGO_BIN_EXE_harness").into(), Into::into)
}

/// Added to every policy, for an engine that cannot enforce limits.
pub fn has_limits() -> bool {
    std::env::var_os("HARNESS_TEST_NO_LIMITS").is_none()
}

impl Fixture {
    pub fn new() -> Fixture {
        let folder = tempfile::Builder::new()
            .prefix("harness-test-")
            .permissions(PermissionsExt::from_mode(0o755))
            .tempdir()
            .expect("a folder");
        let root = folder.path().canonicalize().expect("its path");
        let [project, home, state] = ["project", "home", "state"].map(|name| root.join(name));
        [&project, &home].iter().for_each(|folder| std::fs::create_dir(folder).expect("a folder"));
        let env =
            ENGINE_VARIABLES.iter().filter_map(|name| Some((name.to_string(), std::env::var(name).ok()?))).collect();
        let fixture = Fixture { folder, root, project, home, state, env };
        fixture.policy(serde_json::json!({ "default": "allow" }));
        fixture
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<str>) {
        self.env.push((name.into(), value.as_ref().into()));
    }

    /// `path` is relative to the project. A text that starts with `#!` is executable.
    pub fn write(&self, path: &str, text: impl AsRef<[u8]>) {
        let (path, text) = (self.project.join(path), text.as_ref());
        std::fs::create_dir_all(path.parent().expect("a parent"))
            .and_then(|()| std::fs::write(&path, text))
            .expect("a file");
        if text.starts_with(b"#!") {
            std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).expect("its mode");
        }
    }

    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.project.join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn has(&self, path: &str) -> bool {
        self.project.join(path).symlink_metadata().is_ok()
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(target, self.project.join(path)).expect("a link");
    }

    /// Sets the policy that `exec`, `sh` and `mcp` use.
    pub fn policy(&self, mut policy: Value) {
        if !has_limits() {
            (policy["limits"]["memory_mb"], policy["limits"]["processes"]) = (0.into(), 0.into());
        }
        self.write("../policy.json", policy.to_string());
    }

    pub fn built_in_policy(&self, name: &str) {
        let text = self.harness(&["policy", "show", name]).ok();
        let limits = if has_limits() { "" } else { r#""limits": {"memory_mb": 0, "processes": 0},"# };
        self.write("../policy.json", text.replacen("\"version\": 1,", &format!("\"version\": 1, {limits}"), 1));
    }

    pub fn policy_path(&self) -> String {
        self.root.join("policy.json").display().to_string()
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command
            .args(args)
            .current_dir(&self.project)
            .env_clear()
            .env("HOME", &self.home)
            .env("HARNESS_STATE_DIR", &self.state);
        command.envs(self.env.iter().cloned()).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn start(&self, args: &[&str]) -> Child {
        self.command(program(), args).stdin(Stdio::piped()).spawn().expect("harness starts")
    }

    pub fn harness(&self, args: &[&str]) -> Ran {
        Ran::of(self.start(args))
    }

    pub fn fed(&self, args: &[&str], input: &[u8]) -> Ran {
        let mut child = self.start(args);
        let (mut stdin, input) = (child.stdin.take().expect("its input"), input.to_vec());
        std::thread::spawn(move || stdin.write_all(&input));
        Ran::of(child)
    }

    pub fn start_exec(&self, flags: &[&str], argv: &[&str]) -> Child {
        self.start(&[&["exec", "--policy", &self.policy_path()], flags, &["--"], argv].concat())
    }

    pub fn exec(&self, flags: &[&str], argv: &[&str]) -> Ran {
        Ran::of(self.start_exec(flags, argv))
    }

    pub fn sh(&self, flags: &[&str], script: &str) -> Ran {
        self.exec(flags, &["sh", "-c", script])
    }

    /// The host's git, in the project.
    pub fn git(&self, args: &[&str]) -> String {
        let args = [
            &[
                "-c",
                "user.name=test",
                "-c",
                "user.email=test@localhost",
                "-c",
                "init.defaultBranch=main",
                "-c",
                "safe.directory=*",
            ],
            args,
        ]
        .concat();
        Ran::of(self.command("git", &args).spawn().expect("git starts")).ok().trim().into()
    }

    pub fn commit_all(&self) {
        self.git(&["init", "-q"]);
        self.git(&["add", "-A"]);
        self.git(&["commit", "-qm", "Work by the user", "--allow-empty"]);
    }

    /// The project's part of the state folder.
    pub fn store(&self) -> PathBuf {
        self.state.join("projects").read_dir().expect("a run").flatten().next().expect("a project").path()
    }

    /// The text of the files in the project's state folder whose names end so.
    pub fn stored(&self, ending: &str) -> String {
        let entries = ignore::WalkBuilder::new(&self.state).standard_filters(false).build().flatten();
        let files = entries.filter(|entry| entry.file_name().to_string_lossy().ends_with(ending));
        files
            .filter_map(|file| std::fs::read(file.path()).ok())
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            .collect()
    }

    pub fn docker(&self, args: &[&str]) -> String {
        Ran::of(self.command("docker", args).spawn().expect("docker starts")).out
    }

    /// The engine's description of each container that has something of this fixture's mounted.
    pub fn containers(&self) -> Vec<Value> {
        let ids = self.docker(&["ps", "--all", "--quiet", "--filter", "label=harness.pid"]);
        let all = self.docker(&[vec!["inspect"], ids.lines().collect()].concat());
        let all: Vec<Value> = serde_json::from_str(&all).unwrap_or_default();
        all.into_iter()
            .filter(|container| container["Mounts"].to_string().contains(self.root.to_str().expect("text")))
            .collect()
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        let _ = self.command(program(), &["stop"]).output();
        self.folder.disable_cleanup(std::env::var_os("HARNESS_TEST_KEEP").is_some());
    }
}

impl Ran {
    pub fn of(child: Child) -> Ran {
        let output = child.wait_with_output().expect("it ends");
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ran { code: output.status.code().unwrap_or(-1), out: text(&output.stdout), err: text(&output.stderr) }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        self.ends(0, "").out
    }

    /// Asserts the exit code, and that one of the outputs holds `text`.
    #[track_caller]
    pub fn ends(self, code: i32, text: &str) -> Ran {
        assert!(
            self.code == code && self.all().contains(text),
            "wanted exit {code} and {text:?}, got exit {}:\n{}",
            self.code,
            self.all()
        );
        self
    }

    /// Asserts a failure, for the reason that `text` shows.
    #[track_caller]
    pub fn fails(self, text: &str) -> Ran {
        let code = if self.code == 0 { 1 } else { self.code };
        self.ends(code, text)
    }

    pub fn all(&self) -> String {
        format!("{}{}", self.out, self.err)
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(120), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

pub fn signal(child: &Child, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), signal).expect("it is there");
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr()).expect("a port").port()
}

/// Waits for a call's first line of output.
pub fn first_line(child: &mut Child) -> String {
    let bytes = std::io::Read::bytes(std::io::BufReader::with_capacity(1, child.stdout.as_mut().expect("its output")));
    bytes.map_while(Result::ok).take_while(|byte| *byte != b'\n').map(char::from).collect()
}

/// A field of the process's status, such as `VmHWM`.
pub fn memory_kb(pid: u32, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).expect("it runs");
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse().ok());
    value.expect("that field")
}
