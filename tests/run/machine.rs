//! A machine that lets the run down: the engine stops, a cell is lost or out of memory, the disk fills.

use crate::*;
use std::path::PathBuf;
use std::sync::mpsc;

fn each_cell(it: &Fixture, verb: &str, argv: &[&str]) -> String {
    let cells = it.containers();
    cells.iter().map(|cell| it.docker(&[&[verb, cell["Id"].as_str().unwrap()], argv].concat())).collect()
}

#[test]
fn a_run_waits_for_an_engine_that_has_stopped() {
    let mut it = planned(2);
    let real = std::env::var("DOCKER_HOST").unwrap_or("unix:///var/run/docker.sock".into());
    let (socket, start) = (it.root.join("engine.sock"), |it: &Fixture| it.link("../engine.sock", &real[7..]));
    start(&it);
    let mut first = Some(Answer::calls(vec![write("f1", "ok"), exec(&["sleep", "900"])]));
    let _server = it.serve(move |request| {
        first.take().unwrap_or_else(|| once(request, vec![write("f2", "ok"), pass(feature_of(request).unwrap())]))
    });
    let mut run = it.command(program(), &["run", "--policy", &it.policy_path(), "--no-review"]);
    let child = run.env("DOCKER_HOST", format!("unix://{}", socket.display())).spawn().unwrap();
    eventually("it sleeps", || it.stored("audit.jsonl").contains("sleep"));
    std::fs::remove_file(&socket).unwrap();
    each_cell(&it, "kill", &[]);
    eventually("it waits", || it.stored("events.jsonl").contains("the engine failed to"));
    start(&it);
    Ran::of(child).ends(0, "2 of 2");
}

#[test]
fn an_app_that_is_killed_or_lost_at_the_gate_is_not_held_against_the_work() {
    for (verb, argv) in [("exec", &["pkill", "-9", "-f", "http.server"][..]), ("kill", &[])] {
        let mut it = planned(2);
        it.write("init.sh", "#!/bin/sh\nexec python3 -m http.server 3000");
        it.commit_all();
        let check = "while [ -e slow ] && [ ! -e go ]; do sleep 0.051; done; curl -fsS localhost:3000/f1";
        let server = it.serve(move |request| match feature_of(request) {
            Some(1) => once(request, vec![write("f1", "ok"), offer(1, &["sh", "-c", check])]),
            _ => once(request, [build(2), vec![write("slow", "")]].concat()),
        });
        let mut child = it.start_run(&[]);
        eventually("the gate is at the check", || {
            !each_cell(&it, "exec", &["pgrep", "-f", "sleep 0.05[1]"]).is_empty()
                && it.stored("audit.jsonl").contains("\"slow\"")
        });
        each_cell(&it, verb, argv);
        eventually("the run ends", || {
            let checkouts = it.store().join("checkouts").read_dir().into_iter().flatten().flatten();
            let slow = checkouts.map(|checkout| checkout.path()).filter(|checkout| checkout.join("slow").exists());
            slow.for_each(|checkout| drop(std::fs::write(checkout.join("go"), "")));
            child.try_wait().unwrap().is_some()
        });
        Ran::of(child).ends(0, "2 of 2");
        assert_eq!((briefs(&server, 1).len(), briefs(&server, 2).len()), (1, 1), "{verb}");
    }
}

#[test]
fn a_call_that_runs_out_of_memory_costs_only_itself() {
    let mut it = planned(1);
    it.policy(json!({ "rules": [{ "write": ["."] }], "limits": { "memory_mb": 128 } }));
    let greedy = exec(&["python3", "-c", "a = b'x' * (512 << 20)"]);
    let server = it.serve(move |request| once(request, vec![write("f1", "ok"), greedy.clone(), pass(1)]));
    it.run(&[]).ends(0, "1 of 1");
    assert_eq!(results(&server)[1].contains("limit of 128 MB"), has_limits());
}

#[test]
fn a_worker_that_keeps_failing_does_not_stop_the_others() {
    let mut it = planned(4);
    let _server = it.serve(|request| dutiful(request, 4));
    it.run(&["--max-iterations", "1"]).ok();
    std::fs::write(it.store().join("workers/1"), "not a folder").unwrap();
    it.run(&["--workers", "2"]).ends(0, "Waiting").ends(0, "4 of 4");
}

/// Puts the whole fixture on a disk of 200 MB.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn under(it: &Fixture) -> SmallDisk {
        let script = r#"cp -a "$0" "$0.old" && mount -t tmpfs -o size=200m,mode=755 small "$0" && mv "$0.old"/* "$0" && rmdir "$0.old""#;
        Ran::of(it.command("sh", &["-c", script, it.root.to_str().unwrap()]).spawn().unwrap()).ok();
        SmallDisk(it.root.clone())
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = std::process::Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

fn fill(file: &std::path::Path) {
    let full = std::io::copy(&mut std::io::repeat(0), &mut std::fs::File::create(file).unwrap()).unwrap_err();
    assert_eq!(full.kind(), std::io::ErrorKind::StorageFull);
}

#[test]
#[ignore = "mounts a disk"]
fn as_root_a_call_cannot_fill_the_disk() {
    let mut it = planned(1);
    let _disk = SmallDisk::under(&it);
    let writer = |megabytes: &str| {
        let script = "for n in $(seq $0); do head -c 1M /dev/zero >> big || exit; sleep 0.01; done";
        exec(&["bash", "-c", script, megabytes])
    };
    it.policy(json!({ "rules": [{ "write": ["."] }] }));
    let calls = [vec![writer("20"), writer("1000"), exec(&["rm", "big"])], build(1)].concat();
    let server = it.serve(move |request| once(request, calls.clone()));
    it.run(&[]).ends(0, "1 of 1");
    let told = results(&server);
    assert!(told[0].contains("exit 0") && told[1].contains("limits.free_disk_mb") && !told[1].contains("No space"));
}

#[test]
#[ignore = "mounts a disk"]
fn as_root_a_full_disk_stops_the_spending_and_loses_no_finished_turn() {
    let mut it = planned(1);
    let (_disk, filler, (filled, is_full)) = (SmallDisk::under(&it), it.root.join("filler"), mpsc::channel());
    let (path, mut turns) = (filler.clone(), 0);
    let server = it.serve(move |request| {
        turns += 1;
        match turns {
            1 => Answer::calls(vec![write("f1", "ok")]),
            2 => {
                fill(&path);
                filled.send(()).unwrap();
                Answer::calls(vec![write("f2", "lost")])
            }
            _ => once(request, vec![pass(1)]),
        }
    });
    let mut child = it.start_run(&[]);
    is_full.recv().unwrap();
    while !first_line(&mut child).contains("Waiting 5s") {}
    signal(&child, rustix::process::Signal::INT);
    Ran::of(child).fails("is nearly full");
    it.run(&[]).ends(1, "is nearly full");
    assert_eq!(server.request_count(), 2);
    std::fs::remove_file(filler).unwrap();
    it.run(&["--max-iterations", "1"]).ends(0, "1 of 1");
    assert_eq!(it.git(&["status", "--short"]), "");
}
