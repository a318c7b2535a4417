//! A log of JSON lines that stays bounded: it keeps between one and two files of a given size.

use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::marker::PhantomData;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

/// Several processes may write to one.
pub struct Writer {
    path: PathBuf,
    file: File,
    rotate_bytes: u64,
}

impl Writer {
    pub fn open(path: PathBuf, rotate_bytes: u64) -> io::Result<Writer> {
        Ok(Writer { file: append_to(&path)?, path, rotate_bytes })
    }

    pub fn append(&mut self, record: &impl Serialize) -> io::Result<()> {
        let mut size = self.file.metadata()?.len();
        if size > self.rotate_bytes {
            // Another process may have rotated it already, or be about to.
            self.file.lock()?;
            if self.path.metadata().is_ok_and(|current| current.len() > self.rotate_bytes) {
                let _ = std::fs::rename(&self.path, older(&self.path));
            }
            self.file.unlock()?;
            self.file = append_to(&self.path)?;
            size = self.file.metadata()?.len();
        }
        // A kill or a full disk may have left the last line unfinished.
        let mut last = [b'\n'];
        self.file.read_at(&mut last, size.saturating_sub(1))?;
        let mut line = if last == [b'\n'] { Vec::new() } else { vec![b'\n'] };
        serde_json::to_writer(&mut line, record)?;
        line.push(b'\n');
        self.file.write_all(&line)
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().read(true).append(true).create(true).open(path)
}

fn older(path: &Path) -> PathBuf {
    path.with_extension("1.jsonl")
}

/// Yields what has been written so far, oldest first, and more after that if asked again. A broken line is passed over.
pub struct Reader<T> {
    path: PathBuf,
    file: Option<BufReader<File>>,
    line: Vec<u8>,
    record: PhantomData<T>,
}

impl<T> Reader<T> {
    pub fn open(path: PathBuf) -> Reader<T> {
        Reader { file: File::open(older(&path)).ok().map(BufReader::new), path, line: Vec::new(), record: PhantomData }
    }
}

impl<T: DeserializeOwned> Iterator for Reader<T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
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
            // It may have been written to between our last read and its rotation.
            if self.file.as_mut().is_some_and(|file| file.fill_buf().is_ok_and(|rest| !rest.is_empty())) {
                continue;
            }
            (self.file, self.line) = (Some(BufReader::new(newest)), Vec::new());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_line_costs_no_other_and_only_the_newest_two_files_are_kept() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log.jsonl");
        std::fs::write(&path, "1\n[cut").unwrap();
        let (mut writer, mut follower) = (Writer::open(path.clone(), 20).unwrap(), Reader::<u32>::open(path.clone()));
        writer.append(&2).unwrap();
        assert_eq!(Vec::from_iter(&mut follower), [1, 2]);
        for number in 100..130 {
            writer.append(&number).unwrap();
            assert_eq!(Vec::from_iter(&mut follower), [number]);
        }
        assert_eq!(Vec::from_iter(Reader::<u32>::open(path)), Vec::from_iter(121..130));
    }
}
