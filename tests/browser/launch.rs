//! A sandbox with a fixture's server, and Chromium beside it.

use futures_util::FutureExt;
use harness::agent::tools::{Service, launch_browser};
use harness::browser::Launcher;
use sandbox::state::State;
use sandbox::{Call, HostEnv, Machine, Permit, Placement, Policy, Recipe, Sandbox};
use std::path::Path;
use std::sync::Arc;

/// Runs `argv` in `project` until the launcher is dropped, and returns once it serves port 3000.
pub async fn serve(project: &Path, argv: [&str; 2]) -> Launcher {
    let folder = tempfile::tempdir().unwrap();
    let (recipe, state) = (Recipe::of(&Policy::no_grants(), project), State::at(folder.path()).unwrap());
    let machine = Machine::start(recipe, HostEnv::current(), state, &|_| {}).await.unwrap();
    let sandbox =
        Sandbox::open(machine, Placement::Clone { folder: project.into(), project: project.into() }).await.unwrap();
    let server = Service::start(&sandbox, Permit::to_read(Call::exec(argv))).await.unwrap();
    let mut listening = sandbox.localhost().await.unwrap().listening();
    while !listening.next().await.unwrap().contains(&3000) {}
    Arc::new(move || {
        let _kept = (&folder, &server);
        launch_browser(sandbox.clone()).boxed()
    })
}
