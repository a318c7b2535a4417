//! From a spec to passing features.

use crate::*;
use rustix::process::Signal;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

#[test]
fn an_empty_folder_ends_with_all_features_passing_and_committed() {
    let mut it = Fixture::new();
    it.built_in_policy("web");
    it.write("../spec.txt", "\u{feff}Make the files.\r\n");
    let server = it.serve(|request| dutiful(request, 3));
    let run = || it.harness(&["run", "--policy", &it.policy_path(), "--spec", "../spec.txt", "--features", "3"]);
    run().ends(0, "all features pass. 3 of 3");
    assert_eq!(
        (server.rejections(), it.passes(), it.git(&["status", "--short"])),
        (vec![], vec![true; 3], String::new())
    );
    assert!(it.git(&["log", "--format=%s"]).starts_with("Pass feature 3: File 3 is there\nMake file 3\n"));
    assert_eq!(tag(&briefs(&server, 1)[0], "spec"), Some("Make the files."));
    let evidence = &it.list()[0]["evidence"];
    assert_eq!((&evidence["reviewed"], &evidence["failed_before"]), (&json!(true), &json!(true)));
    assert_eq!(it.git(&["show", &format!("{}:f1", evidence["commit"].as_str().unwrap())]), "ok");
    assert!(it.containers().is_empty() && !it.stored("").contains(model_server::KEY));

    let requests = server.request_count();
    run().ends(0, "all features pass");
    assert_eq!(server.request_count(), requests);
    let status = it.status();
    assert!(
        status["passing"] == 3
            && status["total"] == 3
            && status["blocked"] == 0
            && status["cost_usd"].as_f64() > Some(0.0)
    );
}

#[test]
fn what_is_missing_is_named_in_one_line_before_anything_is_spent() {
    let mut it = project();
    let one_line = |ran: Ran, text: &str| assert_eq!(ran.ends(1, text).all().lines().count(), 1);
    one_line(it.run(&[]), "ANTHROPIC_API_KEY");
    let server = it.serve(|request| dutiful(request, 1));
    one_line(it.run(&["--spec", "nothing.txt"]), "there is no spec at nothing.txt");
    one_line(it.harness(&["run", "--policy", "policies/web.json"]), "there is no policy");
    it.harness(&["init", "--project-dir", "../new"]).ends(0, "wrote policies/web.json");
    one_line(it.run(&["--project-dir", "../new"]), "does not describe an app yet");
    it.harness(&["init"]).ends(0, "kept app_spec.txt");
    it.run(&["--workers", "0"]).ends(2, "--workers");
    it.set("DOCKER_HOST", "unix:///nowhere.sock");
    one_line(it.run(&[]), "no container engine answers");
    assert!(server.request_count() == 0 && !it.has(".git"));
}

#[test]
fn ctrl_c_keeps_the_work_and_the_same_command_resumes() {
    let (mut it, is_first) = (planned(2), Arc::new(AtomicBool::new(true)));
    let first = is_first.clone();
    let server = it.serve(move |request| match (feature_of(request), first.load(Ordering::SeqCst), request.turn()) {
        (Some(2), true, 0) => Answer::calls(vec![write("f2", "ok")]),
        (Some(2), true, _) => Answer::stall(),
        (Some(2), false, _) => once(request, vec![pass(2)]),
        _ => dutiful(request, 2),
    });
    let child = it.start_run(&[]);
    eventually("it is in the second session", || server.request_count() == 4);
    it.run(&[]).ends(1, "another run is already working");
    assert_eq!(it.status()["running"], true);
    signal(&child, Signal::INT);
    Ran::of(child).ends(130, "interrupted. 1 of 2");
    assert!(it.containers().is_empty() && !it.has("f2"));
    is_first.store(false, Ordering::SeqCst);
    it.run(&[]).ends(0, "2 of 2");
    assert!(briefs(&server, 2)[1].contains("cut short"));
}

#[test]
fn the_user_can_review_and_edit_the_list_before_any_coding() {
    let mut it = project();
    let server = it.serve(|request| dutiful(request, 1));
    it.run(&["--max-iterations", "1"]).ends(0, "0 of 1");
    let mut list = it.list();
    list.push(json!({ "description": "Added by hand", "owner": "qa" }));
    let edited = format!("\u{feff}{}", serde_json::to_string_pretty(&list).unwrap().replace('\n', "\r\n"));
    it.write("feature_list.json", edited.replace("\"qa\"", "qa"));
    it.run(&[]).ends(1, "feature_list.json: line 12");
    assert!(it.read("feature_list.json").contains(": qa") && server.request_count() == 2);
    it.write("feature_list.json", edited);
    it.run(&[]).ends(0, "2 of 2");
    assert_eq!((&it.list()[1]["owner"], it.git(&["status", "--short"])), (&json!("qa"), String::new()));
}

