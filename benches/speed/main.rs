//! Each section times harness and its peers in turn, and prints rows of a Markdown table with their ratios.
#![allow(clippy::unwrap_used, reason = "a benchmark that cannot run should stop")]

mod calls;
mod checks;
mod egress;
#[path = "../../tests/support/fixture.rs"]
mod fixture;
mod install;
#[path = "../../tests/support/mcp.rs"]
mod mcp;
mod peers;
mod runs;
mod waits;
#[path = "../../tests/support/web.rs"]
mod web;

use fixture::{Fixture, Ran, memory_kb};
use std::time::Instant;

const SECTIONS: [(&str, fn()); 9] = [
    ("calls", calls::warm_and_cold),
    ("exec", calls::whole_process),
    ("egress", egress::rates),
    ("install", install::npm),
    ("files", calls::large_project),
    ("checks", checks::replay),
    ("waits", waits::at_two_sizes),
    ("workers", runs::workers),
    ("log", runs::long_log),
];

fn main() {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    println!("| Work | harness | Compared with | Its time | Its time over ours |\n|---|---|---|---|---|");
    SECTIONS
        .iter()
        .filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|it| it == name))
        .for_each(|(_, run)| run());
}

fn seconds(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

/// After one run that is not counted.
fn median(runs: usize, mut work: impl FnMut()) -> f64 {
    work();
    middle((0..runs).map(|_| seconds(&mut work)).collect())
}

/// The median of what each side returns. They take turns, so that a slow spell of the machine falls on all alike.
fn in_turn<const N: usize>(rounds: usize, mut sides: [&mut dyn FnMut() -> f64; N]) -> [f64; N] {
    let times = Vec::from_iter((0..rounds).map(|_| sides.each_mut().map(|side| side())));
    std::array::from_fn(|side| middle(times.iter().map(|round| round[side]).collect()))
}

fn middle(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn shown(seconds: f64) -> String {
    match seconds * 1e3 {
        ..10.0 => format!("{:.2} ms", seconds * 1e3),
        ..1000.0 => format!("{:.0} ms", seconds * 1e3),
        _ => format!("{seconds:.1} s"),
    }
}

fn row(work: &str, ours: f64, peer: &str, theirs: f64) {
    println!("| {work} | {} | {peer} | {} | {:.2} |", shown(ours), shown(theirs), theirs / ours);
}

#[track_caller]
fn run(it: &Fixture, argv: &[&str]) -> String {
    Ran::of(it.command(argv[0], &argv[1..]).spawn().unwrap()).ok()
}

fn image(it: &Fixture) -> String {
    it.harness(&["image"]).ok().trim().into()
}

/// A container that waits for `docker exec`, and ends with this value.
struct Idle(std::process::Child, String);

impl Idle {
    fn start(it: &Fixture, flags: &[&str]) -> Idle {
        let name = format!("harness-bench-{}", fastrand::u64(..));
        let image = image(it);
        let args = [&["run", "-i", "--rm", "--name", &name], flags, &[&image, "sh", "-c", "echo up; cat"]].concat();
        let mut child = it.command("docker", &args).stdin(std::process::Stdio::piped()).spawn().unwrap();
        fixture::first_line(&mut child);
        Idle(child, name)
    }
}

impl Drop for Idle {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
