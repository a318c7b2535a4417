//! File operations. Each is given the folder that its path must stay within, once links are resolved.

use crate::runner;
use crate::wire::Pairs;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

/// Prints the first `limit` bytes of a file.
pub fn read(within: &Path, path: &Path, limit: &str) -> io::Result<()> {
    let path = resolve(within, path)?;
    require_file(&path.metadata()?)?;
    let mut start = File::open(path)?.take(limit.parse().map_err(io::Error::other)?);
    io::copy(&mut start, &mut crate::sys::standard(1)?).map(drop)
}

/// Replaces a file with `length` bytes of standard input, whole or not at all, and keeps its mode.
pub fn write(within: &Path, path: &Path, length: &str) -> io::Result<()> {
    let path = resolve(within, path)?;
    let old = path.metadata().ok();
    if let Some(old) = &old {
        require_file(old)?;
        // The rename below would get past a file's own protection, or fail with a misleading error.
        File::options().append(true).open(&path)?;
    }
    make_parent(&path)?;
    let draft = path.with_file_name(format!(".harness-draft-{}", std::process::id()));
    let mut file = File::create_new(&draft)?;
    let written = io::copy(&mut io::stdin().lock(), &mut file).and_then(|copied| {
        if copied.to_string() != length {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        old.map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
        fs::rename(&draft, &path)
    });
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// Becomes a program that is to search `path`.
pub fn run_within(within: &Path, path: &Path, argv: &[&str]) -> io::Result<()> {
    resolve(within, path)?.metadata()?;
    let (name, args) = argv.split_first().ok_or(ErrorKind::InvalidInput)?;
    let program = runner::find(name).ok_or_else(|| io::Error::other(format!("`{name}` is not on the image's PATH")))?;
    // With a pipe for its input, ripgrep would search that.
    Err(std::process::Command::new(program).args(args).stdin(std::process::Stdio::null()).exec())
}

pub fn furnish(files: &Pairs, links: &Pairs) -> io::Result<()> {
    for (path, target) in links {
        make_parent(Path::new(path))?;
        symlink(target, path)?;
    }
    files.iter().try_for_each(|(path, text)| make_parent(Path::new(path)).and_then(|()| fs::write(path, text)))
}

pub fn inodes(paths: &[String]) -> Vec<u64> {
    paths.iter().map(|path| fs::symlink_metadata(path).map_or(0, |file| file.ino())).collect()
}

fn make_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn require_file(file: &fs::Metadata) -> io::Result<()> {
    match file.file_type() {
        kind if kind.is_file() => Ok(()),
        kind if kind.is_dir() => Err(io::Error::other("it is a folder")),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

/// The real path of a file that may not exist yet.
fn resolve(within: &Path, path: &Path) -> io::Result<PathBuf> {
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok()).unwrap_or(path);
    let outside = || io::Error::other("a link on this path leads outside the project, or nowhere");
    let mut real = existing.canonicalize().map_err(|_| outside())?;
    real.extend(path.strip_prefix(existing).into_iter().flatten());
    if real.starts_with(within) { Ok(real) } else { Err(outside()) }
}
