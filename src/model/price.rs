//! What tokens cost, and the user's file of prices.

use std::{collections::HashMap, path::Path};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{ModelError, Usage, catalog};

/// Room for a script that writes a whole app.
const MAX_FILE_BYTES: usize = 64 << 20;

/// USD per million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written")]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
    pub cache_write: f64,
    pub long_prompt: Option<LongPrompt>,
}

/// A request whose prompt is `above` this many tokens costs `factor` times as much.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LongPrompt {
    pub above: u64,
    pub factor: f64,
}

impl Price {
    /// Writing the five-minute cache, as a multiple of the input price.
    pub(super) const CACHE_WRITE_FACTOR: f64 = 1.25;

    /// The cost in USD of one request. Add up costs, not usages: a price can depend on the prompt's length.
    pub fn cost(&self, usage: &Usage) -> f64 {
        let factor = self.long_prompt.filter(|long| usage.prompt() > long.above).map_or(1.0, |long| long.factor);
        let millionths = usage.input as f64 * self.input
            + usage.output as f64 * self.output
            + usage.cache_read as f64 * self.cache_read
            + usage.cache_write as f64 * self.cache_write;
        millionths * factor / 1e6
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a price such as {\"input\": 2, \"output\": 10}")]
struct Written {
    input: f64,
    output: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
    long_prompt: Option<LongPrompt>,
}

impl TryFrom<Written> for Price {
    type Error = &'static str;

    fn try_from(Written { input, output, cache_read, cache_write, long_prompt }: Written) -> Result<Self, Self::Error> {
        // A price that is left out errs high, so that a budget still holds.
        let cache_read = cache_read.unwrap_or(input);
        let cache_write = cache_write.unwrap_or(input * Price::CACHE_WRITE_FACTOR);
        let factor = long_prompt.map_or(1.0, |long| long.factor);
        if [input, output, cache_read, cache_write, factor].iter().any(|&number| number < 0.0) {
            return Err("a price cannot be negative");
        }
        Ok(Price { input, output, cache_read, cache_write, long_prompt })
    }
}

/// The user's price for a model, under its name with or without the protocol's prefix, or else the table's.
pub(super) fn of(spec: &str, name: &str, file: Option<&Path>) -> Result<Option<Price>, ModelError> {
    let own: HashMap<String, Price> = match file {
        Some(path) => read_json(path).map_err(|problem| ModelError::BadPrices { path: path.into(), problem })?,
        None => HashMap::new(),
    };
    Ok(own.get(spec).or(own.get(name)).copied().or_else(|| catalog::price(name)))
}

/// Reads a price file or a script.
pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, String> {
    let text = crate::text::read(path, MAX_FILE_BYTES).map_err(|error| error.root_cause().to_string())?;
    serde_json::from_str(&text).map_err(|error| error.to_string())
}
