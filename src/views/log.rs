//! The events of a project's runs, one JSON object a line.

use crate::events::{Event, Record};
use crate::run::store::Store;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// The log keeps between one and two files of this size.
const ROTATE_BYTES: u64 = 64 << 20;
const FILES: [&str; 2] = ["events.1.jsonl", "events.jsonl"];

pub fn writer(store: &Store) -> std::io::Result<impl FnMut(&Record) + use<>> {
    let [older, path] = FILES.map(|name| store.path(name));
    let open = |path: &PathBuf| File::options().append(true).create(true).open(path);
    let mut file = open(&path)?;
    let mut size = file.metadata()?.len();
    // A kill may have left the last line unfinished.
    file.write_all(if size > 0 { b"\n" } else { b"" })?;
    Ok(move |record: &Record| {
        if matches!(record.event, Event::CallStarted { .. }) {
            return;
        }
        if size > ROTATE_BYTES
            && let Ok(new) = std::fs::rename(&path, &older).and_then(|()| open(&path))
        {
            (file, size) = (new, 0);
        }
        let mut line = serde_json::to_vec(record).unwrap_or_default();
        line.push(b'\n');
        size += line.len() as u64;
        // The ledger reports a full disk.
        let _ = file.write_all(&line);
    })
}

/// Yields what has been written so far, oldest first, and more after that if asked again.
pub struct Reader {
    path: PathBuf,
    file: Option<BufReader<File>>,
    line: Vec<u8>,
}

impl Reader {
    pub fn open(store: &Store) -> Reader {
        Reader {
            path: store.path(FILES[1]),
            file: File::open(store.path(FILES[0])).ok().map(BufReader::new),
            line: Vec::new(),
        }
    }
}

impl Iterator for Reader {
    type Item = Record;

    fn next(&mut self) -> Option<Record> {
        loop {
            if let Some(file) = &mut self.file {
                file.read_until(b'\n', &mut self.line).ok()?;
            }
            if self.line.ends_with(b"\n") {
                let record = serde_json::from_slice(&self.line);
                self.line.clear();
                match record {
                    Ok(record) => return Some(record),
                    Err(_) => continue,
                }
            }
            let (newest, inode) = (File::open(&self.path).ok()?, |file: &File| file.metadata().ok().map(|it| it.ino()));
            if self.file.as_ref().is_some_and(|file| inode(file.get_ref()) == inode(&newest)) {
                return None;
            }
            (self.file, self.line) = (Some(BufReader::new(newest)), Vec::new());
        }
    }
}
