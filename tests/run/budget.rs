//! Money, time, and sessions that get nowhere.

use crate::*;
use harness::model::Usage;

fn spent(it: &Fixture) -> f64 {
    it.status()["cost_usd"].as_f64().expect("a number")
}

/// Never finishes, and uses all the output that it is allowed.
fn spendthrift(request: &Request) -> Answer {
    let output = request.body["max_tokens"].as_u64().expect("a limit").min(20_000);
    Answer::calls(vec![write(&format!("note{}", request.turn()), "")]).with_usage(Usage {
        input: 1000,
        output,
        ..Usage::default()
    })
}

#[test]
fn spend_stays_under_the_cap_and_the_agent_is_told_to_wrap_up() {
    let mut it = planned(8);
    let server = it.serve(spendthrift);
    it.run(&["--max-cost", "1"]).ends(3, "Limits: $1.00").ends(3, "--max-cost");
    let first = spent(&it);
    assert!((0.8..=1.0).contains(&first), "{first}");
    assert!(server.requests().last().unwrap().body.to_string().contains("about to stop"), "it had no warning");
    it.run(&["--max-cost", "2", "--workers", "4"]).ends(3, "--max-cost");
    assert!((1.5..=2.0).contains(&(spent(&it) - first)));
    let requests = server.request_count();
    it.run(&["--max-cost", "0"]).ends(3, "--max-cost");
    assert_eq!(server.request_count(), requests);
}

#[test]
fn a_model_with_no_price_says_so_and_is_capped_by_tokens() {
    let mut it = planned(1);
    let server = it.serve(spendthrift);
    it.run(&["--model", "openai:local", "--max-tokens", "60000"]).ends(3, "no known price").ends(3, "--max-tokens");
    assert!(
        server.rejections().is_empty()
            && (40_000..=60_000).contains(&it.status()["tokens"]["output"].as_u64().unwrap())
    );
}

#[test]
fn an_expensive_feature_is_blocked_and_time_runs_out() {
    let mut it = planned(3);
    let _server = it.serve(|request| match feature_of(request) {
        Some(1) => spendthrift(request),
        Some(2) => dutiful(request, 3),
        _ => Answer::stall(),
    });
    it.run(&["--max-feature-cost", "0.5", "--max-iterations", "2"]).ends(0, "reaches --max-feature-cost");
    it.run(&["--max-time", "2s"]).ends(3, "--max-time");
    assert_eq!(it.passes(), [false, true, false]);
}

#[test]
fn a_feature_that_gets_nowhere_is_blocked_after_three_sessions_and_the_next_is_taken() {
    let mut it = planned(2);
    let server = it.serve(|request| match feature_of(request) {
        Some(1) => Answer::calls(vec![exec(&["cat", ["a", "b"][request.turn() % 2]])]),
        _ => dutiful(request, 2),
    });
    it.run(&[]).ends(4, "only blocked features remain");
    assert_eq!((briefs(&server, 1).len(), it.passes()), (3, vec![false, true]));
    it.harness(&["status"]).ends(0, "repeated one `exec` call");
    let _server = it.serve(|request| dutiful(request, 2));
    it.run(&[]).ends(4, "1 of 2");
    it.harness(&["unblock", "1"]).ok();
    it.run(&[]).ends(0, "2 of 2");
}

#[test]
fn a_missing_grant_blocks_one_feature_until_the_policy_changes() {
    let (mut it, web) = (planned(2), web::Web::saying("ok"));
    let (to, hosts) = (format!("pkg.test:{}", web.port), json!({ "pkg.test": "127.0.0.1" }));
    let fetch = exec(&["curl", "-fsSo", "f1", &format!("http://{to}/")]);
    it.policy(json!({ "rules": [{ "write": ["."] }], "hosts": hosts }));
    let _server = it.serve(move |request| match (feature_of(request), request.turn()) {
        (Some(1), 0) => Answer::calls(vec![fetch.clone()]),
        (Some(1), 1) if request.last_results()[0].contains("refused") => {
            Answer::calls(vec![("block_feature", json!({ "id": 1, "reason": "It needs pkg.test." }))])
        }
        (Some(1), 1) => Answer::calls(vec![pass(1)]),
        _ => dutiful(request, 2),
    });
    it.run(&[]).ends(4, "It needs pkg.test.");
    let rule = it.status()["blocked_features"][0]["rules"][0]["rule"].clone();
    assert_eq!((&rule["command"], &rule["net"]), (&json!("curl"), &json!([to])));
    it.harness(&["log", "--denials"]).ends(0, "curl");
    it.policy(json!({ "rules": [rule, { "write": ["."] }], "hosts": hosts }));
    it.run(&[]).ends(0, "2 of 2");
}

#[test]
fn a_run_that_passes_nothing_stops_by_itself_and_can_be_resumed() {
    let mut it = planned(6);
    let server = it.serve(|_| Answer::text("I give up."));
    it.run(&[]).ends(1, "15 sessions in a row passed no feature");
    assert_eq!(server.request_count(), 15);
    let _server = it.serve(|request| dutiful(request, 6));
    it.run(&[]).ends(4, "1 of 6");
}
