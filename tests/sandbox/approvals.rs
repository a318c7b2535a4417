//! Calls that need a person's yes, and calls that leave the sandbox.

use crate::*;

fn asking() -> Fixture {
    let it = Fixture::new();
    it.policy(json!({ "default": "allow", "rules": [{ "name": "careful", "command": "touch", "write": ["."], "action": "ask" }] }));
    it
}

/// Runs `exec` on a terminal, and types `answer` when it asks.
fn answering(it: &Fixture, answer: &str, argv: &[&str]) -> String {
    let mut screen = terminal::Screen::start(it, &[&["exec", "--policy", &it.policy_path(), "--"], argv].concat());
    screen.wait_for("why not:");
    screen.press(&format!("{answer}\n"));
    screen.finish().1
}

#[test]
fn with_nobody_to_ask_a_question_is_a_denial() {
    let it = asking();
    it.exec(&[], &["touch", "a"]).ends(126, "nobody to ask");
    refused(Mcp::start(&it, None).exec(&["touch", "a"]), "nobody to ask");
    assert!(!it.has("a"));
}

#[test]
fn a_terminal_shows_the_exact_call_and_takes_a_reason() {
    let it = asking();
    let shown = answering(&it, "use b instead", &["touch", "a \x1b[2J"]);
    assert!(shown.contains(r#"touch "a \u{1b}[2J""#) && shown.contains("write . (rule `careful`)"), "{shown}");
    assert!(shown.contains("the user said no: use b instead") && it.project.read_dir().unwrap().count() == 0);
    answering(&it, "y", &["touch", "b"]);
    assert!(it.has("b"));
}

#[test]
fn yes_is_for_one_call_or_for_the_same_call_from_then_on() {
    let it = asking();
    let mut mcp = Mcp::start(&it, Some(json!({ "action": "decline" })));
    refused(mcp.exec(&["touch", "a"]), "the user said no");
    for (always, name, questions) in
        [(false, "a", 2), (false, "a", 3), (true, "a", 4), (false, "a", 4), (false, "b", 5)]
    {
        mcp.answer = json!({ "action": "accept", "content": { "always": always } });
        mcp.exec(&["touch", name]).unwrap();
        assert_eq!(mcp.questions.len(), questions);
    }
    assert!(mcp.questions[0].contains("`touch a`? Grants: write ."));
}

#[test]
fn an_ignored_file_or_an_outside_path_needs_approval_whatever_the_rules_say() {
    let it = Fixture::new();
    it.write(".gitignore", "*.log\ndata/\nnode_modules/\n");
    for path in ["notes.log", "kept.log", "data/a", "node_modules/a/b.log", "plain", "../outside"] {
        it.write(path, "text");
    }
    it.commit_all();
    it.git(&["add", "-f", "kept.log"]);
    it.link("alias", "notes.log");
    let mut mcp = Mcp::start(&it, None);
    for path in ["plain", "kept.log", "node_modules/a/b.log"] {
        mcp.exec(&["cat", path, "/dev/null"]).unwrap();
    }
    for (path, why) in [
        ("notes.log", "git-ignored"),
        ("./data/../data/a", "git-ignored"),
        ("alias", "git-ignored"),
        ("../outside", "outside"),
        ("/etc/passwd", "outside"),
    ] {
        refused(mcp.exec(&["cat", path]), why);
        refused(mcp.exec(&["grep", &format!("--file={path}")]), why);
        refused(mcp.call("read_file", json!({ "path": path })), why);
    }
    mcp.exec(&["echo", "/api/users"]).unwrap();
    assert_eq!(
        Mcp::start(&it, Some(json!({ "action": "accept" }))).call("read_file", json!({ "path": "notes.log" })).unwrap(),
        "1\ttext\n"
    );
}

#[test]
fn a_host_rule_says_so_and_gets_a_clean_environment() {
    let mut it = Fixture::new();
    it.set("ANTHROPIC_API_KEY", DUMMY);
    it.write("../outside", "on the host");
    it.write("bin/bash", "#!/bin/sh\necho planted");
    it.set("PATH", format!("{}/bin:{}", it.project.display(), std::env::var("PATH").unwrap()));
    it.policy(json!({ "default": "allow", "rules": [{ "name": "trusted", "command": "bash", "on": "host" }] }));
    let script = "cat ../outside -; env; exit 3";
    let seen = Mcp::start(&it, None)
        .call("exec", json!({ "command": "bash", "args": ["-c", script], "stdin": ", fed" }))
        .unwrap_err();
    assert!(seen.starts_with("on the host, fed") && seen.ends_with("[exit 3]") && !seen.contains(DUMMY), "{seen}");
    it.sh(&[], script).ends(3, "No such file").ends(3, "outside the sandbox: rule `trusted`");
    it.exec(&["--timeout", "0.3"], &["bash", "-c", "sleep 900"]).ends(124, "timed out");
}

#[test]
fn the_strict_policy_runs_only_what_it_lists() {
    let it = Fixture::new();
    it.built_in_policy("strict");
    it.write("init.sh", "");
    it.exec(&[], &["chmod", "+x", "init.sh"]).ok();
    it.exec(&[], &["rm", "init.sh"]).ends(126, "no rule allows it");
    assert!(it.has("init.sh"));
    let rules: serde_json::Value =
        serde_json::from_str(&it.harness(&["policy", "suggest", "--policy", "strict", "--json"]).ok()).unwrap();
    assert_eq!(rules[0]["rule"], json!({ "command": "rm", "args": ["init.sh"], "exact": true }));
}
