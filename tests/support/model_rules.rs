//! What the real APIs reject, as their documentation has it.

use std::collections::HashSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{
    ledger::{self, Ledger, Prompt},
    request::{Protocol, Request, list, text},
};

pub const REQUEST_BYTES: usize = 32_000_000;
const PICTURES: usize = 100;
const PICTURE_SIDE: u32 = 2000;
const PICTURE_BASE64_BYTES: usize = 5 << 20;

type Verdict = Result<(), String>;

fn require(holds: bool, otherwise: &str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise.to_owned()) }
}

pub fn has_key(request: &Request, key: &str) -> bool {
    match (request.headers.get("authorization"), request.headers.get("x-api-key")) {
        (Some(bearer), None) => *bearer == format!("Bearer {key}"),
        (None, Some(plain)) => request.protocol == Protocol::Anthropic && plain == key,
        _ => false,
    }
}

pub fn check(request: &Request, prompt: &Prompt, ledger: &mut Ledger) -> Verdict {
    require(request.body["model"].is_string(), "model is required")?;
    require(!request.messages().is_empty(), "messages are required")?;
    let names = request.tool_names();
    require(names.iter().collect::<HashSet<_>>().len() == names.len(), "tool names must be unique")?;
    require(names.iter().all(|name| is_identifier(name)), "a tool's name is invalid")?;
    for block in request.blocks().chain(list(&request.body["system"])).filter(|block| block["type"] == "text") {
        require(!text(&block["text"]).trim().is_empty(), "text blocks must not be empty")?;
    }
    match request.protocol {
        Protocol::Anthropic => anthropic_parameters(request, prompt).and_then(|()| anthropic_turns(request))?,
        Protocol::OpenAi => openai_turns(request)?,
    }
    signatures(request, prompt, ledger)?;
    let pictures = request.pictures();
    require(pictures.len() <= PICTURES, "too many pictures")?;
    for block in pictures {
        let hash = ledger::hash(picture_source(block));
        if !ledger.sound_pictures.contains(&hash) {
            picture(block)?;
            ledger.sound_pictures.insert(hash);
        }
    }
    Ok(())
}

