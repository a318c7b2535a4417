//! What the report takes from the logs, in one pass over each.

use crate::events::Event;
use crate::run::store::Store;
use crate::views::log;
use jiff::Timestamp;
use sandbox::Policy;
use sandbox::audit::{self, Entry};
use sandbox::policy::Suggestion;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Facts {
    /// Of the last run.
    pub model: String,
    pub policy: String,
    pub is_reviewed: bool,
    pub stopped: Option<(Timestamp, String)>,
    /// By seconds of running time; the time between runs is left out.
    pub passing: Vec<(f64, f64)>,
    pub cost: Vec<(f64, f64)>,
    pub seconds: f64,
    pub held_back: BTreeSet<String>,
    pub denials: Vec<Suggestion>,
    /// Each destination, with how many connections it had, and under which rules.
    pub hosts: BTreeMap<String, (usize, BTreeSet<String>)>,
}

impl Facts {
    pub fn gather(store: &Store) -> Facts {
        let (mut facts, mut last, mut spent) =
            (Facts { is_reviewed: true, ..Facts::default() }, None::<Timestamp>, 0.0);
        for record in log::reader(store) {
            let before = last.replace(record.time).filter(|_| !matches!(record.event, Event::RunStarted { .. }));
            facts.seconds += before.map_or(0.0, |before| record.time.duration_since(before).as_secs_f64().max(0.0));
            match record.event {
                Event::RunStarted { model, policy, reviewed, .. } => {
                    (facts.model, facts.policy, facts.is_reviewed, facts.stopped) = (model, policy, reviewed, None);
                }
                Event::Progress { passing, cost_usd, .. } => {
                    facts.passing.push((facts.seconds, passing as f64));
                    spent = cost_usd;
                }
                Event::Billed { cost_usd, .. } => {
                    spent += cost_usd;
                    facts.cost.push((facts.seconds, spent));
                }
                Event::HeldBack { paths } => facts.held_back.extend(paths),
                Event::RunEnded { reason, .. } => facts.stopped = Some((record.time, reason)),
                _ => {}
            }
        }
        let mut denied = Vec::new();
        for record in audit::read(store.folder()) {
            match record.entry {
                Entry::Connection { to, rule } => {
                    let (connections, rules) = facts.hosts.entry(to).or_default();
                    *connections += 1;
                    rules.insert(rule.as_str().into());
                }
                entry @ Entry::Denied { .. } => denied.push(entry),
                Entry::Call { .. } => {}
            }
        }
        facts.denials = sandbox::policy::suggest(
            &store.last_policy_source().and_then(|source| source.parse().ok()).unwrap_or_else(Policy::no_grants),
            denied,
        );
        facts.denials.sort_by_key(|denial| std::cmp::Reverse(denial.times));
        facts
    }
}
