//! The model layer, against loopback servers.

mod certificates;
mod faults;
mod history;
mod llama_cpp;
#[path = "../support/model_server.rs"]
mod model_server;
mod pictures;
mod scripted;
mod settings;
mod strictness;

use std::time::Duration;

use harness::model::{
    Conversation, DEFAULT_MODEL, Model, ModelError, Opening, Options, Part, Progress, Reply, Role, ToolResult,
    ToolSpec, Usage,
};
use model_server::{Answer, ModelServer};
use parking_lot::Mutex;
use serde_json::json;

/// One model for each protocol.
const BOTH: [&str; 2] = [DEFAULT_MODEL, "openai:local"];

/// Gives these answers in turn, then "Done.".
fn serve(answers: impl IntoIterator<Item = Answer>) -> ModelServer {
    let mut answers = Vec::from_iter(answers).into_iter();
    ModelServer::start(move |_| answers.next().unwrap_or_else(|| Answer::text("Done.")))
}

fn open_with(spec: &str, options: &Options, variables: &[(&str, &str)]) -> Result<Model, ModelError> {
    Model::open_with(spec, options, &|name| {
        variables.iter().find(|(set, _)| *set == name).map(|(_, value)| value.to_string())
    })
}

/// `extra` wins over the server's variables.
fn open(spec: &str, server: &ModelServer, extra: &[(&str, &str)]) -> Model {
    let own = server.variables();
    let variables: Vec<_> =
        extra.iter().copied().chain(own.iter().map(|(name, value)| (*name, value.as_str()))).collect();
    open_with(spec, &Options::default(), &variables).expect("a model")
}

fn opening() -> Opening {
    let properties = json!({"command": {"type": "string"}, "args": {"type": "array", "items": {"type": "string"}}});
    let exec = ToolSpec {
        name: "exec".into(),
        description: "Run a program and return its output.".into(),
        schema: json!({"type": "object", "properties": properties, "required": ["command"]}),
    };
    Opening {
        system: "You are a coding agent.".into(),
        tools: vec![exec],
        role: Role::Coder,
        feature: Some(3),
        attempt: 1,
    }
}

fn text(text: &str) -> Vec<Part> {
    vec![Part::Text(text.into())]
}

fn ls() -> Answer {
    Answer::calls(vec![("exec", json!({"command": "ls"}))])
}

fn begin(model: &Model) -> Conversation {
    let mut conversation = model.converse(opening());
    conversation.say(text("Build it."));
    conversation
}

/// Answers every call of `reply` with `parts`.
fn results(reply: &Reply, parts: Vec<Part>) -> Vec<ToolResult> {
    reply.calls.iter().map(|call| ToolResult { id: call.id.clone(), parts: parts.clone(), is_error: false }).collect()
}

async fn ask(conversation: &mut Conversation) -> Reply {
    conversation.ask(&|_| {}).await.expect("a reply")
}

async fn fail(conversation: &mut Conversation) -> ModelError {
    conversation.ask(&|_| {}).await.expect_err("an error")
}

/// Records progress.
#[derive(Default)]
struct Log(Mutex<Vec<Progress>>);

impl Log {
    async fn ask(&self, conversation: &mut Conversation) -> Result<Reply, ModelError> {
        conversation.ask(&|progress| self.0.lock().push(progress)).await
    }

    fn bills(&self) -> Vec<Usage> {
        self.0
            .lock()
            .iter()
            .filter_map(|seen| if let Progress::Billed(usage) = seen { Some(*usage) } else { None })
            .collect()
    }

    fn waits(&self) -> Vec<(String, Duration)> {
        let wait = |seen: &Progress| match seen {
            Progress::Waiting { reason, delay } => Some((reason.clone(), *delay)),
            _ => None,
        };
        self.0.lock().iter().filter_map(wait).collect()
    }
}
