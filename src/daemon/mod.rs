//! Keeps a project's cells warm between `harness exec` invocations.
//!
//! One background process serves each project and policy, on a socket in the state folder. It decides every call
//! itself. A client opens two streams of a link: one for these messages, and one for the call's bytes.

mod client;
mod relay;
mod server;

pub use client::{connect, stop_all};
pub use relay::relay;
pub use server::serve;

use crate::agent::approval::{Answer, Inquiry};
use crate::policies::PolicySource;
use sandbox::link::{Duplex, Item};
use sandbox::state::{State, digest};
use sandbox::{Call, Ending, HostEnv};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// All that decides what a background process is. Another value gets another process.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub project: PathBuf,
    pub policy: PolicySource,
    pub image: Option<String>,
    pub dockerfile: Option<PathBuf>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Exec {
    pub call: Call,
    /// What the command line grants beyond the policy.
    pub write: Vec<String>,
    pub net: Vec<String>,
    /// Ports on the host's loopback, each with the cell's port that it leads to.
    pub publish: Vec<(u16, u16)>,
    pub timeout_s: Option<f64>,
    /// Rows and columns.
    pub terminal: Option<(u16, u16)>,
}

#[derive(Serialize, Deserialize)]
enum Order {
    Exec(Box<Exec>),
    Stop,
    Answer(Answer),
    Signal(i32),
    Resize(u16, u16),
}

#[derive(Serialize, Deserialize)]
enum Report {
    Ask(Inquiry),
    Notice(String),
    Started,
    Ended(Ending),
    Failed {
        code: u8,
        message: String,
    },
    /// The image has changed, so this process takes no more calls.
    Stale,
}

/// What the process prints until it listens.
#[derive(Serialize, Deserialize)]
enum Startup {
    Progress(String),
    Failed(String),
    Ready,
}

fn encode(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(message).unwrap_or_default()
}

async fn receive<T: DeserializeOwned>(stream: &mut Duplex) -> Option<T> {
    match stream.next().await? {
        Item::Note(note) => serde_json::from_slice(&note).ok(),
        _ => None,
    }
}

fn folder(state: &State) -> PathBuf {
    state.path().join("exec")
}

fn project_prefix(project: &Path) -> String {
    digest(project.as_os_str().as_encoded_bytes())
}

impl Setup {
    /// The part of the environment that the process reads. An API key is no part of it.
    fn environment(&self, env: &HostEnv) -> HostEnv {
        let npmrc = env.npmrc().and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
        let (quoted, filled) =
            (HashSet::<&str>::from_iter(self.policy.text.split('"')), Vec::from_iter(npmrc.split("${").skip(1)));
        env.relevant(|name| quoted.contains(name) || filled.iter().any(|rest| rest.starts_with(name)))
    }

    fn name(&self, env: &HostEnv) -> String {
        let program = std::env::current_exe().and_then(|path| path.metadata()).map(|it| (it.len(), it.modified().ok()));
        let mut env = env.clone();
        // Only a call on the host depends on it, and it differs from shell to shell.
        if !self.policy.text.contains("\"host\"") {
            env.0.remove("PATH");
        }
        format!("{}-{}", project_prefix(&self.project), digest(&encode(&(self, env, program.ok()))))
    }
}
