//! Turns recorded denials into the smallest rules that would have allowed them.

use super::{Action, Decision, NetGrant, Policy, RuleName, normalize};
use crate::Call;
use crate::audit::{Entry, Need};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::path::Path;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suggestion {
    /// The call that was held back.
    pub call: String,
    pub times: usize,
    /// The rule that decided it. The new one must come before it.
    pub before: RuleName,
    pub rule: Value,
}

/// Leaves out what `policy` allows by now.
pub fn suggest(policy: &Policy, entries: impl IntoIterator<Item = Entry>) -> Vec<Suggestion> {
    let mut suggestions: Vec<Suggestion> = Vec::new();
    let mut places = std::collections::HashMap::new();
    for entry in entries {
        let Entry::Denied { call, rule, need: Some(need), .. } = entry else { continue };
        let call = Call { tool: call.tool, argv: call.argv, path: call.path, ..Call::default() };
        let Some(addition) = addition(policy, &call, &rule, &need) else { continue };
        let place = *places.entry(call.clone()).or_insert_with(|| {
            let (before, rule) = starting_rule(policy, &call);
            suggestions.push(Suggestion { call: call.to_string(), times: 0, before, rule });
            suggestions.len() - 1
        });
        let suggestion = &mut suggestions[place];
        suggestion.times += 1;
        if let Some((key, value)) = addition {
            let mut list = suggestion.rule[key].as_array().cloned().unwrap_or_default();
            if !list.contains(&value) {
                list.push(value);
            }
            suggestion.rule[key] = list.into();
        }
    }
    suggestions
}

/// `None` if the need is met; else the key and the value to add, if matching the call is not enough.
fn addition(policy: &Policy, call: &Call, denier: &RuleName, need: &Need) -> Option<Option<(&'static str, Value)>> {
    let grants = match policy.decide(call.clone()) {
        Decision::Permit(permit) => Some(permit.grants),
        _ => None,
    };
    match need {
        Need::Permission => grants.is_none().then_some(None),
        Need::Net(to) => {
            let wanted = NetGrant::Open(to.parse().ok()?);
            // Which hosts a registry has is known only when it is used, and this rule has not been tried on the call.
            let is_untried = policy.matching(call).is_some_and(|(name, _)| name != *denier);
            let meets = |grant: &NetGrant| *grant == wanted || is_untried && matches!(grant, NetGrant::Registry(_));
            (!grants.is_some_and(|grants| grants.net.iter().any(meets))).then(|| Some(("net", json!(to))))
        }
        Need::Write(folder) => {
            let wanted = normalize(Path::new(folder));
            let is_met =
                grants.is_some_and(|grants| grants.write.iter().any(|granted| wanted.starts_with(granted.path())));
            (!is_met).then(|| Some(("write", folder_text(folder))))
        }
    }
}

/// A rule for this call alone, with the grants that it has today.
fn starting_rule(policy: &Policy, call: &Call) -> (RuleName, Value) {
    let mut rule = match (call.argv.split_first(), &call.path) {
        (Some((command, args)), _) => json!({ "command": command, "args": args, "exact": true }),
        (None, Some(path)) => json!({ "tool": call.tool, "path": globset::escape(path) }),
        (None, None) => json!({ "tool": call.tool }),
    };
    let Some((name, current)) = policy.matching(call) else { return (RuleName::default(), rule) };
    if current.action() != Action::Deny {
        let grants = current.grants();
        let lists: [(&str, Vec<Value>); 4] = [
            ("write", grants.write.iter().map(|folder| folder_text(folder.as_str())).collect()),
            ("net", grants.net.iter().map(net_text).collect()),
            ("cache", grants.cache.iter().map(|folder| json!(folder)).collect()),
            ("ports", grants.ports.iter().map(|port| json!(port)).collect()),
        ];
        lists.into_iter().filter(|(_, list)| !list.is_empty()).for_each(|(key, list)| rule[key] = list.into());
    }
    (name, rule)
}

fn folder_text(folder: &str) -> Value {
    json!(if Path::new(folder).extension().is_some() { format!("{folder}/") } else { folder.into() })
}

fn net_text(grant: &NetGrant) -> Value {
    match grant {
        NetGrant::Open(to) => json!(to.to_string()),
        NetGrant::Registry(registry) => json!({ "registry": registry.to_string() }),
        // Headers are left out: a suggestion is shown and logged, and must not hand on a token.
        NetGrant::Filtered(filter) => {
            let mut form = json!({ "to": filter.to.to_string() });
            let lists: [(&str, Vec<String>); 2] = [
                ("methods", filter.methods.iter().map(ToString::to_string).collect()),
                ("paths", filter.paths.iter().map(ToString::to_string).collect()),
            ];
            lists.into_iter().filter(|(_, list)| !list.is_empty()).for_each(|(key, list)| form[key] = list.into());
            form
        }
    }
}
