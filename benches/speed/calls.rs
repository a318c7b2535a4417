//! What one call costs.

use crate::mcp::Mcp;
use crate::*;
use harness::agent::tools::Tools;
use sandbox::state::State;
use sandbox::{HostEnv, Machine, Placement, Sandbox};
use serde_json::json;

fn fill(it: &Fixture, files: usize) {
    (0..files).for_each(|number| {
        it.write(
            &format!("src/{}/{}/{number}.js", number % 50, number % 997),
            format!("export const n = {number};\n").repeat(20),
        )
    });
    it.git(&["init", "-q"]);
}

fn docker_exec(it: &Fixture) -> f64 {
    let idle = Idle::start(it);
    median(30, || drop(run(it, &["docker", "exec", &idle.1, "true"])))
}

pub fn warm_and_cold() {
    let it = Fixture::new();
    it.built_in_policy("web");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let tools = runtime.block_on(async {
        let source = harness::policies::PolicySource::read("web").unwrap();
        let (policy, state) = (source.parse().unwrap(), State::at(&it.state).unwrap());
        let machine = Machine::start(source.recipe(&policy), HostEnv::current(), state, &|_| {}).await.unwrap();
        let placement = Placement::Clone { folder: it.project.clone(), project: it.project.clone() };
        Tools::new(Sandbox::open(machine, placement).await.unwrap(), policy.into(), Default::default())
    });
    let input = json!({ "command": "true" });
    let ours = median(3000, || assert!(runtime.block_on(tools.call("exec", &input)).unwrap().text.contains("exit 0")));
    runtime.block_on(tools.sandbox.close());
    let (bare, exec) = (
        median(3000, || assert!(std::process::Command::new("/bin/true").output().unwrap().status.success())),
        docker_exec(&it),
    );
    row("A warm call in the loop", ours, "no sandbox", bare);
    row("A warm call in the loop", ours, "`docker exec`", exec);

    let mut mcp = Mcp::start(&it, None);
    row("A warm call over MCP", median(3000, || drop(mcp.exec(&["true"]).unwrap())), "`docker exec`", exec);
    drop(mcp);

    let cold = |_| (seconds(|| drop(it.exec(&[], &["true"]).ok())), it.harness(&["stop"]).ok()).0;
    let (ours, image) = (middle((0..15).map(cold).collect()), image(&it));
    row(
        "The first `harness exec`, cold",
        ours,
        "`docker run --rm`",
        median(15, || drop(run(&it, &["docker", "run", "--rm", "--network=none", &image, "true"]))),
    );
}

pub fn whole_process() {
    let it = Fixture::new();
    it.built_in_policy("web");
    fill(&it, 5000);
    let (work, ours) = ("A warm `harness exec`, on 5,000 files", median(300, || drop(it.exec(&[], &["true"]).ok())));
    row(work, ours, "`docker exec`", docker_exec(&it));
    // Installed in the sandbox, and run on the host, as their users do.
    it.write("../peers/package.json", "{}");
    it.exec(&["--project-dir", "../peers"], &["npm", "install", "@openai/codex", "@anthropic-ai/sandbox-runtime"]).ok();
    it.harness(&["stop", "--project-dir", "../peers"]).ok();
    for (peer, argv) in [
        ("`codex sandbox`", &["../peers/node_modules/.bin/codex", "sandbox", "--", "true"][..]),
        ("`srt`", &["../peers/node_modules/.bin/srt", "true"]),
    ] {
        match Ran::of(it.command(it.project.join(argv[0]), &argv[1..]).spawn().unwrap()) {
            Ran { code: 0, .. } => row(
                work,
                ours,
                peer,
                median(20, || drop(run(&it, &[&[it.project.join(argv[0]).to_str().unwrap()], &argv[1..]].concat()))),
            ),
            failed => eprintln!("{peer} does not run here: {}", failed.err.trim()),
        }
    }
}

pub fn large_project() {
    let (it, empty) = (Fixture::new(), Fixture::new());
    fill(&it, 100_000);
    let (mut mcp, mut other) = (Mcp::start(&it, None), Mcp::start(&empty, None));
    let time = |mcp: &mut Mcp| median(2000, || drop(mcp.exec(&["true"]).unwrap()));
    row("A call on 100,000 files", time(&mut mcp), "an empty project", time(&mut other));
    // The image's own ripgrep, so that only the sandbox differs.
    it.sh(&["--allow-write=bin"], "cp /usr/bin/rg bin").ok();
    let rg = it.project.join("bin/rg").display().to_string();
    for (tool, pattern, args) in
        [("grep", "n = 4242;", &["-n", "n = 4242;"][..]), ("glob", "4242*.js", &["--files", "-g", "4242*.js"])]
    {
        let ours = median(7, || assert!(mcp.call(tool, json!({ "pattern": pattern })).unwrap().contains("4242.js")));
        row(
            &format!("`{tool}` on 100,000 files"),
            ours,
            "ripgrep on the host",
            median(7, || drop(run(&it, &[&[rg.as_str()], args].concat()))),
        );
    }
    let memory = |mcp: &Mcp| {
        let status = std::fs::read_to_string(format!("/proc/{}/status", mcp.child.id())).unwrap_or_default();
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap_or("unknown").trim().to_owned()
    };
    let before = memory(&other);
    (0..100_000).for_each(|_| drop(other.exec(&["true"]).unwrap()));
    eprintln!("memory before and after 100,000 calls: {before}, {}", memory(&other));
}
