//! The loop, through the built program: a real engine, real git and a real browser, with a model that is scripted.
#![allow(clippy::unwrap_used, reason = "clippy exempts tests, but not their helpers")]

mod budget;
mod crashes;
mod demo;
mod faults;
#[path = "../support/fixture.rs"]
mod fixture;
mod gate;
mod landing;
mod machine;
mod main_job;
#[path = "../support/mcp.rs"]
mod mcp;
#[path = "../support/model_server.rs"]
mod model_server;
mod proof;
mod task;
#[path = "../support/terminal.rs"]
mod terminal;
mod views;
#[path = "../support/web.rs"]
mod web;
mod workers;

use fixture::*;
use model_server::{Answer, ModelServer, Request};
use serde_json::{Value, json};

type Call = (&'static str, Value);
const INIT: &str = "#!/bin/sh\nexit 0\n";

/// A folder with a spec in it. Feature N is that the file `fN` says `ok`.
fn project() -> Fixture {
    let it = Fixture::new();
    it.built_in_policy("web");
    it.write("app_spec.txt", "Make the files.");
    it
}

/// The same, as a repository that has been through the initializer.
fn planned(count: usize) -> Fixture {
    let it = project();
    it.write("feature_list.json", json!(features(count)).to_string());
    it.write("init.sh", INIT);
    it.commit_all();
    it
}

fn features(count: usize) -> Vec<Value> {
    (1..=count)
        .map(|id| json!({ "category": "functional", "description": format!("File {id} is there"), "steps": ["Look"] }))
        .collect()
}

fn write(path: &str, content: &str) -> Call {
    ("write_file", json!({ "path": path, "content": content }))
}

fn exec(argv: &[&str]) -> Call {
    ("exec", json!({ "command": argv[0], "args": argv[1..] }))
}

fn commit(message: &str) -> Vec<Call> {
    vec![exec(&["git", "add", "-A"]), exec(&["git", "commit", "-m", message])]
}

fn offer(id: usize, argv: &[&str]) -> Call {
    ("pass_feature", json!({ "id": id, "check": exec(argv).1 }))
}

fn pass(id: usize) -> Call {
    offer(id, &["grep", "ok", &format!("f{id}")])
}

fn plan(count: usize) -> Vec<Call> {
    vec![("add_features", json!({ "features": features(count) })), write("init.sh", INIT)]
}

fn build(id: usize) -> Vec<Call> {
    [vec![write(&format!("f{id}"), "ok"), pass(id)], commit(&format!("Make file {id}"))].concat()
}

fn tag<'a>(message: &'a str, name: &str) -> Option<&'a str> {
    Some(message.split_once(&format!("<{name}>\n"))?.1.split_once(&format!("\n</{name}>"))?.0)
}

/// The feature that a request is about. `None` for the initializer.
fn feature_of(request: &Request) -> Option<usize> {
    tag(&request.first_message(), "feature")?.strip_prefix("Feature ")?.split(' ').next()?.parse().ok()
}

/// These calls in the first turn, and then the end of the session.
fn once(request: &Request, calls: Vec<Call>) -> Answer {
    if request.turn() == 0 && !calls.is_empty() { Answer::calls(calls) } else { Answer::text("Done.") }
}

/// What a model that does as it is asked would answer, for a spec of `count` features.
fn dutiful(request: &Request, count: usize) -> Answer {
    match feature_of(request) {
        Some(_) if request.tool_names().contains(&"verdict".into()) => {
            once(request, vec![("verdict", json!({ "approved": true, "reasons": "It is there." }))])
        }
        Some(id) => once(request, build(id)),
        None => once(request, plan(count)),
    }
}

impl Fixture {
    /// Points the program at a strict Messages server on loopback.
    fn serve(&mut self, answer: impl FnMut(&Request) -> Answer + Send + 'static) -> ModelServer {
        let server = ModelServer::start(answer);
        server.variables().into_iter().for_each(|(name, value)| self.set(name, value));
        server
    }

    fn start_run(&self, flags: &[&str]) -> std::process::Child {
        self.start(&[&["run", "--policy", &self.policy_path(), "--no-review"], flags].concat())
    }

    fn run(&self, flags: &[&str]) -> Ran {
        Ran::of(self.start_run(flags))
    }

    fn status(&self) -> Value {
        serde_json::from_str(&self.harness(&["status", "--json"]).ok()).expect("JSON")
    }

    fn list(&self) -> Vec<Value> {
        serde_json::from_str(&self.read("feature_list.json")).expect("JSON")
    }

    fn passes(&self) -> Vec<bool> {
        self.list().iter().map(|feature| feature["passes"] == true).collect()
    }
}

/// Everything that the model was told in results.
fn results(server: &ModelServer) -> Vec<String> {
    server.requests().iter().flat_map(Request::last_results).collect()
}

/// The first message of each session on this feature.
fn briefs(server: &ModelServer, id: usize) -> Vec<String> {
    server
        .requests()
        .iter()
        .filter(|request| request.turn() == 0 && feature_of(request) == Some(id))
        .map(Request::first_message)
        .collect()
}
