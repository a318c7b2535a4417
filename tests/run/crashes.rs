//! Being killed, and losing cells.

use crate::*;
use rustix::process::Signal;
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

/// Kills runs at seeded moments, and resumes each. `HARNESS_TEST_KILLS` sets how many.
fn kill_at_random(workers: &str, count: usize, usual_kills: usize) {
    let kills = std::env::var("HARNESS_TEST_KILLS").map_or(usual_kills, |kills| kills.parse().expect("a number"));
    let (mut random, mut whole) = (fastrand::Rng::with_seed(count as u64), None::<(Duration, String)>);
    for round in 0..=kills {
        let mut it = project();
        it.write("tracked", "committed");
        it.commit_all();
        it.write("tracked", "edited");
        it.write("untracked", "mine");
        let _server = it.serve(move |request| dutiful(request, count));
        let (flags, started) = (["--workers", workers], Instant::now());
        if let Some((duration, _)) = &whole {
            let args = ["run", "--policy", &it.policy_path(), "--no-review", "--workers", workers];
            let mut child = it.command(program(), &args).process_group(0).spawn().expect("it starts");
            std::thread::sleep(duration.mul_f64(random.f64()));
            let _ = rustix::process::kill_process_group(rustix::process::Pid::from_child(&child), Signal::KILL);
            child.wait().expect("it ends");
            eventually("no cell runs", || {
                it.containers().iter().all(|container| container["State"]["Running"] != true)
            });
        }
        it.run(&flags).ends(0, "all features pass");
        let (took, files) = (started.elapsed(), it.git(&["ls-files"]));
        assert_eq!(files, whole.get_or_insert((took, files.clone())).1, "round {round}");
        assert_eq!(
            (it.git(&["status", "--short"]), it.git(&["branch"])),
            ("M tracked\n?? untracked".into(), "* main".into()),
            "round {round}"
        );
        assert_eq!((it.read("tracked"), it.passes()), ("edited".into(), vec![true; count]));
        assert_eq!(
            it.git(&["log", "--format=%B"]).matches("Pass feature").count(),
            count,
            "round {round}: a pass was counted twice"
        );
        // One that was created just as its run was killed goes at the next start.
        eventually("no container is left", || {
            it.containers().is_empty() || !it.harness(&["image"]).ok().is_empty() && it.containers().is_empty()
        });
    }
}

#[test]
fn a_killed_run_resumes_to_the_same_end() {
    kill_at_random("1", 2, 6);
}

#[test]
fn so_does_one_with_four_workers() {
    kill_at_random("4", 5, 2);
}

#[test]
fn a_kill_loses_no_finished_turn_and_no_spend() {
    let mut it = planned(1);
    let server =
        it.serve(|request| if request.turn() == 0 { Answer::calls(vec![write("f1", "ok")]) } else { Answer::stall() });
    let mut child = it.start_run(&[]);
    eventually("the turn is over", || server.request_count() == 2);
    child.kill().and_then(|()| child.wait()).unwrap();
    assert!(it.status()["cost_usd"].as_f64() > Some(0.0));
    let _server = it.serve(|request| once(request, vec![pass(1)]));
    it.run(&[]).ends(0, "1 of 1");
}

#[test]
fn a_landing_that_was_cut_off_is_mended() {
    let mut it = planned(1);
    let _server = it.serve(|request| dutiful(request, 1));
    it.run(&["--branch", "harness-main"]).ok();
    // As a power cut leaves it: the journal, git's lock, and a file that is half written.
    let store = it.store();
    std::fs::write(store.join("landing"), it.git(&["rev-parse", "harness-main"])).unwrap();
    let mut ledger: Value = serde_json::from_str(&it.stored("run.json")).unwrap();
    ledger["waiting"] = Value::Null;
    std::fs::write(store.join("run.json"), ledger.to_string()).unwrap();
    it.write(".git/index.lock", "");
    it.write("feature_list.json", &it.git(&["show", "harness-main:feature_list.json"])[..40]);
    it.write("f1", "o");
    it.run(&[]).ends(0, "Landed");
    assert_eq!((it.read("f1"), it.passes(), it.git(&["status", "--short"])), ("ok".into(), vec![true], String::new()));
}

