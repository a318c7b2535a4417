//! Parses a selector into the parts that `find.js` follows.

use serde::Serialize;

/// Room for a paragraph of text to find.
const MAX_BYTES: usize = 4000;

/// Parts joined by `>>`. Each searches inside, or narrows, what the one before it found.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Selector(Vec<Part>);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "by", rename_all = "lowercase")]
enum Part {
    Role { role: String, pattern: Option<Pattern> },
    Text { pattern: Pattern },
    Label { pattern: Pattern },
    Placeholder { pattern: Pattern },
    Has { pattern: Pattern },
    Css { css: String },
    Nth { index: i32 },
}

/// Quoted text must be the whole text; bare text may be a part of it.
#[derive(Clone, Debug, PartialEq, Serialize)]
struct Pattern {
    text: String,
    whole: bool,
}

impl Selector {
    pub fn parse(source: &str) -> Result<Selector, String> {
        if source.len() > MAX_BYTES {
            return Err(format!("a selector is at most {MAX_BYTES} bytes"));
        }
        let mut parts = Vec::new();
        for piece in split(source) {
            parse_part(piece.trim(), &mut parts).map_err(|why| format!("selector `{source}`: {why}"))?;
        }
        if matches!(parts.first(), Some(Part::Has { .. } | Part::Nth { .. })) {
            return Err(format!(
                "selector `{source}`: `has=` and `nth=` narrow a part before them, as in `li >> nth=0`"
            ));
        }
        Ok(Selector(parts))
    }
}

/// Splits at each `>>` outside quotes. An apostrophe inside a word opens no quotation.
fn split(source: &str) -> Vec<&str> {
    let (mut pieces, mut start, mut quote, mut previous) = (Vec::new(), 0, None, ' ');
    let mut characters = source.char_indices();
    while let Some((at, character)) = characters.next() {
        match (quote, character) {
            (Some(_), '\\') => drop(characters.next()),
            (Some(open), _) if open == character => quote = None,
            (None, '"' | '\'') if !previous.is_alphanumeric() => quote = Some(character),
            (None, '>') if source[at..].starts_with(">>") => {
                pieces.push(&source[start..at]);
                start = at + 2;
                characters.next();
            }
            _ => {}
        }
        previous = character;
    }
    pieces.push(&source[start..]);
    pieces
}

fn parse_part(piece: &str, parts: &mut Vec<Part>) -> Result<(), String> {
    let is_word = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphabetic());
    let part = match piece.split_once('=').filter(|(prefix, _)| is_word(prefix)) {
        Some(("role", rest)) => role(rest)?,
        Some(("text", rest)) => Part::Text { pattern: Pattern::parse(rest)? },
        Some(("label", rest)) => Part::Label { pattern: Pattern::parse(rest)? },
        Some(("placeholder", rest)) => Part::Placeholder { pattern: Pattern::parse(rest)? },
        Some(("has", rest)) => Part::Has { pattern: Pattern::parse(rest)? },
        Some(("testid", rest)) => Part::Css { css: format!("[data-testid={:?}]", Pattern::parse(rest)?.text) },
        Some(("nth", rest)) => Part::Nth { index: rest.trim().parse().map_err(|_| "`nth=` takes a number, from 0")? },
        Some(("css", rest)) => return css(rest, parts),
        Some((prefix, _)) => {
            return Err(format!("`{prefix}=` is unknown; use role, text, label, placeholder, testid, css, has or nth"));
        }
        None if unquote(piece).is_some() => Part::Text { pattern: Pattern::parse(piece)? },
        None => match piece.split_once(' ') {
            Some((word, name)) if is_word(word) && unquote(name.trim()).is_some() => {
                Part::Role { role: word.to_ascii_lowercase(), pattern: Some(Pattern::parse(name)?) }
            }
            _ => return css(piece, parts),
        },
    };
    parts.push(part);
    Ok(())
}

fn role(source: &str) -> Result<Part, String> {
    let (role, rest) = source.split_at(source.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(source.len()));
    let name = rest.strip_prefix("[name=").and_then(|rest| rest.strip_suffix(']')).filter(|name| !name.contains("]["));
    if role.is_empty() || (name.is_none() && !rest.is_empty()) {
        return Err("write a role as `role=button` or `role=button[name=\"Save\"]`".into());
    }
    Ok(Part::Role { role: role.to_ascii_lowercase(), pattern: name.map(Pattern::parse).transpose()? })
}

/// Models often write Playwright's `li:has-text("Milk") button`, so that is read as `li >> has=Milk >> button`.
fn css(source: &str, parts: &mut Vec<Part>) -> Result<(), String> {
    let Some((before, rest)) = source.split_once(":has-text(") else {
        if source.trim().is_empty() {
            return Err("a part is empty".into());
        }
        parts.push(Part::Css { css: source.trim().to_owned() });
        return Ok(());
    };
    let closed = rest.match_indices(')').find_map(|(at, _)| Some((unquote(&rest[..at])?, &rest[at + 1..])));
    let Some((text, after)) = closed.filter(|(_, after)| after.is_empty() || after.starts_with(' ')) else {
        return Err("write `li >> has=Milk` to find an element by the text inside it".into());
    };
    let any = if before.is_empty() || before.ends_with(' ') { "*" } else { "" };
    parts.extend([Part::Css { css: format!("{before}{any}") }, Part::Has { pattern: Pattern { text, whole: false } }]);
    if after.is_empty() { Ok(()) } else { css(&format!(":scope{after}"), parts) }
}

impl Pattern {
    fn parse(source: &str) -> Result<Pattern, String> {
        let pattern = match unquote(source.trim()) {
            Some(text) => Pattern { text, whole: true },
            None => Pattern { text: source.trim().to_owned(), whole: false },
        };
        if pattern.text.trim().is_empty() { Err("the text to find is empty".into()) } else { Ok(pattern) }
    }
}

fn unquote(source: &str) -> Option<String> {
    let mut characters = source.chars();
    let quote = characters.next().filter(|c| matches!(c, '"' | '\''))?;
    let mut text = String::new();
    loop {
        match characters.next()? {
            '\\' => text.push(characters.next()?),
            character if character == quote => return characters.next().is_none().then_some(text),
            character => text.push(character),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_selector_has_a_limit() {
        assert!(Selector::parse(&"li:has-text('a') ".repeat(200)).is_ok());
        assert!(Selector::parse(&"li:has-text('a') ".repeat(20_000)).is_err_and(|why| why.contains("at most")));
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_text_can_be_quoted(text in r"\PC{0,10}[a>'\x22\\]{1,4}") {
            let quoted = text.replace('\\', "\\\\").replace('"', "\\\"");
            let parts = [Part::Css { css: "li".into() }, Part::Text { pattern: Pattern { text, whole: true } }];
            prop_assert_eq!(Selector::parse(&format!("li >> text=\"{quoted}\"")), Ok(Selector(parts.into())));
        }

        #[test]
        fn anything_else_has_parts_or_an_error(source in r#"(role=|text=|nth=|css=|\[name=|:has-text\(|>>|["') \]\\]|\PC){0,12}"#) {
            prop_assert!(Selector::parse(&source).map_or_else(|why| why.starts_with("selector"), |it| !it.0.is_empty()));
        }
    }
}
