//! Key names such as `Enter` or `Control+a`, and their events on a US keyboard.

use serde_json::{Value, json};

const ALT: u8 = 1;
const CONTROL: u8 = 2;
const META: u8 = 4;
const SHIFT: u8 = 8;

/// A name, its Windows key code, and its bit among the protocol's modifiers.
const MODIFIERS: [(&str, u32, u8); 4] =
    [("Shift", 16, SHIFT), ("Control", 17, CONTROL), ("Alt", 18, ALT), ("Meta", 91, META)];

#[rustfmt::skip]
const NAMED: [(&str, u32); 14] = [
    ("Enter", 13), ("Tab", 9), ("Escape", 27), ("Backspace", 8), ("Delete", 46), ("Insert", 45),
    ("ArrowLeft", 37), ("ArrowUp", 38), ("ArrowRight", 39), ("ArrowDown", 40),
    ("PageUp", 33), ("PageDown", 34), ("End", 35), ("Home", 36),
];

/// The characters of one key, its `code`, and its Windows key code.
#[rustfmt::skip]
const PUNCTUATION: [(&str, &str, u32); 12] = [
    (" ", "Space", 32), (";:", "Semicolon", 186), ("=+", "Equal", 187), (",<", "Comma", 188), ("-_", "Minus", 189),
    (".>", "Period", 190), ("/?", "Slash", 191), ("`~", "Backquote", 192), ("[{", "BracketLeft", 219),
    ("\\|", "Backslash", 220), ("]}", "BracketRight", 221), ("'\"", "Quote", 222),
];

/// A key with the modifiers that are held for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Chord {
    modifiers: u8,
    key: Key,
}

#[derive(Clone, Debug, PartialEq)]
struct Key {
    name: String,
    code: String,
    number: u32,
}

impl Chord {
    pub fn parse(source: &str) -> Result<Chord, String> {
        let (mut modifiers, mut rest) = (0, source);
        while let Some((name, after)) = rest.split_once('+').filter(|(name, _)| !name.is_empty()) {
            modifiers |= match name.to_ascii_lowercase().as_str() {
                "shift" => SHIFT,
                "control" | "ctrl" => CONTROL,
                "alt" => ALT,
                "meta" | "cmd" => META,
                _ => return Err(format!("`{name}` is no modifier; use Control, Shift, Alt or Meta")),
            };
            rest = after;
        }
        let mut key = Key::find(rest).ok_or_else(|| {
            let names = NAMED.map(|(name, _)| name).join(", ");
            format!("`{rest}` is no key; use one character, F1 to F12, Space, {names}; `fill` types text")
        })?;
        // `Control+K` means the K key, which a page sees as `k` unless Shift is held.
        if modifiers != 0 && key.name.len() == 1 {
            key.name = if modifiers & SHIFT == 0 { key.name.to_lowercase() } else { key.name.to_uppercase() };
        }
        Ok(Chord { modifiers, key })
    }

    pub fn delete() -> Chord {
        Chord { modifiers: 0, key: Key::named("Delete", 46) }
    }

    pub fn events(&self) -> Vec<(&'static str, Value)> {
        let (mut downs, mut ups, mut held) = (Vec::new(), Vec::new(), 0);
        for (name, number, bit) in MODIFIERS.into_iter().filter(|(_, _, bit)| self.modifiers & bit != 0) {
            let key = Key { name: name.into(), code: format!("{name}Left"), number };
            ups.push(key.event("keyUp", held, ""));
            held |= bit;
            downs.push(key.event("rawKeyDown", held, ""));
        }
        let typed = match self.key.name.as_str() {
            _ if held & !SHIFT != 0 => "",
            "Enter" => "\r",
            name if name.chars().count() == 1 => name,
            _ => "",
        };
        downs.push(self.key.event(if typed.is_empty() { "rawKeyDown" } else { "keyDown" }, held, typed));
        ups.push(self.key.event("keyUp", held, ""));
        downs.into_iter().chain(ups.into_iter().rev()).collect()
    }
}

impl Key {
    fn named(name: &str, number: u32) -> Key {
        Key { name: name.into(), code: name.into(), number }
    }

    fn find(name: &str) -> Option<Key> {
        if let Some((name, number)) = NAMED.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            return Some(Key::named(name, number));
        }
        if let Some(Ok(number @ 1..=12)) = name.strip_prefix('F').map(str::parse::<u32>) {
            return Some(Key::named(name, 111 + number));
        }
        let character: char = if name.eq_ignore_ascii_case("space") { ' ' } else { name.parse().ok()? };
        let (code, number) = match character.to_ascii_uppercase() {
            letter @ 'A'..='Z' => (format!("Key{letter}"), letter.into()),
            digit @ '0'..='9' => (format!("Digit{digit}"), digit.into()),
            other => match PUNCTUATION.into_iter().find(|(characters, ..)| characters.contains(other)) {
                Some((_, code, number)) => (code.into(), number),
                None => (String::new(), 0),
            },
        };
        Some(Key { name: character.into(), code, number })
    }

    fn event(&self, kind: &str, modifiers: u8, typed: &str) -> (&'static str, Value) {
        let params = json!({
            "type": kind,
            "modifiers": modifiers,
            "key": self.name,
            "code": self.code,
            "windowsVirtualKeyCode": self.number,
            "text": typed,
        });
        ("Input.dispatchKeyEvent", params)
    }
}
