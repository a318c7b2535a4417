//! Bytes and connections through a cell's stream.

use crate::*;
use std::io::{BufReader, Write};

const MEGABYTES: usize = 1024;

pub fn rates() {
    let port = web::listen(|mut stream| {
        let megabytes =
            if web::read_request(&mut BufReader::new(&stream))?.line.ends_with("/big") { MEGABYTES } else { 0 };
        write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", megabytes << 20).ok()?;
        let block = vec![7; megabytes.min(1) << 20];
        (0..megabytes).try_for_each(|_| stream.write_all(&block)).ok()
    });
    let it = Fixture::new();
    it.policy(
        serde_json::json!({ "rules": [{ "net": [format!("pkg.test:{port}")] }], "hosts": { "pkg.test": "127.0.0.1" } }),
    );
    let (image, big, many) =
        (image(&it), format!("http://pkg.test:{port}/big"), format!("http://pkg.test:{port}/[1-1000]"));
    let fetch = |url: &str| median(3, || drop(it.exec(&[], &["curl", "-fsS", "-o", "/dev/null", url]).ok()));
    let source = format!("head -c {MEGABYTES}M /dev/zero");
    let bare = median(3, || {
        drop(run(
            &it,
            &[
                "sh",
                "-c",
                &format!(
                    "{source} | docker run -i --rm --network=none --log-driver=none {image} sh -c 'cat >/dev/null'"
                ),
            ],
        ))
    });
    row("A 1 GB download", fetch(&big), "the bare attach stream", bare);
    let direct =
        median(3, || drop(run(&it, &["curl", "-fsS", "--resolve", &format!("pkg.test:{port}:127.0.0.1"), &many])));
    row("1,000 short connections", fetch(&many), "no sandbox", direct);
    let pipe = |through: &str| {
        let script = format!("{source} | {through} cat | cksum");
        let sum = run(&it, &["sh", "-c", &format!("{source} | cksum")]);
        median(1, || assert_eq!(run(&it, &["sh", "-c", &script]), sum))
    };
    let docker = format!("docker run -i --rm --network=none --log-driver=none {image}");
    row(
        "1 GB through `harness exec -- cat`",
        pipe(&format!("{} exec --", fixture::program().display())),
        "`docker run -i`",
        pipe(&docker),
    );
}
