//! The `read_file`, `write_file` and `edit_file` tools.

use super::{Attempt, Response, Tools, refuse, spec};
use crate::model::ToolSpec;
use crate::picture::Picture;
use crate::text;
use sandbox::{Call, Permit};
use schemars::JsonSchema;
use serde::Deserialize;
use std::path::Path;

const DEFAULT_LINES: usize = 2000;
/// A minified bundle is one line.
const MAX_LINE_BYTES: usize = 2000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Read {
    path: String,
    /// The first line to show, from 1.
    offset: Option<usize>,
    /// How many lines to show.
    limit: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Write {
    path: String,
    content: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    path: String,
    /// The exact text to replace, without line numbers. It must occur once, unless `all` is set.
    old: String,
    new: String,
    /// Replace every occurrence.
    #[serde(default)]
    all: bool,
}

pub(super) fn specs() -> Vec<ToolSpec> {
    vec![
        spec::<Read>(
            "read_file",
            "Shows a text file with line numbers, or a picture. Paths are relative to the project.",
        ),
        spec::<Write>(
            "write_file",
            "Creates or replaces a file, and the folders above it. A replaced file keeps its mode.",
        ),
        spec::<Edit>("edit_file", "Replaces a piece of text in a file."),
    ]
}

impl Tools {
    pub(super) async fn read_file(&self, Read { path, offset, limit }: Read) -> Attempt {
        let bytes = self.load(self.authorize(Call::file("read_file", &path)).await?).await?;
        let is_named_picture = image::ImageFormat::from_path(Path::new(&path)).is_ok();
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        if !is_named_picture && !text.contains('\0') {
            return Ok(Response::ok(numbered(
                &text,
                offset.unwrap_or(1).max(1),
                limit.unwrap_or(DEFAULT_LINES),
                self.output_bytes(),
            )));
        }
        match Picture::decode(bytes).await {
            Ok(picture) => Ok(Response { pictures: vec![picture], ..Response::ok(path) }),
            Err(why) => refuse(format!("cannot show {path}, which is not text: {why}")),
        }
    }

    pub(super) async fn write_file(&self, Write { path, content }: Write) -> Attempt {
        let permit = self.authorize(Call::file("write_file", &path)).await?;
        self.store(permit, &content, format!("wrote {} to {path}", text::count(content.lines().count(), "line"))).await
    }

    pub(super) async fn edit_file(&self, edit: Edit) -> Attempt {
        let permit = self.authorize(Call::file("edit_file", &edit.path)).await?;
        let Ok(before) = String::from_utf8(self.load(permit.clone()).await?) else {
            return refuse(format!("{} is not UTF-8 text, and an edit would damage it", edit.path));
        };
        match apply(&before, &edit) {
            Ok((after, places)) => {
                self.store(permit, &after, format!("edited {} in {}", text::count(places, "place"), edit.path)).await
            }
            Err(why) => refuse(format!("{}: {why}", edit.path)),
        }
    }

    async fn load(&self, permit: Permit) -> Attempt<Vec<u8>> {
        let path = permit.call().path.clone().unwrap_or_default();
        self.sandbox.read_file(permit).await?.or_else(|why| refuse(format!("cannot read {path}: {why}")))
    }

    async fn store(&self, permit: Permit, content: &str, done: String) -> Attempt {
        let (grants, path) = (permit.powers(), permit.call().path.clone().unwrap_or_default());
        let response = match self.sandbox.write_file(permit, content.as_bytes()).await? {
            Ok(notes) => Response::ok(notes.iter().fold(done, |text, note| format!("{text}\n[harness: {note}]"))),
            Err(why) => Response::failed(format!("cannot write {path}: {why}")),
        };
        Ok(response.granted(grants))
    }
}

pub fn numbered(text: &str, first: usize, limit: usize, max_bytes: usize) -> String {
    let (mut shown, mut next, total) = (String::new(), first, text.lines().count());
    for line in text.lines().skip(first - 1).take(limit) {
        let end = line.floor_char_boundary(MAX_LINE_BYTES);
        let line = format!("{next}\t{}{}\n", &line[..end], if end < line.len() { " [line cut]" } else { "" });
        if shown.len() + line.len() > max_bytes && next > first {
            break;
        }
        (shown, next) = (shown + &line, next + 1);
    }
    match (shown.is_empty(), next <= total) {
        (true, _) => format!("[the file has {}]", text::count(total, "line")),
        (_, true) => format!("{shown}[{total} lines in all; go on with offset {next}]"),
        (_, false) => shown,
    }
}

/// The edited text, and how many places changed.
fn apply(text: &str, Edit { old, new, all, .. }: &Edit) -> Result<(String, usize), String> {
    // The model is shown lines without their ends, so it writes plain ones.
    let is_crlf = text.split_once('\n').is_some_and(|(first, _)| first.ends_with('\r'));
    let convert = |piece: &str| piece.replace("\r\n", "\n").replace('\n', "\r\n");
    let (old, new) =
        if is_crlf && text.contains(&convert(old)) { (convert(old), convert(new)) } else { (old.clone(), new.clone()) };
    if old.is_empty() {
        return Err("`old` is empty; use `write_file` for a whole file".into());
    }
    match text.matches(&old).count() {
        0 => {
            let first = old.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
            let near = text.lines().position(|line| !first.is_empty() && line.contains(first));
            let hint = near.map(|index| {
                format!("; its first line is at line {}, so compare what follows, and the indentation", index + 1)
            });
            Err(format!("`old` is not in the file{}", hint.unwrap_or_default()))
        }
        places @ 2.. if !all => Err(format!("`old` occurs {places} times; add the lines around it, or set `all`")),
        places if places.saturating_mul(new.len()) > sandbox::MAX_FILE_BYTES => Err("it would grow past 32 MiB".into()),
        places => Ok((text.replace(&old, &new), places)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_keeps_the_files_line_ends_and_must_be_unambiguous() {
        let edit = |old: &str, all| Edit { path: String::new(), old: old.into(), new: "x\ny".into(), all };
        assert_eq!(apply("\u{feff}a\r\nb\r\nc\r\n", &edit("a\nb", false)).unwrap().0, "\u{feff}x\r\ny\r\nc\r\n");
        assert!(apply("a a", &edit("a", false)).unwrap_err().contains("2 times"));
        assert_eq!(apply("a a", &edit("a", true)).unwrap(), ("x\ny x\ny".into(), 2));
        assert!(apply("z\n  a\n  b", &edit("a\nb", false)).unwrap_err().contains("line 2"));
    }

    #[test]
    fn a_long_file_says_where_to_go_on() {
        assert_eq!(numbered("a\nb\nc", 2, 1, 100), "2\tb\n[3 lines in all; go on with offset 3]");
        assert_eq!(numbered("a", 5, 1, 100), "[the file has 1 line]");
    }
}
