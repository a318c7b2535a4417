//! The scripted model, which plays turns from a file. It keeps no state between conversations, so a resumed run
//! plays the same.

use std::{path::Path, time::Duration};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    ModelError, Opening, Price, Progress, Reply, Role, Stop, ToolCall, Usage,
    draft::{self, Weight},
    history::{Outcome, Question},
    price,
    types::OnProgress,
};

const FEATURE: &str = "{{feature}}";
const NO_SESSION: &str = "The scripted model has no session for this conversation.";
const NO_TURN: &str = "The scripted model has no more turns.";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a script such as {\"sessions\": []}")]
pub struct Script {
    #[serde(default)]
    delay_ms: u32,
    price: Option<Price>,
    #[serde(default)]
    sessions: Vec<Session>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a session such as {\"turns\": []}")]
struct Session {
    role: Option<Role>,
    feature: Option<usize>,
    attempt: Option<u32>,
    when: Option<String>,
    turns: Vec<Turn>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a turn such as {\"text\": \"Done.\"}")]
struct Turn {
    #[serde(default)]
    text: String,
    #[serde(default)]
    calls: Vec<Call>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a call such as {\"tool\": \"exec\", \"input\": {}}")]
struct Call {
    tool: String,
    #[serde(default)]
    input: Map<String, Value>,
}

impl Script {
    pub fn load(path: &Path) -> Result<Script, ModelError> {
        let bad = |problem| ModelError::BadScript { path: path.into(), problem };
        let mut script: Script = price::read_json(path).map_err(bad)?;
        let calls = script.sessions.iter_mut().flat_map(|session| &mut session.turns).flat_map(|turn| &mut turn.calls);
        for value in calls.flat_map(|call| call.input.values_mut()) {
            if let Some(name) = value.as_str().and_then(|text| text.strip_prefix("{{file:")?.strip_suffix("}}")) {
                let text = std::fs::read_to_string(path.with_file_name(name));
                *value = text.map_err(|error| bad(format!("{name}: {error}")))?.into();
            }
        }
        Ok(script)
    }

    pub fn price(&self) -> Price {
        self.price.unwrap_or_default()
    }
}

impl Session {
    fn matches(&self, opening: &Opening, first_message: &str) -> bool {
        self.role.is_none_or(|role| role == opening.role)
            && self.feature.is_none_or(|feature| Some(feature) == opening.feature)
            && self.attempt.is_none_or(|attempt| attempt == opening.attempt)
            && self.when.as_ref().is_none_or(|when| first_message.contains(&fill_text(when, opening.feature)))
    }
}

impl Turn {
    fn play(&self, number: usize, feature: Option<usize>) -> Reply {
        let calls = self.calls.iter().enumerate().map(|(index, call)| ToolCall {
            id: format!("scripted_{}_{}", number + 1, index + 1),
            name: fill_text(&call.tool, feature),
            input: Ok(fill_object(&call.input, feature)),
        });
        let stop = if self.calls.is_empty() { Stop::Finished } else { Stop::Calls };
        Reply { text: fill_text(&self.text, feature), calls: calls.collect(), stop }
    }
}

/// How far one conversation has come in the script.
#[derive(Default)]
pub struct Playhead {
    /// Chosen by the first message.
    session: Option<usize>,
    played: usize,
}

impl Playhead {
    pub async fn ask(&mut self, script: &Script, question: Question<'_>, progress: OnProgress<'_>) -> Outcome {
        match script.delay_ms {
            0 => tokio::task::yield_now().await,
            millis => tokio::time::sleep(Duration::from_millis(millis.into())).await,
        }
        let (reply, usage) = self.peek(script, &question);
        if !reply.text.is_empty() {
            progress(Progress::Text(reply.text.clone()));
        }
        progress(Progress::Billed(usage));
        *self = Playhead { session: self.session(script, &question), played: self.played + 1 };
        let weight = question.weight + weigh(&reply);
        (reply, Some(weight))
    }

    /// The next reply and its usage, without playing it.
    pub fn peek(&self, script: &Script, question: &Question) -> (Reply, Usage) {
        let note = |text: &str| Reply { text: text.to_owned(), ..Reply::empty(Stop::Finished) };
        let reply = match self.session(script, question).map(|index| script.sessions[index].turns.get(self.played)) {
            Some(Some(turn)) => turn.play(self.played, question.opening.feature),
            Some(None) => note(NO_TURN),
            None => note(NO_SESSION),
        };
        let usage = Usage { input: question.weight.tokens, output: weigh(&reply).tokens, ..Usage::default() };
        (reply, usage)
    }

    fn session(&self, script: &Script, question: &Question) -> Option<usize> {
        if self.played > 0 {
            return self.session;
        }
        let first_message = draft::text_of(&question.draft.said());
        script.sessions.iter().position(|session| session.matches(question.opening, &first_message))
    }
}

fn weigh(reply: &Reply) -> Weight {
    let calls = reply.calls.iter().map(|call| Weight::of_json(&(&call.name, &call.input)));
    calls.fold(Weight::of_json(&reply.text), |sum, call| sum + call)
}

fn fill_text(text: &str, feature: Option<usize>) -> String {
    feature.map_or_else(|| text.to_owned(), |id| text.replace(FEATURE, &id.to_string()))
}

fn fill_object(object: &Map<String, Value>, feature: Option<usize>) -> Value {
    object.iter().map(|(key, value)| (fill_text(key, feature), fill(value, feature))).collect()
}

fn fill(value: &Value, feature: Option<usize>) -> Value {
    match (value, feature) {
        (Value::String(text), Some(id)) if text == FEATURE => id.into(),
        (Value::String(text), _) => fill_text(text, feature).into(),
        (Value::Array(items), _) => items.iter().map(|item| fill(item, feature)).collect(),
        (Value::Object(object), _) => fill_object(object, feature),
        (other, _) => other.clone(),
    }
}
