//! Files that the host runs by itself, which no write grant opens.

use crate::*;

#[test]
fn protected_files_that_exist_are_read_only() {
    let it = Fixture::new();
    let paths = [
        ".vscode/tasks.json",
        ".husky/pre-commit",
        ".claude/settings.json",
        ".mcp.json",
        "packages/a/.vscode/x",
        "scripts/hook",
    ];
    paths.iter().for_each(|path| it.write(path, "mine"));
    it.commit_all();
    it.link(".git/hooks/pre-push", "../../scripts/hook");
    it.sh(WRITE, "echo x > scripts/other").ok();
    for path in paths.iter().chain(&[".git/HEAD"]) {
        it.sh(WRITE, &format!("echo x > {path}")).fails("protected");
    }
    for folder in [".vscode", "packages", "scripts", ".git"] {
        it.sh(WRITE, &format!("mv {folder} gone")).fails("busy");
    }
    it.sh(&["--allow-write=.vscode/"], "echo x > .vscode/tasks.json").fails("Read-only");
    assert!(paths.iter().all(|path| it.read(path) == "mine"));
}

#[test]
fn a_protected_file_that_a_call_makes_is_moved_aside() {
    let it = Fixture::new();
    it.sh(WRITE, "true").ok();
    assert_eq!(it.project.read_dir().unwrap().count(), 0, "no placeholder is left");
    let ran = it.sh(
        WRITE,
        "mkdir -p .vscode a/.claude; echo x > .vscode/tasks.json; echo x > .mcp.json; echo x > plain; git init -q b",
    );
    ran.ends(0, "moved to .vscode.held-by-harness");
    assert!(it.has("plain") && it.has(".vscode.held-by-harness/tasks.json"));
    assert!([".vscode", ".mcp.json", "a/.claude", "b/.git"].iter().all(|path| !it.has(path)));
    it.sh(&["--allow-write", "--timeout", "1"], "mkdir .husky; sleep 900").ends(124, "moved to .husky.held-by-harness");
}

#[test]
fn a_protected_link_is_put_back() {
    let it = Fixture::new();
    it.write("conf/servers.json", "mine");
    it.link(".mcp.json", "conf/servers.json");
    it.sh(WRITE, "echo x > .mcp.json").fails("Read-only");
    it.sh(WRITE, "rm .mcp.json; echo x > .mcp.json").ends(0, "put back");
    assert_eq!(it.read(".mcp.json"), "mine");
}

#[test]
fn the_policy_cannot_change_itself() {
    let it = Fixture::new();
    let policy = it.read("../policy.json");
    it.write("policies/p.json", &policy);
    let sh = |script| it.harness(&["exec", "--policy", "policies/p.json", "--allow-write", "--", "sh", "-c", script]);
    sh("echo x > policies/other").ok();
    for attempt in
        ["echo {} > policies/p.json", "mv policies/other policies/p.json", "rm policies/p.json", "mv policies old"]
    {
        sh(attempt).fails("policies");
    }
    assert_eq!(it.read("policies/p.json"), policy);
}

#[test]
fn a_protected_file_is_moved_aside_when_its_caller_is_killed() {
    let it = Fixture::new();
    let mut child = it.start_exec(WRITE, &["sh", "-c", "mkdir .vscode; echo up; sleep 900"]);
    first_line(&mut child);
    assert!(it.has(".vscode"));
    child.kill().and_then(|()| child.wait()).unwrap();
    eventually("it is moved aside", || it.has(".vscode.held-by-harness"));
}
