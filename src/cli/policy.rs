//! `harness policy`.

use super::context::Where;
use super::print;
use crate::policies::{PolicySource, host_warning};
use crate::text::{self, count, inert};
use sandbox::policy::{Action, Grants, Place};
use sandbox::{Call, Decision, Policy};
use serde_json::json;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a policy, and its rules' examples
    Check {
        /// A policy file, or the name of a built-in
        policy: String,
    },
    /// Show what a policy decides about a command, without running it
    Explain {
        /// A policy file, or the name of a built-in
        #[arg(long, default_value = "web")]
        policy: String,
        /// Print it as JSON
        #[arg(long)]
        json: bool,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
        argv: Vec<String>,
    },
    /// Turn this project's denials into the smallest rules that would allow them, for you to review
    Suggest {
        /// The policy to add to [default: the last run's, or web]
        #[arg(long)]
        policy: Option<String>,
        #[command(flatten)]
        place: Where,
        /// Print it as JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the JSON Schema of a policy, for editors
    Schema,
    /// Print a built-in policy
    Show {
        #[arg(value_parser = crate::policies::BUILT_IN.map(|(name, _)| name))]
        name: String,
    },
}

pub fn policy(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Check { policy: name } => {
            let policy = PolicySource::read(&name)?.parse()?;
            host_warning(&policy).iter().for_each(|warning| super::complain(warning));
            print(format!("{} is valid: {}", inert(&name), count(policy.rules().count(), "rule")))
        }
        Command::Explain { policy, json, argv } => {
            explain(&PolicySource::read(&policy)?.parse()?, Call::exec(argv), json)
        }
        Command::Suggest { policy, place, json } => {
            let context = place.find()?;
            let entries = sandbox::audit::read(context.store.folder()).map(|record| record.entry);
            let suggestions = sandbox::policy::suggest(&context.policy(policy.as_deref())?.parse()?, entries);
            if json {
                return print(text::json(&suggestions));
            }
            if suggestions.is_empty() {
                return print("// Nothing was denied that this policy would still deny.");
            }
            print("// Review each rule: an agent chose these calls, and a grant covers all that its command runs.")?;
            suggestions.iter().try_for_each(|it| {
                let about = text::line(
                    &format!(
                        "{}, denied {}. Put this before {}.",
                        text::line(&it.call, 200),
                        count(it.times, "time"),
                        it.before
                    ),
                    400,
                );
                print(format!("\n// {about}\n{},", text::json(&it.rule)))
            })
        }
        Command::Schema => print(serde_json::to_string_pretty(&Policy::schema())?),
        Command::Show { name } => print(PolicySource::read(&name)?.text.trim_end()),
    }
}

fn explain(policy: &Policy, call: Call, is_json: bool) -> anyhow::Result<()> {
    let (action, rule, reason, permit) = match policy.decide(call) {
        Decision::Permit(permit) => (Action::Allow, permit.rule().clone(), None, Some(permit)),
        Decision::Ask(question) => {
            (Action::Ask, question.subject().rule.clone(), Some(question.reason.clone()), Some(question.approve()))
        }
        Decision::Deny(denial) => (Action::Deny, denial.rule, Some(denial.reason), None),
    };
    if !is_json {
        let details = permit.map(|permit| permit.powers()).into_iter().chain(reason).collect::<Vec<_>>().join("; ");
        return print(inert(&format!("{} by {rule}: {details}", format!("{action:?}").to_lowercase())));
    }
    let Grants { write, net, cache, ports } = permit.as_ref().map(|permit| permit.grants().clone()).unwrap_or_default();
    let (net, on): (Vec<String>, _) =
        (net.iter().map(ToString::to_string).collect(), permit.map_or(Place::Cell, |permit| permit.place()));
    print(text::json(
        &json!({ "action": action, "rule": rule, "write": write, "net": net, "cache": cache, "ports": ports, "on": on, "reason": reason }),
    ))
}
