//! Secret files and sockets in the user's own folder.

use crate::*;

const EVERYTHING: &str = "grep -R . . 2>&1; true";

#[test]
fn secret_files_are_hidden_however_they_are_reached() {
    let it = Fixture::new();
    for path in
        [".env", "apps/web/.env.local", "tls/server.KEY", ".npmrc", "conf/prod.json", "private/a", "real-settings"]
    {
        it.write(path, DUMMY);
    }
    it.write(".env.example", "sample");
    it.write(".env.test", "revealed");
    it.link("alias", ".env");
    it.link("apps/.env", "../real-settings");
    it.policy(json!({ "default": "allow", "hide": ["conf/prod.json", "private/"], "reveal": [".env.test"] }));
    let mut mcp = Mcp::start(&it, None);
    let seen = it.sh(&[], EVERYTHING).ok() + &mcp.call("grep", json!({ "pattern": "." })).unwrap();
    assert!(seen.contains("sample") && seen.contains("revealed") && !seen.contains(DUMMY), "{seen}");
    for path in [".env", "alias", "private/a"] {
        refused(mcp.call("read_file", json!({ "path": path })), "hidden by policy");
    }
}

#[test]
fn a_write_grant_neither_uncovers_nor_harms_a_secret() {
    let it = Fixture::new();
    it.write("conf/.env", DUMMY);
    it.write("plain/a", "");
    it.sh(WRITE, "mv plain moved").ok();
    for attempt in ["echo x > conf/.env", "rm conf/.env", "mv conf/.env a", "ln conf/.env b", "mv -T conf node_modules"]
    {
        it.sh(WRITE, attempt).fails("conf");
    }
    assert!(!it.sh(WRITE, EVERYTHING).ok().contains(DUMMY));
    assert_eq!(it.read("conf/.env"), DUMMY);
}

#[test]
fn a_secret_that_is_saved_by_rename_or_added_stays_hidden() {
    let it = Fixture::new();
    it.write(".env", "old");
    it.sh(&[], "true").ok();
    it.write("../draft", DUMMY);
    std::fs::rename(it.root.join("draft"), it.project.join(".env")).unwrap();
    it.write("new/deep/.env", DUMMY);
    it.write("new/deep/control", "seen");
    let seen = it.sh(&[], EVERYTHING).ok();
    assert!(seen.contains("seen") && !seen.contains(DUMMY), "{seen}");
    std::fs::remove_file(it.project.join(".env")).unwrap();
    it.sh(WRITE, "true").ok();
    assert!(!it.has(".env"), "no placeholder is left");
}

#[test]
fn a_busy_cell_is_stopped_when_a_secret_appears() {
    let it = Fixture::new();
    let mut busy =
        it.start_exec(&[], &["sh", "-c", "echo up; until test -e go; do sleep 0.05; done; echo still; sleep 900"]);
    first_line(&mut busy);
    it.write("go", "");
    assert_eq!(first_line(&mut busy), "still");
    it.write(".env", DUMMY);
    Ran::of(busy).ends(137, ".env is new or has changed");
}

#[test]
fn a_tracked_file_shows_what_git_has_and_no_more() {
    let it = Fixture::new();
    it.write(".npmrc", "save-exact=true\n");
    it.commit_all();
    it.write(".env", DUMMY);
    assert_eq!(it.sh(&[], "cat .npmrc").ok(), "save-exact=true\n");
    it.write(".npmrc", format!("save-exact=true\n_authToken={DUMMY}\n"));
    assert_eq!(it.sh(&[], "cat .npmrc; git status --short").ok(), "save-exact=true\n");
}

#[test]
fn a_socket_in_the_project_takes_no_connection() {
    let it = Fixture::new();
    let listeners =
        ["agent.sock", "shown.sock"].map(|name| std::os::unix::net::UnixListener::bind(it.project.join(name)).unwrap());
    it.policy(json!({ "default": "allow", "reveal": ["shown.sock"] }));
    let connect = |name| {
        it.exec(&[], &["python3", "-c", &format!("import socket; socket.socket(socket.AF_UNIX).connect('{name}')")])
    };
    connect("shown.sock").ok();
    connect("agent.sock").fails("Error");
    assert_eq!(
        listeners.map(|listener| listener.set_nonblocking(true).and_then(|()| listener.accept()).is_ok()),
        [false, true]
    );
}

#[test]
fn a_state_folder_inside_the_project_is_hidden() {
    let mut it = Fixture::new();
    it.state = it.project.join("state");
    assert_eq!(it.sh(WRITE, "ls -A state").ok(), "");
    assert!(it.stored("audit.jsonl").contains("ls -A state"));
}

#[test]
fn the_state_folder_is_hidden_wherever_in_the_project_it_is() {
    for folder in ["state", ".git/harness", "node_modules/.cache/harness"] {
        let mut it = Fixture::new();
        it.commit_all();
        it.state = it.project.join(folder);
        for flags in [&[], WRITE] {
            assert_eq!(it.sh(flags, &format!("ls -A {folder}")).ok(), "", "{folder}");
        }
        assert!(it.state.join("exec").exists());
    }
}
