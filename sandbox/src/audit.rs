//! The audit log: one JSON line for each call, connection and refusal, with the rule that decided it.

use crate::policy::RuleName;
use crate::{Call, Error, journal, state};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::path::Path;

const ROTATE_BYTES: u64 = 32 << 20;
/// The longest argument that is kept whole.
const MAX_WORD: usize = 2000;
const FILE: &str = "audit.jsonl";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Entry {
    Call { call: Call, rule: RuleName, grants: String },
    Connection { to: String, rule: RuleName },
    Denied { call: Call, rule: RuleName, reason: String, need: Option<Need> },
}

/// What a policy would have to add.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    Permission,
    Net(String),
    Write(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    pub time: jiff::Timestamp,
    #[serde(flatten)]
    pub entry: Entry,
}

pub(crate) struct Audit(Mutex<journal::Writer>);

impl Audit {
    pub fn open(folder: &Path) -> Result<Audit, Error> {
        let journal = state::make_private(folder).and_then(|()| journal::Writer::open(folder.join(FILE), ROTATE_BYTES));
        Ok(Audit(Mutex::new(journal.map_err(Error::at(folder))?)))
    }

    pub fn record(&self, mut entry: Entry) {
        if let Entry::Call { call, .. } | Entry::Denied { call, .. } = &mut entry {
            call.argv.iter_mut().for_each(|word| word.truncate(word.floor_char_boundary(MAX_WORD)));
            call.env.values_mut().for_each(String::clear);
        }
        // On a full disk calls must go on, or nothing could free the space.
        let _ = self.0.lock().append(&Record { time: jiff::Timestamp::now(), entry });
    }
}

pub fn read(folder: &Path) -> journal::Reader<Record> {
    journal::Reader::open(folder.join(FILE))
}
