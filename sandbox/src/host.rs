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

    /// The user's own npm settings.
    pub fn npmrc(&self) -> Option<PathBuf> {
        self.get_any_case("npm_config_userconfig").map(PathBuf::from).or_else(|| Some(self.home()?.join(".npmrc")))
    }

    /// Only what a sandbox reads, so that two shells can share one. `is_named` adds what its settings refer to.
    pub fn relevant(&self, is_named: impl Fn(&str) -> bool) -> HostEnv {
        const NAMES: [&str; 16] = [
            "home",
            "path",
            "user",
            "lang",
            "xdg_config_home",
            "xdg_runtime_dir",
            "npm_config_registry",
            "npm_config_userconfig",
            "cargo_home",
            "http_proxy",
            "https_proxy",
            "all_proxy",
            "no_proxy",
            "harness_attach_only",
            "harness_build_guest",
            "harness_warm_seconds",
        ];
        const PREFIXES: [&str; 5] = ["pip_", "cargo_registr", "docker_", "ssl_cert_", "git_config"];
        let is_read = |name: &str| {
            let lower = name.to_ascii_lowercase();
            NAMES.contains(&lower.as_str()) || PREFIXES.iter().any(|it| lower.starts_with(it)) || is_named(name)
        };
        HostEnv(self.0.iter().filter(|(name, _)| is_read(name)).map(|(k, v)| (k.clone(), v.clone())).collect())
    }
}
