//! A check: a command that must succeed, or browser steps that must hold.

use crate::agent::tools::{Attempt, Command, Halt, Tools, describe};
use crate::browser::{Detail, Step, Tab};
use crate::picture::Picture;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

const UNIQUE: &str = "{{unique}}";
/// Every check is replayed after every session.
const COMMAND_PATIENCE_S: f64 = 120.0;
const HURRIED_MS: u64 = 2000;
const MAX_CHECK_BYTES: usize = 64 << 10;

/// As it was written, and known to parse.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Check(Value);

enum Kind {
    Command(Command),
    Browser(Vec<Step>),
}

/// One run of a check.
#[derive(Clone, Debug, Default)]
pub struct Trial {
    /// The step that failed, and what was there instead.
    pub failure: Option<String>,
    /// All that was seen.
    pub output: String,
    pub screenshots: Vec<Picture>,
    pub took: Duration,
    /// It had failed beside other checks, and this is its run alone.
    pub is_retry: bool,
}

impl TryFrom<Value> for Check {
    type Error = String;
    fn try_from(value: Value) -> Result<Check, String> {
        parse(&value).map(|_| Check(value))
    }
}

fn parse(value: &Value) -> Result<Kind, String> {
    let kind = match value.as_object().map(|check| (check.get("browser"), check.len())) {
        Some((Some(steps), 1)) => serde_path_to_error::deserialize(steps).map(Kind::Browser),
        Some((None, _)) if value.get("command").is_some() => serde_path_to_error::deserialize(value).map(Kind::Command),
        _ => return Err(r#"a check is either {"command": …, "args": […]} or {"browser": [steps]}"#.into()),
    };
    kind.map_err(|error| error.to_string())
}

impl Check {
    pub fn as_json(&self) -> &Value {
        &self.0
    }

    pub fn is_in_browser(&self) -> bool {
        self.0.get("browser").is_some()
    }

    /// Why it could not prove anything, if that shows without running it.
    pub fn flaw(&self) -> Option<&'static str> {
        if self.0.to_string().len() > MAX_CHECK_BYTES {
            return Some("it is larger than 64 kB; put a long test in a file, and run that");
        }
        let Ok(Kind::Browser(steps)) = parse(&self.0) else { return None };
        let mut on_a_page = steps.iter().skip_while(|step| !step.is_goto());
        if steps.iter().any(Step::is_evaluate) {
            Some("it uses `evaluate`, which could stage the page; use only what a user can do and see")
        } else if !on_a_page.clone().any(Step::is_assertion) {
            Some(
                "it has no assertion after a `goto`, so it could not fail; add `expect_…` steps for what the feature promises",
            )
        } else if !on_a_page.any(|step| step.is_assertion() && !step.is_absence()) {
            Some("it asserts only that things are absent, as they are on a blank page; also assert what must be there")
        } else {
            None
        }
    }

    /// The same check with short waits, for a run that is expected to fail.
    pub fn hurried(&self) -> Check {
        let mut hurried = self.0.clone();
        let steps = hurried.get_mut("browser").and_then(Value::as_array_mut).into_iter().flatten();
        for step in steps
            .filter_map(Value::as_object_mut)
            .filter(|step| step.keys().any(|key| key == "click" || key == "fill" || key.starts_with("expect")))
        {
            step.entry("timeout_ms").or_insert(HURRIED_MS.into());
        }
        Check::try_from(hurried).unwrap_or_else(|_| self.clone())
    }

    /// The localhost ports that it visits.
    pub fn ports(&self) -> BTreeSet<u16> {
        let urls = self.0["browser"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|step| reqwest::Url::parse(step["goto"].as_str()?).ok());
        urls.filter_map(|url| url.port_or_known_default()).collect()
    }

    /// `tab` is kept between checks, and is cleared for each.
    pub async fn run(&self, tools: &Tools, tab: &mut Option<Tab>, detail: Detail) -> anyhow::Result<Trial> {
        let unique: String = std::iter::once('u').chain(std::iter::repeat_with(fastrand::lowercase).take(9)).collect();
        let (filled, started) = (serde_json::from_str(&self.0.to_string().replace(UNIQUE, &unique))?, Instant::now());
        let trial = match parse(&filled).map_err(anyhow::Error::msg)? {
            Kind::Command(command) => match run_command(tools, command).await {
                Ok(trial) => trial,
                Err(Halt::Told(refusal)) => Trial { failure: Some(refusal.text), ..Trial::default() },
                Err(Halt::Broken(error)) => return Err(error),
            },
            Kind::Browser(steps) => {
                let tab = match tab {
                    Some(tab) => {
                        tab.reset().await;
                        tab
                    }
                    None => tab.insert(tools.browser.tab().await?),
                };
                let report = tab.run(&steps, detail).await?;
                let failure = report.failure.as_ref().map(|failure| {
                    let step = self.0["browser"].get(failure.step.saturating_sub(1)).unwrap_or(&Value::Null);
                    format!("step {} {step}: {}", failure.step, failure.message)
                });
                Trial { failure, output: report.to_string(), screenshots: report.screenshots, ..Trial::default() }
            }
        };
        Ok(Trial { took: started.elapsed(), ..trial })
    }
}

async fn run_command(tools: &Tools, command: Command) -> Attempt<Trial> {
    let permit = tools.permit_for("exec", &command).await?;
    let (shown, seconds) =
        (permit.call().to_string(), command.timeout_s.unwrap_or(COMMAND_PATIENCE_S).clamp(1.0, 3600.0));
    let stdin = command.stdin.unwrap_or_default();
    let outcome = tools.sandbox.run(permit, stdin.as_bytes(), Some(Duration::from_secs_f64(seconds))).await?;
    outcome.ending.require_cell()?;
    let failure = (!outcome.is_success()).then(|| format!("`{shown}` ended with exit {}", outcome.ending.code));
    Ok(Trial { failure, output: describe(&outcome).text, ..Trial::default() })
}

impl Trial {
    /// The failure, and what was seen.
    pub fn account(&self) -> String {
        format!("{}\n{}", self.failure.as_deref().unwrap_or("it passed"), crate::text::clip(&self.output, 12_000))
            .trim()
            .into()
    }
}
