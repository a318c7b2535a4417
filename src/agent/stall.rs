//! Notices a session that goes round in circles.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

/// The same call, failing or succeeding alike, and no call in between that changed anything.
const WARN_AT: u32 = 3;
const END_AT: u32 = 6;
/// Polling a service's log is a fair reason to repeat a call that succeeds.
const SUCCESS_FACTOR: u32 = 4;
const MAX_FAILURES_IN_A_ROW: u32 = 25;

#[derive(Debug, PartialEq)]
pub enum Stall {
    None,
    Warn,
    End(String),
}

#[derive(Default)]
pub struct Stalls {
    repeats: HashMap<u64, u32>,
    failures_in_a_row: u32,
}

impl Stalls {
    pub fn observe(&mut self, tool: &str, input: &str, has_failed: bool) -> Stall {
        let mut hasher = DefaultHasher::new();
        (tool, input, has_failed).hash(&mut hasher);
        let call = hasher.finish();
        self.failures_in_a_row = if has_failed { self.failures_in_a_row + 1 } else { 0 };
        // After a new edit, the same test run is a new experiment.
        if !has_failed && ["write_file", "edit_file"].contains(&tool) && !self.repeats.contains_key(&call) {
            self.repeats.clear();
        }
        let times = *self.repeats.entry(call).and_modify(|times| *times += 1).or_insert(1);
        let factor = if has_failed { 1 } else { SUCCESS_FACTOR };
        match times {
            _ if self.failures_in_a_row >= MAX_FAILURES_IN_A_ROW => {
                Stall::End(format!("{MAX_FAILURES_IN_A_ROW} calls in a row failed"))
            }
            _ if times >= END_AT * factor => Stall::End(format!("it repeated one `{tool}` call {times} times")),
            _ if times == WARN_AT * factor => Stall::Warn,
            _ => Stall::None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alternating_failures_end_a_session_and_editing_between_them_does_not() {
        let mut stalls = Stalls::default();
        assert!((0..12).any(|turn| matches!(stalls.observe("exec", ["a", "b"][turn % 2], true), Stall::End(_))));
        let mut stalls = Stalls::default();
        for edit in 0..50 {
            assert_eq!(stalls.observe("edit_file", &edit.to_string(), false), Stall::None);
            assert_eq!(stalls.observe("exec", "npm test", true), Stall::None);
        }
    }
}
