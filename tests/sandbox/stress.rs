//! What a careless command can do. Each ends in a clear result, and the sandbox goes on working.

use crate::*;

fn limited(limits: serde_json::Value) -> Fixture {
    let it = Fixture::new();
    it.write("../policy.json", json!({ "default": "allow", "limits": limits }).to_string());
    it
}

#[test]
fn runaway_forks_and_memory_meet_their_limits() {
    let it = limited(json!({ "processes": 100, "memory_mb": 128 }));
    if !has_limits() {
        it.sh(&[], "true").ends(125, "cannot enforce `limits.");
        return;
    }
    it.exec(&["--timeout", "2"], &["bash", "-c", "f() { f | f & }; f; read -t 60 <> <(:); while :; do :; done"])
        .fails("fork");
    it.exec(&[], &["python3", "-c", "a = b'x' * (16 << 20)"]).ok();
    it.exec(&[], &["python3", "-c", "a = b'x' * (512 << 20)"]).ends(137, "limit of 128 MB");
    assert!(it.exec(&[], &["ps", "ax"]).ok().lines().count() < 6);
}

#[test]
fn endless_output_and_a_full_tmp_end_cleanly() {
    let it = Fixture::new();
    it.policy(json!({ "default": "allow", "limits": { "tmp_mb": 8 } }));
    let mut mcp = Mcp::start(&it, None);
    let flood = mcp.call("exec", json!({ "command": "yes", "timeout_s": 1 })).unwrap_err();
    assert!(flood.len() < 31_000 && flood.contains("timed out"));
    refused(mcp.exec(&["sh", "-c", "cat /dev/zero > /tmp/fill"]), "No space left");
    mcp.exec(&["sh", "-c", "rm /tmp/fill && echo a > /tmp/a"]).unwrap();
}

#[test]
fn two_hundred_calls_run_at_once() {
    let it = Fixture::new();
    let mut children: Vec<_> = (0..200).map(|_| it.start_exec(&[], &["sh", "-c", "echo up; exec cat"])).collect();
    children.iter_mut().for_each(|child| assert_eq!(first_line(child), "up"));
    children.into_iter().for_each(|child| drop(Ran::of(child).ok()));
}

#[test]
fn a_thousand_connections_are_open_at_once() {
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: files.maximum, ..files },
    )
    .unwrap();
    let (it, port) = (Fixture::new(), web::listen(|stream| std::io::copy(&mut &stream, &mut &stream).ok().map(drop)));
    let script = format!(
        "import socket\nall = [socket.create_connection(('localhost', {port})) for _ in range(1000)]\n\
         for s in all: s.send(b'x')\nprint(sum(s.recv(1) == b'x' for s in all))"
    );
    assert_eq!(it.exec(&["--allow-net", &format!("localhost:{port}")], &["python3", "-c", &script]).ok(), "1000\n");
}

#[test]
fn a_lost_cell_is_reported_and_replaced() {
    let it = Fixture::new();
    let mut busy = it.start_exec(&[], &["sh", "-c", "echo up; sleep 900"]);
    first_line(&mut busy);
    it.docker(&["kill", it.containers()[0]["Id"].as_str().unwrap()]);
    Ran::of(busy).ends(125, "cell was lost");
    it.sh(WRITE, "true").ok();
    it.sh(&[], "true").ok();
}

#[test]
fn a_guest_that_sends_nonsense_is_cut_off() {
    let it = Fixture::new();
    it.exec(&[], &["true"]).ok();
    it.harness(&["stop"]).ok();
    let mut shared = it.state.join("shared").read_dir().unwrap().flatten().map(|entry| entry.path());
    let guest = shared.find(|path| path.to_string_lossy().contains("/guest-")).unwrap();
    std::fs::write(&guest, "#!/bin/sh\nexec yes").unwrap();
    it.exec(&[], &["true"]).ends(125, "broken frame");
    it.harness(&["stop"]).ok();
    assert!(it.containers().is_empty());
    std::fs::remove_file(guest).unwrap();
    it.exec(&[], &["true"]).ok();
}
