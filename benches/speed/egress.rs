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
    let (peers, own) = (peers::Peers::install(), [format!("127.0.0.1:{port}")]);
    let curl = |flags: &str, url: &str| format!("curl -fsS --no-progress-meter {flags} '{url}' >/dev/null");
    let at_once = "--parallel --parallel-immediate --parallel-max 15";
    for (work, flags, url) in [
        ("A 1 GB download", "", &big),
        ("1,000 short connections, in turn", "", &many),
        ("1,000 short connections, 15 at a time", at_once, &many),
    ] {
        // sandbox-runtime's variables have curl pass its proxy by for a loopback address.
        let by_address = curl(&format!("{flags} --noproxy ''"), &url.replace("pkg.test", "127.0.0.1"));
        let [ours, theirs, direct] = in_turn(
            3,
            [
                &mut || median(1, || drop(it.sh(&[], &curl(flags, url)).ok())),
                &mut || peers.library(&it, &own, &by_address, 1),
                &mut || median(1, || drop(run(&it, &["sh", "-c", &by_address]))),
            ],
        );
        row(work, ours, "sandbox-runtime's library", theirs);
        row(work, ours, "no sandbox", direct);
        if url == &big {
            row(work, ours, "the bare attach stream", bare);
        }
    }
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
