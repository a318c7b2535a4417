//! The keys of a policy file. The comments on fields are what editors show, through `policy schema`.

use super::endpoint::Name;
use super::grants::{CacheFolder, Folder, Grants, NetGrant};
use super::pattern::{FilePatterns, PathGlob, Pattern};
use super::shapes::{Unique, checked_text};
use crate::Call;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;
use std::str::FromStr;

/// A harness policy: which calls may run, and with which grants.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a policy: an object with `version`, `default` and `rules`")]
#[schemars(title = "harness policy")]
pub struct Settings {
    #[serde(rename = "$schema")]
    pub(super) _schema: Option<String>,
    /// The format of this file: 1.
    #[serde(rename = "version")]
    pub(super) _version: Version,
    /// What happens when no rule matches. `allow` gives no grants.
    pub default: Action,
    /// The first rule that matches decides.
    pub(super) rules: Vec<SoundRule>,
    /// Names pinned to addresses, which are trusted as they are.
    pub hosts: Unique<Name, IpAddr>,
    /// An image to run instead of the built-in one.
    pub image: Option<String>,
    /// A Dockerfile to build instead of the built-in one, relative to the policy.
    pub dockerfile: Option<PathBuf>,
    /// Debian packages to add to the built-in image.
    pub packages: Vec<Package>,
    pub limits: Limits,
    /// Variables for every call.
    pub env: Unique<Variable, String>,
    /// More files to hide, as in a .gitignore.
    pub hide: FilePatterns,
    /// Secret or ignored files that calls may read, as in a .gitignore.
    pub reveal: FilePatterns,
    /// Calls that prepare a fresh checkout.
    pub setup: Vec<SetupCall>,
    /// A supervised job checks in after this many calls that nobody was asked about.
    pub max_approvals: Option<NonZeroU32>,
    /// MCP servers to start in cells, by name.
    pub mcp: Unique<ServerName, McpServer>,
    /// Whom to tell when a run ends or needs the user.
    pub notify: Option<Notify>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(try_from = "u64")]
#[schemars(with = "u64")]
pub struct Version;

