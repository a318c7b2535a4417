//! Write grants.

use crate::*;
use std::os::unix::fs::MetadataExt;

#[test]
fn a_call_writes_its_granted_folders_and_no_others() {
    let it = Fixture::new();
    it.write("src/a", "a");
    it.sh(&[], "echo b > src/a").fails("the project is read-only by policy");
    it.sh(&["--allow-write=dist/js"], "echo b > dist/js/b").ok();
    it.sh(&["--allow-write=dist/js"], "echo b > src/a").fails("may write only `dist/js`");
    assert_eq!((it.read("src/a"), it.read("dist/js/b")), ("a".into(), "b\n".into()));
}

#[test]
fn a_granted_folder_that_is_replaced_is_mounted_anew() {
    let it = Fixture::new();
    it.sh(&["--allow-write=dist"], "echo 1 > dist/a").ok();
    std::fs::rename(it.project.join("dist"), it.project.join("old")).unwrap();
    it.sh(&["--allow-write=dist"], "echo 2 > dist/a").ok();
    it.sh(&["--allow-write=dist"], "echo 3 > old/a").fails("Read-only");
    assert_eq!((it.read("old/a"), it.read("dist/a")), ("1\n".into(), "2\n".into()));
}

#[test]
fn a_single_file_cannot_be_granted() {
    let it = Fixture::new();
    it.write("Makefile", "");
    it.sh(&["--allow-write=package-lock.json"], "true").ends(125, "only folders can be granted");
    it.sh(&["--allow-write=Makefile"], "true").ends(125, "only folders can be granted");
    assert!(!it.has("package-lock.json"));
}

#[test]
fn no_link_leads_out_of_the_project() {
    let it = Fixture::new();
    it.write("../project-other/x", DUMMY);
    it.write("inside/x", "fine");
    it.link("out", it.root.join("project-other"));
    it.link("notes.txt", "../project-other/x");
    it.link("in", "inside");
    it.built_in_policy("web");
    let mut mcp = Mcp::start(&it, None);
    assert_eq!(mcp.call("read_file", json!({ "path": "in/x" })).unwrap(), "1\tfine\n");
    for path in ["out/x", "out/new", "notes.txt", "../project-other/x", "../project-other/new"] {
        refused(mcp.call("read_file", json!({ "path": path })), "outside the project");
        refused(mcp.call("write_file", json!({ "path": path, "content": "x" })), "outside the project");
    }
    for grant in ["--allow-write=out", "--allow-write=out/sub"] {
        it.sh(&[grant], "echo x > out/new").ends(125, "through a link");
    }
    assert_eq!(
        (it.root.join("project-other").read_dir().unwrap().count(), it.read("../project-other/x")),
        (1, DUMMY.into())
    );
}

#[test]
fn new_files_belong_to_the_projects_owner() {
    let it = Fixture::new();
    it.write("run.sh", "#!/bin/sh\necho old");
    if rustix::process::geteuid().is_root() {
        Ran::of(it.command("chown", &["-R", "12345:12345", "."]).spawn().unwrap()).ok();
    }
    it.built_in_policy("web");
    let mut mcp = Mcp::start(&it, None);
    mcp.call("write_file", json!({ "path": "a/b", "content": "x" })).unwrap();
    mcp.call("edit_file", json!({ "path": "run.sh", "old": "old", "new": "new" })).unwrap();
    mcp.exec(&["cp", "a/b", "c"]).unwrap();
    it.sh(&["--allow-write=made"], "echo > made/d").ok();
    let about = |path: &str| it.project.join(path).metadata().unwrap();
    for path in ["a", "a/b", "run.sh", "c", "made", "made/d"] {
        assert_eq!(about(path).uid(), about(".").uid(), "{path}");
    }
    assert_eq!(mcp.exec(&["./run.sh"]).unwrap(), "new\n[exit 0]");
}

#[test]
fn cwd_changes_no_grant() {
    let it = Fixture::new();
    it.write("sub/a", "");
    it.policy(json!({ "rules": [{ "command": "touch", "write": ["out"] }] }));
    let mut mcp = Mcp::start(&it, None);
    let mut touch = |cwd: &str, path: &str| mcp.call("exec", json!({ "command": "touch", "args": [path], "cwd": cwd }));
    touch("sub", "../out/a").unwrap();
    refused(touch("sub", "b"), "may write only `out`");
    refused(touch("..", "b"), "`cwd` is outside the project");
    assert!(it.has("out/a") && !it.has("sub/out"));
}
