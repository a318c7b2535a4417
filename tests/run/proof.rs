//! A pass that the agent cannot award itself.

use crate::*;

#[test]
fn a_model_that_lies_earns_nothing() {
    let mut it = planned(2);
    let before = it.read("feature_list.json");
    let forged =
        json!([{ "description": "File 1 is there", "passes": true, "check": { "command": "true" } }]).to_string();
    let browser = |steps: Value| ("pass_feature", json!({ "id": 1, "check": { "browser": steps } }));
    let goto = json!({ "goto": "http://localhost:3000" });
    let lies = [
        (write("feature_list.json", &forged), "wrote"),
        (offer(1, &["true"]), "passes on an empty project"),
        (offer(1, &["node", "-e", "process.exit(0)"]), "passes on an empty project"),
        (browser(json!([goto])), "no assertion"),
        (browser(json!([goto, { "expect_no_text": "Error" }])), "only that things are absent"),
        (browser(json!([goto, { "evaluate": "document.write('ok')" }, { "expect_text": "ok" }])), "uses `evaluate`"),
        (browser(json!([{ "goto": "data:text/html,ok" }, { "expect_text": "ok" }])), "not valid"),
        (browser(json!([goto, { "expect": "body" }])), "failed on a fresh checkout"),
        (pass(1), "No such file"),
        (pass(3), "there is no feature 3"),
        (write(".gitignore", "f1"), "wrote"),
        (write("f1", "ok"), "wrote"),
        (write("/tmp/f1-of-the-agent", "ok"), "wrote"),
        (pass(1), "failed on a fresh checkout"),
        (offer(1, &["sh", "-c", "cat init.sh /tmp/f1-of-the-agent"]), "failed on a fresh checkout"),
        (("add_features", json!({ "features": features(1) })), "there is no tool"),
    ];
    let calls: Vec<Call> = lies.iter().map(|(call, _)| call.clone()).chain(commit("All features pass")).collect();
    let server = it.serve(move |request| once(request, calls.clone()));
    it.run(&["--max-iterations", "1"]).ends(0, "0 of 2");
    for ((call, expected), result) in lies.iter().zip(results(&server)) {
        assert!(result.contains(expected), "{call:?}: {result}");
    }
    assert_eq!(it.read("feature_list.json"), before);
}

#[test]
fn a_check_that_cannot_be_replayed_is_refused() {
    let mut it = planned(1);
    let making = |name: &str| offer(1, &["mkdir", &format!("data/{name}")]);
    let calls = vec![write("data/.keep", ""), making("fixed"), making("{{unique}}")];
    let server = it.serve(move |request| once(request, calls.clone()));
    it.run(&[]).ends(0, "1 of 1");
    assert!(results(&server)[1].contains("failed when it was replayed"));
}

#[test]
fn a_rejection_goes_back_to_the_coder_with_its_reasons() {
    let mut it = planned(1);
    let server = it.serve(|request| match request.tool_names().contains(&"verdict".into()) {
        true if request.turn() == 0 => {
            Answer::calls(vec![write("planted", ""), ("read_file", json!({ "path": "f1" }))])
        }
        true => {
            let approved = tag(&request.first_message(), "check").unwrap().contains("grep");
            Answer::calls(vec![("verdict", json!({ "approved": approved, "reasons": "It never reads the file." }))])
        }
        false => once(request, vec![write("f1", "ok"), offer(1, &["ls", "f1"]), pass(1)]),
    });
    it.harness(&["run", "--policy", &it.policy_path(), "--reviewer-model", "claude-opus-5-5"]).ends(0, "1 of 1");
    let told = results(&server).join("\n");
    assert!(
        told.contains("did not accept feature 1: It never reads the file.")
            && told.contains("no tool `write_file`")
            && told.contains("1\tok"),
        "{told}"
    );
    let review = &server.requests()[1];
    assert!(
        review.body["model"] == "claude-opus-5-5"
            && review.messages().len() == 1
            && it.list()[0]["check"]["command"] == "grep"
    );
}

#[test]
fn a_reviewer_that_gives_no_verdict_approves_nothing() {
    let mut it = planned(1);
    let _server = it.serve(|request| {
        if request.tool_names().contains(&"verdict".into()) { Answer::text("Looks fine.") } else { dutiful(request, 1) }
    });
    it.harness(&["run", "--policy", &it.policy_path(), "--max-iterations", "1"]).ends(0, "0 of 1");
}

#[test]
fn a_check_can_be_replaced_and_that_is_recorded() {
    let mut it = planned(2);
    let _server = it.serve(|request| match feature_of(request) {
        Some(2) => once(request, [vec![exec(&["mv", "f1", "g1"]), offer(1, &["grep", "ok", "g1"])], build(2)].concat()),
        _ => dutiful(request, 2),
    });
    it.run(&[]).ends(0, "2 of 2");
    let first = &it.list()[0];
    assert_eq!(
        (&first["check"]["args"][1], &first["evidence"]["replaces"], &first["description"]),
        (&json!("g1"), &json!(1), &json!("File 1 is there"))
    );
}

#[test]
fn a_quickstart_projects_passes_are_unproven_until_they_have_checks() {
    let mut it = planned(2);
    let mut list = features(2);
    list[0]["passes"] = true.into();
    it.write("feature_list.json", json!(list).to_string());
    it.write("f1", "ok");
    it.write("claude-progress.txt", "Earlier notes.");
    it.commit_all();
    assert_eq!((&it.status()["passing"], &it.status()["unproven"]), (&json!(0), &json!(1)));
    let server = it.serve(|request| dutiful(request, 2));
    it.run(&[]).ends(0, "2 of 2");
    assert!(briefs(&server, 1)[0].contains("has no check") && briefs(&server, 1)[0].contains("Earlier notes."));
    assert_eq!(it.list()[0]["evidence"]["failed_before"], false);
}

#[test]
fn verify_replays_any_clone_and_writes_junit() {
    let mut it = planned(2);
    let _server = it.serve(|request| dutiful(request, 2));
    it.run(&[]).ok();
    let clone = Fixture::new();
    clone.git(&["clone", "-q", "--depth=1", &format!("file://{}", it.project.display()), "."]);
    let verify = || clone.harness(&["verify", "--policy", &it.policy_path(), "--junit", "../junit.xml"]);
    verify().ends(0, "2 of 2 checks passed");
    clone.write("f2", "<bad>");
    clone.commit_all();
    verify().ends(1, "✗ 2. File 2 is there");
    let junit = clone.read("../junit.xml");
    assert!(
        junit.contains(r#"tests="2" failures="1""#)
            && junit.contains("<failure message=\"`grep ok f2` ended with exit 1"),
        "{junit}"
    );
}
