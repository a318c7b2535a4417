//! The policy file, and its pure decision: deny, ask, or permit with grants.

mod decide;
pub(crate) mod endpoint;
mod file;
mod grants;
mod pattern;
mod shapes;
mod suggest;

pub use decide::{Decision, Denial, Permit, Question, RuleName, Subject};
pub use endpoint::Endpoint;
pub use file::{Action, Limits, McpServer, Notify, Place, Rule, Settings, SetupCall};
pub use grants::{CacheFolder, Filter, Folder, Grants, HeaderValue, NetGrant, Registry};
pub use pattern::{FilePatterns, PathGlob, normalize};
pub use suggest::{Suggestion, suggest};

use crate::Call;
use jsonc_parser::ParseOptions;

/// A policy is written by hand; past this size it is some other file.
pub const MAX_POLICY_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Policy {
    file: file::Settings,
    /// What the command line adds to every call that is allowed.
    extra: Grants,
}

#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    #[error("{origin}:{line}:{column}: {message}")]
    Syntax { origin: String, line: usize, column: usize, message: String },
    #[error("{origin}: {message}")]
    Meaning { origin: String, message: String },
}

impl Policy {
    /// `origin` names the text in errors.
    pub fn parse(text: &str, origin: &str) -> Result<Policy, PolicyError> {
        let meaning = |message: String| PolicyError::Meaning { origin: origin.into(), message };
        if text.len() > MAX_POLICY_BYTES {
            return Err(meaning("a policy is at most 1 MiB".into()));
        }
        let options = ParseOptions {
            allow_comments: true,
            allow_trailing_commas: true,
            allow_loose_object_property_names: false,
            allow_missing_commas: false,
            allow_single_quoted_strings: false,
            allow_hexadecimal_numbers: false,
            allow_unary_plus_numbers: false,
            allow_bare_decimal_point_numbers: false,
            allow_non_finite_numbers: false,
            allow_extended_string_escapes: false,
        };
        let file =
            jsonc_parser::parse_to_serde_value(text.trim_start_matches('\u{feff}'), &options).map_err(|error| {
                let mut message = in_plain_words(&error.kind().to_string());
                message.get_mut(..1).into_iter().for_each(str::make_ascii_lowercase);
                PolicyError::Syntax {
                    origin: origin.into(),
                    line: error.line_display(),
                    column: error.column_display(),
                    message,
                }
            })?;
        let policy = Policy { file, extra: Grants::default() };
        policy.check().map_err(meaning)?;
        Ok(policy)
    }

    /// Allows every call, with no grants.
    pub fn no_grants() -> Policy {
        Policy { file: Settings { default: Action::Allow, ..Settings::default() }, extra: Grants::default() }
    }

    pub fn granting(self, extra: Grants) -> Policy {
        Policy { extra, ..self }
    }

    pub fn settings(&self) -> &Settings {
        &self.file
    }

    pub fn schema() -> serde_json::Value {
        schemars::schema_for!(Settings).into()
    }

    pub fn rules(&self) -> impl Iterator<Item = (RuleName, &Rule)> {
        self.file.rules.iter().enumerate().map(|(index, rule)| (RuleName::of(rule, index), &**rule))
    }

    /// Every set of grants that a call could get.
    pub fn all_grants(&self) -> impl Iterator<Item = Grants> {
        let servers = self.file.mcp.values().map(McpServer::grants);
        self.rules().map(|(_, rule)| rule.grants()).chain(servers).chain([self.extra.clone()])
    }

    fn check(&self) -> Result<(), String> {
        if self.file.image.is_some() && self.file.dockerfile.is_some() {
            return Err("`image` and `dockerfile` exclude each other: keep one".into());
        }
        if !self.file.packages.is_empty() && (self.file.image.is_some() || self.file.dockerfile.is_some()) {
            return Err("`packages` adds to the built-in image: install them in your own image instead".into());
        }
        let mut names = std::collections::HashSet::new();
        for (name, rule) in self.rules() {
            if !names.insert(name.clone()) {
                return Err(format!("two rules are named `{}`: a decision must name one", name.as_str()));
            }
            let decider =
                |argv: &Vec<String>| self.matching(&Call::exec(argv)).map_or(RuleName::default(), |found| found.0);
            if let Some(argv) = rule.examples.r#match.iter().find(|argv| decider(argv) != name) {
                return Err(format!("{name}: its example `{}` is decided by {}", crate::quote(argv), decider(argv)));
            }
            if let Some(argv) = rule.examples.not.iter().find(|argv| decider(argv) == name) {
                return Err(format!("{name}: it matches `{}`, which its examples say it must not", crate::quote(argv)));
            }
        }
        for step in &self.file.setup {
            if let Decision::Deny(denial) = self.decide(step.call()) {
                return Err(format!("`setup` cannot run: {denial}"));
            }
        }
        Ok(())
    }
}

/// A message of serde's, without the names of Rust's types.
pub fn in_plain_words(message: &str) -> String {
    let whole = ["u16", "u32", "u64", "usize"].map(|name| (format!("expected {name}"), "expected a whole number"));
    let others = [("expected f64".into(), "expected a number"), ("unit value".into(), "null")];
    whole.into_iter().chain(others).fold(message.into(), |message, (name, words)| message.replace(&name, words))
}

#[cfg(test)]
mod tests;
