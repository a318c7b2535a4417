//! Whole runs, with a scripted model, and the commands that read their log.

use crate::*;
use serde_json::{Value, json};

pub fn planned(features: usize, delay_ms: u64) -> Fixture {
    let it = Fixture::new();
    it.write("app_spec.txt", "Make the files.");
    it.write("init.sh", "#!/bin/sh\n");
    it.write(
        "feature_list.json",
        (1..=features).map(|id| json!({ "description": format!("File {id}") })).collect::<Value>().to_string(),
    );
    it.commit_all();
    let write = json!({ "calls": [{ "tool": "write_file", "input": { "path": "f{{feature}}", "content": "ok" } }] });
    let look = json!({ "calls": [{ "tool": "exec", "input": { "command": "git", "args": ["status"] } }] });
    let pass = json!({ "calls": [{ "tool": "pass_feature", "input": { "id": "{{feature}}", "check": { "command": "cat", "args": ["f{{feature}}"] } } }] });
    it.write(
        "../script.json",
        json!({ "delay_ms": delay_ms, "sessions": [{ "turns": [look, write, look, pass, { "text": "Done." }] }] })
            .to_string(),
    );
    it
}

fn start(it: &Fixture, flags: &[&str]) -> std::process::Child {
    it.start(&[&["run", "--model", "script:../script.json", "--no-review"], flags].concat())
}

pub fn build(it: &Fixture, flags: &[&str]) -> String {
    Ran::of(start(it, flags)).ok()
}

/// Five turns of three seconds a feature. A real session is longer, which only helps workers.
pub fn workers() {
    let time = |workers: usize| {
        let (it, mut memory) = (planned(40, 3000), 0);
        let took = seconds(|| {
            let mut child = start(&it, &["--workers", &workers.to_string()]);
            while !fixture::first_line(&mut child).contains("40/40") {
                memory = memory_kb(child.id(), "VmHWM");
            }
            Ran::of(child).ok();
        });
        eprintln!("the most memory with {workers} at work: {memory} kB");
        took
    };
    let one = time(1);
    [4, 8]
        .into_iter()
        .for_each(|workers| row(&format!("40 features, {workers} workers"), time(workers), "one worker", one));
}

pub fn long_log() {
    let it = planned(20, 0);
    build(&it, &[]);
    let log = it.store().join("events.jsonl");
    let events = std::fs::read_to_string(&log).unwrap();
    std::fs::write(log, events.lines().cycle().take(100_000).flat_map(|line| [line, "\n"]).collect::<String>())
        .unwrap();
    for (command, target) in [("status", 0.05), ("report", 2.0)] {
        row(
            &format!("`{command}` with 100,000 events"),
            median(7, || drop(it.harness(&[command]).ok())),
            "its target",
            target,
        );
    }
}