#[test]
fn a_run_outlives_its_cells() {
    let mut it = planned(2);
    let mut first = Some(Answer::calls(vec![write("f1", "ok"), exec(&["sleep", "900"])]));
    let server = it.serve(move |request| {
        first.take().unwrap_or_else(|| once(request, vec![write("f2", "ok"), pass(feature_of(request).unwrap())]))
    });
    let child = it.start_run(&[]);
    eventually("it sleeps", || it.stored("audit.jsonl").contains("sleep"));
    it.containers().iter().for_each(|container| drop(it.docker(&["kill", container["Id"].as_str().unwrap()])));
    Ran::of(child).ends(0, "2 of 2");
    assert!(server.rejections().is_empty());
}

#[test]
fn state_from_a_newer_harness_is_left_alone() {
    let mut it = planned(2);
    let _server = it.serve(|request| dutiful(request, 2));
    it.run(&["--max-iterations", "1"]).ok();
    let store = it.store();
    std::fs::write(store.join("run.json"), r#"{"version": 2}"#).unwrap();
    it.run(&[]).ends(1, "written by a newer harness");
    std::fs::remove_dir_all(&it.state).unwrap();
    it.run(&["--max-iterations", "1"]).ends(0, "2 of 2");
}

#[test]
fn one_ctrl_c_ends_every_worker_with_its_files_kept_and_a_second_does_not_wait() {
    let mut it = planned(3);
    let server = it.serve(|request| match (feature_of(request).unwrap(), request.turn()) {
        (id, 0) => Answer::calls(vec![write(&format!("f{id}"), "ok")]),
        _ => Answer::stall(),
    });
    let child = it.start_run(&["--workers", "3"]);
    eventually("each has had a turn", || server.request_count() == 6);
    signal(&child, Signal::INT);
    Ran::of(child).ends(130, "interrupted");

    // The gate finishes what it has begun, and this app's start keeps it waiting.
    let server = it.serve(|request| {
        once(request, vec![pass(feature_of(request).unwrap()), write("init.sh", "#!/bin/sh\nexec sleep 901")])
    });
    let mut child = it.start_run(&[]);
    eventually("the gate waits", || server.request_count() == 2 && it.stored("run.json").contains(r#""stage":"gate""#));
    signal(&child, Signal::INT);
    while !first_line(&mut child).contains("Ctrl-C again") {}
    signal(&child, Signal::INT);
    assert!(!Ran::of(child).ends(130, "").all().contains("The report"));
    eventually("no cell runs", || it.containers().iter().all(|cell| cell["State"]["Running"] != true));
    assert!(results(&server)[0].contains("pass"), "{:?}", results(&server));
}

#[test]
fn killing_one_run_leaves_another_projects_alone() {
    let (mut one, mut other) = (planned(1), planned(1));
    let wait = exec(&["sh", "-c", "until [ -e f1 ]; do sleep 0.05; done"]);
    let servers =
        (one.serve(|_| Answer::stall()), other.serve(move |request| once(request, vec![wait.clone(), pass(1)])));
    let (mut doomed, spared) = (one.start_run(&[]), other.start_run(&[]));
    eventually("both are at work", || servers.0.request_count() == 1 && other.stored("audit.jsonl").contains("until"));
    doomed.kill().and_then(|()| doomed.wait()).unwrap();
    let _server = one.serve(|request| dutiful(request, 1));
    one.run(&[]).ends(0, "1 of 1");
    eventually("its cells go", || one.containers().is_empty());
    std::fs::write(other.store().join("workers/0/f1"), "ok").unwrap();
    assert!(!Ran::of(spared).ends(0, "1 of 1").all().contains("lost"));
}
