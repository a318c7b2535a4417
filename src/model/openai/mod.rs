//! OpenAI-compatible chat completions: writing requests here, reading replies in `reader`.

mod reader;

use base64::{Engine, prelude::BASE64_STANDARD};
pub use reader::ChunkReader;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Part,
    draft::{self, Draft},
    history::Request,
};

pub fn messages(draft: &Draft) -> Vec<Value> {
    let mut messages = Vec::new();
    let mut user = Vec::new();
    for result in &draft.results {
        let mut text = draft::text_of(&result.parts);
        // A tool's message takes only text, so its pictures go in the user's message.
        for picture in result.parts.iter().filter(|part| matches!(part, Part::Picture(_))) {
            text += "\n(A picture follows in the next user message.)";
            user.extend([Part::Text(format!("A picture from call {}:", result.id)), picture.clone()]);
        }
        let content = if result.is_error { format!("Error: {text}") } else { text };
        messages.push(json!({"role": "tool", "tool_call_id": result.id, "content": content}));
    }
    user.extend(draft.said());
    if !user.is_empty() {
        // Every server takes a string; not all take a list.
        let is_text = user.iter().all(|part| matches!(part, Part::Text(_)));
        let content: Value = if is_text { draft::text_of(&user).into() } else { user.iter().map(item).collect() };
        messages.push(json!({"role": "user", "content": content}));
    }
    messages
}

fn item(part: &Part) -> Value {
    match part {
        Part::Text(text) => json!({"type": "text", "text": text}),
        Part::Picture(picture) => {
            let url = format!("data:{};base64,{}", picture.media_type(), BASE64_STANDARD.encode(picture.bytes()));
            json!({"type": "image_url", "image_url": {"url": url}})
        }
    }
}

#[derive(Serialize)]
struct Body<'a> {
    #[serde(flatten)]
    head: Value,
    messages: Vec<&'a Value>,
}

pub fn body(request: &Request) -> serde_json::Result<Vec<u8>> {
    let mut head = json!({"model": request.remote.name, "stream": true, "stream_options": {"include_usage": true}});
    // OpenAI's own models take only the new name, and Ollama only the old.
    let is_openai = ["openai.com", "azure.com"].iter().any(|domain| request.remote.endpoint.is_within(domain));
    head[if is_openai { "max_completion_tokens" } else { "max_tokens" }] = request.max_tokens.into();
    if let Some(effort) = request.effort() {
        head["reasoning_effort"] = json!(effort);
    }
    if !request.opening.tools.is_empty() {
        let tools = request.opening.tools.iter().map(|tool| {
            let function = json!({"name": tool.name, "description": tool.description, "parameters": tool.schema});
            json!({"type": "function", "function": function})
        });
        head["tools"] = tools.collect();
    }
    let system = request.system().map(|system| json!({"role": "system", "content": system}));
    serde_json::to_vec(&Body { head, messages: system.iter().chain(request.earlier).chain(request.new).collect() })
}
