//! Anthropic's Messages protocol: writing requests here, reading replies in `reader`.

mod reader;

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
pub use reader::MessageReader;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Part, ToolResult, draft::Draft, history::Request};

pub fn messages(draft: &Draft) -> Vec<Value> {
    let said = draft.said();
    let content: Value = draft.results.iter().map(result).chain(said.iter().map(block)).collect();
    vec![json!({"role": "user", "content": content})]
}

fn result(result: &ToolResult) -> Value {
    let mut parts = Cow::from(&result.parts);
    // The API takes only text in a result that is marked as an error.
    let is_text = parts.iter().all(|part| matches!(part, Part::Text(_)));
    if result.is_error && !is_text {
        parts.to_mut().insert(0, Part::Text("Error:".into()));
    }
    let content: Value = parts.iter().map(block).collect();
    json!({"type": "tool_result", "tool_use_id": result.id, "content": content, "is_error": result.is_error && is_text})
}

fn block(part: &Part) -> Value {
    match part {
        Part::Text(text) => json!({"type": "text", "text": text}),
        Part::Picture(picture) => {
            let data = BASE64_STANDARD.encode(picture.bytes());
            json!({"type": "image", "source": {"type": "base64", "media_type": picture.media_type(), "data": data}})
        }
    }
}

#[derive(Serialize)]
struct Body<'a> {
    #[serde(flatten)]
    head: Value,
    messages: Vec<Message<'a>>,
}

/// A cache marker moves from request to request, so it is added on the way out and never stored.
#[derive(Serialize)]
#[serde(untagged)]
enum Message<'a> {
    Stored(&'a Value),
    Marked { role: &'a Value, content: Vec<Block<'a>> },
}

#[derive(Serialize)]
struct Block<'a> {
    #[serde(flatten)]
    stored: &'a Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_control: Option<Value>,
}

fn marker() -> Value {
    json!({"type": "ephemeral"})
}

fn marked(message: &Value) -> Message<'_> {
    let blocks = message["content"].as_array().into_iter().flatten();
    let mut content: Vec<_> = blocks.map(|stored| Block { stored, cache_control: None }).collect();
    if let Some(last) = content.last_mut() {
        last.cache_control = Some(marker());
    }
    Message::Marked { role: &message["role"], content }
}

pub fn body(request: &Request) -> serde_json::Result<Vec<u8>> {
    let mut head = json!({"model": request.remote.name, "max_tokens": request.max_tokens, "stream": true});
    if request.profile.adaptive_thinking {
        // Under the default display, what the model says between calls would arrive empty.
        head["thinking"] = json!({"type": "adaptive", "display": "summarized"});
    }
    if let Some(effort) = request.effort() {
        head["output_config"] = json!({"effort": effort});
    }
    let tools = request.opening.tools.iter();
    let mut tools: Vec<_> = tools
        .map(|tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.schema}))
        .collect();
    // The first marker covers the tools and the system prompt, which other conversations share.
    if let Some(system) = request.system() {
        head["system"] = json!([{"type": "text", "text": system, "cache_control": marker()}]);
    } else if let Some(last) = tools.last_mut() {
        last["cache_control"] = marker();
    }
    if !tools.is_empty() {
        head["tools"] = tools.into();
    }

    // The other two end this request and the one before: the cache looks back only 20 blocks from a marker, and
    // one turn can add more.
    let stored: Vec<_> = request.earlier.iter().chain(request.new).collect();
    let mut messages: Vec<_> = stored.iter().map(|message| Message::Stored(message)).collect();
    for (index, message) in stored.iter().enumerate().rev().filter(|(_, message)| message["role"] == "user").take(2) {
        messages[index] = marked(message);
    }
    serde_json::to_vec(&Body { head, messages })
}
