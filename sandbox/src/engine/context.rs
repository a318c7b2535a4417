//! A build context: a Dockerfile and the files that it copies, and nothing else from its folder.

use super::EngineError;
use crate::policy::{PathGlob, normalize};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

const MAX_BYTES: u64 = 512 << 20;

pub(super) struct Context {
    /// The same files give the same bytes.
    pub tar: Vec<u8>,
    pub dockerfile: String,
    pub is_ours: bool,
}

impl Context {
    pub fn of<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Context, EngineError> {
        let mut tar = tar::Builder::new(Vec::new());
        let added =
            files.into_iter().try_for_each(|(path, text)| add(&mut tar, Path::new(path), text.as_bytes(), 0o644));
        let tar = added.and_then(|()| tar.into_inner()).map_err(|error| EngineError::Image(error.to_string()))?;
        Ok(Context { tar, dockerfile: "Dockerfile".into(), is_ours: true })
    }

    pub fn read(dockerfile: &Path) -> Result<Context, EngineError> {
        let tar = pack(dockerfile).map_err(|error| EngineError::Image(format!("{}: {error}", dockerfile.display())))?;
        Ok(Context {
            tar,
            dockerfile: dockerfile.file_name().unwrap_or_default().to_string_lossy().into(),
            is_ours: false,
        })
    }

    pub fn tag(&self) -> String {
        format!("localhost/harness-agent:{}", crate::state::digest(&self.tar))
    }

    /// The Dockerfile, then each file or folder that it copies.
    pub fn sources(dockerfile: &Path) -> io::Result<Vec<PathBuf>> {
        let folder = dockerfile.parent().unwrap_or(Path::new(""));
        let mut sources = vec![dockerfile.to_owned()];
        for source in copied(&std::fs::read_to_string(dockerfile)?) {
            let path = normalize(Path::new(source.trim_start_matches('/')));
            if path.file_name().is_none() || path.starts_with("..") {
                let advice = "which calls could change; name the files that the image needs";
                return Err(io::Error::other(format!("it copies `{source}`, the whole folder, {advice}")));
            }
            let (parent, name) = (folder.join(path.parent().unwrap_or(&path)), path.file_name().unwrap_or_default());
            let glob = PathGlob::try_from(name.to_string_lossy().into_owned()).map_err(io::Error::other)?;
            let entries = parent.read_dir().into_iter().flatten().flatten();
            sources.extend(entries.filter(|entry| glob.matches(entry.file_name())).map(|entry| entry.path()));
        }
        sources[1..].sort();
        Ok(sources)
    }
}

fn pack(dockerfile: &Path) -> io::Result<Vec<u8>> {
    let folder = dockerfile.parent().unwrap_or(Path::new(""));
    let (mut tar, mut size) = (tar::Builder::new(Vec::new()), 0);
    for source in Context::sources(dockerfile)? {
        if source.canonicalize()? != folder.canonicalize()?.join(source.strip_prefix(folder).unwrap_or(&source)) {
            return Err(io::Error::other(format!("{} is reached through a link", source.display())));
        }
        for entry in ignore::WalkBuilder::new(source).standard_filters(false).sort_by_file_name(Ord::cmp).build() {
            let path = entry.map_err(io::Error::other)?.into_path();
            let Some(file) = path.symlink_metadata().ok().filter(|file| file.is_file()) else { continue };
            size += file.len();
            if size > MAX_BYTES {
                return Err(io::Error::other("it copies more than 512 MiB; build it yourself, and name it as `image`"));
            }
            let mode = if file.permissions().mode() & 0o100 == 0 { 0o644 } else { 0o755 };
            add(&mut tar, path.strip_prefix(folder).unwrap_or(&path), &std::fs::read(&path)?, mode)?;
        }
    }
    tar.into_inner()
}

fn add(tar: &mut tar::Builder<Vec<u8>>, path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(content.len() as u64);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    tar.append_data(&mut header, path, content)
}

/// The local sources of `COPY` and `ADD`.
fn copied(dockerfile: &str) -> Vec<String> {
    let joined = dockerfile.trim_start_matches('\u{feff}').replace("\\\r\n", " ").replace("\\\n", " ");
    let sources = joined.lines().filter_map(|line| {
        let mut words = line.split_whitespace().peekable();
        words.next().filter(|verb| verb.eq_ignore_ascii_case("copy") || verb.eq_ignore_ascii_case("add"))?;
        while let Some(flag) = words.next_if(|word| word.starts_with("--")) {
            if flag.starts_with("--from") {
                return None;
            }
        }
        let words: Vec<String> = words.map(Into::into).collect();
        let mut paths = serde_json::from_str(&words.join(" ")).unwrap_or(words);
        paths.pop();
        Some(paths)
    });
    sources.flatten().filter(|source| !source.contains("://")).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_local_sources_are_copied() {
        let text = "FROM x\r\ncopy --chown=1 a \\\r\n b /c\r\nCOPY --from=y z /z\nADD [\"d e\", \"/f\"]\nADD http://x.test/g /g";
        assert_eq!(super::copied(text), ["a", "b", "d e"]);
    }
}
