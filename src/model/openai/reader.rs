//! Builds a reply from chat completion chunks, allowing for the ways in which compatible servers differ.

use std::mem;

use serde_json::{Map, Value, json};

use crate::model::{
    Progress, Usage, bounds,
    fault::Fault,
    stream::{self, CallIds, End, Flow, Kept, NO_REPLY, Reader, Received},
    types::OnProgress,
};

#[derive(Default)]
pub struct ChunkReader {
    /// All of the message but its role and calls. Servers want their reasoning back under their own name for it.
    fields: Map<String, Value>,
    calls: Vec<Call>,
    kept: Kept,
    finish_reason: Option<String>,
    usage: Option<Usage>,
    is_done: bool,
}

#[derive(Default)]
struct Call {
    index: Option<u64>,
    id: String,
    name: String,
    arguments: String,
    /// Fields unknown to us, such as a signature.
    other: Map<String, Value>,
}

impl Call {
    /// Some servers give every call the same index, or none. A new id, or a name after whole arguments, then tells
    /// one call from the next.
    fn is_continued_by(&self, id: &str, name: &str) -> bool {
        if !id.is_empty() && !self.id.is_empty() {
            return id == self.id || name.is_empty();
        }
        name.is_empty() || self.arguments.is_empty() || stream::parse_arguments(&self.arguments).is_err()
    }
}

impl ChunkReader {
    fn chunk(&mut self, chunk: &Value, message_key: &str) -> Result<(), Fault> {
        self.note_usage(&chunk["usage"]);
        let choice = &chunk["choices"][0];
        if !choice["error"].is_null() {
            return Err(Fault::from_event(choice));
        }
        if let Some(reason) = choice["finish_reason"].as_str().filter(|reason| !reason.is_empty()) {
            self.finish_reason = Some(reason.to_owned());
        }
        for (key, value) in choice[message_key].as_object().into_iter().flatten() {
            match (key.as_str(), value) {
                ("role", _) | (_, Value::Null) => {}
                ("tool_calls", pieces) => {
                    for (position, piece) in (0..).zip(pieces.as_array().into_iter().flatten()) {
                        // In a whole message, each entry is a whole call.
                        let index = if message_key == "message" { Some(position) } else { piece["index"].as_u64() };
                        self.extend_call(index, piece)?;
                    }
                }
                ("content" | "refusal" | "reasoning" | "reasoning_content", Value::String(piece)) => {
                    self.kept.add(piece.len())?;
                    stream::append(&mut self.fields, key, piece);
                }
                ("content", items) => {
                    for piece in items.as_array().into_iter().flatten().filter_map(|item| item["text"].as_str()) {
                        self.kept.add(piece.len())?;
                        stream::append(&mut self.fields, key, piece);
                    }
                }
                (_, value) if self.fields.get(key) == Some(value) && !value.is_array() => {}
                (_, value) => {
                    self.kept.add(key.len() + value.to_string().len())?;
                    match (self.fields.get_mut(key), value) {
                        (Some(Value::Array(list)), Value::Array(more)) => list.extend_from_slice(more),
                        _ => drop(self.fields.insert(key.clone(), value.clone())),
                    }
                }
            }
        }
        Ok(())
    }

    fn extend_call(&mut self, index: Option<u64>, piece: &Value) -> Result<(), Fault> {
        let id = piece["id"].as_str().unwrap_or_default();
        let name = piece["function"]["name"].as_str().unwrap_or_default();
        let open = self.calls.iter().rposition(|call| index.is_none() || call.index == index);
        let position = open.filter(|&open| self.calls[open].is_continued_by(id, name)).unwrap_or_else(|| {
            self.calls.push(Call { index, ..Call::default() });
            self.calls.len() - 1
        });
        if position >= bounds::BLOCKS {
            return Err(stream::too_large());
        }
        let call = &mut self.calls[position];
        for (field, value) in [(&mut call.id, id), (&mut call.name, name)] {
            if field.is_empty() {
                self.kept.add(value.len())?;
                field.push_str(value);
            }
        }
        let arguments = match &piece["function"]["arguments"] {
            Value::Null => String::new(),
            Value::String(arguments) => arguments.clone(),
            parsed => parsed.to_string(),
        };
        self.kept.add(arguments.len())?;
        call.arguments += &arguments;
        for (key, value) in piece.as_object().into_iter().flatten() {
            if !value.is_null() && !["index", "id", "type", "function"].contains(&key.as_str()) {
                self.kept.add(key.len() + value.to_string().len())?;
                call.other.insert(key.clone(), value.clone());
            }
        }
        Ok(())
    }