#[test]
fn a_failed_initializer_is_repaired_and_an_empty_list_is_no_success() {
    let mut it = project();
    let lazy = it.serve(|request| once(request, vec![write("feature_list.json", &json!(features(1)).to_string())]));
    it.run(&[]).ends(1, "the initializer failed");
    assert!(
        lazy.requests().last().unwrap().first_message().contains("The feature list is empty")
            && !it.has("feature_list.json")
    );
    let _server = it.serve(|request| dutiful(request, 1));
    it.run(&[]).ends(0, "1 of 1");
}

#[test]
fn a_script_and_the_users_prompts_need_no_key() {
    let it = planned(2);
    it.write("../prompts/Coding.md", "House rules.");
    it.write("AGENTS.md", "Use tabs.");
    it.commit_all();
    let check = json!({ "id": "{{feature}}", "check": { "command": "cat", "args": ["f{{feature}}"] } });
    let calls = json!([{ "tool": "write_file", "input": write("f{{feature}}", "ok").1 }, { "tool": "pass_feature", "input": check }]);
    it.write(
        "../script.json",
        json!({ "sessions": [{ "when": "House rules.", "turns": [{ "calls": calls }] }] }).to_string(),
    );
    it.run(&["--model", "script:../script.json", "--prompts", "../prompts"]).ends(0, "Model: scripted");
    assert!(it.harness(&["log", "--transcript"]).ok().contains("Use tabs."));
}

#[test]
fn a_minimal_image_is_enough_and_a_missing_program_is_named() {
    let mut it = planned(1);
    let server = it.serve(|request| dutiful(request, 1));
    let ours = it.harness(&["image"]).ok().trim().replace("sha256:", "");
    let image_with = |programs: &str| {
        let gather = format!("cp -L --parents {programs} $(ldd {programs} | grep -o '/[^ ]*lib[^ ]*') /least");
        let dockerfile =
            format!("FROM {ours}\nRUN mkdir /least && {gather}\nFROM scratch\nCOPY --from=0 /least /\nENV PATH=/bin");
        it.write("../Dockerfile", dockerfile);
    };
    it.policy(json!({ "rules": [{ "write": ["."] }], "dockerfile": "Dockerfile" }));
    image_with("/bin/sh /bin/rm /bin/find /bin/grep");
    it.run(&[]).ends(1, "`git` is not on the image's PATH");
    assert_eq!(server.request_count(), 0);
    image_with("/bin/sh /bin/rm /bin/find /bin/grep /bin/git");
    it.run(&[]).ends(0, "1 of 1");
}

#[test]
fn an_agent_cannot_break_the_feature_list() {
    let mut it = planned(2);
    let _server = it.serve(|request| {
        let damage = ["[{", "[]"][feature_of(request).unwrap() - 1];
        let overwrite = exec(&["node", "-e", &format!("fs.writeFileSync('feature_list.json', '{damage}')")]);
        once(request, [vec![overwrite], build(feature_of(request).unwrap())].concat())
    });
    it.run(&[]).ends(0, "2 of 2");
    assert!(it.stored("events.jsonl").contains("held_back") && it.passes() == [true, true]);
}

#[test]
fn an_initializer_that_is_cut_short_goes_on_with_its_list() {
    let mut it = project();
    let _server = it.serve(|request| match (tag(&request.first_message(), "trouble"), request.turn()) {
        (None, 0) => Answer::calls(plan(1)),
        (None, _) => Answer::stop("refusal"),
        _ => once(request, plan(3)),
    });
    it.run(&["--max-iterations", "2"]).ends(0, "0 of 3");
}

#[test]
fn a_resumed_run_keeps_its_policy_and_does_not_build_a_branchs_work_again() {
    let mut it = planned(3);
    let server = it.serve(|request| dutiful(request, 3));
    it.run(&["--branch", "try", "--max-iterations", "1"]).ends(0, "1 of 3");
    it.run(&[]).ends(1, "go on with --branch try");
    it.harness(&["run", "--no-review", "--branch", "try", "--max-iterations", "1"]).ends(0, "policy.json");
    it.git(&["merge", "try"]);
    it.run(&[]).ends(0, "3 of 3");
    assert!((1..=3).all(|id| briefs(&server, id).len() == 1));
}
