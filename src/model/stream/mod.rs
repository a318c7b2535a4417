//! Reads one reply from a body, within deadlines and bounds. A protocol's [`Reader`] gives the events meaning.

use std::{
    collections::HashSet,
    pin::pin,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde_json::{Map, Value};
use sse_stream::SseByteStream;
use tokio::time::timeout;

use super::{Progress, ToolCall, Usage, bounds, fault::Fault, types::OnProgress};

#[cfg(test)]
mod tests;

/// Stands in for an assistant message that would be empty, which servers reject.
pub const NO_REPLY: &str = "(no reply)";

/// Builds one reply from one attempt.
pub trait Reader: Send {
    fn event(&mut self, data: &str, progress: OnProgress) -> Result<Flow, Fault>;
    /// Takes the whole reply, from a server that does not stream.
    fn whole(&mut self, body: Value, progress: OnProgress) -> Result<(), Fault>;
    /// Fails if the reply is incomplete.
    fn finish(&mut self, ids: CallIds, progress: OnProgress) -> Result<Received, Fault>;
    fn usage(&self) -> Option<Usage>;
    fn kept(&self) -> &Kept;
}

#[derive(PartialEq)]
pub enum Flow {
    More,
    Done,
}

#[derive(Debug, PartialEq)]
pub struct Received {
    /// The assistant's message, fit to be sent back. It holds exactly the calls in `calls`.
    pub message: Value,
    pub text: String,
    pub calls: Vec<ToolCall>,
    pub end: End,
}

#[derive(Debug, PartialEq)]
pub enum End {
    /// The model ended its turn, with or without calls.
    Complete,
    Cut,
    Paused,
    Refused(String),
    ContextFull,
    Unknown(String),
}

/// Keeps call ids unique in a conversation. Some servers give none, or the same one every time.
pub struct CallIds<'a> {
    earlier: &'a HashSet<String>,
    given: HashSet<String>,
}

impl<'a> CallIds<'a> {
    pub fn after(earlier: &'a HashSet<String>) -> Self {
        Self { earlier, given: HashSet::new() }
    }

    /// Makes a call that can be both answered and sent back, from whatever the model wrote.
    pub fn call(&mut self, id: &str, name: &str, arguments: &str) -> ToolCall {
        let mut id = id.to_owned();
        let mut number = self.earlier.len() + self.given.len();
        while id.is_empty() || self.earlier.contains(&id) || !self.given.insert(id.clone()) {
            number += 1;
            // Nine letters and digits, the only form that Mistral's templates take.
            id = format!("call{number:05}");
        }
        // A name that this changes was no tool's name anyway.
        let name = if name.is_empty() { "unnamed" } else { name }.chars().take(bounds::NAME_CHARS);
        let name = name.map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' }).collect();
        ToolCall { id, name, input: parse_arguments(arguments) }
    }
}

pub fn parse_arguments(arguments: &str) -> Result<Value, String> {
    if arguments.trim().is_empty() {
        return Ok(Map::new().into());
    }
    match serde_json::from_str(arguments) {
        Ok(value) if depth(&value) > bounds::ARGUMENT_DEPTH => Err("the arguments are nested too deeply".into()),
        Ok(object @ Value::Object(_)) => Ok(object),
        Ok(_) => Err("the arguments must be a JSON object".into()),
        Err(error) => Err(error.to_string()),
    }
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Counts what a reader keeps.
#[derive(Default)]
pub struct Kept(usize);

impl Kept {
    pub fn bytes(&self) -> usize {
        self.0
    }

    pub fn add(&mut self, bytes: usize) -> Result<(), Fault> {
        self.0 += bytes;
        if self.0 > bounds::REPLY_BYTES { Err(too_large()) } else { Ok(()) }
    }
}

pub fn too_large() -> Fault {
    Fault::doubtful("the reply is too large")
}

pub fn ended_early() -> Fault {
    Fault::transient("the reply ended early")
}

pub fn parse(json: &[u8]) -> Result<Value, Fault> {
    let value: Value = serde_json::from_slice(json).map_err(|error| Fault::doubtful(format!("not JSON: {error}")))?;
    if value["type"] == "error" || !value["error"].is_null() { Err(Fault::from_event(&value)) } else { Ok(value) }
}

/// Extends the string at `key`, or starts it.
pub fn append(object: &mut Map<String, Value>, key: &str, piece: &str) {
    match object.get_mut(key) {
        Some(Value::String(text)) => text.push_str(piece),
        _ => drop(object.insert(key.into(), piece.into())),
    }
}

/// Reports a finished block, unless it is blank.
pub fn show(progress: OnProgress, as_progress: fn(String) -> Progress, text: Option<&Value>) {
    if let Some(text) = text.and_then(Value::as_str).filter(|text| !text.trim().is_empty()) {
        progress(as_progress(text.to_owned()));
    }
}

/// A body that fails when it falls silent. Any byte counts as life, so pings and comments keep it going.
pub fn watch(response: reqwest::Response, first: Duration, idle: Duration) -> impl Stream<Item = Result<Bytes, Fault>> {
    stream::try_unfold((response, first), move |(mut response, wait)| async move {
        let chunk = timeout(wait, response.chunk()).await.map_err(|_| Fault::transient("the reply stalled"))?;
        Ok(chunk.map_err(Fault::from_transport)?.map(|chunk| (chunk, (response, idle))))
    })
}

pub async fn collect(body: impl Stream<Item = Result<Bytes, Fault>>, limit: usize) -> Result<Vec<u8>, Fault> {
    let mut body = pin!(body);
    let mut bytes = Vec::new();
    while let Some(chunk) = body.try_next().await? {
        if bytes.len() + chunk.len() > limit {
            return Err(too_large());
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// Feeds server-sent events to `reader` until it is done or the body ends.
pub async fn read_events(
    body: impl Stream<Item = Result<Bytes, Fault>>,
    reader: &mut dyn Reader,
    progress: OnProgress<'_>,
) -> Result<(), Fault> {
    // The parser buffers an event of any size, so bytes are counted before they reach it.
    let in_event = AtomicUsize::new(0);
    let mut in_stream = 0;
    let bounded = body.map(|chunk| {
        let chunk = chunk?;
        in_stream += chunk.len();
        let fits = in_event.fetch_add(chunk.len(), Relaxed) <= bounds::EVENT_BYTES && in_stream <= bounds::STREAM_BYTES;
        if fits { Ok(chunk) } else { Err(too_large()) }
    });
    let mut events = pin!(SseByteStream::new(bounded));
    while let Some(event) = events.try_next().await.map_err(unwrap_fault)? {
        in_event.store(0, Relaxed);
        if let Some(data) = event.data.filter(|data| !data.trim().is_empty())
            && reader.event(&data, progress)? == Flow::Done
        {
            break;
        }
    }
    Ok(())
}

fn unwrap_fault(error: sse_stream::Error) -> Fault {
    match error {
        sse_stream::Error::Body(error) => {
            error.downcast().map_or_else(|other| Fault::transient(other.to_string()), |fault| *fault)
        }
        other => Fault::doubtful(format!("not an event stream: {other}")),
    }
}
