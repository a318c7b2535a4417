//! Finding the engine, images of the user's own, and failing closed.

use crate::*;
use std::io::{BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;

fn image(it: &Fixture) -> String {
    it.harness(&["image", "--policy", &it.policy_path()]).ok().trim().trim_start_matches("sha256:").into()
}

#[test]
fn absent_forbidden_and_too_old_are_told_apart() {
    let mut it = Fixture::new();
    let socket = it.root.join("engine.sock");
    it.set("DOCKER_HOST", format!("unix://{}", socket.display()));
    it.harness(&["doctor"]).ends(1, "no container engine answers");
    it.sh(WRITE, "touch ran").ends(125, "no container engine answers");

    let listener = UnixListener::bind(&socket).unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let body = r#"{"ApiVersion": "1.30", "Version": "17.06"}"#;
            if web::read_request(&mut BufReader::new(&stream)).is_some() {
                let _ = write!(
                    stream,
                    "HTTP/1.1 200 OK\r\nApi-Version: 1.30\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                );
            }
        }
    });
    it.harness(&["doctor"]).ends(1, "too old (API 1.30)");

    std::fs::set_permissions(&socket, PermissionsExt::from_mode(0o000)).unwrap();
    let copy = it.root.join("harness");
    Ran::of(it.command("cp", &[program().to_str().unwrap(), "../harness"]).spawn().unwrap()).ok();
    let mut doctor = it.command(&copy, &["doctor"]);
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(&it.home, Some(54321), None).unwrap();
        doctor.uid(54321).env_remove("HARNESS_STATE_DIR");
    }
    Ran::of(doctor.spawn().unwrap()).ends(1, "may not use the engine");
    assert!(!it.has("ran"));
}

#[test]
fn a_docker_context_names_the_engine() {
    let mut it = Fixture::new();
    let real = std::env::var("DOCKER_HOST").unwrap_or("unix:///var/run/docker.sock".into());
    it.env.retain(|(name, _)| name != "DOCKER_HOST");
    it.link("../elsewhere.sock", real.trim_start_matches("unix://"));
    it.docker(&[
        "context",
        "create",
        "other",
        "--docker",
        &format!("host=unix://{}/elsewhere.sock", it.root.display()),
    ]);
    it.docker(&["context", "use", "other"]);
    let report = it.harness(&["doctor", "--policy", &it.policy_path()]).out;
    assert!(
        report.contains("elsewhere.sock") && report.contains("holds with no grant, the project is read-only"),
        "{report}"
    );
    assert_eq!(report.matches("FAILS").count(), usize::from(!has_limits()), "{report}");
}

#[test]
fn a_users_dockerfile_is_built_once_and_cannot_be_changed_by_a_call() {
    let it = Fixture::new();
    let stamp = fastrand::u64(..).to_string();
    it.write(
        "docker/Dockerfile",
        format!("FROM {}\r\nCOPY stamp /stamp\r\nENTRYPOINT [\"false\"]\r\nUSER nobody\r\n", image(&it)),
    );
    it.write("docker/stamp", &stamp);
    let own = &["--dockerfile", "docker/Dockerfile", "--allow-write"];
    assert_eq!(it.sh(own, "cat /stamp").ends(0, "building the image").out, stamp);
    for path in ["docker/Dockerfile", "docker/stamp"] {
        it.sh(own, &format!("echo >> {path}")).fails("Read-only");
    }
    it.harness(&["stop"]).ok();
    assert_eq!(it.sh(own, "true").err, "");
    let mut images: Vec<String> = it.containers().iter().map(|it| it["Image"].as_str().unwrap().into()).collect();
    it.write("docker/stamp", format!("{stamp}, changed"));
    assert!(it.sh(own, "cat /stamp").ok().ends_with("changed"));
    images.extend(it.containers().iter().map(|it| it["Image"].as_str().unwrap().into()));
    it.harness(&["stop"]).ok();
    images.iter().for_each(|image| drop(it.docker(&["rmi", image])));
}

