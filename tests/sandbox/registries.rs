//! `{"registry"}` grants, with the real package managers, against registries on loopback that need a token.

use crate::*;
use std::sync::{Arc, OnceLock};

/// The built-in policy, with the test's names pinned, and a host that trusts `authority`.
fn under(policy: &str, authority: &Authority) -> Fixture {
    let mut it = egress::granting(json!([]), authority);
    it.built_in_policy(policy);
    it.write(
        "../policy.json",
        it.read("../policy.json").replacen(
            "\"version\": 1,",
            &format!("\"version\": 1, \"hosts\": {},", egress::hosts()),
            1,
        ),
    );
    it.set("REGISTRY_SECRET", DUMMY);
    it
}

fn pack(it: &Fixture, script: &str, archive: &str) -> Vec<u8> {
    Ran::of(it.command("sh", &["-ec", script]).current_dir(&it.root).spawn().unwrap()).ok();
    std::fs::read(it.root.join(archive)).unwrap()
}

#[test]
fn npm_installs_with_the_users_token_and_cannot_publish() {
    let authority = Authority::new();
    let it = under("web", &authority);
    // Its install script looks for the token, and tries to publish the project.
    let script = "(env; cat ~/.npmrc /proc/*/environ) > $INIT_CWD/loot; cd $INIT_CWD; npm publish --//$(npm config get registry | cut -d/ -f3)/:_authToken=x >> loot 2>&1; true";
    it.write(
        "../package/package.json",
        json!({ "name": "tiny", "version": "1.0.0", "scripts": { "postinstall": script } }).to_string(),
    );
    it.write("../package/index.js", "module.exports = 42");
    let (archive, base) = (pack(&it, "tar czf tiny.tgz package", "tiny.tgz"), Arc::new(OnceLock::<String>::new()));
    let own = base.clone();
    let registry = Web::start(authority.serving(&["pkg.test"]), move |request| {
        let version = json!({ "name": "tiny", "version": "1.0.0", "hasInstallScript": true, "dist": { "tarball": format!("{}tiny/-/tiny.tgz", own.wait()) } });
        match request.line.as_str() {
            _ if !request.headers.contains(&format!("authorization: bearer {DUMMY}")) => {
                ("401 Unauthorized".into(), Vec::new())
            }
            "GET /tiny" => page(
                json!({ "name": "tiny", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version } })
                    .to_string(),
            ),
            "GET /tiny/-/tiny.tgz" => page(archive.clone()),
            _ => page("{}"),
        }
    });
    let url = base.get_or_init(|| format!("https://pkg.test:{}/", registry.port));
    it.write(
        "../home/.npmrc",
        format!("registry={url}\n{}:_authToken=${{REGISTRY_SECRET}}\n", url.trim_start_matches("https:")),
    );
    it.write("package.json", r#"{"name": "private-work", "version": "1.0.0"}"#);

    it.exec(&[], &["npm", "install", "tiny"]).ends(0, "PUT /private-work");
    assert_eq!(it.exec(&[], &["node", "-p", "require('tiny')"]).ok(), "42\n");
    it.exec(&[], &["npm", "audit"]).ok();
    it.exec(&[], &["npm", "install"]).ok();
    it.write("init.sh", "#!/bin/sh\nnpm install");
    it.exec(&[], &["./init.sh"]).ok();
    let before = registry.connections();
    it.exec(&[], &["node", "-e", &format!("fetch('{url}tiny')")]).fails("rule `node` has no `net` grant");
    assert_eq!(registry.connections(), before);
    assert!(
        registry.lines().iter().all(|line| line.starts_with("GET ") || line.starts_with("POST /-/npm/v1/security/")),
        "{:?}",
        registry.lines()
    );
    assert!(it.read("loot").contains("403") && ![it.read("loot"), it.stored("")].concat().contains(DUMMY));
}

#[test]
fn a_projects_own_npmrc_chooses_no_host() {
    let authority = Authority::new();
    let (it, elsewhere) = (under("web", &authority), Web::saying("{}"));
    it.write("../home/.npmrc", "registry=https://pkg.test:1/");
    it.write(".npmrc", format!("registry=http://cdn.test:{}/", elsewhere.port));
    it.write("package.json", "{}");
    it.commit_all();
    it.exec(&[], &["npm", "install", "tiny", "--fetch-retries=0"]).fails("refused a connection to cdn.test");
    assert_eq!(elsewhere.connections(), 0);
}

#[test]
fn pip_gets_files_from_the_host_that_its_index_names() {
    let authority = Authority::new();
    let it = under("python", &authority);
    it.write("tiny.py", "ANSWER = 42");
    it.write("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n");
    it.write("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
    it.write("tiny-1.dist-info/RECORD", "");
    it.sh(WRITE, "python3 -m zipfile -c wheel.zip tiny* && rm -r tiny*").ok();
    let wheel = std::fs::read(it.project.join("wheel.zip")).unwrap();
    let files = Web::start(authority.serving(&["cdn.test"]), move |_| page(wheel.clone()));
    let link = format!(r#"<a href="https://cdn.test:{}/packages/tiny-1-py3-none-any.whl">tiny</a>"#, files.port);
    let index = Web::start(authority.serving(&["pkg.test"]), move |request| {
        match request.headers.contains("authorization: basic") {
            true => ("200 OK\r\nContent-Type: text/html".into(), link.clone().into()),
            false => ("403 Forbidden".into(), Vec::new()),
        }
    });
    it.write(
        "../home/.config/pip/pip.conf",
        format!("[global]\nindex-url = https://me:{DUMMY}@pkg.test:{}/simple\n", index.port),
    );
    it.exec(&[], &["pip", "install", "--target", "libs", "tiny"]).ok();
    assert_eq!(it.read("libs/tiny.py"), "ANSWER = 42");
    assert!(files.requests().iter().all(|request| !request.headers.contains("authorization")));
    assert!(!it.sh(&[], "pip config list").ends(0, "pkg.test").out.contains(DUMMY));
}

#[test]
fn cargos_index_and_download_host_take_only_downloads() {
    let authority = Authority::new();
    let it = egress::granting(json!([{ "registry": "cargo" }]), &authority);
    let files = Web::start(authority.serving(&["cdn.test"]), |_| page("crate"));
    let crates = format!("https://cdn.test:{}/crates/", files.port);
    let config = json!({ "dl": crates }).to_string();
    let index = Web::start(authority.serving(&["pkg.test"]), move |_| page(config.clone()));
    let url = format!("https://pkg.test:{}/", index.port);
    it.write(
        "../home/.cargo/config.toml",
        format!("source.crates-io.replace-with = 'co'\nregistries.co.index = 'sparse+{url}'"),
    );
    it.write("../home/.cargo/credentials.toml", format!("registries.co.token = '{DUMMY}'"));
    it.sh(&[], &format!("curl -fsS {url}ti/ny/tiny {crates}tiny/1/download && grep -q pkg.test ~/.cargo/config.toml"))
        .ends(0, "crate");
    it.exec(&[], &["curl", "-fsS", "-X", "PUT", &format!("{url}api/v1/crates/new")]).fails("PUT /api/v1/crates/new");
    assert!(index.requests().iter().all(|request| request.line.starts_with("GET") && request.headers.contains(DUMMY)));
    assert!(!files.requests()[0].headers.contains(DUMMY));
}
