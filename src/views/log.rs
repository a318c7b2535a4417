//! The events of a project's runs, one JSON object a line.

use crate::events::{Event, Record};
use crate::run::store::Store;
use sandbox::journal::{Reader, Writer};

const ROTATE_BYTES: u64 = 64 << 20;
const FILE: &str = "events.jsonl";

pub fn writer(store: &Store) -> std::io::Result<impl FnMut(&Record) + use<>> {
    let mut journal = Writer::open(store.path(FILE), ROTATE_BYTES)?;
    Ok(move |record: &Record| {
        if !matches!(record.event, Event::CallStarted { .. }) {
            // The run itself stops on a full disk.
            let _ = journal.append(record);
        }
    })
}

pub fn reader(store: &Store) -> Reader<Record> {
    Reader::open(store.path(FILE))
}
