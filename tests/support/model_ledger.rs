//! What the model server remembers between requests, as hashes: the prompt cache, and what it has signed.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
};

use harness::model::Usage;
use serde_json::Value;

use super::request::{Protocol, Request, list};

/// How many blocks before a marker the real cache searches.
const LOOKBACK: usize = 20;
const PICTURE_BYTES: u64 = 4000;

/// A request as the cache sees it: tools, system prompt, then messages, block by block.
#[derive(Default)]
pub struct Prompt {
    prefixes: Vec<Prefix>,
    /// For each message, the hash of all that comes before it.
    pub before_message: Vec<u64>,
    hasher: DefaultHasher,
    bytes: u64,
}

struct Prefix {
    hash: u64,
    tokens: u64,
    is_marked: bool,
}

impl Prompt {
    pub fn of(request: &Request) -> Prompt {
        let mut prompt = Prompt::default();
        request.body["model"].as_str().hash(&mut prompt.hasher);
        list(&request.body["tools"]).iter().for_each(|tool| prompt.add(tool));
        prompt.add_content(&request.body["system"]);
        for message in request.messages() {
            prompt.before_message.push(prompt.hash());
            match request.protocol {
                Protocol::Anthropic => {
                    message["role"].as_str().hash(&mut prompt.hasher);
                    prompt.add_content(&message["content"]);
                }
                Protocol::OpenAi => prompt.add(message),
            }
        }
        if let (Protocol::OpenAi, Some(last)) = (request.protocol, prompt.prefixes.last_mut()) {
            last.is_marked = true;
        }
        prompt
    }

    pub fn hash(&self) -> u64 {
        self.hasher.finish()
    }

    pub fn markers(&self) -> usize {
        self.prefixes.iter().filter(|prefix| prefix.is_marked).count()
    }

    fn add_content(&mut self, content: &Value) {
        match content {
            Value::String(_) => self.add(content),
            _ => list(content).iter().for_each(|block| self.add(block)),
        }
    }

    fn add(&mut self, block: &Value) {
        self.bytes += absorb(block, &mut self.hasher);
        let is_marked = block.get("cache_control").is_some();
        self.prefixes.push(Prefix { hash: self.hash(), tokens: self.bytes.div_ceil(4), is_marked });
    }
}

/// Hashes a value without its cache markers, and returns its rough size.
fn absorb(value: &Value, hasher: &mut DefaultHasher) -> u64 {
    match value {
        Value::Object(fields) => {
            let mut bytes = 0;
            for (key, field) in fields.iter().filter(|(key, _)| *key != "cache_control") {
                key.hash(hasher);
                bytes += key.len() as u64 + absorb(field, hasher);
            }
            if value["type"] == "image" || value["type"] == "image_url" { PICTURE_BYTES } else { bytes }
        }
        Value::Array(items) => items.iter().map(|item| absorb(item, hasher)).sum(),
        scalar => {
            scalar.hash(hasher);
            scalar.as_str().map_or(4, |text| text.len() as u64)
        }
    }
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub fn signature(before: u64, thinking: &str) -> String {
    format!("{:016x}", hash((before, thinking)))
}

#[derive(Default)]
pub struct Ledger {
    cached: HashSet<u64>,
    billed: Usage,
    /// Prompts whose reply began with signed thinking.
    pub signed: HashSet<u64>,
    /// Prompts whose reply paused, and so may end the next request.
    pub paused: HashSet<u64>,
    /// Decoding each picture again in each request would be slow.
    pub sound_pictures: HashSet<u64>,
    pub calls: usize,
}

impl Ledger {
    /// Reads and writes the cache, and returns the prompt's usage.
    pub fn bill(&mut self, prompt: &Prompt, protocol: Protocol) -> Usage {
        let lookback = if protocol == Protocol::Anthropic { LOOKBACK } else { usize::MAX };
        let marked: Vec<_> = prompt.prefixes.iter().enumerate().filter(|(_, prefix)| prefix.is_marked).collect();
        let searched = marked.iter().flat_map(|&(at, _)| &prompt.prefixes[at.saturating_sub(lookback)..=at]);
        let hits = searched.filter(|prefix| self.cached.contains(&prefix.hash));
        let cache_read = hits.map(|prefix| prefix.tokens).max().unwrap_or(0);
        self.cached.extend(marked.iter().map(|(_, prefix)| prefix.hash));

        let last_marked = marked.last().filter(|_| protocol == Protocol::Anthropic);
        let cache_write = last_marked.map_or(0, |(_, prefix)| prefix.tokens - cache_read);
        let usage =
            Usage { input: prompt.bytes.div_ceil(4) - cache_read - cache_write, output: 0, cache_read, cache_write };
        self.billed += usage;
        usage
    }

    pub fn cached_share(&self) -> f64 {
        self.billed.cache_read as f64 / self.billed.total().max(1) as f64
    }
}
