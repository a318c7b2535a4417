//! Model clients: Anthropic Messages, OpenAI-compatible chat completions, and a scripted model.
//!
//! A [`Conversation`] gathers a `draft`, a protocol (`anthropic`, `openai`) renders it, `retry` sends it through
//! `remote` until `stream` has read a whole reply, and only then does the history grow.

mod anthropic;
mod bounds;
mod catalog;
mod conversation;
mod draft;
mod error;
mod fault;
mod history;
mod openai;
mod price;
mod remote;
mod retry;
mod script;
mod settings;
mod stream;
mod types;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use catalog::Limits;
pub use conversation::Conversation;
pub use error::ModelError;
pub use price::{LongPrompt, Price};
use remote::Remote;
use script::Script;
use settings::{Overrides, Protocol, Variables};
pub use types::{Opening, Part, Progress, Reply, Role, Stop, ToolCall, ToolResult, ToolSpec, Usage};

pub const DEFAULT_MODEL: &str = "claude-sonnet-5-6";

/// The variables that may hold a key.
pub const SECRET_VARIABLES: [&str; 5] = [
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_CUSTOM_HEADERS",
    "AWS_BEARER_TOKEN_BEDROCK",
    "OPENAI_API_KEY",
];

/// How hard the model thinks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `None` leaves it to the model.
    pub effort: Option<Effort>,
    /// A JSON file that extends the built-in prices.
    pub prices: Option<PathBuf>,
}

/// A model to talk to. Clones share connections, limits and any rate-limit wait.
#[derive(Clone)]
pub struct Model {
    backend: Backend,
    price: Option<Price>,
    overrides: Overrides,
}

#[derive(Clone)]
enum Backend {
    Remote(Arc<Remote>),
    Scripted(Arc<Script>),
}

impl Model {
    /// Opens `NAME`, `openai:NAME` or `script:FILE`, without using the network.
    pub fn open(spec: &str, options: &Options) -> Result<Model, ModelError> {
        Self::open_with(spec, options, &|name| std::env::var(name).ok())
    }

    /// Like [`Model::open`], with `lookup` in place of the process's environment.
    pub fn open_with(
        spec: &str,
        options: &Options,
        lookup: &dyn Fn(&str) -> Option<String>,
    ) -> Result<Model, ModelError> {
        let variables = Variables(lookup);
        let overrides = Overrides::read(&variables)?;
        // Only these two prefixes are special: names on Bedrock and Ollama hold colons of their own.
        let (protocol, name) = match spec.split_once(':') {
            Some(("script", "")) => return Err(ModelError::BadName(spec.into())),
            Some(("script", file)) => {
                let script = Script::load(Path::new(file))?;
                return Ok(Model { price: Some(script.price()), backend: Backend::Scripted(script.into()), overrides });
            }
            Some(("openai", name)) => (Protocol::OpenAi, name),
            _ => (Protocol::Anthropic, spec),
        };
        if name.trim().is_empty() {
            return Err(ModelError::BadName(spec.into()));
        }
        let price = price::of(spec, name, options.prices.as_deref())?;
        let remote = Remote::new(protocol, name, options.effort, &variables)?;
        Ok(Model { backend: Backend::Remote(remote.into()), price, overrides })
    }

    /// The name that the API is given, or `scripted`.
    pub fn name(&self) -> &str {
        match &self.backend {
            Backend::Remote(remote) => &remote.name,
            Backend::Scripted(_) => "scripted",
        }
    }

    pub fn is_scripted(&self) -> bool {
        matches!(self.backend, Backend::Scripted(_))
    }

    /// `None` when neither the built-in table nor the user's file knows the model.
    pub fn price(&self) -> Option<Price> {
        self.price
    }

    /// Asks the API once, and falls back to the built-in table.
    pub async fn limits(&self) -> Limits {
        let native = match &self.backend {
            Backend::Remote(remote) => remote.profile().await.limits,
            Backend::Scripted(_) => Limits::CURRENT,
        };
        native.in_use(self.overrides)
    }

    pub fn converse(&self, opening: Opening) -> Conversation {
        Conversation::new(self.clone(), opening)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Model").field(&self.name()).finish()
    }
}