    fn note_usage(&mut self, reported: &Value) {
        let count = |path: &str| reported.pointer(path).and_then(Value::as_u64).unwrap_or_default();
        let prompt = count("/prompt_tokens");
        let cache_read = count("/prompt_tokens_details/cached_tokens").min(prompt);
        let cache_write = count("/prompt_tokens_details/cache_write_tokens").min(prompt - cache_read);
        let input = prompt - cache_read - cache_write;
        let usage = Usage { input, output: count("/completion_tokens"), cache_read, cache_write };
        if usage.total() > 0 {
            self.usage = Some(usage);
        }
    }

    fn end(&mut self) -> Result<End, Fault> {
        let end = match self.finish_reason.as_deref() {
            // `stop` often comes with calls.
            Some("stop" | "tool_calls" | "function_call" | "eos" | "end_turn") => End::Complete,
            Some("length" | "max_tokens") => End::Cut,
            Some("model_length") => End::ContextFull,
            Some("content_filter") => End::Refused("content filter".into()),
            Some(reason @ ("error" | "abort")) => {
                return Err(Fault::transient(format!("the reply stopped with `{reason}`")));
            }
            Some(other) => End::Unknown(other.to_owned()),
            None if self.is_done => return Err(Fault::doubtful("the reply has no finish reason")),
            None => return Err(stream::ended_early()),
        };
        Ok(match self.fields.shift_remove("refusal") {
            Some(Value::String(why)) if !why.is_empty() => End::Refused(why),
            _ => end,
        })
    }
}

impl Reader for ChunkReader {
    fn event(&mut self, data: &str, _: OnProgress) -> Result<Flow, Fault> {
        self.is_done = data.trim() == "[DONE]";
        if self.is_done {
            return Ok(Flow::Done);
        }
        self.chunk(&stream::parse(data.as_bytes())?, "delta").map(|()| Flow::More)
    }

    fn whole(&mut self, body: Value, _: OnProgress) -> Result<(), Fault> {
        self.is_done = true;
        self.chunk(&body, "message")
    }

    fn finish(&mut self, mut ids: CallIds, progress: OnProgress) -> Result<Received, Fault> {
        let end = self.end()?;
        let fields = mem::take(&mut self.fields);
        stream::show(progress, Progress::Thinking, fields.get("reasoning_content").or(fields.get("reasoning")));
        stream::show(progress, Progress::Text, fields.get("content"));

        let (mut calls, mut echoes) = (Vec::new(), Vec::new());
        for streamed in self.calls.drain(..).filter(|_| end == End::Complete) {
            let call = ids.call(&streamed.id, &streamed.name, &streamed.arguments);
            // Servers parse the arguments in the history, and fail on ones that are not JSON.
            let is_sound = call.input.is_ok() && !streamed.arguments.trim().is_empty();
            let arguments = if is_sound { streamed.arguments.as_str() } else { "{}" };
            let mut echo = Value::from(streamed.other);
            echo["id"] = call.id.as_str().into();
            echo["type"] = "function".into();
            echo["function"] = json!({"name": call.name, "arguments": arguments});
            echoes.push(echo);
            calls.push(call);
        }

        let mut message = Value::from(fields);
        let text = message["content"].as_str().filter(|text| !text.trim().is_empty()).unwrap_or_default().to_owned();
        message["role"] = "assistant".into();
        if text.is_empty() {
            message["content"] = if calls.is_empty() { NO_REPLY.into() } else { Value::Null };
        }
        if !echoes.is_empty() {
            message["tool_calls"] = echoes.into();
        }
        Ok(Received { message, text, calls, end })
    }

    fn usage(&self) -> Option<Usage> {
        self.usage
    }

    fn kept(&self) -> &Kept {
        &self.kept
    }
}
