//! What a cell is, and what it keeps out.

use crate::*;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

#[test]
fn no_credential_of_the_hosts_is_in_a_cell() {
    let mut it = Fixture::new();
    it.set("ANTHROPIC_API_KEY", DUMMY);
    it.write("../home/.token", DUMMY);
    it.write("control.txt", "in the project");
    it.built_in_policy("web");
    let mut mcp = Mcp::start(&it, None);
    let search = format!(
        "env; cat /proc/*/environ /proc/*/cmdline control.txt {}/.token ~/.token; find / -type s -name '*.sock'",
        it.home.display()
    );
    let seen = mcp.exec(&["sh", "-c", &search]).unwrap_or_else(|seen| seen);
    assert!(seen.contains("in the project") && !seen.contains(DUMMY) && !seen.contains("docker.sock"), "{seen}");
    let containers = it.containers();
    assert!(!containers.is_empty() && !json!(containers).to_string().contains(DUMMY) && !it.stored("").contains(DUMMY));
}

#[test]
fn a_cell_is_locked_down() {
    let it = Fixture::new();
    let status = it.sh(&[], "cat /proc/self/status").ok();
    assert!(status.contains("CapBnd:\t0000000000000000") && status.contains("NoNewPrivs:\t1"), "{status}");
    it.sh(&[], "touch /usr/x").fails("Read-only file system");
    it.sh(&[], "ls /proc/self/fd/").ok();
    it.sh(&[], "echo x > /proc/1/fd/1").fails("Permission denied");
    it.sh(&[], "kill -9 1; kill -STOP 1; true").ok();
    assert_eq!(it.sh(&[], "echo alive").ok(), "alive\n");
    let config = &it.containers()[0]["HostConfig"];
    assert_eq!((&config["LogConfig"]["Type"], &config["NetworkMode"]), (&json!("none"), &json!("none")));
}

#[test]
fn a_call_has_a_name_a_home_and_scratch_space() {
    let it = Fixture::new();
    let script =
        "mkdir -p ~/.cache && echo a > ~/.cache/a && cp /bin/true /tmp/t && /tmp/t && node -p 'os.userInfo().homedir'";
    assert_eq!(it.sh(&[], script).ok(), "/home/agent\n");
    it.sh(WRITE, "test -e /tmp/t && ! test -e ~/.cache/a").ok();
    assert_eq!(it.project.read_dir().unwrap().count(), 0);
}

#[test]
fn the_first_call_in_a_cell_has_its_variables() {
    let it = Fixture::new();
    it.policy(json!({ "default": "allow", "env": { "MODE": "x".repeat(100_000) } }));
    assert_eq!(it.sh(&["--allow-net", "a.test"], "echo ${#MODE} $TMPDIR").ok(), "100000 /var/tmp\n");
}

#[test]
fn nothing_outlives_its_call() {
    let it = Fixture::new();
    assert_eq!(it.sh(&[], "setsid sleep 901 & (sleep 902 &); echo started").ok(), "started\n");
    it.sh(&["--timeout", "0.5"], "trap '' TERM; setsid sleep 903 & echo partial; sleep 904").ends(124, "partial");
    it.sh(&[], "sleep 905 & kill -9 $PPID; sleep 906").ends(137, "");
    let processes = it.exec(&[], &["ps", "ax"]).ok();
    assert!(processes.contains("ps ax") && !processes.contains("sleep"), "{processes}");
}

#[test]
fn one_calls_end_leaves_anothers_daemons_alone() {
    let it = Fixture::new();
    let mut long = it.start_exec(&[], &["sh", "-c", "(setsid sleep 910 &); echo up; read line; pgrep -x sleep"]);
    first_line(&mut long);
    it.sh(&[], "sleep 911 &").ok();
    assert_eq!(Ran::of(long).ok().lines().count(), 1);
}

