//! Output within a limit: its start, where a command says what it does, and its end, where it says how that went.

use crate::Ending;
use std::collections::VecDeque;
use std::fmt;

#[derive(Clone, Debug)]
pub struct Capture {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    limit: usize,
    total: u64,
}

impl Capture {
    pub fn new(limit: usize) -> Capture {
        Capture { head: Vec::new(), tail: VecDeque::new(), limit, total: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len() as u64;
        let (head, rest) = bytes.split_at(bytes.len().min(self.limit / 3 - self.head.len()));
        self.head.extend(head);
        let room = self.limit - self.limit / 3;
        let rest = &rest[rest.len().saturating_sub(room)..];
        self.tail.drain(..(self.tail.len() + rest.len()).saturating_sub(room));
        self.tail.extend(rest);
    }

    pub fn is_whole(&self) -> bool {
        self.total <= self.limit as u64
    }

    /// What was kept, with a line in place of what was not.
    pub fn bytes(&self) -> Vec<u8> {
        let gap = if self.is_whole() {
            String::new()
        } else {
            format!("\n[{} bytes left out]\n", self.total - self.limit as u64)
        };
        let (older, newer) = self.tail.as_slices();
        [&self.head, gap.as_bytes(), older, newer].concat()
    }
}

impl fmt::Display for Capture {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&String::from_utf8_lossy(&self.bytes()))
    }
}

/// A finished call.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub stdout: Capture,
    pub stderr: Capture,
    pub ending: Ending,
}

impl Outcome {
    pub fn is_success(&self) -> bool {
        self.ending.code == 0
    }

    /// Both outputs, then the sandbox's notes.
    pub fn text(&self) -> String {
        let notes = self.ending.notes.iter().map(|note| format!("[harness: {note}]"));
        let parts = [self.stdout.to_string(), self.stderr.to_string()].into_iter().chain(notes);
        parts.filter(|part| !part.is_empty()).map(|part| part.trim_end().to_owned()).collect::<Vec<_>>().join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_start_and_the_end_are_kept_however_the_bytes_arrive(chunks: Vec<Vec<u8>>, limit in 1..3000_usize) {
            let mut capture = Capture::new(limit);
            chunks.iter().for_each(|chunk| capture.push(chunk));
            let (all, kept) = (chunks.concat(), capture.bytes());
            if all.len() <= limit {
                prop_assert_eq!(kept, all);
            } else {
                prop_assert!(kept.starts_with(&all[..limit / 3]) && kept.ends_with(&all[all.len() - (limit - limit / 3)..]));
                prop_assert!(kept.len() < limit + 40);
            }
        }
    }
}
