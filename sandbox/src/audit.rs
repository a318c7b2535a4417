//! The audit log: one JSON line for each call, connection and refusal, with the rule that decided it.

use crate::policy::RuleName;
use crate::{Call, Error, state};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

/// The log keeps between one and two files of this size.
const ROTATE_BYTES: u64 = 32 << 20;
/// The longest argument that is kept whole.
const MAX_WORD: usize = 2000;
const FILES: [&str; 2] = ["audit.1.jsonl", "audit.jsonl"];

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

pub(crate) struct Audit {
    folder: PathBuf,
    file: Mutex<File>,
}

impl Audit {
    pub fn open(folder: &Path) -> Result<Audit, Error> {
        let file = state::make_private(folder).and_then(|()| append_to(folder)).map_err(Error::at(folder))?;
        Ok(Audit { folder: folder.into(), file: Mutex::new(file) })
    }

    pub fn record(&self, mut entry: Entry) {
        if let Entry::Call { call, .. } | Entry::Denied { call, .. } = &mut entry {
            call.argv.iter_mut().for_each(|word| word.truncate(word.floor_char_boundary(MAX_WORD)));
            call.env.values_mut().for_each(String::clear);
        }
        let mut line = serde_json::to_vec(&Record { time: jiff::Timestamp::now(), entry }).unwrap_or_default();
        line.push(b'\n');
        let mut file = self.file.lock();
        let is_full = |file: &File| file.metadata().is_ok_and(|file| file.len() > ROTATE_BYTES);
        if is_full(&file) {
            // Another process may have rotated it already.
            if append_to(&self.folder).is_ok_and(|current| is_full(&current)) {
                let _ = std::fs::rename(self.folder.join(FILES[1]), self.folder.join(FILES[0]));
            }
            if let Ok(new) = append_to(&self.folder) {
                *file = new;
            }
        }
        // On a full disk calls must go on, or nothing could free the space.
        let _ = file.write_all(&line);
    }
}

fn append_to(folder: &Path) -> std::io::Result<File> {
    File::options().append(true).create(true).open(folder.join(FILES[1]))
}

/// A project's log, oldest first. A line that a crash cut short is passed over.
pub fn read(folder: &Path) -> impl Iterator<Item = Record> + use<> {
    let files = FILES.map(|name| File::open(folder.join(name)).ok());
    let lines = files.into_iter().flatten().flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok));
    lines.filter_map(|line| serde_json::from_slice(&line).ok())
}