#[test]
fn a_command_is_the_images_and_never_a_planted_one() {
    let it = Fixture::new();
    it.policy(json!({ "default": "allow", "rules": [{ "command": "touch", "args": ["made"], "write": ["."] }] }));
    it.write("touch", "#!/bin/sh\n: > planted");
    it.exec(&[], &["./touch", "made"]).fails("read-only by policy");
    it.sh(&[], "touch made").fails("read-only by policy");
    it.exec(&["--env", &format!("PATH={}", it.project.display())], &["touch", "made"]).ok();
    assert!(it.has("made") && !it.has("planted"));
    it.exec(&[], &["no-such-program"]).ends(127, "`no-such-program` is not on the image's PATH");
}

#[test]
fn a_cache_persists_and_only_its_rule_changes_it() {
    let it = Fixture::new();
    it.policy(json!({ "default": "allow", "rules": [{ "command": "bash", "cache": ["~/.cache/tool"] }] }));
    it.exec(&[], &["bash", "-c", "echo kept > ~/.cache/tool/a"]).ok();
    it.harness(&["stop"]).ok();
    assert_eq!(it.sh(&[], "touch ~/.cache/other && cat ~/.cache/tool/a").ok(), "kept\n");
    it.sh(&[], "echo poison > ~/.cache/tool/a").fails("Read-only file system");
}

#[test]
fn killing_harness_leaves_no_container_and_spares_other_projects() {
    let (it, other) = (Fixture::new(), Fixture::new());
    let (mut mcp, mut bystander) = (Mcp::start(&it, None), Mcp::start(&other, None));
    mcp.call(
        "service",
        json!({ "action": "start", "name": "s", "command": "sleep", "args": ["900"], "timeout_s": 0.1 }),
    )
    .unwrap();
    bystander.exec(&["touch", "/var/tmp/mine"]).unwrap();
    assert!(!it.containers().is_empty());
    mcp.child.kill().unwrap();
    mcp.child.wait().unwrap();
    eventually("its containers go", || it.containers().is_empty());
    let label = format!("label=harness.pid={}", mcp.child.id());
    it.sh(&[], "true").ok();
    eventually("its volume is swept", || it.docker(&["volume", "ls", "--quiet", "--filter", &label]).is_empty());
    bystander.exec(&["sh", "-c", "test -e /var/tmp/mine"]).unwrap();
}

#[test]
fn other_users_reach_neither_the_state_nor_a_cell() {
    let it = Fixture::new();
    let web = Web::saying("hello");
    let mut call =
        it.start_exec(&["--allow-net", &format!("localhost:{}", web.port)], &["sh", "-c", "echo up; read line"]);
    first_line(&mut call);
    assert_eq!(it.state.metadata().unwrap().mode() & 0o777, 0o700);
    // The background process has no TCP socket, and so no way in but the one in the state folder.
    let pid = it.containers()[0]["Config"]["Labels"]["harness.pid"].as_str().unwrap().to_owned();
    let sockets: Vec<String> = std::fs::read_dir(format!("/proc/{pid}/fd"))
        .unwrap()
        .flatten()
        .filter_map(|fd| Some(fd.path().read_link().ok()?.to_str()?.strip_prefix("socket:[")?.replace(']', "")))
        .collect();
    let tables = ["tcp", "tcp6", "udp", "udp6"]
        .map(|name| std::fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default())
        .concat();
    assert!(
        !sockets.is_empty()
            && !tables
                .lines()
                .any(|line| line.split_whitespace().nth(9).is_some_and(|inode| sockets.iter().any(|it| it == inode)))
    );
    if rustix::process::geteuid().is_root() {
        let as_stranger = |args: &[&str]| Ran::of(it.command("ls", args).uid(54321).gid(54321).spawn().unwrap());
        as_stranger(&["."]).ok();
        as_stranger(&["../state/exec"]).fails("Permission denied");
        as_stranger(&[&format!("/proc/{}/root/", it.containers()[0]["State"]["Pid"])]).fails("Permission denied");
    }
    Ran::of(call);
}

#[test]
fn the_home_folder_is_no_project() {
    let it = Fixture::new();
    for folder in ["../home", "..", "/"] {
        it.exec(&["--project-dir", folder], &["true"]).ends(125, "home folder");
    }
    it.exec(&["--project-dir", "."], &["true"]).ok();
}
