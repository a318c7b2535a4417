//! Real apps, with packages from npm's registry, proven in the browser.

use crate::*;
use std::io::{Read, Write};
use std::path::Path;

/// scripts/test names a copy, for a user who cannot enter the checkout.
fn checkout(path: &str) -> String {
    let root = std::env::var("HARNESS_TEST_CHECKOUT").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&root).join(path).display().to_string()
}

#[test]
fn the_demo_builds_and_can_be_previewed() {
    let it = Fixture::new();
    it.built_in_policy("web");
    let (spec, script) = (
        checkout("examples/reading-list/app_spec.txt"),
        format!("script:{}", checkout("examples/reading-list/script.json")),
    );
    let shown = it.run(&["--spec", &spec, "--model", &script]).ends(0, "6 of 6").out;
    assert!(!shown.contains('✗') && !it.has("node_modules"), "{shown}");
    assert_eq!(it.stored("report.html").matches("<img src=\"data:image/").count(), 6);

    let port = free_port();
    let mut preview = it.start(&["preview", "--publish", &format!("{port}:3000")]);
    while !first_line(&mut preview).contains("http://") {}
    let (mut stream, mut page) = (std::net::TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut page)).unwrap();
    signal(&preview, rustix::process::Signal::INT);
    Ran::of(preview).ok();
    assert!(page.contains("<h1>Reading list</h1>") && it.containers().is_empty());
}

#[test]
#[ignore = "takes minutes"]
fn a_react_app_replays_twenty_times_with_no_flake() {
    let it = project();
    Ran::of(it.command("cp", &["-R", &checkout("tests/fixtures/react-app/."), "."]).spawn().unwrap()).ok();
    let checks: Vec<Value> = serde_json::from_str(&it.read("checks.json")).unwrap();
    let list = checks.iter().enumerate().map(|(index, steps)| json!({ "description": format!("Check {index}"), "passes": true, "check": { "browser": steps } }));
    it.write("feature_list.json", list.collect::<Value>().to_string());
    it.commit_all();
    for _ in 0..20 {
        let shown = it.harness(&["verify", "--policy", &it.policy_path()]).ends(0, "8 of 8 checks passed").out;
        assert!(!shown.contains("second try"), "{shown}");
    }
}
