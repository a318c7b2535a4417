//! The other sandboxes. They are installed from npm in ours, and run on the host, as their users do.

use crate::*;
use serde_json::json;

pub struct Peers(Fixture);

impl Peers {
    pub fn install() -> Peers {
        let it = Fixture::new();
        it.built_in_policy("web");
        it.write("package.json", "{}");
        it.write("library.mjs", include_str!("library.mjs"));
        it.exec(&[], &["npm", "install", "@openai/codex", "@anthropic-ai/sandbox-runtime"]).ok();
        it.harness(&["stop"]).ok();
        Peers(it)
    }

    pub fn program(&self, name: &str) -> String {
        self.0.project.join("node_modules/.bin").join(name).display().to_string()
    }

    /// The median time of a command through sandbox-runtime's library, once that is running.
    pub fn library(&self, it: &Fixture, allowed: &[String], command: &str, runs: usize) -> f64 {
        let job = json!({ "allowed": allowed, "command": command, "runs": runs }).to_string();
        let times = run(it, &["node", self.0.project.join("library.mjs").to_str().unwrap(), &job]);
        middle(serde_json::from_str(&times).unwrap())
    }
}
