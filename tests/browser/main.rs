//! The browser driver, against a real Chromium in a container.
#![allow(clippy::unwrap_used, reason = "clippy exempts tests, but not their helpers")]

mod actions;
mod assertions;
mod crashes;
mod launch;
mod navigation;
mod parsing;
mod reports;
mod reset;

use std::path::{Path, PathBuf};

use harness::browser::{Browser, Detail, Launcher, Report, Step, Tab};
use serde_json::{Value, json};

const SITE: &str = "http://localhost:3000";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

async fn site() -> Launcher {
    launch::serve(&fixture("site"), ["node", "server.mjs"]).await
}

fn browser(launcher: Launcher) -> Browser {
    Browser::new(launcher, sandbox::project::WORKSPACE.into())
}

async fn blank_tab() -> Tab {
    browser(site().await).tab().await.unwrap()
}

async fn tab_with(html: &str) -> Tab {
    let mut tab = blank_tab().await;
    passes(&mut tab, json!([{"goto": page(html)}])).await;
    tab
}

/// The URL at which the site serves `html`.
fn page(html: &str) -> String {
    let encoded: String = html.bytes().map(|byte| format!("%{byte:02X}")).collect();
    format!("{SITE}/?html={encoded}")
}

async fn run(tab: &mut Tab, steps: Value, detail: Detail) -> Report {
    let steps: Vec<Step> = serde_json::from_value(steps).unwrap();
    tab.run(&steps, detail).await.unwrap()
}

async fn passes(tab: &mut Tab, steps: Value) -> Report {
    let report = run(tab, steps, Detail::Verdict).await;
    assert_eq!(report.failure, None, "\n{report}");
    report
}

/// The step must fail, with `expected` in its message. It gets little time unless it sets its own.
async fn fails(tab: &mut Tab, mut step: Value, expected: &str) {
    step.as_object_mut().unwrap().entry("timeout_ms").or_insert(100.into());
    let report = run(tab, json!([step]), Detail::Verdict).await;
    let message = report.failure.as_ref().map_or("", |failure| &failure.message);
    assert!(message.contains(expected), "expected a failure with `{expected}`:\n{report}");
}

async fn evaluate(tab: &mut Tab, expression: &str) -> Value {
    let report = passes(tab, json!([{"evaluate": expression}])).await;
    serde_json::from_str(report.steps[0].output.as_ref().unwrap()).unwrap()
}
