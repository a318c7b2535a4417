//! A step: one JSON object from a model or a stored check, checked once when it is read.

use std::{fmt, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use super::{
    input::Button,
    keys::Chord,
    limits::{LOAD_TIMEOUT, STEP_TIMEOUT},
    parse,
    screenshot::Extent,
    selector::Selector,
};

/// Serializes to the JSON that it was read from.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub(super) source: Map<String, Value>,
    pub(super) verb: &'static str,
    pub(super) action: Action,
    pub(super) timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Action {
    Goto(String),
    Reload,
    Back,
    Click { target: Selector, button: Button, count: u64 },
    Hover(Selector),
    Fill { target: Selector, value: String },
    Select { target: Selector, values: Vec<String> },
    Press { chord: Chord, target: Option<Selector> },
    ScrollTo(Selector),
    ScrollBy { pixels: i32, target: Option<Selector> },
    Upload { target: Selector, paths: Vec<String> },
    Resize(u64, u64),
    Pause(Duration),
    WaitFor(Selector),
    Screenshot(Extent),
    Evaluate(String),
    Dialog(DialogAnswer),
    ExpectDialog(String),
    Expect(Expectation),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum DialogAnswer {
    /// With the text for a prompt, if not its default.
    Accept(Option<String>),
    Dismiss,
}

/// An assertion, in the form that `expect.js` takes.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "operation", rename_all = "camelCase")]
pub(super) enum Expectation {
    Text { text: String, target: Option<Selector> },
    NoText { text: String, target: Option<Selector> },
    Element { target: Selector, state: State },
    Value { target: Selector, value: String },
    Count { target: Selector, count: u64 },
    Url { url: String },
    Style { target: Selector, property: String, value: String },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum State {
    #[default]
    Visible,
    Hidden,
    Enabled,
    Disabled,
    Checked,
    Unchecked,
    Focused,
}

impl Expectation {
    /// Whether it also holds of a page that has not drawn its content yet.
    pub fn is_absence(&self) -> bool {
        matches!(self, Self::NoText { .. } | Self::Element { state: State::Hidden, .. } | Self::Count { count: 0, .. })
    }
}

impl Step {
    /// True of the `expect` steps. Those that could never fail, such as one for empty text, do not parse.
    pub fn is_assertion(&self) -> bool {
        matches!(self.action, Action::Expect(_) | Action::ExpectDialog(_))
    }

    pub fn is_absence(&self) -> bool {
        matches!(&self.action, Action::Expect(expectation) if expectation.is_absence())
    }

    pub fn is_evaluate(&self) -> bool {
        matches!(self.action, Action::Evaluate(_))
    }

    pub fn is_goto(&self) -> bool {
        matches!(self.action, Action::Goto(_))
    }

    pub(super) fn action(&self) -> &Action {
        &self.action
    }

    /// Whether it waits for the page's requests to end, in a run that takes no screenshots.
    pub(super) fn settles(&self) -> bool {
        match &self.action {
            Action::Expect(expectation) => expectation.is_absence(),
            action => matches!(action, Action::Goto(_) | Action::Reload | Action::Back),
        }
    }

    pub(super) fn has_own_timeout(&self) -> bool {
        self.timeout.is_some()
    }

    pub(super) fn timeout(&self) -> Duration {
        match self.action {
            Action::Pause(duration) => duration,
            Action::Goto(_) | Action::Reload | Action::Back => self.timeout.unwrap_or(LOAD_TIMEOUT),
            _ => self.timeout.unwrap_or(STEP_TIMEOUT),
        }
    }
}

impl<'de> Deserialize<'de> for Step {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Step, D::Error> {
        parse::step(Value::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl Serialize for Step {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.source.serialize(serializer)
    }
}

/// One line, such as `fill label=Title value="Milk"`.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.verb)?;
        match self.source.get(self.verb) {
            None | Some(Value::Bool(_)) => {}
            Some(Value::String(subject)) => write!(f, " {}", subject.replace(char::is_control, " "))?,
            Some(subject) => write!(f, " {subject}")?,
        }
        self.source.iter().filter(|(key, _)| *key != self.verb).try_for_each(|(key, value)| write!(f, " {key}={value}"))
    }
}
