//! `npm install` of 300 packages, from a registry on loopback.

use crate::*;
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::sync::Arc;

const PACKAGES: usize = 300;

/// Each package has 20 files of 4 kB, and each of the first 30 depends on nine others.
fn dependencies(ids: impl Iterator<Item = usize>) -> Value {
    ids.map(|id| (format!("p{id}"), json!("1.0.0"))).collect::<serde_json::Map<_, _>>().into()
}

fn manifest(id: usize) -> Value {
    let needs = dependencies((30..PACKAGES).filter(|other| other % 30 == id));
    json!({ "name": format!("p{id}"), "version": "1.0.0", "dependencies": needs })
}

pub fn npm() {
    let (mut it, authority, mut random) = (Fixture::new(), web::Authority::new(), fastrand::Rng::with_seed(1));
    let pack = |id| {
        it.write("../package/package.json", manifest(id).to_string());
        for file in 0..20 {
            it.write(&format!("../package/{file}.js"), String::from_iter((0..4000).map(|_| random.char('a'..='h'))));
        }
        run(&it, &["tar", "czf", "../package.tgz", "-C", "..", "package"]);
        std::fs::read(it.root.join("package.tgz")).unwrap()
    };
    let (archives, url): (Vec<_>, _) = ((0..PACKAGES).map(pack).collect(), Arc::new(Mutex::new(String::new())));
    let base = url.clone();
    let registry = web::Web::start(authority.serving(&["pkg.test"]), move |request| {
        let path = request.line.trim_start_matches("GET /p");
        match (path.parse::<usize>(), path.strip_suffix(".tgz").and_then(|id| id.parse::<usize>().ok())) {
            (Ok(id), _) => {
                let mut version = manifest(id);
                version["dist"] = json!({ "tarball": format!("{}p{id}.tgz", base.lock()) });
                web::page(json!({ "name": version["name"], "versions": { "1.0.0": version } }).to_string())
            }
            (_, Some(id)) => web::page(archives[id].clone()),
            _ => web::page("{}"),
        }
    });
    *url.lock() = format!("https://pkg.test:{}/", registry.port);
    it.write("../home/.npmrc", format!("registry={}", url.lock()));
    it.write("ca.crt", authority.pem());
    it.set("SSL_CERT_FILE", it.project.join("ca.crt").to_str().unwrap());
    let rule = json!({ "command": "npm", "write": ["."], "net": [{ "registry": "npm" }] });
    it.policy(json!({ "rules": [rule], "hosts": { "pkg.test": "127.0.0.1" } }));
    it.write("package.json", json!({ "dependencies": dependencies(0..30) }).to_string());

    let (mount, setting) =
        (format!("--volume={}:/app", it.project.display()), format!("npm_config_registry={}", url.lock()));
    let user = format!("--user={}", rustix::process::geteuid().as_raw());
    let flags =
        ["--network=host", "--add-host=pkg.test:127.0.0.1", "-e", "NODE_EXTRA_CA_CERTS=/app/ca.crt", "-e", "HOME=/tmp"];
    let container = Idle::start(&it, &[&flags[..], &["-w", "/app", "-e", &setting, &mount, &user]].concat());
    let npm =
        ["npm", "install", "--cache=cache", "--no-package-lock", "--no-audit", "--no-fund", "--no-update-notifier"];
    let fresh = |install: &dyn Fn() -> String| {
        run(&it, &["rm", "-rf", "node_modules", "cache"]);
        seconds(|| assert!(install().contains(&format!("added {PACKAGES} packages"))))
    };
    let [ours, theirs] = in_turn(
        7,
        [&mut || fresh(&|| it.exec(&[], &npm).ok()), &mut || {
            fresh(&|| run(&it, &[&["docker", "exec", &container.1], &npm[..]].concat()))
        }],
    );
    row("`npm install` of 300 packages", ours, "a container on the host's network", theirs);
}
