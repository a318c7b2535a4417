//! The `browser` tool: Chromium in a cell with no grants, on the services' localhost.

use super::{Attempt, Response, Tools, refuse};
use crate::browser::{self, Browser, Detail, Pipe, Step};
use crate::model::ToolSpec;
use anyhow::bail;
use futures_util::FutureExt;
use sandbox::wire::{Io, Life};
use sandbox::{Call, Permit, Sandbox};
use schemars::JsonSchema;
use serde::Deserialize;
use std::sync::Arc;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Visit {
    #[schemars(with = "Vec<serde_json::Map<String, serde_json::Value>>")]
    steps: Vec<Step>,
}

pub(super) fn spec() -> ToolSpec {
    let summary = "Runs steps in a real browser, which keeps its page between calls, and returns an outline of the page with \
        any console errors, failed requests and dialogs.";
    super::spec::<Visit>("browser", &format!("{summary}\n{}", browser::STEPS_HELP))
}

/// It starts on first use.
pub fn browser_in(sandbox: &Sandbox) -> Browser {
    let (root, sandbox) = (sandbox.root().to_string_lossy().into_owned(), sandbox.clone());
    Browser::new(Arc::new(move || launch_browser(sandbox.clone()).boxed()), root)
}

pub async fn launch_browser(sandbox: Sandbox) -> anyhow::Result<Pipe> {
    let Some(program) = sandbox.first_program(browser::PROGRAMS).await? else {
        bail!("the image has no browser: install one of {}", browser::PROGRAMS.join(", "));
    };
    let argv = [program].into_iter().chain(browser::flags());
    let process = sandbox.start(Permit::to_read(Call::exec(argv)), Io::DevTools, Life::Service).await?;
    Ok(Pipe { output: Box::new(process.input()), input: Box::new(process.into_reader(|_, _| true)) })
}

impl Tools {
    pub(super) async fn browse(&self, Visit { steps }: Visit) -> Attempt {
        self.authorize(Call::tool("browser")).await?;
        let mut kept = self.tab.lock().await;
        let visit = async {
            let tab = match kept.take() {
                Some(tab) => tab,
                None => self.browser.tab().await?,
            };
            kept.insert(tab).run(&steps, Detail::Full).await
        };
        match visit.await {
            Ok(report) => {
                let text = crate::text::clip(&report.to_string(), self.output_bytes());
                let response = if report.failure.is_some() { Response::failed(text) } else { Response::ok(text) };
                Ok(Response { pictures: report.screenshots, ..response })
            }
            Err(error) => refuse(format!("the browser did not run: {error:#}")),
        }
    }
}
