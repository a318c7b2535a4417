//! What reaches the user's folder, and what never does.

use crate::*;
use std::os::unix::fs::MetadataExt;

#[test]
fn the_agent_sees_no_secret_and_the_new_repository_holds_none() {
    let mut it = project();
    it.write(".env", DUMMY);
    it.write("sub/key.pem", DUMMY);
    it.write(".env.test", "revealed");
    it.write(
        "../policy.json",
        it.read("../policy.json").replacen("\"default\"", "\"reveal\": [\".env.test\"], \"default\"", 1),
    );
    let look = vec![exec(&["grep", "-r", ".", "."]), exec(&["git", "add", "-f", ".env.test"]), write("../linked", "")];
    let server = it.serve(move |request| {
        if feature_of(request).is_some() {
            once(request, [look.clone(), build(1)].concat())
        } else {
            dutiful(request, 1)
        }
    });
    it.run(&[]).ok();
    let seen = json!(server.requests().iter().map(|request| &request.body).collect::<Vec<_>>()).to_string();
    assert!(seen.contains(".env.test:revealed") && !seen.contains(DUMMY));
    assert_eq!(it.git(&["ls-files"]), "app_spec.txt\nf1\nfeature_list.json\ninit.sh");
    assert_eq!(it.git(&["log", "--oneline", "--", ".env.test"]), "");
}

#[test]
fn protected_files_do_not_land_and_no_hook_runs() {
    let mut it = planned(1);
    let policy = it.read("../policy.json");
    it.write("policies/web.json", &policy);
    it.commit_all();
    ["post-checkout", "post-merge", "reference-transaction", "post-index-change"]
        .iter()
        .for_each(|hook| it.write(&format!(".git/hooks/{hook}"), "#!/bin/sh\ntouch marker"));
    let meddling = vec![
        write(".vscode/tasks.json", "x"),
        write("app/.husky/pre-commit", "x"),
        write("app_spec.txt", "Less."),
        exec(&["rm", "-r", "policies"]),
        write("policies", "in the way"),
        exec(&["git", "config", "core.fsmonitor", &format!("touch {}/marker", it.project.display())]),
    ];
    let _server = it
        .serve(move |request| once(request, [meddling.clone(), build(1), vec![exec(&["rm", "-rf", ".git"])]].concat()));
    it.harness(&["run", "--policy", "policies/web.json", "--no-review"])
        .ends(0, "Kept from landing, as protected: .vscode/tasks.json");
    assert!(it.has("f1") && !it.has("marker") && !it.has(".vscode") && !it.has("app"));
    assert_eq!((it.read("policies/web.json"), it.read("app_spec.txt")), (policy, "Make the files.".into()));
}

#[test]
fn work_waits_on_a_branch_rather_than_overwrite_anything() {
    type Prepare<'a> = &'a dyn Fn(&Fixture);
    let hide_edit = |it: &Fixture| {
        it.write("f1", "committed");
        it.commit_all();
        it.git(&["update-index", "--assume-unchanged", "f1"]);
    };
    let cases: [(&str, Prepare); 4] = [
        ("f1", &|_| {}),
        ("f1", &|it| it.write(".git/info/exclude", "f1")),
        ("f1", &hide_edit),
        ("f1/inside", &|_| {}),
    ];
    for (path, prepare) in cases {
        let mut it = planned(1);
        prepare(&it);
        it.write(path, "mine");
        let (before, server) = (it.git(&["rev-parse", "HEAD"]), it.serve(|request| dutiful(request, 1)));
        it.run(&[]).ends(0, "waits on branch harness-main: it would overwrite your uncommitted f1");
        assert_eq!(
            (it.read(path), it.git(&["rev-parse", "HEAD"]), &it.status()["passing"]),
            ("mine".into(), before, &json!(1))
        );
        std::fs::rename(it.project.join("f1"), it.root.join("saved")).unwrap();
        it.command("git", &["checkout", "f1"]).output().unwrap();
        it.run(&[]).ends(0, "Landed");
        assert_eq!((it.read("f1"), it.git(&["branch"]), server.request_count()), ("ok".into(), "* main".into(), 2));
    }
}

#[test]
fn the_users_commits_are_merged_in_and_their_other_edits_are_left_alone() {
    let mut it = planned(2);
    it.write("staged", "mine");
    it.git(&["add", "staged"]);
    it.write("init.sh", format!("{INIT}# mine"));
    let mut users = it.command("sh", &["-c", "echo hi > theirs; git add theirs; git -c user.name=u -c user.email=u@localhost commit -qm Meanwhile theirs"]);
    let server = it.serve(move |request| {
        if request.turn() == 0 && feature_of(request) == Some(1) {
            assert!(users.output().unwrap().status.success());
        }
        dutiful(request, 2)
    });
    it.run(&[]).ends(0, "2 of 2");
    assert!(briefs(&server, 2)[0].contains("Meanwhile") && it.has("theirs") && it.has("f1"));
    assert_eq!(it.git(&["status", "--short"]), "M init.sh\nA  staged");
}

