//! A React and Vite app with an Express and SQLite back end, replayed as the gate would.

use std::process::Command;

use futures_util::future::join_all;
use serde_json::Value;

use crate::{browser, fixture, launch, passes};

const REPLAYS: usize = 20;
const TABS: usize = 2;

#[tokio::test]
#[ignore = "installs npm packages, and takes a minute or two"]
async fn twenty_replays_have_no_flake() {
    let project = tempfile::tempdir().unwrap();
    let copy = Command::new("cp").arg("-R").arg(fixture("react-app/.")).arg(project.path()).status();
    assert!(copy.unwrap().success());
    launch::install(project.path()).await;
    let browser = browser(launch::serve(project.path(), "./init.sh").await);

    let checks: Vec<Value> = serde_json::from_str(include_str!("../fixtures/react-app/checks.json")).unwrap();
    let replay = async |_| {
        let mut tab = browser.tab().await.unwrap();
        for check in checks.iter().cycle().take(checks.len() * REPLAYS / TABS) {
            let steps = check.to_string().replace("{{unique}}", &format!("{:08x}", fastrand::u32(..)));
            passes(&mut tab, serde_json::from_str(&steps).unwrap()).await;
            tab.reset().await;
        }
    };
    join_all((0..TABS).map(replay)).await;
}
