//! The policy's MCP servers. Each runs in a cell with its own grants, and nothing that it says is trusted.

use crate::agent::tools::{Attempt, Response, refuse};
use crate::model::ToolSpec;
use crate::picture::Picture;
use crate::text;
use anyhow::{Context, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use rmcp::ServiceExt;
use rmcp::model::{CallToolRequestParams, ContentBlock, ResourceContents};
use rmcp::service::{RoleClient, RunningService};
use sandbox::policy::McpServer;
use sandbox::wire::{Io, Life};
use sandbox::{Capture, Output, Permit, Policy, Sandbox};
use serde_json::Value;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

pub const PREFIX: &str = "mcp__";
/// `npx` may have to download the server first.
const START_PATIENCE: Duration = Duration::from_secs(180);
const MAX_MESSAGE_BYTES: usize = 32 << 20;
const MAX_TOOLS: usize = 100;
const MAX_SCHEMA_BYTES: usize = 32 << 10;
/// What the models' APIs allow.
const MAX_NAME: usize = 64;

#[derive(Default)]
pub struct Servers(tokio::sync::Mutex<HashMap<String, Arc<Connection>>>);

struct Connection {
    service: RunningService<RoleClient, ()>,
    /// Each tool as our agent sees it, with the server's own name for it.
    tools: Vec<(ToolSpec, String)>,
    /// Its standard error, and the sandbox's notes.
    log: Arc<Mutex<Capture>>,
    notes: Arc<Mutex<Vec<String>>>,
}

impl Servers {
    pub async fn specs(&self, sandbox: &Sandbox, policy: &Policy) -> anyhow::Result<Vec<ToolSpec>> {
        let mut specs = Vec::new();
        for (name, server) in policy.settings().mcp.iter() {
            specs.extend(
                self.connection(sandbox, name.as_str(), server).await?.tools.iter().map(|(spec, _)| spec.clone()),
            );
        }
        Ok(specs)
    }

    pub async fn call(&self, sandbox: &Sandbox, policy: &Policy, tool: &str, input: &Value) -> Attempt {
        for (name, server) in
            policy.settings().mcp.iter().filter(|(name, _)| tool.starts_with(&format!("{PREFIX}{name}__")))
        {
            let connection =
                self.connection(sandbox, name.as_str(), server).await.or_else(|error| refuse(format!("{error:#}")))?;
            if let Some((_, own_name)) = connection.tools.iter().find(|(spec, _)| spec.name == tool) {
                return Ok(Response {
                    grants: server.grants().to_string(),
                    ..connection.call(own_name, input, policy).await?
                });
            }
        }
        refuse(format!("there is no tool `{tool}`"))
    }

    /// A server that has ended is started again.
    async fn connection(&self, sandbox: &Sandbox, name: &str, server: &McpServer) -> anyhow::Result<Arc<Connection>> {
        let mut open = self.0.lock().await;
        if let Some(connection) = open.get(name).filter(|connection| !connection.service.is_transport_closed()) {
            return Ok(connection.clone());
        }
        let connection = Arc::new(Connection::open(sandbox, name, server).await?);
        open.insert(name.into(), connection.clone());
        Ok(connection)
    }
}

impl Connection {
    async fn open(sandbox: &Sandbox, name: &str, server: &McpServer) -> anyhow::Result<Connection> {
        let process = sandbox.start(Permit::for_server(name, server), Io::Pipes, Life::Service).await?;
        let (input, log, notes) =
            (process.input(), Arc::new(Mutex::new(Capture::new(1500))), Arc::new(Mutex::new(Vec::new())));
        let (said, noted, mut unended) = (log.clone(), notes.clone(), 0);
        let output = process.into_reader(move |process, output| {
            noted.lock().extend(process.take_notes());
            match output {
                Output::Stdout(bytes) => unended = if bytes.contains(&b'\n') { 0 } else { unended + bytes.len() },
                Output::Stderr(bytes) => said.lock().push(bytes),
                Output::End(ending) => noted.lock().extend(ending.notes.iter().cloned()),
            }
            unended <= MAX_MESSAGE_BYTES
        });
        let start = async {
            let service = ().serve((output, input)).await?;
            let tools = service.list_all_tools().await?;
            anyhow::Ok((service, tools))
        };
        let started = tokio::time::timeout(START_PATIENCE, start).await.context("it did not answer").flatten();
        let (service, listed) = started.map_err(|error| {
            let said = text::line(&format!("{} {}", notes.lock().join("; "), log.lock()), 600);
            anyhow!(crate::run::Fatal(format!("the MCP server `{name}` did not start ({error}): {said}")))
        })?;
        let mut tools: Vec<(ToolSpec, String)> = Vec::new();
        for tool in listed.into_iter().take(MAX_TOOLS) {
            let plain = tool.name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' });
            let ours: String = format!("{PREFIX}{name}__").chars().chain(plain).take(MAX_NAME).collect();
            let mut schema = Value::Object((*tool.input_schema).clone());
            schema["type"] = "object".into();
            if schema.to_string().len() <= MAX_SCHEMA_BYTES && tools.iter().all(|(spec, _)| spec.name != ours) {
                let description = text::clip(tool.description.as_deref().unwrap_or(&tool.name), 4000);
                tools.push((ToolSpec { name: ours, description, schema }, tool.name.into()));
            }
        }
        Ok(Connection { service, tools, log, notes })
    }

    async fn call(&self, tool: &str, input: &Value, policy: &Policy) -> Attempt {
        let limits = policy.settings().limits;
        let request =
            CallToolRequestParams::new(tool.to_owned()).with_arguments(input.as_object().cloned().unwrap_or_default());
        let result = match tokio::time::timeout(
            Duration::from_secs(limits.timeout_s.get().into()),
            self.service.call_tool(request),
        )
        .await
        {
            Ok(Ok(result)) => result,
            Ok(Err(error)) => {
                return refuse(text::clip(&format!("the server failed: {error}\n{}", self.log.lock()), 4000));
            }
            Err(_) => return refuse(format!("the server did not answer within {} s", limits.timeout_s)),
        };
        let (mut texts, mut pictures) = (Vec::new(), Vec::new());
        for block in result.content {
            match block {
                ContentBlock::Text(block) => texts.push(block.text),
                ContentBlock::Image(image) => {
                    match Picture::decode(BASE64_STANDARD.decode(image.data).unwrap_or_default()).await {
                        Ok(picture) => pictures.push(picture),
                        Err(why) => texts.push(format!("[{why}]")),
                    }
                }
                ContentBlock::Resource(embedded)
                    if matches!(embedded.resource, ResourceContents::TextResourceContents { .. }) =>
                {
                    texts.push(embedded.get_text())
                }
                _ => texts.push("[content that is neither text nor a picture]".into()),
            }
        }
        texts.extend(result.structured_content.filter(|_| texts.is_empty()).map(|content| content.to_string()));
        texts.extend(self.notes.lock().drain(..).map(|note| format!("[harness: {note}]")));
        let text = text::clip(&texts.join("\n"), limits.output_bytes.get() as usize);
        Ok(Response {
            pictures,
            ..if result.is_error == Some(true) { Response::failed(text) } else { Response::ok(text) }
        })
    }
}
