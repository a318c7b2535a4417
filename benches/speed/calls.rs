//! What one call costs.

use crate::mcp::Mcp;
use crate::peers::Peers;
use crate::*;
use harness::agent::tools::Tools;
use sandbox::state::State;
use sandbox::{HostEnv, Machine, Placement, Sandbox};
use serde_json::json;

pub fn fill(it: &Fixture, files: usize) {
    (0..files).for_each(|number| {
        it.write(
            &format!("src/{}/{}/{number}.js", number % 50, number % 97),
            format!("export const n = {number};\n").repeat(20),
        )
    });
    it.git(&["init", "-q"]);
}

fn docker_exec(it: &Fixture, idle: &Idle) -> f64 {
    median(3, || drop(run(it, &["docker", "exec", &idle.1, "true"])))
}

pub fn warm_and_cold() {
    let (it, peers) = (Fixture::new(), Peers::install());
    it.built_in_policy("web");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let tools = runtime.block_on(async {
        let source = harness::policies::PolicySource::read("web").unwrap();
        let (policy, state) = (source.parse().unwrap(), State::at(&it.state).unwrap());
        let machine = Machine::start(source.recipe(&policy), HostEnv::current(), state, &|_| {}).await.unwrap();
        let placement = Placement::Clone { folder: it.project.clone(), project: it.project.clone() };
        Tools::new(Sandbox::open(machine, placement).await.unwrap(), policy.into(), Default::default())
    });
    let (input, idle) = (json!({ "command": "true" }), Idle::start(&it, &["--network=none"]));
    let [ours, bare, exec] = in_turn(
        15,
        [
            &mut || {
                median(200, || assert!(runtime.block_on(tools.call("exec", &input)).unwrap().text.contains("exit 0")))
            },
            &mut || {
                median(200, || {
                    assert!(std::process::Command::new("/bin/true").env_clear().output().unwrap().status.success())
                })
            },
            &mut || docker_exec(&it, &idle),
        ],
    );
    runtime.block_on(tools.sandbox.close());
    row("A warm call in the loop", ours, "no sandbox", bare);
    row("A warm call in the loop", ours, "`docker exec`", exec);
    row("A warm call in the loop", ours, "sandbox-runtime's library", peers.library(&it, &[], "true", 40));

    let image = image(&it);
    let [ours, theirs] = in_turn(
        15,
        [&mut || (seconds(|| drop(it.exec(&[], &["true"]).ok())), it.harness(&["stop"]).ok()).0, &mut || {
            seconds(|| drop(run(&it, &["docker", "run", "--rm", "--network=none", &image, "true"])))
        }],
    );
    row("The first `harness exec`, cold", ours, "`docker run --rm`", theirs);
}

pub fn whole_process() {
    let (it, peers) = (Fixture::new(), Peers::install());
    it.built_in_policy("web");
    fill(&it, 5000);
    let (idle, mut mcp) = (Idle::start(&it, &["--network=none"]), Mcp::start(&it, None));
    let [ours, served, exec, codex, srt] = in_turn(
        11,
        [
            &mut || median(50, || drop(it.exec(&[], &["true"]).ok())),
            &mut || median(200, || drop(mcp.exec(&["true"]).unwrap())),
            &mut || docker_exec(&it, &idle),
            &mut || median(3, || drop(run(&it, &[&peers.program("codex"), "sandbox", "--", "true"]))),
            &mut || median(1, || drop(run(&it, &[&peers.program("srt"), "true"]))),
        ],
    );
    for (peer, theirs) in [("`docker exec`", exec), ("`codex sandbox`", codex), ("sandbox-runtime's `srt`", srt)] {
        row("A warm `harness exec`, on 5,000 files", ours, peer, theirs);
    }
    row("A warm call over MCP, on 5,000 files", served, "`docker exec`", exec);
}

pub fn large_project() {
    let (it, empty) = (Fixture::new(), Fixture::new());
    fill(&it, 100_000);
    let (mut mcp, mut other) = (Mcp::start(&it, None), Mcp::start(&empty, None));
    let time = |mcp: &mut Mcp| median(200, || drop(mcp.exec(&["true"]).unwrap()));
    let [large, small] = in_turn(11, [&mut || time(&mut mcp), &mut || time(&mut other)]);
    row("A call on 100,000 files", large, "an empty project", small);
    // The image's own ripgrep, so that only the sandbox differs.
    it.sh(&["--allow-write=bin"], "cp /usr/bin/rg bin").ok();
    let rg = it.project.join("bin/rg").display().to_string();
    // A plain `-g` lists ignored files too, and passes hidden ones over.
    let same_answer = ["--files", "--hidden", "-g", "!.git", "--type-add=it:4242*.js", "-tit"];
    for (tool, pattern, args, peer) in [
        ("grep", "n = 4242;", &["-n", "n = 4242;"][..], "ripgrep on the host"),
        ("glob", "4242*.js", &["--files", "-g", "4242*.js"], "`rg --files -g` on the host"),
        ("glob", "4242*.js", &same_answer, "ripgrep, with flags for the same answer"),
    ] {
        let [ours, theirs] = in_turn(
            11,
            [
                &mut || seconds(|| assert!(mcp.call(tool, json!({ "pattern": pattern })).unwrap().contains("4242.js"))),
                &mut || seconds(|| drop(run(&it, &[&[rg.as_str()], args].concat()))),
            ],
        );
        row(&format!("`{tool}` on 100,000 files"), ours, peer, theirs);
    }
    let before = memory_kb(other.child.id(), "VmRSS");
    (0..100_000).for_each(|_| drop(other.exec(&["true"]).unwrap()));
    eprintln!("memory before and after 100,000 calls: {before} kB, {} kB", memory_kb(other.child.id(), "VmRSS"));
}
