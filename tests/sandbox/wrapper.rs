//! `harness exec` as a wrapper round a command.

use crate::*;
use rustix::process::Signal;
use std::io::{Read, Write};

#[test]
fn bytes_and_the_exit_code_pass_through() {
    let it = Fixture::new();
    let data: Vec<u8> = std::iter::repeat_with({
        let mut random = fastrand::Rng::with_seed(1);
        move || random.u8(..)
    })
    .take(8 << 20)
    .collect();
    let mut child = it.start_exec(&[], &["sh", "-c", "cat; printf '\\033[1m\\377' >&2; exit 7"]);
    let (mut stdin, sent) = (child.stdin.take().unwrap(), data.clone());
    std::thread::spawn(move || stdin.write_all(&sent));
    let output = child.wait_with_output().unwrap();
    assert!(output.stdout == data);
    assert_eq!((output.stderr.as_slice(), output.status.code()), (&b"\x1b[1m\xff"[..], Some(7)));
}

#[test]
fn signals_reach_the_command_even_when_it_reads_nothing() {
    let it = Fixture::new();
    let mut child =
        it.start_exec(&[], &["sh", "-c", "trap 'echo caught; exit 5' INT; echo up; while :; do sleep 0.05; done"]);
    let mut stdin = child.stdin.take().unwrap();
    std::thread::spawn(move || stdin.write_all(&vec![0; 32 << 20]));
    first_line(&mut child);
    signal(&child, Signal::INT);
    Ran::of(child).ends(5, "caught");
}

#[test]
fn a_closed_pipe_or_a_killed_client_ends_the_command() {
    let it = Fixture::new();
    let mut child = it.start_exec(&[], &["yes"]);
    child.stdout.take().unwrap().read_exact(&mut [0; 2]).unwrap();
    Ran::of(child).ends(141, "");
    let mut child = it.start_exec(&[], &["sh", "-c", "echo up; sleep 900"]);
    first_line(&mut child);
    it.exec(&[], &["pgrep", "-f", "sleep 900"]).ok();
    child.kill().and_then(|()| child.wait()).unwrap();
    eventually("the command ends", || it.exec(&[], &["pgrep", "-x", "sleep"]).code == 1);
}

#[test]
fn a_terminal_gets_a_terminal() {
    let it = Fixture::new();
    let mut screen = terminal::Screen::start(&it, &["exec", "--policy", &it.policy_path(), "--", "bash", "--norc"]);
    screen.wait_for("bash-");
    screen.press("stty size; sleep 900\n");
    screen.wait_for("30 100");
    eventually("it sleeps", || it.exec(&[], &["pgrep", "-x", "sleep"]).code == 0);
    screen.press("\x03");
    screen.wait_for("bash-");
    screen.press("exit 9\n");
    assert_eq!(screen.finish().0, 9);
}

#[test]
fn fifty_calls_on_a_cold_project_share_one_cell() {
    let it = Fixture::new();
    let children: Vec<_> = (0..50).map(|number| it.start_exec(&[], &["echo", &number.to_string()])).collect();
    children.into_iter().enumerate().for_each(|(number, child)| assert_eq!(Ran::of(child).ok(), format!("{number}\n")));
    assert_eq!(it.containers().len(), 1);
    it.harness(&["stop"]).ends(0, "Stopped");
    assert!(it.containers().is_empty());
}

#[test]
fn a_changed_policy_counts_at_once_and_idle_cells_end() {
    let mut it = Fixture::new();
    it.set("HARNESS_WARM_SECONDS", "1");
    it.exec(&[], &["true"]).ok();
    it.policy(json!({ "default": "deny" }));
    it.exec(&[], &["true"]).ends(126, "no rule allows it");
    eventually("the cells end", || it.containers().is_empty());
}

#[test]
fn a_published_port_is_on_the_hosts_loopback_alone() {
    let (it, port) = (Fixture::new(), free_port());
    let server = "http.createServer((_, r) => r.end('hello')).listen(3000, '127.0.0.1', () => console.log('up'))";
    let mut child = it.start_exec(&["--publish", &format!("{port}:3000")], &["node", "-e", server]);
    first_line(&mut child);
    let (mut stream, mut answer) = (std::net::TcpStream::connect(("127.0.0.1", port)).unwrap(), String::new());
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").and_then(|()| stream.read_to_string(&mut answer)).unwrap();
    assert!(answer.ends_with("hello") && std::net::TcpStream::connect(("127.0.0.2", port)).is_err());
    let web = Web::saying("no");
    it.exec(&["--publish", &format!("{}:3001", free_port())], &["curl", "-sS", &format!("localhost:{}", web.port)])
        .fails("connect");
    assert_eq!(web.connections(), 0);
    signal(&child, Signal::TERM);
    Ran::of(child).ends(143, "");
    eventually("the port closes", || std::net::TcpStream::connect(("127.0.0.1", port)).is_err());
}

#[test]
fn a_gigabyte_passes_through_whole_in_flat_memory() {
    let it = Fixture::new();
    let mut child = it.start_exec(&[], &["cat"]);
    let block: Vec<u8> = (0..1 << 20).map(|at: u32| (at % 251) as u8).collect();
    let numbered = move |number: u32| [&number.to_le_bytes(), &block[4..]].concat();
    let (mut stdin, sent) = (child.stdin.take().unwrap(), numbered.clone());
    let feeder =
        std::thread::spawn(move || (0..1024).try_for_each(|number| stdin.write_all(&sent(number))).map(|()| stdin));
    let (mut received, mut peaks) = (vec![0; 1 << 20], Vec::new());
    for number in 0..1024 {
        child.stdout.as_mut().unwrap().read_exact(&mut received).unwrap();
        assert!(received == numbered(number), "megabyte {number}");
        if number == 16 || number == 1023 {
            let server = it.containers()[0]["Config"]["Labels"]["harness.pid"].as_str().unwrap().parse().unwrap();
            peaks.push(memory_kb(child.id(), "VmHWM") + memory_kb(server, "VmHWM"));
        }
    }
    drop(feeder.join());
    assert_eq!(Ran::of(child).ok(), "");
    assert!(peaks[1] < peaks[0] + 8000, "{peaks:?}");
}

#[test]
fn a_slip_on_the_command_line_gets_its_correction() {
    let it = Fixture::new();
    it.write("dist/a", "");
    it.exec(&["--allow-write", "dist"], &["true"]).ends(125, "write --allow-write=dist");
    it.exec(&[], &["ls dist"]).ends(127, "leave the quotes out");
    it.exec(&["--allow-net", "registry:pypi"], &["true"]).ends(125, "there are npm, pip and cargo");
}