fn is_identifier(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

fn anthropic_parameters(request: &Request, prompt: &Prompt) -> Verdict {
    let body = &request.body;
    require(request.headers.contains_key("anthropic-version"), "anthropic-version is required")?;
    require(body["max_tokens"].as_u64().is_some_and(|n| (1..=128_000).contains(&n)), "max_tokens is out of range")?;
    let allowed = ["model", "max_tokens", "messages", "system", "tools", "stream", "thinking", "output_config"];
    for key in body.as_object().into_iter().flat_map(|fields| fields.keys()) {
        require(allowed.contains(&key.as_str()), &format!("{key} is not supported"))?;
    }
    if let Some(thinking) = body.get("thinking") {
        require(thinking["type"] == "adaptive" && thinking["budget_tokens"].is_null(), "thinking must be adaptive")?;
    }
    for tool in list(&body["tools"]) {
        require(tool["input_schema"]["type"] == "object", "input_schema must describe an object")?;
    }
    require(prompt.markers() <= 4, "at most four cache markers are allowed")
}

fn anthropic_turns(request: &Request) -> Verdict {
    require(request.messages()[0]["role"] == "user", "the first message must be the user's")?;
    let mut ids = HashSet::new();
    let mut open = HashSet::new();
    for message in request.messages() {
        let blocks = list(&message["content"]);
        require(!blocks.is_empty() || !text(&message["content"]).trim().is_empty(), "content must not be empty")?;
        require(blocks.last().is_none_or(|last| last["type"] != "thinking"), "a message cannot end in thinking")?;
        let results = blocks.iter().take_while(|block| block["type"] == "tool_result").count();
        for result in &blocks[..results] {
            require(open.remove(&text(&result["tool_use_id"])), "a tool_result has no tool_use")?;
            let is_text = list(&result["content"]).iter().all(|block| block["type"] == "text");
            require(result["is_error"] != true || is_text, "an error result must hold only text")?;
            require(result["is_error"] != true || !text(&result["content"]).is_empty(), "an error result is empty")?;
        }
        require(open.is_empty(), "a tool_use has no tool_result at the start of the next message")?;
        for block in &blocks[results..] {
            require(block["type"] != "tool_result", "tool_result blocks must come first")?;
            require(block["type"] != "thinking" || block["cache_control"].is_null(), "thinking cannot be marked")?;
            if block["type"] == "tool_use" {
                let id = text(&block["id"]);
                require(block["input"].is_object(), "a tool_use's input must be an object")?;
                require(is_identifier(&id) && ids.insert(id.clone()), "tool_use ids must be valid and unique")?;
                open.insert(id);
            }
        }
    }
    require(open.is_empty(), "a tool_use has no tool_result")
}

fn openai_turns(request: &Request) -> Verdict {
    require(request.body.get("tools").is_none_or(|tools| !list(tools).is_empty()), "tools must not be empty")?;
    let mut open = HashSet::new();
    for message in request.messages() {
        if message["role"] == "tool" {
            require(open.remove(&text(&message["tool_call_id"])), "a tool message has no call")?;
            require(message["content"].is_string(), "a tool message must hold only text")?;
            continue;
        }
        require(open.is_empty(), "a call has no tool message")?;
        for call in list(&message["tool_calls"]) {
            let arguments = serde_json::from_str::<Value>(&text(&call["function"]["arguments"]));
            require(arguments.is_ok_and(|arguments| arguments.is_object()), "arguments must be a JSON object")?;
            require(is_identifier(&text(&call["function"]["name"])), "a call's name is invalid")?;
            require(call["id"].is_string() && open.insert(text(&call["id"])), "call ids must be unique")?;
        }
        let has_content = !list(&message["content"]).is_empty() || !text(&message["content"]).trim().is_empty();
        require(has_content || !open.is_empty(), "content must not be empty")?;
    }
    require(open.is_empty(), "a call has no tool message")
}

fn signatures(request: &Request, prompt: &Prompt, ledger: &Ledger) -> Verdict {
    let last = request.messages().len() - 1;
    for (index, (message, before)) in request.messages().iter().zip(&prompt.before_message).enumerate() {
        if message["role"] != "assistant" {
            continue;
        }
        require(index < last || ledger.paused.contains(before), "assistant prefill is not supported")?;
        let thinking = match request.protocol {
            Protocol::Anthropic => &message["content"][0],
            Protocol::OpenAi => &message["reasoning_details"][0],
        };
        match thinking["signature"].as_str() {
            Some(signature) => require(
                signature == ledger::signature(*before, &text(&thinking["thinking"])),
                "a thinking block is bound to a different conversation",
            )?,
            None => require(!ledger.signed.contains(before), "a thinking block was removed")?,
        }
    }
    Ok(())
}

/// The media type and the base64 data.
fn picture_source(block: &Value) -> Option<(&str, &str)> {
    match block["image_url"]["url"].as_str() {
        Some(url) => url.strip_prefix("data:")?.split_once(";base64,"),
        None => block["source"]["media_type"].as_str().zip(block["source"]["data"].as_str()),
    }
}

fn picture(block: &Value) -> Verdict {
    let (media_type, data) = picture_source(block).ok_or("a picture has no source")?;
    require(data.len() <= PICTURE_BASE64_BYTES, "a picture exceeds 5 MB")?;
    let bytes = BASE64_STANDARD.decode(data).map_err(|_| "a picture is not base64")?;
    let format = image::ImageFormat::from_mime_type(media_type).ok_or("a picture's media type is unknown")?;
    let decoded = image::load_from_memory_with_format(&bytes, format).map_err(|_| "a picture cannot be decoded")?;
    require(decoded.width().max(decoded.height()) <= PICTURE_SIDE, "a picture exceeds 2000 pixels")
}