#[test]
fn the_guest_runs_in_an_image_with_nothing_in_it() {
    let it = Fixture::new();
    it.write("Dockerfile", "FROM scratch\nCOPY a /a\nENV PATH=/bin");
    it.write("a", "text");
    it.policy(json!({ "default": "allow", "dockerfile": "project/Dockerfile" }));
    let mut mcp = Mcp::start(&it, None);
    assert_eq!(mcp.call("read_file", json!({ "path": "a" })).unwrap(), "1\ttext\n");
    refused(mcp.exec(&["ls"]), "`ls` is not on the image's PATH");
    refused(mcp.call("grep", json!({ "pattern": "a" })), "`rg` is not on the image's PATH");
    refused(mcp.call("browser", json!({ "steps": [{ "goto": "http://localhost/" }] })), "the image has no browser");
}

#[test]
#[ignore = "installs a compiler"]
fn the_guest_can_be_built_in_a_container() {
    let mut it = Fixture::new();
    it.set("HARNESS_BUILD_GUEST", "1");
    assert_eq!(it.sh(&[], "echo hello").ok(), "hello\n");
    assert!(it.containers()[0]["Mounts"].to_string().contains(std::env::consts::ARCH));
}

#[test]
fn a_faulty_policy_runs_nothing() {
    let it = Fixture::new();
    for (text, problem) in [
        ("{\"default\": \"allow\",\n \"rulez\": []}", "policy.json:2:"),
        ("{\"default\": \"allow\", \"default\": \"deny\"}", "duplicate"),
        ("{\"rules\": [{\"net\": [\"https://pkg.test/\"]}]}", "is a URL; write `pkg.test`"),
    ] {
        it.write("../policy.json", text);
        assert_eq!(it.sh(WRITE, "touch ran").ends(125, problem).err.lines().count(), 1);
        it.harness(&["policy", "check", &it.policy_path()]).ends(1, problem);
    }
    it.harness(&["exec", "--policy", "wbe", "--", "true"]).ends(125, "there is no policy `wbe`");
    assert!(!it.has("ran"));
}

#[test]
fn explain_names_the_rule_and_its_grants() {
    let it = Fixture::new();
    let explain = |argv: &[&str]| {
        serde_json::from_str::<serde_json::Value>(
            &it.harness(&[&["policy", "explain", "--json", "--"], argv].concat()).ok(),
        )
        .unwrap()
    };
    let (install, shell) = (explain(&["npm", "install"]), explain(&["sh", "-c", "npm install"]));
    assert_eq!(
        json!([install["action"], install["rule"], install["write"], install["net"]]),
        json!(["allow", "install", ["."], ["registry:npm"]])
    );
    assert_eq!(json!([shell["rule"], shell["write"], shell["net"]]), json!(["default", [], []]));
    assert!(it.harness(&["policy", "schema"]).ok().contains("\"max_approvals\""));
}

#[test]
fn a_cell_needs_no_socket_of_the_hosts_and_the_one_that_it_gets_leads_nowhere() {
    let web = Web::saying("hello");
    let (grant, url) = (format!("localhost:{}", web.port), format!("http://localhost:{}/", web.port));
    let connect = "import socket; socket.socket(socket.AF_UNIX).connect('/.harness/lane')";
    let mut it = Fixture::new();
    it.exec(&[], &["python3", "-c", connect]).fails("Connection refused");
    it.set("HARNESS_ATTACH_ONLY", "1");
    it.exec(&[], &["python3", "-c", connect]).fails("No such file");
    assert_eq!(it.exec(&["--allow-net", &grant], &["curl", "-fsS", &url]).ok(), "hello");
    let data = vec![b'x'; 8 << 20];
    assert!(it.fed(&["exec", "--policy", &it.policy_path(), "--", "cat"], &data).ok().as_bytes() == data);
}