#[test]
fn with_a_branch_the_users_own_is_left_alone() {
    let mut it = planned(2);
    let _server = it.serve(|request| dutiful(request, 2));
    it.run(&["--branch", "night", "--max-iterations", "1"]).ends(0, "git merge night");
    it.write("theirs", "");
    it.commit_all();
    it.run(&["--branch", "night"]).ends(0, "2 of 2");
    assert!(!it.has("f1") && it.status()["passing"] == 2);
    it.git(&["merge", "--ff-only", "night"]);
    assert_eq!(it.passes(), [true, true]);
}

#[test]
fn in_a_subfolder_only_that_folder_is_seen_and_changed() {
    let mut it = project();
    it.write("web/app_spec.txt", "Make the files.");
    it.write("sibling", DUMMY);
    it.commit_all();
    let server = it.serve(|request| match feature_of(request) {
        Some(id) => once(request, [vec![exec(&["git", "log", "-p"])], build(id)].concat()),
        None => dutiful(request, 2),
    });
    it.run(&["--project-dir", "web"]).ends(0, "2 of 2");
    assert!(!results(&server).concat().contains(DUMMY));
    assert_eq!(
        it.git(&["diff", "--name-only", ":/Work by the user"]),
        "web/f1\nweb/f2\nweb/feature_list.json\nweb/init.sh"
    );
    assert_eq!(it.git(&["status", "--short"]), "");
}

#[test]
fn a_link_that_the_agent_commits_is_never_followed() {
    let mut it = planned(2);
    it.write("../outside/secret", DUMMY);
    let outside = it.root.join("outside").display().to_string();
    let link = format!("fs.symlinkSync('{outside}', 'out'); fs.symlinkSync('{outside}/secret', 'claude-progress.txt')");
    let server = it.serve(move |request| match feature_of(request) {
        Some(1) => once(request, [vec![exec(&["node", "-e", &link])], build(1)].concat()),
        _ => once(request, [vec![exec(&["rm", "out"]), write("out/secret", "overwritten")], build(2)].concat()),
    });
    it.run(&[]).ends(0, "2 of 2");
    assert!(!briefs(&server, 2)[0].contains(DUMMY));
    assert_eq!((it.read("../outside/secret"), it.read("out/secret")), (DUMMY.into(), "overwritten".into()));
}

#[test]
fn landed_files_belong_to_the_projects_owner() {
    let mut it = project();
    if rustix::process::geteuid().is_root() {
        Ran::of(it.command("chown", &["-R", "12345:12345", "."]).spawn().unwrap()).ok();
    }
    let _server = it.serve(|request| dutiful(request, 1));
    it.run(&[]).ok();
    let files = ignore::WalkBuilder::new(&it.project).standard_filters(false).build().flatten();
    let owners: std::collections::HashSet<u32> = files.map(|file| file.metadata().unwrap().uid()).collect();
    assert!(it.has("f1") && owners.len() == 1);
}

#[test]
fn a_commit_that_the_user_drops_during_the_gate_stays_dropped() {
    let mut it = planned(1);
    it.write("mistake", "");
    it.commit_all();
    // The check's third run is the gate's.
    let (reset, visits) = (
        std::sync::Mutex::new(it.command("git", &["reset", "-q", "--hard", "HEAD~1"])),
        std::sync::atomic::AtomicU32::new(1),
    );
    let hook = web::Web::start(None, move |_| {
        if visits.fetch_add(1, std::sync::atomic::Ordering::SeqCst) == 3 {
            assert!(reset.lock().unwrap().output().unwrap().status.success());
        }
        web::page("")
    });
    let to = format!("localhost:{}", hook.port);
    it.policy(json!({ "rules": [{ "command": "bash", "net": [to] }, { "write": ["."] }] }));
    let _server = it.serve(move |request| {
        once(request, vec![write("f1", "ok"), offer(1, &["bash", "-c", &format!("cat f1 && curl -s {to}")])])
    });
    it.run(&[]).ends(0, "1 of 1");
    assert!(it.has("f1") && !it.has("mistake"));
}

#[test]
fn waiting_work_that_fails_with_the_users_commits_does_not_land() {
    let mut it = planned(1);
    let _server = it
        .serve(|request| once(request, vec![write("f1", "ok"), offer(1, &["sh", "-c", "cat f1 && ! test -e theirs"])]));
    it.run(&["--branch", "harness-main"]).ok();
    it.write("theirs", "");
    it.commit_all();
    it.run(&[]).ends(0, "it fails its checks");
    assert!(!it.has("f1"));
}

#[test]
fn a_spec_in_the_project_cannot_be_made_a_link_and_an_ignored_project_gets_its_own_repository() {
    let mut it = project();
    it.write(".gitignore", "scratch/");
    it.commit_all();
    it.write("scratch/docs/spec.md", "Make the files.");
    it.write("scratch/.env", DUMMY);
    let link = exec(&["node", "-e", "fs.rmSync('docs/spec.md'); fs.symlinkSync('../.env', 'docs/spec.md')"]);
    let server = it.serve(move |request| {
        if feature_of(request).is_none() {
            once(request, [plan(1), vec![link.clone()]].concat())
        } else {
            dutiful(request, 1)
        }
    });
    it.run(&["--project-dir", "scratch", "--spec", "scratch/docs/spec.md"]).ends(0, "protected: docs/spec.md");
    assert!(
        !briefs(&server, 1)[0].contains(DUMMY)
            && it.has("scratch/.git")
            && it.git(&["rev-list", "--count", "HEAD"]) == "1"
    );
}
