//! Network grants, against servers on loopback under `.test` names.

use crate::*;
use serde_json::Value;
use std::io::{BufReader, Write};
use std::net::TcpStream;

/// Every command gets `net`. The names lead to loopback, and the host trusts `authority`.
pub fn granting(net: Value, authority: &Authority) -> Fixture {
    let mut it = Fixture::new();
    it.write("../authority.pem", authority.pem());
    it.set("SSL_CERT_FILE", it.root.join("authority.pem").to_str().unwrap());
    it.policy(json!({ "rules": [{ "name": "fetch", "net": net }], "hosts": hosts() }));
    it
}

pub fn hosts() -> Value {
    ["pkg.test", "cdn.test", "a.ok.test", "notok.test"].into_iter().map(|name| (name, "127.0.0.1")).collect()
}

fn curl(it: &Fixture, args: &[&str]) -> Ran {
    it.exec(&[], &[&["curl", "-sS", "--fail-with-body"], args].concat())
}

#[test]
fn any_client_reaches_a_granted_name_and_sees_its_real_certificate() {
    let authority = Authority::new();
    let web = Web::start(authority.serving(&["pkg.test"]), |_| page("hello"));
    let (port, url) = (web.port, format!("https://pkg.test:{}/", web.port));
    let raw = format!(
        "import socket, ssl; s = ssl.create_default_context().wrap_socket(socket.create_connection(('pkg.test', {port})), server_hostname='pkg.test'); print('hello' * ('Test Company' in str(s.getpeercert())))"
    );
    let clients: [[&str; 3]; 4] = [
        ["curl", "-sS", &url],
        ["node", "-e", &format!("fetch('{url}').then(r => r.text()).then(console.log)")],
        ["python3", "-c", &format!("import urllib.request as u; print(u.urlopen('{url}').read().decode())")],
        ["python3", "-c", &raw],
    ];
    for net in [json!([]), json!(["cdn.test"])] {
        let denied = granting(net, &authority);
        clients.iter().for_each(|argv| drop(denied.exec(&[], argv).fails("refused a connection to pkg.test:")));
    }
    assert_eq!(web.connections(), 0);
    let it = granting(json!([format!("PKG.test.:{port}")]), &authority);
    clients.iter().for_each(|argv| assert_eq!(it.exec(&[], argv).ok().trim(), "hello"));
    assert!(it.stored("audit.jsonl").contains(&format!(r#""to":"pkg.test:{port}","rule":"fetch""#)));
}

#[test]
fn a_hidden_failure_still_names_what_was_refused_once() {
    let web = Web::start(None, |_| ("302 Found\r\nLocation: https://cdn.test/file".into(), Vec::new()));
    let it = granting(json!([format!("pkg.test:{}", web.port), "never-resolves.test"]), &Authority::new());
    it.sh(&[], &format!("curl -sL http://pkg.test:{}/ 2>/dev/null; true", web.port))
        .ends(0, "cdn.test:443: rule `fetch` has no `net` grant");
    assert_eq!(it.stored("audit.jsonl").matches(r#""type":"denied""#).count(), 1);
    let suggested = it.harness(&["policy", "suggest", "--policy", &it.policy_path()]).ok();
    assert!(suggested.contains(r#""cdn.test:443"]"#) && suggested.contains("before rule `fetch`"), "{suggested}");
}

#[test]
fn a_grant_is_for_one_port_and_a_wildcard_for_whole_labels() {
    let (granted, other) = (Web::saying("hello"), Web::saying("hello"));
    let it =
        granting(json!([format!("*.ok.test:{}", granted.port), format!("cdn.test:{}", other.port)]), &Authority::new());
    assert_eq!(curl(&it, &[&format!("http://a.ok.test:{}", granted.port)]).ok(), "hello");
    curl(&it, &[&format!("http://a.ok.test:{}", other.port)]).fails(&format!("a.ok.test:{}: rule `fetch`", other.port));
    curl(&it, &[&format!("http://notok.test:{}", granted.port)]).fails("notok.test");
    assert_eq!((granted.connections(), other.connections()), (1, 0));
}

#[test]
fn the_site_that_is_asked_for_must_be_the_granted_one() {
    let authority = Authority::new();
    let (plain, secure) =
        (Web::saying("hello"), Web::start(authority.serving(&["pkg.test", "cdn.test"]), |_| page("hello")));
    let it = granting(json!([format!("pkg.test:{}", plain.port), format!("pkg.test:{}", secure.port)]), &authority);
    let (url, via) = (format!("http://pkg.test:{}", plain.port), format!("::pkg.test:{}", secure.port));
    curl(&it, &[&format!("{url}/first"), "--next", "-f", "-H", "Host: cdn.test", &format!("{url}/second")])
        .fails("names another site");
    curl(&it, &["--request-target", "http://cdn.test/third", &url]).fails("names another site");
    curl(&it, &["--connect-to", &via, "https://pkg.test/control"]).ok();
    curl(&it, &["--connect-to", &via, "https://cdn.test/"]).fails("the server name \"cdn.test\"");
    assert_eq!((plain.lines(), secure.lines()), (vec!["GET /first".into()], vec!["GET /control".into()]));
}

#[test]
fn a_server_may_speak_first() {
    let port = web::listen(|mut stream| {
        stream.write_all(b"220 hello\n").ok().and(std::io::copy(&mut &stream, &mut &stream).ok()).map(drop)
    });
    let it = granting(json!([format!("pkg.test:{port}")]), &Authority::new());
    let script = format!("exec 3<>/dev/tcp/pkg.test/{port}; read -r a <&3; echo EHLO >&3; read -r b <&3; echo $a $b");
    assert_eq!(it.exec(&[], &["bash", "-c", &script]).ok(), "220 hello EHLO\n");
}

#[test]
fn the_hosts_localhost_needs_its_own_grant() {
    let (it, web, other) = (Fixture::new(), Web::saying("hello"), Web::saying("hello"));
    let fetch = |net: &[&str], port: u16| it.exec(net, &["curl", "-sS", &format!("http://localhost:{port}")]);
    let granted = ["--allow-net", &format!("localhost:{}", web.port)];
    fetch(&[], web.port).fails("onnect");
    fetch(&["--allow-net", &format!("*:{}", web.port)], web.port).fails("refused a connection to localhost");
    fetch(&granted, other.port).fails("onnect");
    assert_eq!(web.connections() + other.connections(), 0);
    assert_eq!(fetch(&granted, web.port).ok(), "hello");
    it.sh(&["--allow-net", "*"], "touch a").fails("read-only by policy");
}

#[test]
fn a_name_that_moves_is_followed() {
    let first = Web::saying("first");
    let (it, port) = (Fixture::new(), first.port);
    let second = std::net::TcpListener::bind(("127.0.0.2", port)).unwrap();
    std::thread::spawn(move || {
        let (mut stream, _) = second.accept().unwrap();
        web::read_request(&mut BufReader::new(&stream));
        stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nsecond")
    });
    for (address, answer) in [("127.0.0.1", "first"), ("127.0.0.2", "second")] {
        it.policy(json!({ "rules": [{ "net": [format!("pkg.test:{port}")] }], "hosts": { "pkg.test": address } }));
        assert_eq!(curl(&it, &[&format!("http://pkg.test:{port}")]).ok(), answer);
    }
}

#[test]
fn a_company_proxy_sees_what_is_granted_and_nothing_else() {
    let authority = Authority::new();
    let (secure, direct) =
        (Web::start(authority.serving(&["pkg.test", "192.0.2.7"]), |_| page("tunnelled")), Web::saying("direct"));
    let (seen, log) = std::sync::mpsc::channel();
    let proxy = web::listen(move |mut client| {
        let request = web::read_request(&mut BufReader::new(&client))?;
        seen.send(format!("{} {}", request.line, request.headers.contains("proxy-authorization"))).ok()?;
        if !request.line.starts_with("CONNECT") {
            return client.write_all(b"HTTP/1.0 200 OK\r\n\r\nproxied").ok();
        }
        let server = TcpStream::connect(("127.0.0.1", secure.port)).ok()?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").ok()?;
        std::thread::scope(|scope| {
            scope.spawn(|| std::io::copy(&mut &client, &mut &server));
            std::io::copy(&mut &server, &mut &client).ok().map(drop)
        })
    });
    let mut it = granting(
        json!(["pkg.test:8443", "pkg.test:8080", "192.0.2.0/28", format!("cdn.test:{}", direct.port)]),
        &authority,
    );
    ["HTTPS_PROXY", "http_proxy"].iter().for_each(|name| it.set(name, format!("http://me:{DUMMY}@127.0.0.1:{proxy}")));
    it.set("NO_PROXY", "cdn.test");
    let urls = [
        "https://pkg.test:8443/",
        "http://pkg.test:8080/a",
        "https://192.0.2.7/",
        &format!("http://cdn.test:{}/", direct.port),
    ];
    assert_eq!(urls.map(|url| curl(&it, &[url]).ok()), ["tunnelled", "proxied", "tunnelled", "direct"]);
    curl(&it, &["https://notok.test/"]).fails("notok.test:443");
    curl(&it, &["https://192.0.2.17/"]).fails("onnect");
    assert!(!it.sh(&[], "env").ok().contains(DUMMY));
    assert_eq!(
        Vec::from_iter(log.try_iter()),
        ["CONNECT pkg.test:8443 true", "GET http://pkg.test:8080/a true", "CONNECT 192.0.2.7:443 true"]
    );
}

#[test]
fn a_filtered_grant_passes_only_its_requests_and_adds_its_header_on_the_host() {
    let authority = Authority::new();
    let web = Web::start(authority.serving(&["pkg.test"]), |_| page("hello"));
    let to = format!("pkg.test:{}", web.port);
    let headers = json!({ "Authorization": { "env": "API_SECRET", "prefix": "Bearer " } });
    let mut it =
        granting(json!([{ "to": to, "methods": ["GET"], "paths": ["/v1/**"], "headers": headers }]), &authority);
    curl(&it, &[&format!("https://{to}/v1/a")]).ends(125, "needs the variable API_SECRET");
    it.set("API_SECRET", DUMMY);
    assert_eq!(curl(&it, &["-H", "Authorization: mine", &format!("https://{to}/v1/a?b")]).ok(), "hello");
    it.exec(&[], &["python3", "-c", &format!("import urllib.request as u; u.urlopen('https://{to}/v1/python')")]).ok();
    for args in [
        &["-X", "DELETE", "/v1/a"][..],
        &["/v2/a"],
        &["--path-as-is", "/v1/../admin"],
        &["-X", "GET", "-d", "x", "/v1/a"],
    ] {
        let (path, flags) = args.split_last().unwrap();
        curl(&it, &[flags, &[&format!("https://{to}{path}")]].concat()).fails("refused by the policy");
    }
    curl(&it, &[&format!("http://{to}/v1/a")]).fails("without TLS");
    assert_eq!(web.lines(), ["GET /v1/a?b", "GET /v1/python"]);
    assert!(
        web.requests()
            .iter()
            .all(|it| it.headers.contains(&format!("authorization: bearer {DUMMY}")) && !it.headers.contains("mine"))
    );
    let inside = it.sh(&[], "env; grep -r . ~ /etc/hosts; true").ok();
    assert!(![inside, it.stored(""), json!(it.containers()).to_string()].concat().contains(DUMMY));
}

#[test]
fn a_filtered_grant_does_not_trust_what_the_host_does_not() {
    let web = Web::start(Authority::new().serving(&["pkg.test"]), |_| page("hello"));
    let it = granting(json!([{ "to": format!("pkg.test:{}", web.port), "methods": ["GET"] }]), &Authority::new());
    curl(&it, &["--insecure", &format!("https://pkg.test:{}/", web.port)]).fails("certificate");
    assert!(web.lines().is_empty());
}

#[test]
fn calls_share_one_localhost_and_a_call_with_net_only_its_ports() {
    let it = Fixture::new();
    let with_net = json!({ "command": "bash", "net": ["pkg.test"], "ports": [3000, 3002] });
    it.policy(json!({ "default": "allow", "rules": [with_net, { "command": "node", "write": ["."] }] }));
    let mut mcp = Mcp::start(&it, None);
    let serve = |port: u16| format!("http.createServer((_, r) => r.end('from {port}')).listen({port})");
    for (command, args) in [
        ("node", ["-e", &serve(3000)]),
        ("node", ["-e", &serve(3001)]),
        ("bash", ["-c", &format!("node -e \"{}\"", serve(3002))]),
    ] {
        let started = mcp.call(
            "service",
            json!({ "action": "start", "name": args[1], "command": command, "args": args, "timeout_s": 60 }),
        );
        assert!(started.unwrap().contains("listening on port"));
    }
    let mut fetch = |shell, port: u16| mcp.exec(&[shell, "-c", &format!("curl -sS localhost:{port}")]);
    for (shell, port) in [("sh", 3000), ("sh", 3001), ("sh", 3002), ("bash", 3000), ("bash", 3002)] {
        assert!(fetch(shell, port).unwrap().starts_with(&format!("from {port}")));
    }
    refused(fetch("bash", 3001), "onnect");
    assert!(
        mcp.call("browser", json!({ "steps": [{ "goto": "http://localhost:3001" }, { "expect_text": "from 3001" }] }))
            .is_ok()
    );
}

#[test]
fn a_call_with_net_sets_only_the_listed_variables() {
    let it = Fixture::new();
    it.policy(json!({ "rules": [{ "net": ["pkg.test"], "env": ["CI"] }] }));
    it.exec(&["--env", "CI=1"], &["true"]).ok();
    it.exec(&["--env", "NODE_OPTIONS=-r./x"], &["true"]).ends(126, "NODE_OPTIONS");
}
