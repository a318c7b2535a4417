//! Loads `--policy`: a file, or the name of a built-in.

use anyhow::bail;
use sandbox::policy::{MAX_POLICY_BYTES, Place};
use sandbox::{Placement, Policy, Recipe};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

pub const BUILT_IN: [(&str, &str); 5] = [
    ("web", include_str!("../policies/web.json")),
    ("python", include_str!("../policies/python.json")),
    ("rust", include_str!("../policies/rust.json")),
    ("readonly", include_str!("../policies/readonly.json")),
    ("strict", include_str!("../policies/strict.json")),
];

/// A policy's text, read but not yet parsed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicySource {
    /// As the user gave it.
    pub name: String,
    pub text: String,
    /// `None` for a built-in.
    pub path: Option<PathBuf>,
}

impl PolicySource {
    /// A built-in's name always means the built-in: a file of that name could have come with a project.
    pub fn read(name: &str) -> anyhow::Result<PolicySource> {
        if let Some((_, text)) = BUILT_IN.iter().find(|(built_in, _)| *built_in == name) {
            return Ok(PolicySource { name: name.into(), text: text.to_string(), path: None });
        }
        let path = Path::new(name);
        if !path.exists() {
            let names = BUILT_IN.map(|(name, _)| name).join(", ");
            bail!("there is no policy `{name}`: give a file (`harness init` writes one), or one of {names}");
        }
        Ok(PolicySource {
            name: name.into(),
            text: crate::text::read(path, MAX_POLICY_BYTES)?,
            path: Some(std::path::absolute(path)?),
        })
    }

    pub fn without_grants() -> PolicySource {
        PolicySource { name: "none".into(), text: r#"{"default": "allow"}"#.into(), path: None }
    }

    /// What finds it again from any folder.
    pub fn lasting_name(&self) -> String {
        self.path.as_ref().map_or(self.name.clone(), |path| path.to_string_lossy().into())
    }

    pub fn parse(&self) -> anyhow::Result<Policy> {
        Ok(Policy::parse(&self.text, &self.name)?)
    }

    /// The user's own folder, in which no call may change this policy.
    pub fn in_place(&self, project: &Path) -> Placement {
        Placement::InPlace { project: project.into(), protect: self.path.iter().cloned().collect() }
    }

    pub fn recipe(&self, policy: &Policy) -> Recipe {
        Recipe::of(policy, self.path.as_deref().and_then(Path::parent).unwrap_or(Path::new(".")))
    }
}

/// What a user must be told at the start about a policy that leaves the sandbox.
pub fn host_warning(policy: &Policy) -> Option<String> {
    let rules: Vec<String> =
        policy.rules().filter(|(_, rule)| rule.on == Place::Host).map(|(name, _)| name.to_string()).collect();
    (!rules.is_empty())
        .then(|| format!("this policy runs some calls on the host, outside the sandbox: {}", rules.join(", ")))
}

/// The rules in a few lines, for an agent to plan by. Headers' values are not in it.
pub fn outline(policy: &Policy) -> String {
    let rules = policy.rules().map(|(name, rule)| format!("{}: {rule}\n", name.as_str()));
    let default = format!("any other call: {:?}, with no grants", policy.settings().default).to_lowercase();
    crate::text::clip(&(rules.collect::<String>() + &default), 8000)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_built_in_keeps_its_examples_and_stays_in_the_sandbox() {
        for (name, text) in BUILT_IN {
            let policy = PolicySource::read(name).unwrap().parse().unwrap();
            assert!(text.contains("\"examples\""), "{name}");
            assert_eq!(host_warning(&policy), None);
        }
    }
}
