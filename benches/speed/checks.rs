//! 200 browser checks, beside Playwright Test on the same app, the same Chromium and the same steps.

use crate::*;
use serde_json::{Value, json};

const CHECKS: usize = 200;
const SPEC: &str = include_str!("notes.spec.js");

pub fn replay() {
    let it = Fixture::new();
    run(&it, &["cp", "-R", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/react-app/."), "."]);
    it.write("init.sh", "#!/bin/sh\nJITTER_MS=0 exec node server.js");
    it.write(".gitignore", "node_modules");
    let steps = json!([
        { "goto": "http://localhost:3000/" },
        { "fill": "label=Title", "value": "Milk {{unique}}" },
        { "click": "button \"Add\"" },
        { "expect_text": "Milk {{unique}}" },
        { "expect_value": "label=Title", "value": "" },
        { "expect": "heading \"Notes\"" },
    ]);
    let list = (0..CHECKS)
        .map(|id| json!({ "description": format!("Check {id}"), "passes": true, "check": { "browser": steps } }));
    it.write("feature_list.json", list.collect::<Value>().to_string());
    it.commit_all();
    it.harness(&["exec", "--policy", "web", "--", "npm", "install", "@playwright/test"]).ok();
    it.write("notes.spec.js", SPEC);
    // Both times are of a whole command: a container, the app's start, the browser's start, and the checks.
    let (mount, image) = (format!("--volume={}:/app", it.project.display()), image(&it));
    let playwright = |reuse: &str, workers: usize| {
        let script = format!(
            "rm -f notes.db*; ./init.sh & until curl -so /dev/null localhost:3000; do sleep 0.05; done; \
             PW_TEST_REUSE_CONTEXT={reuse} node_modules/.bin/playwright test --fully-parallel --reporter=dot --workers={workers}"
        );
        let user = format!("--user={}", rustix::process::geteuid().as_raw());
        seconds(|| {
            drop(run(
                &it,
                &[
                    "docker",
                    "run",
                    "--rm",
                    "--network=none",
                    "--shm-size=1g",
                    &user,
                    "-e",
                    "HOME=/tmp",
                    "-w",
                    "/app",
                    &mount,
                    &image,
                    "sh",
                    "-c",
                    &script,
                ],
            ))
        })
    };
    let ours = || seconds(|| drop(it.harness(&["verify"]).ends(0, "200 of 200")));
    it.harness(&["verify", "--feature", "1"]).ok();
    let cores = std::thread::available_parallelism().unwrap().get();
    let (first, fresh, second, reused, third) = (ours(), playwright("", cores), ours(), playwright("1", cores), ours());
    let ours = middle(vec![first, second, third]);
    row("200 browser checks", ours, "Playwright Test, a context each", fresh);
    row("200 browser checks", ours, "Playwright Test, reusing its context", reused);
}
