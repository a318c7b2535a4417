//! `harness mcp`: the tools, served on stdio.

use crate::agent::approval::{Answer, Approvals, Approver, Inquiry};
use crate::agent::tools::{Response, Tools};
use crate::events::Verdict;
use base64::Engine;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, ElicitRequest, ElicitRequestParams,
    Implementation, InputRequest, InputRequiredResult, ListToolsResult, PaginatedRequestParams, ProtocolVersion,
    ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::{Peer, RequestContext, RoleServer};
use rmcp::{ErrorData, ServerHandler, ServiceExt};
use sandbox::state::digest;
use sandbox::{Policy, Sandbox};
use serde_json::{Value, json};
use std::sync::Arc;

tokio::task_local! {
    /// How the user of the request that is being served can be asked.
    static USER: Arc<User>;
}

enum User {
    Unreachable,
    /// By a request of ours, in protocols before 2026-07-28.
    ByRequest(Peer<RoleServer>),
    /// By answering with the question. The client then repeats its request, with the answer.
    ByRetry {
        answers: std::collections::BTreeMap<String, Value>,
        open: Mutex<Option<(String, Box<ElicitRequestParams>)>>,
    },
}

struct Server(Arc<Tools>);
struct ClientsUser;

pub async fn serve(sandbox: Sandbox, policy: Policy) -> anyhow::Result<()> {
    let approvals = Approvals::by(Some(ClientsUser));
    let service = Server(Arc::new(Tools::new(sandbox, Arc::new(policy), Arc::new(approvals))))
        .serve(rmcp::transport::io::stdio_pipes())
        .await?;
    service.waiting().await?;
    Ok(())
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let about = format!(
            "Runs commands and edits files in a sandbox, with no shell. The policy:\n{}",
            crate::policies::outline(&self.0.policy)
        );
        let config = ServerConfig::new(ServerCapabilities::builder().enable_tools().build());
        config.with_server_info(Implementation::new("harness", env!("CARGO_PKG_VERSION"))).with_instructions(about)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let specs = self.0.specs().await.map_err(|error| ErrorData::internal_error(format!("{error:#}"), None))?;
        let tools = specs
            .into_iter()
            .map(|spec| Tool::new(spec.name, spec.description, spec.schema.as_object().cloned().unwrap_or_default()));
        Ok(ListToolsResult::with_all_items(tools.collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let can_ask = context.client_capabilities().and_then(|it| it.elicitation).is_some_and(|it| it.supports_form());
        let user = Arc::new(match context.protocol_version() {
            _ if !can_ask => User::Unreachable,
            Some(version) if version >= ProtocolVersion::V_2026_07_28 => {
                User::ByRetry { answers: request.input_responses.unwrap_or_default(), open: Mutex::default() }
            }
            _ => User::ByRequest(context.peer.clone()),
        });
        let input = Value::Object(request.arguments.unwrap_or_default());
        let response =
            context.ct.run_until_cancelled(USER.scope(user.clone(), self.0.call(&request.name, &input))).await;
        if let User::ByRetry { open, .. } = &*user
            && let Some((key, question)) = open.lock().take()
        {
            let questions = [(key, InputRequest::Elicitation(ElicitRequest::new(*question)))];
            return Ok(CallToolResponse::InputRequired(InputRequiredResult::from_input_requests(questions.into())));
        }
        let Response { text, pictures, verdict, .. } = match response {
            Some(response) => {
                response.unwrap_or_else(|error| Response::failed(format!("the sandbox failed: {error:#}")))
            }
            None => Response::failed("cancelled"),
        };
        let pictures = pictures.iter().map(|it| {
            ContentBlock::image(base64::engine::general_purpose::STANDARD.encode(it.bytes()), it.media_type())
        });
        let content = [ContentBlock::text(text)].into_iter().chain(pictures).collect();
        Ok(if verdict == Verdict::Ok { CallToolResult::success(content) } else { CallToolResult::error(content) }
            .into())
    }
}

impl Approver for ClientsUser {
    fn ask<'a>(&'a self, Inquiry { call, grants, rule, reason }: &'a Inquiry) -> BoxFuture<'a, Answer> {
        Box::pin(async move {
            let message = format!("Run `{call}`? Grants: {grants} ({rule}). It needs approval, as {reason}.");
            let always = json!({ "type": "boolean", "title": "Allow this same call from now on", "default": false });
            let form = json!({ "mode": "form", "message": message, "requestedSchema": { "type": "object", "properties": { "always": always } } });
            let (Ok(user), Ok(question)) =
                (USER.try_with(Arc::clone), serde_json::from_value::<ElicitRequestParams>(form))
            else {
                return Answer::Absent;
            };
            let reply = match &*user {
                User::Unreachable => None,
                User::ByRequest(peer) => {
                    peer.create_elicitation(question).await.ok().and_then(|reply| serde_json::to_value(reply).ok())
                }
                User::ByRetry { answers, open } => {
                    // By the question's text, so that an answer counts for nothing else.
                    let key = digest(message.as_bytes());
                    if !answers.contains_key(&key) {
                        *open.lock() = Some((key, Box::new(question)));
                        return Answer::Pending;
                    }
                    answers.get(&key).cloned()
                }
            };
            match reply {
                Some(reply) if reply["action"] != "accept" => Answer::No(String::new()),
                Some(reply) if reply["content"]["always"] == true => Answer::Always,
                Some(_) => Answer::Once,
                None => Answer::Absent,
            }
        })
    }
}
