//! The host's environment, as a value. It configures the host's side, and none of it enters a cell.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostEnv(pub BTreeMap<String, String>);

impl HostEnv {
    pub fn current() -> HostEnv {
        let pairs = std::env::vars_os();
        HostEnv(pairs.filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?))).collect())
    }

    /// An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// For the variables that tools read in either letter case. Lower case wins.
    pub fn get_any_case(&self, name: &str) -> Option<&str> {
        let mut matching =
            self.0.iter().rev().filter(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_empty());
        matching.next().map(|(_, value)| value.as_str())
    }

    pub fn home(&self) -> Option<PathBuf> {
        self.get("HOME").map(PathBuf::from).or_else(std::env::home_dir)
    }

    /// Only what a sandbox with these extra variables reads, so that two shells can share one.
    pub fn relevant(&self, also: &[&str]) -> HostEnv {
        let is_read = |name: &str| {
            let lower = name.to_ascii_lowercase();
            ["npm_config_registry", "npm_config_userconfig", "home", "xdg_config_home", "path", "user", "lang"]
                .contains(&lower.as_str())
                || ["pip_", "cargo_home", "cargo_registr", "docker_", "harness_build", "ssl_cert"]
                    .iter()
                    .any(|prefix| lower.starts_with(prefix))
                || ["_proxy", "_token"].iter().any(|suffix| lower.ends_with(suffix))
                || also.contains(&name)
        };
        HostEnv(self.0.iter().filter(|(name, _)| is_read(name)).map(|(k, v)| (k.clone(), v.clone())).collect())
    }
}
