//! `harness task`, and MCP servers as an agent's tools.

use crate::*;
use terminal::Screen;

#[test]
fn a_task_has_approvals_follow_ups_and_a_memory_to_resume_from() {
    let mut it = Fixture::new();
    it.policy(json!({ "default": "allow", "rules": [{ "command": "touch", "write": ["."], "action": "ask" }, { "tool": "write_file", "write": ["."] }] }));
    it.write("a.txt", "one\ntwo\nthree\n");
    it.write(".env", DUMMY);
    it.write("CLAUDE.md", "Use tabs.");
    let memory = ".agent/memory/001--fix-a-txt-2-2-and.md";
    let server = it.serve(move |request| match tag(&request.first_message(), "memory") {
        None => once(request, vec![exec(&["touch", "yes"]), exec(&["touch", "no"]), write(memory, "Half done.")]),
        Some(_) => Answer::text("Going on."),
    });
    let mut screen = Screen::start(&it, &["task", "--policy", &it.policy_path(), "Fix @a.txt:2-2 and @.env"]);
    for (question, answer) in [
        ("Send it to the model?", "n"),
        ("why not:", "y"),
        ("why not:", "not that one"),
        ("Anything more?", "Thanks."),
        ("Anything more?", ""),
    ] {
        screen.wait_for(question);
        screen.press(&format!("{answer}\n"));
    }
    assert!(screen.finish().0 == 0 && it.has("yes") && !it.has("no"));
    let history = server.requests()[2].body.to_string();
    for text in ["Use tabs.", r"2\ttwo", "the user said no: not that one", "Thanks.", memory] {
        assert!(history.contains(text), "{text}");
    }
    assert!(!history.contains(DUMMY) && !history.contains(r"1\tone"));
    it.harness(&["task", "--model", "script:missing.json", "Another"]).ends(1, "missing.json");
    it.harness(&["task", "--resume"]).ends(0, "Going on.").ends(0, "policy.json");
    assert_eq!(tag(&server.requests()[3].first_message(), "memory"), Some("Half done.\n\n# The user added\n\nThanks."));
    it.harness(&["task", "--policy", "readonly", "Another"]).ends(0, "policy: readonly");
    it.harness(&["task", "--resume=1"]).ends(0, "policy.json");
}

#[test]
fn with_no_text_a_task_takes_the_top_instruction_and_checks_in() {
    let mut it = Fixture::new();
    it.policy(json!({ "default": "allow", "max_approvals": 2 }));
    let server = it.serve(|request| once(request, vec![exec(&["true"]), exec(&["pwd"]), exec(&["ls"])]));
    it.harness(&["task", "--policy", &it.policy_path()]).ends(1, "there is no task");
    it.write(".agent/instructions.md", "\u{feff}# Tasks\r\n\r\n- First\r\n- Second\r\n");
    let mut screen = Screen::start(&it, &["task", "--policy", &it.policy_path()]);
    for (question, answer) in [("2 calls have run since", ""), ("why not:", "y\n"), ("Anything more?", "\n")] {
        screen.wait_for(question);
        screen.press(answer);
    }
    assert_eq!((screen.finish().0, tag(&server.requests()[0].first_message(), "task")), (0, Some("- First")));
}

#[test]
fn a_server_from_npm_runs_in_a_cell_under_the_same_rules() {
    let mut it = Fixture::new();
    it.set("HOST_SECRET", DUMMY);
    let server = json!({ "command": "npx", "args": ["-y", "@modelcontextprotocol/server-everything"], "net": [{ "registry": "npm" }] });
    it.policy(json!({ "default": "allow", "mcp": { "demo": server }, "rules": [{ "tool": "mcp__demo__get-sum", "action": "deny" }] }));
    let calls = vec![
        ("mcp__demo__echo", json!({ "message": "hello" })),
        ("mcp__demo__get-sum", json!({ "a": 1, "b": 2 })),
        ("mcp__demo__get-env", json!({})),
    ];
    let model = it.serve(move |request| once(request, calls.clone()));
    it.harness(&["task", "--policy", &it.policy_path(), "Try it"]).ok();
    let told = results(&model);
    assert!(
        told[0].contains("hello")
            && told[1].starts_with("denied")
            && told[2].contains("/home/agent")
            && !told[2].contains(DUMMY),
        "{told:?}"
    );
    assert!(model.rejections().is_empty());
}
