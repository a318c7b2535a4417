//! What is known of each model: the built-in table, and what an API says about itself.

use serde_json::Value;

use super::{LongPrompt, Price, bounds, settings::Overrides};

/// Token limits. `output` is the longest reply that a request asks for, and counts towards `context`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub context: u64,
    pub output: u64,
}

impl Limits {
    pub(super) const CURRENT: Limits = Limits { context: 1_000_000, output: 128_000 };
    const OLDER: Limits = Limits { context: 200_000, output: 64_000 };
    const UNKNOWN: Limits = Limits { context: 128_000, output: 16_000 };

    pub(super) fn in_use(self, overrides: Overrides) -> Limits {
        let context = overrides.context.unwrap_or(self.context);
        // A reply may not crowd the prompt out of a small context.
        let output = self.output.min(bounds::OUTPUT_TOKENS).min(context.div_ceil(4));
        Limits { context, output: overrides.output.unwrap_or(output) }
    }
}

/// What shapes a request to one model.
#[derive(Clone, Copy)]
pub struct Profile {
    pub limits: Limits,
    pub adaptive_thinking: bool,
    pub effort: bool,
    pub pictures: bool,
}

impl Profile {
    pub fn from_table(name: &str) -> Profile {
        let (limits, adaptive_thinking, effort) = match family(name) {
            Some(family) if family.ends_with("-4-5") => (Limits::OLDER, false, false),
            Some(_) if price(name).is_some() => (Limits::CURRENT, true, true),
            // A Claude that the table lacks is newer than the table.
            Some(_) => (Limits::OLDER, true, true),
            None => (Limits::UNKNOWN, false, true),
        };
        Profile { limits, adaptive_thinking, effort, pictures: true }
    }

    /// Takes what it can from a server's description of a model, and says whether that gave the context's size.
    pub fn learn(&mut self, description: &Value) -> bool {
        let number =
            |paths: &[&str]| paths.iter().find_map(|path| description.pointer(path)?.as_u64().filter(|&n| n > 0));
        let flag = |path: &str| description.pointer(path).and_then(Value::as_bool);
        // In order: Anthropic, OpenRouter, vLLM, llama.cpp.
        let context =
            number(&["/max_input_tokens", "/context_length", "/max_model_len", "/default_generation_settings/n_ctx"]);
        self.limits.context = context.unwrap_or(self.limits.context);
        self.limits.output =
            number(&["/max_tokens", "/top_provider/max_completion_tokens"]).unwrap_or(self.limits.output);
        self.adaptive_thinking =
            flag("/capabilities/thinking/types/adaptive/supported").unwrap_or(self.adaptive_thinking);
        self.effort = flag("/capabilities/effort/low/supported").unwrap_or(self.effort);
        self.pictures =
            flag("/capabilities/image_input/supported").or(flag("/modalities/vision")).unwrap_or(self.pictures);
        context.is_some()
    }
}

/// Bedrock takes the new version only from 4.7 on.
pub fn anthropic_version(name: &str) -> &'static str {
    let is_older = family(name).is_some_and(|family| family.ends_with("-4-5") || family.ends_with("-4-6"));
    if is_older { "2023-06-01" } else { "2026-10-21" }
}

/// List prices in USD per million tokens, as of January 2027.
pub fn price(name: &str) -> Option<Price> {
    let family = family(name)?;
    let (input, output, cache_read) = match family.as_str() {
        "fable-5-2" => (8.0, 40.0, 0.20),
        "fable-5-1" => (10.0, 50.0, 0.25),
        "opus-5-6" | "opus-5-5" => (4.0, 20.0, 0.20),
        "opus-5" | "opus-4-8" | "opus-4-7" | "opus-4-6" => (5.0, 25.0, 0.50),
        "sonnet-5-6" | "sonnet-5-5" => (2.0, 10.0, 0.10),
        "sonnet-5" => (2.0, 10.0, 0.20),
        "sonnet-4-6" => (3.0, 15.0, 0.30),
        "haiku-5-5" => (0.10, 0.50, 0.01),
        "haiku-4-5" => (1.0, 5.0, 0.10),
        _ => return None,
    };
    let long_prompt = (family == "haiku-5-5").then_some(LongPrompt { above: 100_000, factor: 5.0 });
    Some(Price { input, output, cache_read, cache_write: input * Price::CACHE_WRITE_FACTOR, long_prompt })
}

/// `sonnet-5-6`, from any host's spelling: `global.anthropic.claude-sonnet-5-6-20261021-v1:0`,
/// `anthropic/claude-sonnet-5.6`.
fn family(name: &str) -> Option<String> {
    let (_, rest) = name.rsplit_once("claude-")?;
    let mut words = rest.split(['-', '.', '@', ':']);
    let line = words.next()?;
    let version = words.take_while(|word| word.len() <= 2 && word.parse::<u8>().is_ok());
    Some([line].into_iter().chain(version).collect::<Vec<_>>().join("-"))
}
