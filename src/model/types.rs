//! What goes into a conversation and what comes out, whatever the protocol.

use std::{ops::AddAssign, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::picture::Picture;

/// What stays fixed for a whole conversation. `role`, `feature` and `attempt` only select a scripted session.
#[derive(Clone, Debug)]
pub struct Opening {
    pub system: String,
    pub tools: Vec<ToolSpec>,
    pub role: Role,
    pub feature: Option<usize>,
    pub attempt: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Initializer,
    Coder,
    Reviewer,
    Task,
}

#[derive(Clone, Debug)]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    pub schema: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Text(String),
    Picture(Picture),
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// `Err` says why the arguments were not a JSON object. The call still needs a result.
    pub input: Result<Value, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolResult {
    pub id: String,
    pub parts: Vec<Part>,
    pub is_error: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// A finished block of text. An attempt that fails later has still shown its blocks.
    Text(String),
    /// A finished block of thinking.
    Thinking(String),
    /// Once for each attempt that reported usage, even one that failed or was dropped.
    Billed(Usage),
    Waiting {
        reason: String,
        delay: Duration,
    },
}

pub(super) type OnProgress<'a> = &'a (dyn Fn(Progress) + Send + Sync);

#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    pub text: String,
    /// Empty unless `stop` is [`Stop::Calls`].
    pub calls: Vec<ToolCall>,
    pub stop: Stop,
}

impl Reply {
    pub(super) fn empty(stop: Stop) -> Reply {
        Reply { text: String::new(), calls: Vec::new(), stop }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Stop {
    Calls,
    Finished,
    /// The reply reached the output limit, and its calls were dropped. Say something and ask again.
    Cut,
    /// The model declined, for this reason. Its partial reply is not in the history.
    Refused(String),
    /// This conversation is over: asking again sends nothing.
    ContextFull,
}

/// Tokens, by how they are billed. `input` excludes what was read from or written to the cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

// The numbers come from a server, so sums saturate.
impl Usage {
    pub fn total(&self) -> u64 {
        self.prompt().saturating_add(self.output)
    }

    /// All input, cached or not.
    pub fn prompt(&self) -> u64 {
        self.input.saturating_add(self.cache_read).saturating_add(self.cache_write)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Usage) {
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
        self.cache_read = self.cache_read.saturating_add(other.cache_read);
        self.cache_write = self.cache_write.saturating_add(other.cache_write);
    }
}
