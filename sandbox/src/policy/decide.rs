//! The decision on one call. Only this file makes a `Permit`, and only a permit can be run.

use super::{Action, Grants, McpServer, Place, Policy, Rule, normalize};
use crate::Call;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::path::Path;

/// A rule's `name`, or else its position; `default` when no rule matched.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RuleName(String);

impl RuleName {
    pub(super) fn of(rule: &Rule, index: usize) -> RuleName {
        RuleName(rule.name.clone().unwrap_or_else(|| format!("#{}", index + 1)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for RuleName {
    fn default() -> RuleName {
        RuleName("default".into())
    }
}

impl fmt::Display for RuleName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if *self == RuleName::default() {
            out.write_str("the policy's default")
        } else {
            write!(out, "rule `{}`", self.0)
        }
    }
}

#[derive(Debug)]
pub enum Decision {
    Permit(Permit),
    Ask(Question),
    Deny(Denial),
}

#[derive(Clone, Debug)]
pub struct Permit {
    pub(crate) call: Call,
    pub(crate) rule: RuleName,
    pub(crate) grants: Grants,
    pub(crate) place: Place,
    /// The user agreed to a path outside the project.
    pub(crate) leaves_project: bool,
}

#[derive(Debug)]
pub struct Question {
    pub(crate) permit: Permit,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    pub call: Call,
    pub rule: RuleName,
    pub reason: String,
}

impl Permit {
    /// For the program's own housekeeping, which no rule decides: it may read the project, and has no network.
    pub fn to_read(call: Call) -> Permit {
        Permit::new(call, RuleName("harness".into()), Grants::default())
    }

    /// The same, and it may write the project.
    pub fn to_write(call: Call) -> Permit {
        Permit { grants: Grants::write_project(), ..Permit::to_read(call) }
    }

    pub fn for_server(name: &str, server: &McpServer) -> Permit {
        let env = server.env.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
        let call = Call { env, ..Call::exec([&server.command].into_iter().chain(&server.args)) };
        Permit::new(call, RuleName(format!("mcp.{name}")), server.grants())
    }

    fn new(call: Call, rule: RuleName, grants: Grants) -> Permit {
        Permit { call, rule, grants, place: Place::Cell, leaves_project: false }
    }

    pub fn call(&self) -> &Call {
        &self.call
    }

    pub fn rule(&self) -> &RuleName {
        &self.rule
    }

    pub fn grants(&self) -> &Grants {
        &self.grants
    }

    pub fn place(&self) -> Place {
        self.place
    }

    /// What the call gets, for a person to read.
    pub fn powers(&self) -> String {
        match self.place {
            Place::Cell => self.grants.to_string(),
            Place::Host => "on the host, outside the sandbox".into(),
        }
    }

    /// Holds the call back until someone approves it.
    pub fn question(self, reason: String) -> Question {
        Question { permit: self, reason }
    }

    pub(crate) fn deny(self, reason: String) -> Denial {
        Denial { call: self.call, rule: self.rule, reason }
    }
}

impl Question {
    /// What would run.
    pub fn subject(&self) -> Subject<'_> {
        Subject { call: &self.permit.call, rule: &self.permit.rule, powers: self.permit.powers() }
    }

    pub fn approve(self) -> Permit {
        self.permit
    }
}

pub struct Subject<'a> {
    pub call: &'a Call,
    pub rule: &'a RuleName,
    pub powers: String,
}

impl fmt::Display for Denial {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let call: String = self.call.to_string().chars().take(300).collect();
        write!(out, "denied `{call}` ({}): {}", self.rule, self.reason)
    }
}

impl Policy {
    /// A file tool's path is expected to be relative to the project, if it is inside it.
    pub fn decide(&self, call: Call) -> Decision {
        let fallback = Rule::default();
        let (name, rule, action, reason) = match self.matching(&call) {
            Some((name, rule)) => (name, rule, rule.action(), "the policy says so"),
            None => (RuleName::default(), &fallback, self.file.default, "no rule allows it"),
        };
        let reason = rule.reason.clone().unwrap_or_else(|| reason.into());
        let mut permit = Permit { place: rule.on, ..Permit::new(call, name, rule.grants()) };
        // A variable such as NODE_OPTIONS or LD_PRELOAD would lend the rule's reach to any code.
        let is_guarded = !permit.grants.net.is_empty() || rule.on == Place::Host;
        let is_listed = |name: &&String| rule.env.iter().any(|listed| listed.as_str() == *name);
        if let Some(name) = permit.call.env.keys().find(|name| is_guarded && !is_listed(name)) {
            let reason = format!("it sets {name:?}, which the rule's `env` does not list");
            return Decision::Deny(permit.deny(reason));
        }
        permit.grants.add(&self.extra);
        match action {
            Action::Allow => Decision::Permit(permit),
            Action::Ask => Decision::Ask(Question { permit, reason }),
            Action::Deny => Decision::Deny(permit.deny(reason)),
        }
    }

    pub(super) fn matching(&self, call: &Call) -> Option<(RuleName, &Rule)> {
        let (index, rule) = self.file.rules.iter().enumerate().find(|(_, rule)| rule.matches(call))?;
        Some((RuleName::of(rule, index), rule))
    }
}

impl Rule {
    fn matches(&self, call: &Call) -> bool {
        let command_matches = |pattern: &super::pattern::Pattern| {
            let Some((command, args)) = call.argv.split_first() else { return false };
            pattern.matches(command)
                && if self.exact { args.len() == self.args.len() } else { args.len() >= self.args.len() }
                && self.args.iter().zip(args).all(|(pattern, arg)| pattern.matches(arg))
                && !self.unless.as_ref().is_some_and(|unless| args.iter().any(|arg| unless.matches(arg)))
        };
        let path = || call.path.as_ref().map(|path| normalize(Path::new(path)));
        self.tool.as_ref().is_none_or(|tool| tool.matches(&call.tool))
            && self.command.as_ref().is_none_or(command_matches)
            && self.path.as_ref().is_none_or(|glob| path().is_some_and(|path| glob.matches(path)))
    }
}