impl TryFrom<u64> for Version {
    type Error = String;
    fn try_from(number: u64) -> Result<Version, String> {
        if number == 1 { Ok(Version) } else { Err(format!("this harness reads version 1, not {number}: upgrade it")) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Allow,
    Ask,
    #[default]
    Deny,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    #[default]
    Cell,
    Host,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a rule")]
pub struct Rule {
    /// What decisions and the audit log call this rule.
    pub name: Option<String>,
    /// The program, as the call names it.
    pub(super) command: Option<Pattern>,
    /// The first arguments.
    pub(super) args: Vec<Pattern>,
    /// No arguments may follow `args`.
    pub(super) exact: bool,
    /// The rule does not match if any argument does.
    pub(super) unless: Option<Pattern>,
    /// The tool's name.
    pub(super) tool: Option<Pattern>,
    /// A glob for a file tool's path, relative to the project.
    pub(super) path: Option<PathGlob>,
    /// `allow` by default.
    pub(super) action: Option<Action>,
    /// Shown with a denial or a question.
    pub(super) reason: Option<String>,
    /// `host` runs the call outside the sandbox.
    pub on: Place,
    /// Folders of the project that the call may change.
    write: BTreeSet<Folder>,
    /// Where the call may connect.
    net: Vec<NetGrant>,
    /// Folders under `~` that persist for the project. Other rules can read them.
    cache: BTreeSet<CacheFolder>,
    /// With `net`: the localhost ports that the call serves or uses.
    ports: BTreeSet<NonZeroU16>,
    /// With `net` or `"on": "host"`: the variables that a call may set.
    pub(super) env: Vec<Variable>,
    /// Argvs that this rule must and must not decide, checked on loading.
    pub(super) examples: Examples,
}

impl Rule {
    pub fn action(&self) -> Action {
        self.action.unwrap_or(Action::Allow)
    }

    pub fn grants(&self) -> Grants {
        let ports = self.ports.iter().map(|port| port.get()).collect();
        Grants { write: self.write.clone(), net: self.net.clone(), cache: self.cache.clone(), ports }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let words = self.tool.iter().chain(&self.command).chain(&self.args).map(ToString::to_string);
        let words: Vec<String> = words.chain(self.path.iter().map(ToString::to_string)).collect();
        out.write_str(&if words.is_empty() { "any call".into() } else { words.join(" ") })?;
        self.unless.iter().try_for_each(|unless| write!(out, ", unless an argument is {unless}"))?;
        match (self.action(), self.on) {
            (Action::Deny, _) => out.write_str(" -> denied"),
            (Action::Ask, _) => out.write_str(" -> needs the user's approval"),
            (Action::Allow, Place::Host) => out.write_str(" -> runs on the host"),
            (Action::Allow, Place::Cell) => write!(out, " -> {}", self.grants()),
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "Rule")]
#[schemars(with = "Rule")]
#[schemars(inline)]
pub(super) struct SoundRule(Rule);

impl TryFrom<Rule> for SoundRule {
    type Error = String;
    fn try_from(rule: Rule) -> Result<SoundRule, String> {
        let has_grants = rule.grants() != Grants::default();
        let problem = if rule.command.is_none() && (!rule.args.is_empty() || rule.exact || rule.unless.is_some()) {
            "`args`, `exact` and `unless` need a `command`"
        } else if matches!(&rule.command, Some(Pattern::Exact(name)) if !name.contains('/') && name.contains(' ')) {
            "`command` is one program; put the other words in `args`"
        } else if rule.command.is_some() && rule.path.is_some() {
            "`path` is for file tools, so with `command` it would never match"
        } else if rule.action() == Action::Deny && has_grants {
            "a rule that denies cannot grant"
        } else if rule.on == Place::Host && rule.command.is_none() {
            "a rule that runs on the host needs a `command`"
        } else if rule.on == Place::Host && has_grants {
            "grants cannot be enforced on the host; remove them, or remove `on`"
        } else if rule.net.is_empty() && !rule.ports.is_empty() {
            "`ports` needs `net`; calls without it already share one localhost"
        } else {
            return Ok(SoundRule(rule));
        };
        Err(rule.name.map_or(problem.into(), |name| format!("rule `{name}`: {problem}")))
    }
}

impl std::ops::Deref for SoundRule {
    type Target = Rule;
    fn deref(&self) -> &Rule {
        &self.0
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(super) struct Examples {
    pub r#match: Vec<Vec<String>>,
    pub not: Vec<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Limits {
    /// Memory for each cell. 0 lifts the limit.
    pub memory_mb: u32,
    /// Processes and threads in each cell. 0 lifts the limit.
    pub processes: u32,
    /// Cores for each cell. 0, the default, lifts the limit.
    pub cpus: f64,
    /// The size of `/tmp`, and of each cell's home folder.
    pub tmp_mb: NonZeroU32,
    /// A call that may write is stopped when the disk has less than this free, and half of what it had. 0 lifts the limit.
    pub free_disk_mb: u32,
    /// How long an agent's call may take when it sets no timeout.
    pub timeout_s: NonZeroU32,
    /// How much of a call's output an agent is shown: its start and its end.
    pub output_bytes: NonZeroU32,
}

impl Default for Limits {
    fn default() -> Limits {
        let positive = |number| NonZeroU32::new(number).unwrap_or(NonZeroU32::MIN);
        Limits {
            // Enough to compile a native module, or for Chromium with a dozen tabs and its threads.
            memory_mb: 4096,
            processes: 2048,
            cpus: 0.0,
            tmp_mb: positive(2048),
            // Enough for the host to go on saving its files.
            free_disk_mb: 256,
            // A large install, with a native module to compile.
            timeout_s: positive(600),
            // About 8,000 tokens.
            output_bytes: positive(30_000),
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetupCall {
    pub command: String,
    #[serde(default)]
    pub args: Vec<String>,
    /// Run in each folder, down to two levels, that has a file of this name; otherwise once, in the root.
    pub beside: Option<String>,
    /// File names that decide the result. While those files are unchanged, the call is not repeated.
    #[serde(default)]
    pub inputs: Vec<String>,
    /// Folder names that the call fills, which are kept between checkouts while `inputs` are unchanged.
    #[serde(default)]
    pub keep: Vec<String>,
}

impl SetupCall {
    pub fn call(&self) -> Call {
        Call::exec([&self.command].into_iter().chain(&self.args))
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct McpServer {
    pub command: String,
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(default)]
    pub env: Unique<Variable, String>,
    #[serde(default)]
    write: BTreeSet<Folder>,
    #[serde(default)]
    net: Vec<NetGrant>,
    #[serde(default)]
    cache: BTreeSet<CacheFolder>,
    #[serde(default)]
    ports: BTreeSet<NonZeroU16>,
}

impl McpServer {
    pub fn grants(&self) -> Grants {
        let McpServer { write, net, cache, ports, .. } = self.clone();
        Rule { write, net, cache, ports, ..Rule::default() }.grants()
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Notify {
    /// An argv to run on the host. It gets the message as JSON on its standard input.
    #[serde(default)]
    pub command: Vec<String>,
    /// A URL to which the message is posted as JSON.
    pub webhook: Option<String>,
}

fn word(text: &str, also: &str, kind: &str) -> Result<String, String> {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || also.contains(c));
    if is_word { Ok(text.into()) } else { Err(format!("{text:?} is not {kind}")) }
}

checked_text! {
    /// The name of an environment variable.
    Variable
}

impl FromStr for Variable {
    type Err = String;
    fn from_str(text: &str) -> Result<Variable, String> {
        word(text, "_-.", "a variable's name").map(Variable)
    }
}

checked_text! {
    /// The name of a Debian package.
    Package
}

impl FromStr for Package {
    type Err = String;
    fn from_str(text: &str) -> Result<Package, String> {
        word(text, "+-.", "a Debian package's name").map(Package)
    }
}

checked_text! {
    /// The name of an MCP server: letters, digits, `-` and `_`.
    ServerName
}

impl FromStr for ServerName {
    type Err = String;
    fn from_str(text: &str) -> Result<ServerName, String> {
        word(text, "-_", "a server's name: use letters, digits, `-` and `_`").map(ServerName)
    }
}
