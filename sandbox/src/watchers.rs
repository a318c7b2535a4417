//! The calls that are running in a cell or on a network, and the notes that each is to end with.

use crate::Permit;
use crate::audit::{Audit, Entry, Need};
use crate::egress::Failure;
use crate::process::{Cause, Handle};
use crate::wire::Life;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

/// How many may wait to be read. A call chooses how many names it looks up.
const MAX_CONNECTION_NOTES: usize = 20;
/// A service is not told again what is among this many of its notes.
const REMEMBERED_NOTES: usize = 200;

pub(crate) struct Watcher {
    pub permit: Permit,
    life: Life,
    pub handle: OnceLock<Handle>,
    pub is_refused: AtomicBool,
    /// Why we have ended it.
    pub cause: OnceLock<Cause>,
    /// Each note, and how many of them have been taken.
    notes: Mutex<(Vec<String>, usize)>,
}

impl Watcher {
    pub fn new(permit: Permit, life: Life) -> Arc<Watcher> {
        Arc::new(Watcher {
            permit,
            life,
            handle: OnceLock::new(),
            cause: OnceLock::new(),
            is_refused: AtomicBool::new(false),
            notes: Mutex::default(),
        })
    }

    pub fn note(&self, note: String) {
        self.note_within(usize::MAX, note);
    }

    /// Returns whether the note is new, and had room.
    fn note_within(&self, limit: usize, note: String) -> bool {
        let (notes, taken) = &mut *self.notes.lock();
        let is_new = notes.len() - *taken < limit && !notes.contains(&note);
        notes.extend(is_new.then_some(note));
        is_new
    }

    pub fn take_notes(&self) -> Vec<String> {
        let (notes, taken) = &mut *self.notes.lock();
        let fresh = notes[*taken..].to_vec();
        notes.drain(..notes.len().saturating_sub(REMEMBERED_NOTES));
        *taken = notes.len();
        fresh
    }

    pub fn denied(&self, reason: String, need: Option<Need>) -> Entry {
        self.is_refused.store(true, Ordering::Relaxed);
        Entry::Denied { call: self.permit.call.clone(), rule: self.permit.rule.clone(), reason, need }
    }
}

#[derive(Default)]
pub(crate) struct Watchers {
    audit: Option<Arc<Audit>>,
    list: Mutex<Vec<Weak<Watcher>>>,
}

impl Watchers {
    pub fn recorded_in(audit: Arc<Audit>) -> Watchers {
        Watchers { audit: Some(audit), ..Watchers::default() }
    }

    pub fn add(&self, watcher: &Arc<Watcher>) {
        let mut list = self.list.lock();
        list.retain(|watcher| watcher.strong_count() > 0);
        list.push(Arc::downgrade(watcher));
    }

    pub fn running(&self) -> Vec<Arc<Watcher>> {
        self.list.lock().iter().filter_map(Weak::upgrade).collect()
    }

    /// A connection does not say which call made it. A service is the less likely.
    fn suspects(&self) -> Vec<Arc<Watcher>> {
        let (calls, services): (Vec<_>, _) = self.running().into_iter().partition(|watcher| watcher.life == Life::Call);
        if calls.is_empty() { services } else { calls }
    }

    pub fn connected(&self, to: &str) {
        let rule = self.suspects().pop().map(|watcher| watcher.permit.rule.clone()).unwrap_or_default();
        self.audit.iter().for_each(|audit| audit.record(Entry::Connection { to: to.into(), rule: rule.clone() }));
    }

    pub fn failed(&self, failure: &Failure) {
        for watcher in self.suspects() {
            let rule = &watcher.permit.rule;
            let ungranted = |to: String| {
                (format!("the policy refused a connection to {to}: {rule} has no `net` grant for it"), Some(to))
            };
            let (note, need) = match failure {
                Failure::UngrantedName(name) => {
                    ungranted(format!("{name}:{}", likely_port(name.as_str(), &watcher.permit.call.argv)))
                }
                Failure::Ungranted(to) => ungranted(to.clone()),
                Failure::Refused(why) => (format!("the policy refused a connection ({rule}): {why}"), None),
                Failure::Broken(why) => (why.clone(), None),
            };
            if watcher.note_within(MAX_CONNECTION_NOTES, note.clone()) && !matches!(failure, Failure::Broken(_)) {
                self.audit
                    .iter()
                    .for_each(|audit| audit.record(watcher.denied(note.clone(), need.clone().map(Need::Net))));
            }
        }
    }
}

/// The port that the call's own words give for a name, or else 443.
fn likely_port(name: &str, argv: &[String]) -> u16 {
    let words = argv.join(" ").to_ascii_lowercase();
    let prefix = format!("{name}:");
    let mut mentions = words.split(&prefix).skip(1);
    let given = mentions.find_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
    given.unwrap_or(if words.contains(&format!("http://{name}")) { 80 } else { 443 })
}
