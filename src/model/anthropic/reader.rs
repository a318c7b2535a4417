//! Builds a reply from Messages events. Blocks stay raw JSON, so that fields unknown to us go back unchanged.

use std::{collections::BTreeMap, mem};

use serde_json::{Map, Value, json};

use crate::model::{
    Progress, Usage, bounds,
    fault::Fault,
    stream::{self, CallIds, End, Flow, Kept, NO_REPLY, Reader, Received},
    types::OnProgress,
};

#[derive(Default)]
pub struct MessageReader {
    blocks: BTreeMap<u64, Block>,
    kept: Kept,
    stop_reason: Option<String>,
    refusal: Option<String>,
    usage: Option<Usage>,
    is_complete: bool,
}

struct Block {
    fields: Map<String, Value>,
    /// The `input` as streamed, which need not be valid JSON.
    arguments: String,
}

impl Block {
    fn string(&self, key: &str) -> &str {
        self.fields.get(key).and_then(Value::as_str).unwrap_or_default()
    }

    fn show(&self, progress: OnProgress) {
        match self.string("type") {
            "text" => stream::show(progress, Progress::Text, self.fields.get("text")),
            "thinking" => stream::show(progress, Progress::Thinking, self.fields.get("thinking")),
            _ => {}
        }
    }
}

impl MessageReader {
    fn start_block(&mut self, index: u64, block: &Value) -> Result<(), Fault> {
        let fields = block.as_object().filter(|_| block["type"].is_string());
        let fields = fields.ok_or_else(|| Fault::doubtful("a block has no type"))?.clone();
        self.kept.add(block.to_string().len())?;
        self.blocks.insert(index, Block { fields, arguments: String::new() });
        if self.blocks.len() > bounds::BLOCKS { Err(stream::too_large()) } else { Ok(()) }
    }

    fn extend_block(&mut self, index: u64, delta: &Value) -> Result<(), Fault> {
        let block = self.blocks.get_mut(&index).ok_or_else(|| Fault::doubtful("a delta came before its block"))?;
        let key = match delta["type"].as_str().unwrap_or_default() {
            "text_delta" => "text",
            "thinking_delta" => "thinking",
            "signature_delta" => "signature",
            "compaction_delta" => "content",
            "input_json_delta" => "partial_json",
            "citations_delta" => {
                let citations = block.fields.entry("citations").or_insert(Value::Null);
                match citations.as_array_mut() {
                    Some(list) => list.push(delta["citation"].clone()),
                    None => *citations = json!([delta["citation"]]),
                }
                return self.kept.add(delta.to_string().len());
            }
            _ => return Ok(()),
        };
        let piece = delta[key].as_str().unwrap_or_default();
        match key {
            "partial_json" => block.arguments.push_str(piece),
            _ => stream::append(&mut block.fields, key, piece),
        }
        self.kept.add(piece.len())
    }

    fn note_stop(&mut self, holder: &Value) {
        if let Some(reason) = holder["stop_reason"].as_str() {
            self.stop_reason = Some(reason.to_owned());
        }
        let details = &holder["stop_details"];
        let words: Vec<_> = ["category", "explanation"].iter().filter_map(|key| details[key].as_str()).collect();
        if !words.is_empty() {
            self.refusal = Some(words.join(": "));
        }
    }

    /// Counts are cumulative: a later one replaces an earlier one.
    fn note_usage(&mut self, reported: &Value) {
        let mut usage = self.usage.unwrap_or_default();
        for (count, key) in [
            (&mut usage.input, "input_tokens"),
            (&mut usage.output, "output_tokens"),
            (&mut usage.cache_read, "cache_read_input_tokens"),
            (&mut usage.cache_write, "cache_creation_input_tokens"),
        ] {
            *count = reported[key].as_u64().unwrap_or(*count);
        }
        self.usage = Some(usage).filter(|usage| usage.total() > 0);
    }
}

