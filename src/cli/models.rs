//! The flags that choose a model and limit what it may spend.

use crate::agent::budget::Caps;
use crate::model::{Effort, Model, Options};
use crate::prompts::Prompts;
use crate::text;
use std::path::PathBuf;
use std::time::Duration;

/// For a model whose price is not known. At a mid-sized model's prices, with caching, this is about the usual budget.
const USUAL_TOKENS: u64 = 50_000_000;

#[derive(clap::Args)]
#[command(next_help_heading = "Model and budget")]
pub struct ModelArgs {
    /// NAME, openai:NAME, or script:FILE for a scripted model [default: claude-sonnet-5-6]
    #[arg(long)]
    pub model: Option<String>,
    /// How hard the model thinks
    #[arg(long)]
    effort: Option<Effort>,
    /// The most that this invocation spends, or `none`
    #[arg(long, value_name = "USD", default_value = "25", value_parser = dollars)]
    max_cost: Dollars,
    /// The most tokens that it uses [default: 50000000 for a model with no known price]
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,
    /// The longest that it works, such as 8h or 90m
    #[arg(long, value_name = "TIME", value_parser = time)]
    max_time: Option<Duration>,
    /// A JSON file of prices to add to the built-in ones
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    /// A folder of prompts that replace the built-in ones of the same names
    #[arg(long, value_name = "DIR", alias = "prompts-dir")]
    prompts: Option<PathBuf>,
}

#[derive(Clone, Copy)]
pub struct Dollars(pub Option<f64>);

pub fn dollars(text: &str) -> Result<Dollars, &'static str> {
    match text.trim_start_matches('$').parse::<f64>() {
        Ok(amount) if amount >= 0.0 && amount.is_finite() => Ok(Dollars(Some(amount))),
        _ if text.eq_ignore_ascii_case("none") => Ok(Dollars(None)),
        _ => Err("give an amount such as 25 or 0.50, or `none`"),
    }
}

/// A bare number is seconds.
pub fn time(text: &str) -> Result<Duration, &'static str> {
    let seconds =
        text.parse().ok().or_else(|| text.parse::<jiff::SignedDuration>().ok().map(|time| time.as_secs_f64()));
    let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).filter(|time| !time.is_zero());
    time.ok_or("give a time such as 8h, 90m or 30s")
}

impl ModelArgs {
    pub fn open(&self, name: &str) -> anyhow::Result<Model> {
        Ok(Model::open(name, &Options { effort: self.effort, prices: self.prices.clone() })?)
    }

    pub fn prompts(&self) -> anyhow::Result<Prompts> {
        Prompts::load(self.prompts.as_deref())
    }

    /// The caps, and a description of them.
    pub fn caps(&self, models: &[&Model]) -> (Caps, String) {
        let unpriced = models.iter().find(|model| model.price().is_none());
        let tokens = self.max_tokens.or(unpriced.and(self.max_cost.0).map(|_| USUAL_TOKENS));
        let limits = [
            Some(self.max_cost.0.map_or("no cap on cost".into(), |cost| format!("${cost:.2}"))),
            tokens.map(|tokens| format!("{tokens} tokens")),
            self.max_time.map(|time| text::duration(time.as_secs())),
            unpriced.map(|model| format!("{} has no known price, so only --max-tokens caps it", model.name())),
        ];
        (
            Caps { cost_usd: self.max_cost.0, tokens, time: self.max_time },
            limits.into_iter().flatten().collect::<Vec<_>>().join(", "),
        )
    }
}
