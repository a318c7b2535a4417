//! Kills the processes whose call has ended.

use crate::sys;
use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

/// A process stuck in the kernel dies when it can; the other calls must not wait for that.
const PATIENCE: Duration = Duration::from_secs(2);

/// Kills every descendant of PID 1 that is not under one of `runners`.
pub fn kill_all_but(runners: &HashSet<i32>) {
    let deadline = Instant::now() + PATIENCE;
    // Nothing is reaped meanwhile: the dead keep their process slots, which starves a fork bomb.
    while Instant::now() < deadline {
        let processes = processes();
        let doomed = processes.iter().filter(|(pid, process)| process.alive && is_orphan(**pid, &processes, runners));
        if doomed.inspect(|(pid, _)| sys::kill(**pid, sys::SIGKILL)).count() == 0 {
            return;
        }
        std::thread::sleep(Duration::from_micros(200));
    }
}

#[derive(Debug, PartialEq)]
struct Process {
    parent: i32,
    alive: bool,
}

fn processes() -> HashMap<i32, Process> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    pids.filter_map(|pid| Some((pid, parse(&std::fs::read(format!("/proc/{pid}/stat")).ok()?)?))).collect()
}

fn parse(stat: &[u8]) -> Option<Process> {
    // The name before the last parenthesis is the process's own to choose.
    let fields = std::str::from_utf8(stat.rsplit(|byte| *byte == b')').next()?).ok()?;
    let fields: Vec<&str> = fields.split_whitespace().collect();
    // A process whose first thread has exited shows as a zombie while its others run.
    let alive = *fields.first()? != "Z" || *fields.get(17)? != "1";
    Some(Process { parent: fields.get(1)?.parse().ok()?, alive })
}

fn is_orphan(mut pid: i32, processes: &HashMap<i32, Process>, runners: &HashSet<i32>) -> bool {
    for _ in 0..processes.len() {
        match processes.get(&pid) {
            Some(Process { parent: 1, .. }) => return !runners.contains(&pid),
            Some(process) => pid = process.parent,
            None => break,
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pose_as_a_parent() {
        let stat = b"7 (x) Z 2 \xff) S 1 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0";
        assert_eq!(parse(stat), Some(Process { parent: 1, alive: true }));
    }

    #[test]
    fn only_descendants_of_no_runner_are_orphans() {
        let tree = [(1, 0), (2, 1), (3, 2), (4, 1), (5, 4), (6, 0)];
        let processes = tree.into_iter().map(|(pid, parent)| (pid, Process { parent, alive: true })).collect();
        let orphans: Vec<i32> = (1..=6).filter(|pid| is_orphan(*pid, &processes, &HashSet::from([2]))).collect();
        assert_eq!(orphans, [4, 5]);
    }
}
