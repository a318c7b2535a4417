//! Text from a model, a cell or a user's file, made fit to show.

use anyhow::{Context, bail};
use std::io::Read;
use std::path::Path;

/// Replaces whatever could move a terminal's cursor or reorder its text. Line breaks and tabs stay.
pub fn inert(text: &str) -> String {
    let plain = console::strip_ansi_codes(text).replace("\r\n", "\n");
    plain.chars().map(|c| if is_active(c) { '\u{fffd}' } else { c }).collect()
}

fn is_active(c: char) -> bool {
    c.is_control() && c != '\n' && c != '\t' || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The start of a text, inert and on one line.
pub fn line(text: &str, max_chars: usize) -> String {
    let text = inert(&text[..text.floor_char_boundary(max_chars.saturating_mul(16))]);
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    match words.char_indices().nth(max_chars.saturating_sub(1)) {
        Some((end, last)) if end + last.len_utf8() < words.len() => format!("{}…", &words[..end]),
        _ => words,
    }
}

/// The start and the end of a text, within about `max_bytes`.
pub fn clip(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.into();
    }
    let head = text.floor_char_boundary(max_bytes / 3);
    let tail = text.ceil_char_boundary(text.len() - (max_bytes - max_bytes / 3));
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..])
}

/// JSON that is safe on a terminal too: JSON itself lets some control characters stand.
pub fn json(value: &impl serde::Serialize) -> String {
    let text = serde_json::to_string(value).unwrap_or_default();
    if text.contains(is_active) {
        text.chars().map(|c| if is_active(c) { format!("\\u{:04x}", c as u32) } else { c.into() }).collect()
    } else {
        text
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn duration(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}

/// A text as an editor saved it: in UTF-8, or in UTF-16 with a byte order mark, and with either kind of line end.
pub fn decode(bytes: &[u8]) -> anyhow::Result<String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.replace("\r\n", "\n")),
        _ => bail!("it is not UTF-8 text; save it as UTF-8"),
    }
}

/// Reads a file that a user wrote.
pub fn read_bytes(path: &Path, max_bytes: usize) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(max_bytes as u64 + 1).read_to_end(&mut bytes));
    if read.with_context(|| path.display().to_string())? > max_bytes {
        bail!("{}: it is larger than {} kB", path.display(), max_bytes >> 10);
    }
    Ok(bytes)
}

pub fn read(path: &Path, max_bytes: usize) -> anyhow::Result<String> {
    decode(&read_bytes(path, max_bytes)?).with_context(|| path.display().to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_sequences_do_not_reach_a_terminal() {
        assert_eq!(inert("\x1b[31ma\x1b[0m\r\nb\rc\x07\u{9b}\u{202e}"), "a\nb\u{fffd}c\u{fffd}\u{fffd}\u{fffd}");
        assert_eq!(line("one\n  two three", 9), "one two …");
        assert_eq!(line("été", 3), "été");
        assert_eq!(clip("€€€€€€", 11), "€\n[9 bytes left out]\n€€");
    }

    #[test]
    fn a_file_means_the_same_however_it_was_saved() {
        for bytes in [&b"\xc3\xa9\n"[..], b"\xef\xbb\xbf\xc3\xa9\r\n", b"\xff\xfe\xe9\0\r\0\n\0"] {
            assert_eq!(decode(bytes).unwrap(), "é\n");
        }
        assert!(decode(b"\xe9\n").is_err());
    }
}
