//! Git in a cell: it works, and it leaves nothing that the host's git would run.

use crate::*;

fn repository() -> Fixture {
    let it = Fixture::new();
    it.built_in_policy("web");
    it.write("a", "1");
    it.commit_all();
    it
}

fn commit(it: &Fixture, flags: &[&str]) {
    it.exec(flags, &["git", "add", "-A"]).ok();
    it.exec(flags, &["git", "commit", "-qm", "From a cell"]).ok();
}

#[test]
fn a_new_repository_can_be_made_and_committed_to() {
    let it = Fixture::new();
    it.built_in_policy("web");
    it.write("a", "1");
    it.write(".env", DUMMY);
    it.exec(&[], &["git", "init", "-q"]).ok();
    commit(&it, &[]);
    assert_eq!(it.git(&["log", "--format=%an: %s", "--name-only"]), "harness: From a cell\n\na");
}

#[test]
fn git_data_that_runs_things_cannot_be_changed() {
    let it = repository();
    it.git(&["config", "core.hooksPath", "tools/hooks"]);
    let open = &["--allow-write", "--allow-write=.git"];
    it.sh(open, "echo x > .git/description").ok();
    it.exec(&[], &["git", "config", "core.fsmonitor", "touch marker"]).fails("config");
    for attempt in ["echo x > .git/hooks/post-commit", "mv .git old", "mv .git/hooks .git/old", "cp a .git/config"] {
        it.sh(open, attempt).fails(".git");
    }
    let plant = "mkdir -p tools/hooks evil; printf '#!/bin/sh\ntouch marker' > tools/hooks/pre-commit; chmod +x tools/hooks/*; \
                 cp -r .git/objects .git/refs evil; printf '[core]\nfsmonitor = touch marker' > evil/config; echo ../evil > .git/commondir";
    it.sh(open, plant).ends(0, "commondir is protected");
    it.git(&["status"]);
    it.git(&["commit", "--allow-empty", "-m", "By the user"]);
    assert!(!it.has("marker"));
    commit(&it, &[]);
}

#[test]
fn credentials_in_gits_config_are_hidden() {
    let it = repository();
    it.git(&["remote", "add", "origin", &format!("https://me:{DUMMY}@git.test/a.git")]);
    it.git(&["config", "http.extraHeader", &format!("Authorization: Bearer {DUMMY}")]);
    let seen = it.sh(&[], "git remote -v; grep -r . .git/config").ok();
    assert!(seen.contains("https://git.test/a.git") && !seen.contains(DUMMY), "{seen}");
}

#[test]
fn a_linked_worktree_commits_and_its_sibling_stays_out_of_sight() {
    let it = repository();
    it.git(&["worktree", "add", "-q", "../linked"]);
    it.git(&["worktree", "add", "-q", "../third"]);
    it.write("uncommitted", DUMMY);
    it.write("../linked/b", "2");
    let there = &["--project-dir", "../linked"];
    commit(&it, there);
    it.sh(there, "cat ../project/uncommitted").fails("No such file");
    it.exec(there, &["git", "worktree", "prune"]);
    assert_eq!(it.git(&["-C", "../third", "log", "-1", "--format=%s", "linked"]), "From a cell");
    it.harness(&["stop", "--project-dir", "../linked"]).ok();
}

#[test]
fn a_subfolder_commits_only_its_own_changes() {
    let it = repository();
    it.write("web/b", "1");
    it.commit_all();
    it.write("untracked", DUMMY);
    it.write("a", DUMMY);
    it.write("web/b", "2");
    let there = &["--project-dir", "web"];
    assert_eq!(it.sh(there, "git status --short; cat ../a; ls ..").ok(), " M b\n1a\nweb\n");
    commit(&it, there);
    assert_eq!(it.git(&["show", "--name-only", "--format="]), "web/b");
    assert_eq!(it.git(&["status", "--short"]), "M a\n?? untracked");
    it.harness(&["stop", "--project-dir", "web"]).ok();
}

#[test]
fn a_project_with_a_submodule_commits() {
    let (it, library) = (repository(), repository());
    it.git(&["-c", "protocol.file.allow=always", "submodule", "add", "-q", library.project.to_str().unwrap(), "lib"]);
    it.write("lib/b", "2");
    it.exec(&[], &["git", "-C", "lib", "add", "b"]).ok();
    it.exec(&[], &["git", "-C", "lib", "commit", "-qm", "Inner"]).ok();
    commit(&it, &[]);
    it.exec(&[], &["git", "-C", "lib", "config", "core.fsmonitor", "x"]).fails("config");
    assert_eq!(it.git(&["status", "--short"]), "");
}

#[test]
fn a_pointer_to_someone_elses_repository_is_not_followed() {
    let (it, other) = (Fixture::new(), repository());
    it.write(".git", format!("gitdir: {}/.git", other.project.display()));
    it.sh(&[], &format!("ls {}/.git", other.project.display())).fails("No such file");
}
