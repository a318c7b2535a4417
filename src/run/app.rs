//! Starts the app, and learns where it listens.

use super::INIT;
use super::site::Site;
use crate::agent::tools::{Service, Tools};
use sandbox::{Call, Error};
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::Instant;

/// The service that `init.sh` runs as.
pub const APP: &str = "app";
const FIRST_PORT_PATIENCE: Duration = Duration::from_secs(45);
const OTHER_PORTS_PATIENCE: Duration = Duration::from_secs(8);
/// For an app that has been seen to listen on nothing.
const SILENT_PATIENCE: Duration = Duration::from_millis(500);
/// Ports from here up are the kernel's choice, and differ each time.
const EPHEMERAL: u16 = 32768;

impl Site {
    /// Starts `init.sh`, and waits until it listens on `needed` and wherever it did before, or has ended.
    /// Returns the ports; the inner error is why it is not running.
    pub async fn start_app(&self, tools: &Tools, needed: &BTreeSet<u16>) -> anyhow::Result<Result<Vec<u16>, String>> {
        let permit = match tools.authorize(Call { tool: "service".into(), ..Call::exec([format!("./{INIT}")]) }).await {
            Ok(permit) => permit,
            Err(denial) => return Ok(Err(denial.to_string())),
        };
        let localhost = tools.sandbox.localhost_of(&permit).await?;
        let app = tools.services.add(APP, Service::start(&tools.sandbox, permit).await?);
        let mut listening = localhost.listening();
        let seen = self.ports.borrow().clone();
        let is_silent = needed.is_empty() && seen.as_ref().is_some_and(BTreeSet::is_empty);
        let expected = seen.unwrap_or_default().union(needed).copied().collect::<Vec<_>>();
        let (mut deadline, mut ports) =
            (Instant::now() + if is_silent { SILENT_PATIENCE } else { FIRST_PORT_PATIENCE }, Vec::new());
        while ports.is_empty() || !expected.iter().all(|port| ports.contains(port)) {
            let change = tokio::select! {
                change = tokio::time::timeout_at(deadline, listening.next()) => change.ok(),
                () = app.ended() => None,
            };
            let Some(now) = change else { break };
            let now = now.ok_or_else(|| Error::Lost("the app's cell was lost as it started".into()))?;
            if ports.is_empty() && !now.is_empty() {
                deadline = Instant::now() + OTHER_PORTS_PATIENCE;
            }
            ports = now;
        }
        app.require_cell()?;
        match app.exit() {
            Some(0) => {}
            Some(code) => return Ok(Err(format!("./{INIT} ended with exit {code}:\n{}", app.read()))),
            None => self.remember(&ports),
        }
        Ok(Ok(ports))
    }

    /// Notes where the app listens now that it has been in use, so that its next start waits for all of that.
    pub async fn observe_app(&self, tools: &Tools) -> anyhow::Result<()> {
        if let Some(app) = tools.services.get(APP).filter(|app| app.exit().is_none()) {
            let ports = tools.sandbox.localhost_of(&app.permit).await?.listening().next().await;
            ports.iter().for_each(|ports| self.remember(ports));
        }
        Ok(())
    }

    fn remember(&self, ports: &[u16]) {
        let fixed: BTreeSet<u16> = ports.iter().copied().filter(|port| *port < EPHEMERAL).collect();
        self.ports.replace((ports.is_empty() || !fixed.is_empty()).then_some(fixed));
    }
}
