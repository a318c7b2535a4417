//! The tools that work on a project. The loop, `task` and `mcp` share this one implementation.

mod browse;
mod exec;
mod files;
mod search;
mod services;

pub use browse::launch_browser;
pub use exec::{Command, describe};
pub use files::numbered;
pub use services::{Service, Services};

use super::approval::Approvals;
use crate::browser::{Browser, Tab};
use crate::events::Verdict;
use crate::model::{Part, ToolSpec};
use crate::picture::Picture;
use sandbox::{Call, Caller, Denial, Permit, Policy, Sandbox};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::sync::Arc;

/// What a tool gives back.
#[derive(Debug)]
pub struct Response {
    pub text: String,
    pub pictures: Vec<Picture>,
    pub verdict: Verdict,
    /// What the call was granted, for the user to see.
    pub grants: String,
}

impl Response {
    pub fn ok(text: impl Into<String>) -> Response {
        Response { text: text.into(), pictures: Vec::new(), verdict: Verdict::Ok, grants: String::new() }
    }

    pub fn failed(text: impl Into<String>) -> Response {
        Response { verdict: Verdict::Failed, ..Response::ok(text) }
    }

    fn granted(self, grants: String) -> Response {
        Response { grants, ..self }
    }

    pub fn into_parts(self) -> Vec<Part> {
        [Part::Text(self.text)].into_iter().chain(self.pictures.into_iter().map(Part::Picture)).collect()
    }
}

/// Why a tool stopped early: with something for the model to read, or because our machinery broke.
#[derive(Debug)]
pub enum Halt {
    Told(Response),
    Broken(anyhow::Error),
}

pub type Attempt<T = Response> = Result<T, Halt>;

pub fn refuse<T>(why: impl Into<String>) -> Attempt<T> {
    Err(Halt::Told(Response::failed(why)))
}

pub fn conclude(attempt: Attempt) -> anyhow::Result<Response> {
    match attempt {
        Ok(response) | Err(Halt::Told(response)) => Ok(response),
        Err(Halt::Broken(error)) => Err(error),
    }
}

impl From<Denial> for Halt {
    fn from(denial: Denial) -> Halt {
        Halt::Told(Response { verdict: Verdict::Denied, ..Response::ok(denial.to_string()) })
    }
}

impl From<sandbox::Error> for Halt {
    fn from(error: sandbox::Error) -> Halt {
        match error {
            sandbox::Error::Grant(_) | sandbox::Error::Project(_) => Halt::Told(Response::failed(error.to_string())),
            broken => Halt::Broken(broken.into()),
        }
    }
}

impl From<anyhow::Error> for Halt {
    fn from(error: anyhow::Error) -> Halt {
        Halt::Broken(error)
    }
}

pub struct Tools {
    pub sandbox: Sandbox,
    pub policy: Arc<Policy>,
    pub services: Services,
    pub browser: Browser,
    approvals: Arc<Approvals>,
    tab: tokio::sync::Mutex<Option<Tab>>,
    servers: crate::mcp::Servers,
}

impl Tools {
    pub fn new(sandbox: Sandbox, policy: Arc<Policy>, approvals: Arc<Approvals>) -> Tools {
        let (services, tab, servers) = Default::default();
        Tools { browser: browse::browser_in(&sandbox), sandbox, policy, services, approvals, tab, servers }
    }

    /// The tools that any agent has.
    pub fn common() -> Vec<ToolSpec> {
        [vec![exec::spec()], files::specs(), search::specs(), vec![services::spec(), browse::spec()]].concat()
    }

    /// The common tools, and those of the policy's MCP servers, which this starts.
    pub async fn specs(&self) -> anyhow::Result<Vec<ToolSpec>> {
        Ok([Tools::common(), self.servers.specs(&self.sandbox, &self.policy).await?].concat())
    }

    pub async fn call(&self, tool: &str, input: &Value) -> anyhow::Result<Response> {
        conclude(self.attempt(tool, input).await)
    }

    async fn attempt(&self, tool: &str, input: &Value) -> Attempt {
        match tool {
            "exec" => self.exec(parse(input)?).await,
            "read_file" => self.read_file(parse(input)?).await,
            "write_file" => self.write_file(parse(input)?).await,
            "edit_file" => self.edit_file(parse(input)?).await,
            "glob" => self.glob(parse(input)?).await,
            "grep" => self.grep(parse(input)?).await,
            "service" => self.service(parse(input)?).await,
            "browser" => Box::pin(self.browse(parse(input)?)).await,
            _ if tool.starts_with(crate::mcp::PREFIX) => {
                self.authorize(Call::tool(tool)).await?;
                Box::pin(self.servers.call(&self.sandbox, &self.policy, tool, input)).await
            }
            _ => refuse(format!("there is no tool `{tool}`")),
        }
    }

    pub async fn authorize(&self, call: Call) -> Result<Permit, Denial> {
        self.approvals.authorize(&self.sandbox, &self.policy, call, Caller::Agent).await
    }

    /// Stops the services, and forgets the browser's page.
    pub async fn reset(&self) {
        self.services.stop_all().await;
        self.tab.lock().await.take();
    }

    /// The most that one result holds.
    fn output_bytes(&self) -> usize {
        self.policy.settings().limits.output_bytes.get() as usize
    }
}

pub fn parse<T: DeserializeOwned>(input: &Value) -> Attempt<T> {
    serde_path_to_error::deserialize(input).or_else(|error| refuse(format!("the input is not valid: {error}")))
}

/// A tool whose input is a `T`. The comments on `T`'s fields are what the model reads about them.
pub fn spec<T: JsonSchema>(name: &str, description: &str) -> ToolSpec {
    let settings = SchemaSettings::draft2020_12().with(|it| (it.inline_subschemas, it.meta_schema) = (true, None));
    // Some servers reject the number formats that schemars adds.
    let plain = schemars::transform::RecursiveTransform(|schema: &mut schemars::Schema| drop(schema.remove("format")));
    let mut schema = settings.with_transform(plain).into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    ToolSpec { name: name.into(), description: description.into(), schema: schema.into() }
}

/// What a call is about, in a line.
pub fn subject(tool: &str, input: &Value) -> String {
    let word = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let words = |keys: &[&str]| {
        let values = keys.iter().filter_map(|key| input.get(key));
        values
            .flat_map(|value| {
                value.as_array().map_or_else(|| vec![word(value)], |list| list.iter().map(word).collect())
            })
            .collect::<Vec<_>>()
    };
    let length = |key: &str| input[key].as_array().map_or(0, Vec::len);
    let subject = match tool {
        "browser" => format!(
            "{} {}",
            input["steps"][0]["goto"].as_str().unwrap_or_default(),
            crate::text::count(length("steps"), "step")
        ),
        "add_features" => crate::text::count(length("features"), "feature"),
        _ => sandbox::quote(&words(&["action", "name", "command", "args", "pattern", "path", "id"])),
    };
    crate::text::line(&subject, 300)
}
