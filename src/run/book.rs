//! The ledger of a run that is going on. Every change is saved before it counts.

use super::ledger::Ledger;
use crate::events::{Event, Record};
use anyhow::Context;
use parking_lot::Mutex;
use sandbox::state::write_atomically;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Clone)]
pub struct Book(Arc<Pages>);

struct Pages {
    path: PathBuf,
    ledger: Mutex<Ledger>,
    saved: Mutex<Vec<u8>>,
    /// The key of the feature that each session works on.
    accounts: Mutex<HashMap<u64, String>>,
}

impl Book {
    pub fn open(path: PathBuf) -> anyhow::Result<Book> {
        Ok(Book(Arc::new(Pages {
            ledger: Mutex::new(Ledger::load(&path)?),
            path,
            saved: Mutex::default(),
            accounts: Mutex::default(),
        })))
    }

    pub fn read<T>(&self, look: impl FnOnce(&Ledger) -> T) -> T {
        look(&self.0.ledger.lock())
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> anyhow::Result<T> {
        let mut ledger = self.0.ledger.lock();
        let result = change(&mut ledger);
        let (bytes, mut saved, path) = (serde_json::to_vec(&*ledger)?, self.0.saved.lock(), &self.0.path);
        if bytes != *saved {
            write_atomically(path, &bytes).with_context(|| format!("cannot save {}", path.display()))?;
            *saved = bytes;
        }
        Ok(result)
    }

    /// Returns the session's number.
    pub fn open_session(&self, key: &str) -> anyhow::Result<u64> {
        let number = self.update(|ledger| {
            ledger.sessions += 1;
            ledger.sessions
        })?;
        self.0.accounts.lock().insert(number, key.into());
        Ok(number)
    }

    /// Books what requests cost, as soon as they are billed.
    pub fn observe(&self, record: &Record) {
        if let Event::Billed { usage, cost_usd, .. } = record.event {
            let key =
                record.session.and_then(|session| self.0.accounts.lock().get(&session).cloned()).unwrap_or_default();
            // If this fails, it is tried again before the next request, which is not sent until it works.
            let _ = self.update(|ledger| {
                ledger.usage += usage;
                ledger.cost_usd += cost_usd;
                ledger.standing(&key).cost_usd += cost_usd;
            });
        }
    }
}