impl Reader for MessageReader {
    fn event(&mut self, data: &str, progress: OnProgress) -> Result<Flow, Fault> {
        let event = stream::parse(data.as_bytes())?;
        let index = event["index"].as_u64().unwrap_or_default();
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => self.note_usage(&event["message"]["usage"]),
            "content_block_start" => self.start_block(index, &event["content_block"])?,
            "content_block_delta" => self.extend_block(index, &event["delta"])?,
            "content_block_stop" => self.blocks.get(&index).into_iter().for_each(|block| block.show(progress)),
            "message_delta" => {
                self.note_stop(&event["delta"]);
                self.note_usage(&event["usage"]);
            }
            "message_stop" => {
                self.is_complete = true;
                return Ok(Flow::Done);
            }
            _ => {}
        }
        Ok(Flow::More)
    }

    fn whole(&mut self, body: Value, progress: OnProgress) -> Result<(), Fault> {
        self.note_usage(&body["usage"]);
        self.note_stop(&body);
        for (index, block) in (0..).zip(body["content"].as_array().into_iter().flatten()) {
            self.start_block(index, block)?;
        }
        self.blocks.values().for_each(|block| block.show(progress));
        self.is_complete = true;
        Ok(())
    }

    fn finish(&mut self, mut ids: CallIds, _: OnProgress) -> Result<Received, Fault> {
        if !self.is_complete {
            return Err(stream::ended_early());
        }
        let reason = self.stop_reason.take().ok_or_else(|| Fault::doubtful("the reply has no stop reason"))?;
        let end = match reason.as_str() {
            "tool_use" | "end_turn" | "stop_sequence" => End::Complete,
            "max_tokens" => End::Cut,
            "pause_turn" | "compaction" => End::Paused,
            "refusal" => End::Refused(self.refusal.take().unwrap_or_else(|| "no reason given".into())),
            "model_context_window_exceeded" => End::ContextFull,
            "schema_enforcement_failed" | "server_timeout" => {
                return Err(Fault::doubtful(format!("the reply stopped with `{reason}`")));
            }
            other => End::Unknown(other.to_owned()),
        };

        let (mut content, mut texts, mut calls) = (Vec::<Value>::new(), Vec::new(), Vec::new());
        for mut block in mem::take(&mut self.blocks).into_values() {
            match block.string("type") {
                // A call that will not run, or thinking that was never signed, cannot go back. What follows it
                // may be signed over it, and so goes too.
                "tool_use" if reason != "tool_use" => break,
                "thinking" if end == End::Cut && block.string("signature").is_empty() => break,
                "text" if block.string("text").trim().is_empty() => continue,
                "text" => texts.push(block.string("text").to_owned()),
                "tool_use" => {
                    if let Some(input) = block.fields.get("input").filter(|_| block.arguments.is_empty()) {
                        block.arguments = if input.is_null() { String::new() } else { input.to_string() };
                    }
                    let call = ids.call(block.string("id"), block.string("name"), &block.arguments);
                    block.fields.insert("id".into(), call.id.as_str().into());
                    block.fields.insert("name".into(), call.name.as_str().into());
                    block.fields.insert("input".into(), call.input.clone().unwrap_or_else(|_| json!({})));
                    calls.push(call);
                }
                _ if block.arguments.is_empty() => {}
                _ => {
                    let input = stream::parse_arguments(&block.arguments).unwrap_or_else(|_| json!({}));
                    block.fields.insert("input".into(), input);
                }
            }
            content.push(block.fields.into());
        }
        // The API rejects a finished message that is empty or ends in thinking.
        let is_thinking = |block: &Value| block["type"] == "thinking" || block["type"] == "redacted_thinking";
        if content.last().is_none_or(|last| is_thinking(last) && end != End::Paused) {
            content.push(json!({"type": "text", "text": NO_REPLY}));
        }
        Ok(Received { message: json!({"role": "assistant", "content": content}), text: texts.join("\n\n"), calls, end })
    }

    fn usage(&self) -> Option<Usage> {
        self.usage
    }

    fn kept(&self) -> &Kept {
        &self.kept
    }
}
