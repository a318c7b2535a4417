//! Why a model cannot be opened or asked, in words for whoever must fix it.

use std::path::PathBuf;

/// Each `detail` is one line of the server's own words, with any key removed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ModelError {
    #[error("`{0}` names no model; write NAME, openai:NAME or script:FILE")]
    BadName(String),
    #[error("no API key; {fix}")]
    MissingKey { fix: &'static str },
    #[error("variable {name} {problem}")]
    BadVariable { name: &'static str, problem: &'static str },
    #[error("script {}: {problem}", path.display())]
    BadScript { path: PathBuf, problem: String },
    #[error("price file {}: {problem}", path.display())]
    BadPrices { path: PathBuf, problem: String },
    #[error("cannot set up the connection to the model's API ({detail}); check the system's certificates")]
    Setup { detail: String },
    #[error("the API did not accept the key ({detail}); check {variable}")]
    Key { variable: &'static str, detail: String },
    #[error("the key may not do this ({detail}); check its access to the model, or choose another with --model")]
    Forbidden { detail: String },
    #[error("the account is out of credit ({detail}); add credit, then run again")]
    Credit { detail: String },
    #[error("the account has reached its spend limit ({detail}); raise the limit, then run again")]
    SpendLimit { detail: String },
    #[error("model `{name}` is unknown or retired ({detail}); choose another with --model, or check {variable}")]
    UnknownModel { name: String, variable: &'static str, detail: String },
    #[error("the API answered with a redirect, which could leak the key; set {variable} to the final address")]
    Redirected { variable: &'static str },
    #[error("cannot reach {origin} ({detail}); check the network and {variable}")]
    Unreachable { origin: String, variable: &'static str, detail: String },
    #[error("the outage is too long to wait out ({detail}); run again later, or raise HARNESS_PATIENCE_SECONDS")]
    Outage { detail: String },
    /// A conversation's first request was rejected, so the next conversation's would be too.
    #[error("the API rejected the request ({detail}); check --model and --effort")]
    Rejected { detail: String },
    /// A conversation's first request only ever drew replies that could not be read.
    #[error("the server gave no usable reply ({detail}); check {variable} and the server's log")]
    Garbled { variable: &'static str, detail: String },
    #[error("the conversation cannot go on ({detail}); a fresh one may work")]
    Spoiled { detail: String },
}

impl ModelError {
    /// Nothing is wrong but the account's money.
    pub fn is_out_of_funds(&self) -> bool {
        matches!(self, Self::Credit { .. } | Self::SpendLimit { .. })
    }

    /// A fresh conversation with the same model may work.
    pub fn spoils_only_conversation(&self) -> bool {
        matches!(self, Self::Spoiled { .. })
    }
}
