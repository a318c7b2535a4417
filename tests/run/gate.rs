//! Nothing red lands.

use crate::*;

/// Three commits, of which the second breaks feature 2.
fn careless(id: usize) -> Vec<Call> {
    [build(id), vec![write("f2", "bad")], commit("Tidy up"), vec![write("other", "")], commit("Add another")].concat()
}

#[test]
fn a_regression_stays_off_the_branch_and_the_next_session_is_told_the_commit_and_the_step() {
    let mut it = planned(5);
    let server = it.serve(|request| match (feature_of(request), tag(&request.first_message(), "trouble")) {
        (Some(5), None) => once(request, careless(5)),
        (Some(5), Some(trouble)) => {
            let culprit = trouble.split(' ').nth(3).unwrap();
            once(request, vec![exec(&["git", "show", "--format=%s", culprit]), write("f2", "ok")])
        }
        _ => dutiful(request, 5),
    });
    it.run(&["--max-iterations", "5"]).ends(0, "Gate red");
    assert!(
        it.git(&["log", "-1", "--format=%s"]).starts_with("Pass feature 4") && it.read("f2") == "ok" && !it.has("f5")
    );
    it.run(&[]).ends(0, "5 of 5");
    let trouble = tag(&briefs(&server, 5)[1], "trouble").unwrap().to_owned();
    assert!(
        trouble.contains("(Tidy up)") && trouble.contains("feature 2 fails: `grep ok f2` ended with exit 1"),
        "{trouble}"
    );
    assert!(
        results(&server).iter().any(|result| result.starts_with("Tidy up") && result.contains("+bad")),
        "the commit is in the agent's clone"
    );
}

#[test]
fn after_three_failed_repairs_the_work_is_kept_and_the_run_goes_on() {
    let mut it = planned(4);
    let server = it
        .serve(|request| if feature_of(request) == Some(3) { once(request, careless(3)) } else { dutiful(request, 4) });
    it.run(&[]).ends(4, "3 repairs failed");
    assert_eq!((it.passes(), briefs(&server, 3).len(), it.read("f2")), (vec![true, true, false, true], 4, "ok".into()));
    let kept = it.git(&["for-each-ref", "--format=%(refname)", "refs/harness/aside"]);
    assert_eq!(it.git(&["show", &format!("{kept}:f2")]), "bad");
}

#[test]
fn a_check_that_also_fails_on_the_good_commit_is_work_of_its_own() {
    let mut it = planned(2);
    let server = it.serve(|request| dutiful(request, 2));
    it.run(&["--max-iterations", "1"]).ok();
    it.write("f1", "spoilt by the user");
    it.commit_all();
    it.run(&["--max-iterations", "1"]).ends(0, "also fails on the last good commit");
    assert_eq!(it.passes(), [false, true]);
    it.run(&[]).ends(0, "2 of 2");
    assert!(briefs(&server, 1)[1].contains("has since failed"));
}

#[test]
fn work_that_breaks_its_own_check_or_the_apps_start_does_not_land() {
    for (damage, trouble) in [
        (write("f1", "bad"), "passed when it was offered"),
        (write("init.sh", "#!/bin/sh\necho oops; exit 3"), "exit 3:\noops"),
    ] {
        let mut it = planned(1);
        let server = it.serve(move |request| once(request, [build(1), vec![damage.clone()]].concat()));
        it.run(&["--max-iterations", "2"]).ends(0, "0 of 1");
        assert!(briefs(&server, 1)[1].contains(trouble) && !it.has("f1"));
    }
}

#[test]
fn what_setup_installs_is_kept_until_its_inputs_or_its_files_change() {
    let mut it = planned(3);
    it.write("lock", "1");
    it.commit_all();
    let installs = web::Web::saying("");
    let install = format!("mkdir -p deps && cp lock deps/lock && curl -s localhost:{}/$(cat lock)", installs.port);
    let setup =
        json!([{ "command": "bash", "args": ["-c", install], "beside": "lock", "inputs": ["lock"], "keep": ["deps"] }]);
    let rules = json!([{ "command": "bash", "write": ["."], "net": [format!("localhost:{}", installs.port)] }, { "write": ["."] }]);
    it.policy(json!({ "rules": rules, "setup": setup }));
    let _server = it.serve(|request| match feature_of(request) {
        Some(3) => once(request, vec![write("lock", "2"), offer(3, &["grep", "2", "deps/lock"])]),
        _ => dutiful(request, 3),
    });
    it.run(&[]).ends(0, "3 of 3");
    // Once in the agent's clone, and once for each of the two checkouts that can be in use together.
    assert!(installs.lines().iter().filter(|line| *line == "GET /1").count() <= 3, "{:?}", installs.lines());
    let mut list = it.list();
    list[0]["check"] = exec(&["sh", "-c", "! test -e deps/planted && touch deps/planted"]).1;
    it.write("feature_list.json", json!(list).to_string());
    it.commit_all();
    (0..2).for_each(|_| drop(it.harness(&["verify"]).ok()));
}

#[test]
fn an_app_that_is_down_on_the_good_commit_too_reopens_nothing() {
    let mut it = planned(2);
    let _server = it.serve(|request| {
        if feature_of(request) == Some(1) { dutiful(request, 2) } else { once(request, vec![write("half", "")]) }
    });
    it.run(&["--max-iterations", "1"]).ok();
    it.write("init.sh", "#!/bin/sh\nrm f1; exit 1");
    it.commit_all();
    it.run(&["--max-iterations", "1"]).ends(0, "does not start");
    assert!(it.passes() == [true, false] && !it.has("half"));
}
