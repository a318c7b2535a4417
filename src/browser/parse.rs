//! Reads a step from JSON. The errors are for the model that wrote it.

use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{
    keys::Chord,
    limits::{MAX_TIMEOUT_MS, VIEWPORT_SIDES, clip_line},
    screenshot::Extent,
    selector::Selector,
    step::{Action, DialogAnswer, Expectation, Step},
};

/// Each verb, with the keys that may come with it besides `timeout_ms`.
const VERBS: [(&str, &[&str]); 23] = [
    ("goto", &[]),
    ("reload", &[]),
    ("back", &[]),
    ("click", &["button", "count"]),
    ("hover", &[]),
    ("fill", &["value"]),
    ("select", &["value"]),
    ("press", &["in"]),
    ("scroll", &["in"]),
    ("upload", &["path"]),
    ("resize", &[]),
    ("wait", &[]),
    ("screenshot", &[]),
    ("evaluate", &[]),
    ("dialog", &["text"]),
    ("expect", &["state"]),
    ("expect_text", &["in"]),
    ("expect_no_text", &["in"]),
    ("expect_value", &["value"]),
    ("expect_count", &["count"]),
    ("expect_url", &[]),
    ("expect_style", &["property", "value"]),
    ("expect_dialog", &[]),
];

pub fn step(value: Value) -> Result<Step, String> {
    let Value::Object(source) = &value else {
        return Err(r#"a step is an object, such as {"click": "text=Save"}"#.into());
    };
    read(source).map_err(|why| format!("{}: {why}", clip_line(&value.to_string())))
}

fn read(source: &Map<String, Value>) -> Result<Step, String> {
    let mut verbs = VERBS.into_iter().filter(|(verb, _)| source.contains_key(*verb));
    let (verb, options) = match (verbs.next(), verbs.next()) {
        (Some(only), None) => only,
        (Some((first, _)), Some((second, _))) => return Err(format!("`{first}` and `{second}` need a step each")),
        (None, _) => return Err(format!("a step needs one of these keys: {}", VERBS.map(|(verb, _)| verb).join(", "))),
    };
    let known = [options, &["timeout_ms"]].concat();
    if let Some(key) = source.keys().find(|key| *key != verb && !known.contains(&key.as_str())) {
        return Err(format!("unknown key `{}`; `{verb}` takes: {}", clip_line(key), known.join(", ")));
    }
    let fields = Fields(source);
    let timeout = source.contains_key("timeout_ms").then(|| fields.duration("timeout_ms")).transpose()?;
    Ok(Step { source: source.clone(), verb, action: action(verb, &fields)?, timeout })
}

fn action(verb: &str, fields: &Fields) -> Result<Action, String> {
    let target = || fields.selector(verb);
    Ok(match (verb, &fields.0[verb]) {
        ("goto", _) => match fields.words(verb)? {
            url if is_http(&url) => Action::Goto(url),
            _ => return Err("`goto` takes a whole http or https URL, such as http://localhost:3000/".into()),
        },
        ("reload", Value::Bool(true)) => Action::Reload,
        ("back", Value::Bool(true)) => Action::Back,
        ("reload" | "back", _) => return Err(format!("`{verb}` takes true")),
        ("click", _) => match fields.optional("count")?.unwrap_or(1) {
            count @ 1..=3 => {
                Action::Click { target: target()?, button: fields.optional("button")?.unwrap_or_default(), count }
            }
            _ => return Err("`count` is 1, 2 or 3".into()),
        },
        ("hover", _) => Action::Hover(target()?),
        ("fill", _) => Action::Fill { target: target()?, value: fields.scalar("value")? },
        ("select", _) => Action::Select { target: target()?, values: fields.list("value")? },
        ("press", _) => Action::Press { chord: Chord::parse(&fields.scalar(verb)?)?, target: fields.scope()? },
        ("scroll", Value::Number(_)) => Action::ScrollBy { pixels: fields.required(verb)?, target: fields.scope()? },
        ("scroll", _) if fields.0.contains_key("in") => return Err("`in` goes with a number of pixels".into()),
        ("scroll", _) => Action::ScrollTo(target()?),
        ("upload", _) => Action::Upload { target: target()?, paths: fields.list("path")? },
        ("resize", _) => match fields.required::<[u64; 2]>(verb) {
            Ok([width, height]) if VIEWPORT_SIDES.contains(&width) && VIEWPORT_SIDES.contains(&height) => {
                Action::Resize(width, height)
            }
            _ => {
                let (least, most) = VIEWPORT_SIDES.into_inner();
                return Err(format!("`resize` takes [width, height], each from {least} to {most}"));
            }
        },
        ("wait", Value::Number(_)) => Action::Pause(fields.duration(verb)?),
        ("wait", _) => Action::WaitFor(target()?),
        ("screenshot", Value::Bool(true)) => Action::Screenshot(Extent::Viewport),
        ("screenshot", extent) if extent == "full" => Action::Screenshot(Extent::FullPage),
        ("screenshot", _) => return Err(r#"`screenshot` takes true or "full""#.into()),
        ("evaluate", _) => Action::Evaluate(fields.words(verb)?),
        ("dialog", answer) => match (answer.as_str(), fields.optional("text")?) {
            (Some("accept"), text) => Action::Dialog(DialogAnswer::Accept(text)),
            (Some("dismiss"), None) => Action::Dialog(DialogAnswer::Dismiss),
            _ => return Err(r#"`dialog` takes "dismiss", or "accept" with an optional `text`"#.into()),
        },
        ("expect_dialog", _) => Action::ExpectDialog(fields.words(verb)?),
        _ => Action::Expect(expectation(verb, fields)?),
    })
}

fn expectation(verb: &str, fields: &Fields) -> Result<Expectation, String> {
    let target = || fields.selector(verb);
    Ok(match verb {
        "expect_text" => Expectation::Text { text: fields.words(verb)?, target: fields.scope()? },
        "expect_no_text" => Expectation::NoText { text: fields.words(verb)?, target: fields.scope()? },
        "expect_value" => Expectation::Value { target: target()?, value: fields.scalar("value")? },
        "expect_count" => Expectation::Count { target: target()?, count: fields.required("count")? },
        "expect_url" => match fields.words(verb)? {
            url if url.starts_with('/') || is_http(&url) => Expectation::Url { url },
            _ => return Err("`expect_url` takes a path such as /notes/*, or a whole URL".into()),
        },
        "expect_style" => {
            Expectation::Style { target: target()?, property: fields.words("property")?, value: fields.words("value")? }
        }
        _ => Expectation::Element { target: target()?, state: fields.optional("state")?.unwrap_or_default() },
    })
}

/// With any other scheme a check could bring its own page.
fn is_http(url: &str) -> bool {
    url.split_once("://").is_some_and(|(scheme, rest)| {
        (scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https")) && !rest.is_empty()
    })
}

struct Fields<'a>(&'a Map<String, Value>);

impl Fields<'_> {
    fn optional<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, String> {
        self.0.get(key).map(T::deserialize).transpose().map_err(|error| format!("`{key}`: {error}"))
    }

    fn required<T: DeserializeOwned>(&self, key: &str) -> Result<T, String> {
        self.optional(key)?.ok_or_else(|| format!("`{key}` is missing"))
    }

    /// A string, or a number as its digits.
    fn scalar(&self, key: &str) -> Result<String, String> {
        match self.0.get(key) {
            Some(Value::Number(number)) => Ok(number.to_string()),
            _ => self.required(key),
        }
    }

    /// A scalar with something in it besides what `squash` in `tree.js` drops.
    fn words(&self, key: &str) -> Result<String, String> {
        let text = self.scalar(key)?;
        let is_blank = text.chars().all(|c| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{ad}'));
        if is_blank { Err(format!("`{key}` is empty")) } else { Ok(text) }
    }

    /// One scalar, or a list of strings.
    fn list(&self, key: &str) -> Result<Vec<String>, String> {
        match self.0.get(key) {
            Some(Value::Array(items)) if items.is_empty() => Err(format!("`{key}` is empty")),
            Some(Value::Array(_)) => self.required(key),
            _ => Ok(vec![self.scalar(key)?]),
        }
    }

    fn duration(&self, key: &str) -> Result<Duration, String> {
        match self.required(key)? {
            millis @ 0..=MAX_TIMEOUT_MS => Ok(Duration::from_millis(millis)),
            _ => Err(format!("`{key}` is at most {MAX_TIMEOUT_MS}")),
        }
    }

    fn selector(&self, key: &str) -> Result<Selector, String> {
        Selector::parse(&self.required::<String>(key)?)
    }

    fn scope(&self) -> Result<Option<Selector>, String> {
        self.0.contains_key("in").then(|| self.selector("in")).transpose()
    }
}
