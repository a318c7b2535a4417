//! The agent's tools.

use crate::*;

fn start() -> (Fixture, Mcp) {
    let it = Fixture::new();
    it.built_in_policy("web");
    let mcp = Mcp::start(&it, None);
    (it, mcp)
}

#[test]
fn shell_habits_get_advice_and_no_shell() {
    let (it, mut mcp) = start();
    refused(mcp.exec(&["cd", "src"]), "`cwd`");
    refused(mcp.exec(&["npm test"]), r#"{"command":"npm","args":["test"]}"#);
    refused(mcp.exec(&["touch", "a", "&&", "touch", "b"]), "its own call");
    refused(mcp.call("exec", json!({ "command": "touch", "args": "a 'b c'" })), r#"send ["a", "b c"]"#);
    assert_eq!(it.project.read_dir().unwrap().count(), 0);
    assert_eq!(mcp.exec(&["find", ".", "-exec", "echo", "$HOME;", "{}", ";"]).unwrap(), "$HOME; .\n[exit 0]");
}

#[test]
fn long_output_keeps_its_start_and_end_and_input_always_ends() {
    let (_it, mut mcp) = start();
    let output = mcp.exec(&["seq", "1000000"]).unwrap();
    assert!(
        output.len() < 31_000
            && output.starts_with("1\n2\n")
            && output.ends_with("1000000\n[exit 0]")
            && output.contains("bytes left out")
    );
    assert_eq!(mcp.exec(&["cat"]).unwrap(), "[exit 0, no output]");
    refused(
        mcp.call("exec", json!({ "command": "sh", "args": ["-c", "echo partial; sleep 900"], "timeout_s": 0.5 })),
        "partial\n[harness: timed out",
    );
}

#[test]
fn files_are_found_and_searched_as_git_sees_them() {
    let (it, mut mcp) = start();
    for path in ["src/a.ts", "src/deep/b.tsx", "c.ts", "dist/d.ts", ".github/e.yml"] {
        it.write(path, "one\nneedle\n");
    }
    it.write(".gitignore", "dist/");
    let mut glob = |pattern: &str, path: &str| mcp.call("glob", json!({ "pattern": pattern, "path": path })).unwrap();
    assert_eq!(glob("*.ts", "."), "c.ts\nsrc/a.ts");
    assert_eq!(glob("src/**/*.{ts,tsx}", "."), "src/a.ts\nsrc/deep/b.tsx");
    assert_eq!(glob("deep/*", "src"), "src/deep/b.tsx");
    assert_eq!(glob("**", ".").lines().count(), 5);
    assert_eq!(glob("*.py", "."), "[no files match]");
    assert_eq!(mcp.call("grep", json!({ "pattern": "ne+dle", "glob": "*.tsx" })).unwrap(), "src/deep/b.tsx:2:needle\n");
    assert_eq!(mcp.call("grep", json!({ "pattern": "--absent" })).unwrap(), "[no lines match]");
    refused(mcp.call("grep", json!({ "pattern": "(" })), "unclosed group");
    refused(mcp.call("grep", json!({ "pattern": "a", "path": "nowhere" })), "No such file");
}

#[test]
fn a_file_that_cannot_be_shown_says_why() {
    let (it, mut mcp) = start();
    it.write("empty.png", "");
    it.write("big", vec![b'a'; 33 << 20]);
    for (path, why) in
        [("empty.png", "is empty"), ("big", "larger than 32 MiB"), (".", "a folder"), ("absent", "No such file")]
    {
        refused(mcp.call("read_file", json!({ "path": path })), why);
    }
}

#[test]
fn a_path_rule_opens_only_its_own_files() {
    let it = Fixture::new();
    it.policy(json!({ "default": "allow", "rules": [{ "tool": "write_file", "path": "src/**", "write": ["src"] }] }));
    let mut mcp = Mcp::start(&it, None);
    let mut write = |path: &str| mcp.call("write_file", json!({ "path": path, "content": "x" }));
    write(it.project.join("src/a").to_str().unwrap()).unwrap();
    refused(write("src/../b"), "read-only by policy");
    assert!(it.has("src/a") && !it.has("b"));
}

#[test]
fn a_service_lives_with_its_daemons_until_it_is_stopped() {
    let (_it, mut mcp) = start();
    let start = json!({ "action": "start", "name": "web", "command": "sh", "args": ["-c", "python3 -um http.server 3000 &"], "timeout_s": 60 });
    assert!(mcp.call("service", start).unwrap().contains("listening on port 3000"));
    mcp.exec(&["curl", "-fsS", "localhost:3000/?marker"]).unwrap();
    eventually("it logs", || {
        mcp.call("service", json!({ "action": "logs", "name": "web" })).unwrap().contains("marker")
    });
    assert!(
        mcp.call("service", json!({ "action": "start", "name": "web", "timeout_s": 60 }))
            .unwrap()
            .contains("listening on port 3000")
    );
    mcp.call("service", json!({ "action": "stop", "name": "web" })).unwrap();
    refused(mcp.exec(&["curl", "-fsS", "localhost:3000"]), "onnect");
    refused(
        mcp.call("service", json!({ "action": "start", "name": "bad", "command": "false", "timeout_s": 60 })),
        "ended with exit 1",
    );
}

#[test]
fn the_official_sdks_client_lists_and_calls_the_tools() {
    let it = Fixture::new();
    it.write("package.json", "{}");
    it.write("client.mjs", include_str!("../fixtures/mcp-client.mjs"));
    it.built_in_policy("web");
    it.exec(&[], &["npm", "install", "@modelcontextprotocol/sdk"]).ok();
    it.policy(json!({ "default": "allow", "rules": [{ "tool": "write_file", "write": ["."], "action": "ask" }] }));
    let args = ["client.mjs", &program().display().to_string(), "mcp", "--policy", &it.policy_path()];
    let said = Ran::of(it.command("node", &args).spawn().unwrap()).ok();
    let said: serde_json::Value = serde_json::from_str(&said).unwrap();
    assert_eq!(
        said["tools"],
        json!(["browser", "edit_file", "exec", "glob", "grep", "read_file", "service", "write_file"])
    );
    assert_eq!((&said["echoed"], &said["asked"], it.read("note")), (&json!("hi\n[exit 0]"), &json!(1), "yes".into()));
}
