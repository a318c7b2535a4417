//! The `exec` tool.

use super::{Attempt, Halt, Response, Tools, refuse};
use crate::events::Verdict;
use crate::model::ToolSpec;
use sandbox::{Call, Cause, Outcome, Permit};
use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use std::collections::BTreeMap;
use std::time::Duration;

const MAX_TIMEOUT_S: f64 = 3600.0;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Command {
    /// One program, such as "npm" or "./init.sh".
    pub command: String,
    /// Its arguments, one string each, with no quoting.
    #[serde(default, deserialize_with = "words")]
    #[schemars(with = "Vec<String>")]
    pub args: Vec<String>,
    /// A folder of the project to run in.
    pub cwd: Option<String>,
    /// Text for its standard input.
    pub stdin: Option<String>,
    /// Variables to set.
    pub env: Option<BTreeMap<String, String>>,
    /// Seconds after which it is killed.
    pub timeout_s: Option<f64>,
}

pub(super) fn words<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let word = |value: Value| match value {
        Value::String(word) => Ok(word),
        Value::Number(number) => Ok(number.to_string()),
        other => Err(D::Error::custom(format!("each argument is a string, and {other} is not"))),
    };
    match Value::deserialize(input)? {
        Value::Null => Ok(Vec::new()),
        Value::Array(values) => values.into_iter().map(word).collect(),
        other => {
            let text = other.as_str().unwrap_or_default();
            let words = serde_json::from_str(text).ok().or_else(|| shlex::split(text)).unwrap_or_default();
            Err(D::Error::custom(format!("it must be an array of strings, as no shell splits it: send {words:?}")))
        }
    }
}

pub(super) fn spec() -> ToolSpec {
    let description = "Runs one program to its end, and returns its output and exit code. There is no shell: no pipes, globs, \
        `&&` or `cd`. Whatever it leaves running is killed, so start servers with `service`. Long output keeps its start and end.";
    super::spec::<Command>("exec", description)
}

impl Tools {
    pub(super) async fn exec(&self, command: Command) -> Attempt {
        let permit = self.permit_for("exec", &command).await?;
        let timeout = match command.timeout_s {
            Some(seconds) if seconds > 0.0 => Some(Duration::from_secs_f64(seconds.min(MAX_TIMEOUT_S))),
            Some(_) => return refuse("`timeout_s` must be above 0"),
            None => None,
        };
        let grants = permit.powers();
        let outcome = self.sandbox.run(permit, command.stdin.unwrap_or_default().as_bytes(), timeout).await?;
        Ok(describe(&outcome).granted(grants))
    }

    pub async fn permit_for(&self, tool: &str, command: &Command) -> Attempt<Permit> {
        let argv = Call::exec([&command.command].into_iter().chain(&command.args));
        let call =
            Call { tool: tool.into(), cwd: command.cwd.clone(), env: command.env.clone().unwrap_or_default(), ..argv };
        match call.shell_mistake() {
            Some(advice) => refuse(advice),
            None => self.authorize(call).await.map_err(Halt::from),
        }
    }
}

pub fn describe(outcome: &Outcome) -> Response {
    let output = crate::text::inert(&outcome.text());
    let text = match (outcome.ending.code, outcome.ending.cause) {
        (0, _) if output.is_empty() => "[exit 0, no output]".into(),
        (code, Cause::Exited) => format!("{output}\n[exit {code}]").trim_start_matches('\n').into(),
        _ => output,
    };
    let verdict = match outcome.is_success() {
        true => Verdict::Ok,
        false if outcome.ending.is_refused => Verdict::Denied,
        false => Verdict::Failed,
    };
    Response { verdict, ..Response::ok(text) }
}
