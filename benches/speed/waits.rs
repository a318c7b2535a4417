//! The other things that a user waits for, on a project of the usual size and on one ten times that.

use crate::runs::{build, planned};
use crate::*;
use serde_json::Value;

/// Features and files.
const USUAL: (usize, usize) = (200, 1000);
const SESSIONS: usize = 7;

pub fn at_two_sizes() {
    let [usual, large] = [1, 10].map(|times| measure(USUAL.0 * times, USUAL.1 * times));
    for ((work, usual), (_, large)) in usual.into_iter().zip(large) {
        row(work, usual, "ten times the size", large);
    }
}

/// Half of the features pass already, each with a command check.
fn measure(features: usize, files: usize) -> Vec<(&'static str, f64)> {
    let it = planned(features, 0);
    let mut list: Vec<Value> = serde_json::from_str(&it.read("feature_list.json")).unwrap();
    for feature in &mut list[..features / 2] {
        feature["passes"] = true.into();
        feature["check"] = serde_json::json!({ "command": "cat", "args": ["app_spec.txt"] });
    }
    it.write("feature_list.json", Value::from(list).to_string());
    calls::fill(&it, files);
    it.commit_all();
    let launch = |sessions: usize| {
        let launched = jiff::Timestamp::now();
        let lines = build(&it, &["--json", "--max-iterations", &sessions.to_string()]);
        let event = |line| serde_json::from_str::<Value>(line).unwrap();
        let since = |event: &Value| {
            event["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().duration_since(launched)
        };
        Vec::from_iter(lines.lines().map(event).map(|event| (since(&event).as_secs_f64(), event)))
    };
    let (first, resumed) = (launch(SESSIONS), launch(1));
    let when = |events: &[(f64, Value)], kind: &str| {
        Vec::from_iter(events.iter().filter(|(_, event)| event["type"] == kind).map(|(time, _)| *time))
    };
    let between = |from: &str, to: &str, skip: usize| {
        middle(when(&first, from).into_iter().zip(&when(&first, to)[skip..]).map(|(from, to)| to - from).collect())
    };
    let passes = first.iter().filter(|(_, event)| event["type"] == "called" && event["tool"] == "pass_feature");
    let rules = (0..features / 10)
        .map(|id| serde_json::json!({ "command": format!("tool{id}"), "args": [{ "regex": "a|b" }] }));
    it.policy(serde_json::json!({ "rules": Vec::from_iter(rules) }));
    let explain = ["policy", "explain", "--policy", &it.policy_path(), "--", "npm", "install"];
    vec![
        ("Start-up, to the first request", when(&first, "session_started")[0]),
        ("Resuming, to the first request", when(&resumed, "session_started")[0]),
        ("`pass_feature`", middle(passes.map(|(_, event)| event["ms"].as_f64().unwrap() / 1e3).collect())),
        ("The gate", between("session_ended", "gated", 0)),
        ("Landing", between("gated", "landed", 0)),
        ("From landing to the next session", between("landed", "session_started", 1)),
        ("`policy explain`", median(30, || drop(it.harness(&explain).ok()))),
    ]
}
