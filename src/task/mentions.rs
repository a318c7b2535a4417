//! `@path` and `@path:100-200` in a message, which attach a file.

use super::Task;
use crate::agent::approval::Answer;
use crate::agent::tools::numbered;
use crate::model::Part;
use crate::picture::Picture;
use anyhow::{anyhow, bail};
use sandbox::{Call, MAX_FILE_BYTES, Permit};
use std::ops::RangeInclusive;

const MAX_ATTACHED_BYTES: usize = 200_000;

#[derive(Debug, PartialEq)]
struct Mention<'a> {
    path: &'a str,
    lines: Option<RangeInclusive<usize>>,
}

fn mentions(message: &str) -> Vec<Mention<'_>> {
    let starts = message.match_indices('@').map(|(at, _)| at);
    let starts = starts.filter(|at| {
        message[..*at].chars().next_back().is_none_or(|before| before.is_whitespace() || "([".contains(before))
    });
    let mention = |at: usize| {
        let rest = &message[at + 1..];
        let (quoted, rest) = rest
            .strip_prefix('"')
            .and_then(|rest| rest.split_once('"'))
            .map_or((None, rest), |(path, rest)| (Some(path), rest));
        let word = rest.split(char::is_whitespace).next()?.trim_end_matches(['.', ',', ';', ':', '!', '?', ')', ']']);
        let range = word.rsplit_once(':').and_then(|(path, range)| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            Some((path, first.parse().ok()?..=last.parse().ok()?))
        });
        let (path, lines) = range.map_or((word, None), |(path, lines)| (path, Some(lines)));
        Some(Mention { path: quoted.unwrap_or(path), lines }).filter(|mention| !mention.path.is_empty())
    };
    starts.filter_map(mention).collect()
}

impl Task<'_> {
    pub(super) async fn attachments(&self, message: &str) -> anyhow::Result<Vec<Part>> {
        let mut parts = Vec::new();
        for Mention { path, lines } in mentions(message) {
            // `@types/node` and `@someone` are words.
            if !self.project.join(path).is_file() {
                if lines.is_some() || std::path::Path::new(path).extension().is_some() {
                    self.events.notice(format!("@{path} is no file here, so nothing is attached for it"));
                }
                continue;
            }
            let Some(bytes) = self.fetch(path).await? else {
                self.events
                    .notice(format!("{path} is not attached: it is hidden, ignored by git or outside the project"));
                continue;
            };
            if image::ImageFormat::from_path(path).is_ok() {
                parts.extend([
                    Part::Text(format!("Attached: {path}")),
                    Part::Picture(Picture::decode(bytes).await.map_err(|why| anyhow!("{path}: {why}"))?),
                ]);
                continue;
            }
            let text = crate::text::decode(&bytes).map_err(|why| anyhow!("{path}: {why}"))?;
            let (first, last) = lines.clone().map_or((1, usize::MAX), RangeInclusive::into_inner);
            if lines.is_some() && (first == 0 || last < first || first > text.lines().count()) {
                bail!("{path} has no lines {first}-{last}: it has {}", text.lines().count());
            }
            parts.push(Part::Text(format!(
                "Attached: {path}\n{}",
                numbered(&text, first, last - first + 1, MAX_ATTACHED_BYTES)
            )));
        }
        Ok(parts)
    }

    /// `None` if the file needs the user's yes, and does not get it.
    async fn fetch(&self, path: &str) -> anyhow::Result<Option<Vec<u8>>> {
        let (sandbox, real) = (&self.tools.sandbox, self.project.join(path).canonicalize()?);
        if let Ok(inner) = real.strip_prefix(self.project)
            && !sandbox.is_private(inner).await
        {
            let read = sandbox.read_file(Permit::to_read(Call::file("read_file", &inner.to_string_lossy()))).await?;
            return read.map(Some).map_err(|why| anyhow!("{path}: {why}"));
        }
        let Some(terminal) = &self.terminal else { return Ok(None) };
        let answer =
            terminal.ask(format!("{real:?} may hold secrets. Send it to the model? [y/N] ")).await.unwrap_or_default();
        (Answer::from_line(&answer) == Answer::Once).then(|| crate::text::read_bytes(&real, MAX_FILE_BYTES)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_mention_ends_before_the_sentence_does() {
        let found = mentions(r#"See @a.js, (@b/c.rs:10-20) and @"d e.md":7. Mail me@x.test or @"#);
        let found: Vec<_> = found.into_iter().map(|mention| (mention.path, mention.lines)).collect();
        assert_eq!(found, [("a.js", None), ("b/c.rs", Some(10..=20)), ("d e.md", Some(7..=7))]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_message_yields_only_its_own_words(message in r#"([@" :.a(\n-]|[0-9]{1,21}|\PC){0,30}"#) {
            prop_assert!(mentions(&message).iter().all(|it| !it.path.is_empty() && message.contains(it.path)));
        }
    }
}
