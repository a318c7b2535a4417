//! The policy's `notify`: tells a command or a webhook when a run ends or needs the user.

use crate::events::{Event, Record};
use crate::text;
use anyhow::{Context, ensure};
use sandbox::policy::Notify;
use serde_json::json;
use std::process::Stdio;
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio_util::task::TaskTracker;

const PATIENCE: Duration = Duration::from_secs(15);

/// Deliveries are spawned on `tracker`, so that the run can wait for them before it exits.
pub fn reader(notify: Notify, project: String, tracker: TaskTracker) -> impl FnMut(&Record) {
    let mut has_told_of_waiting = false;
    move |record| {
        let news = match &record.event {
            Event::RunEnded { reason, passing, total, .. } => {
                format!("stopped: {reason}; {passing} of {total} features pass")
            }
            Event::Blocked { reason } => format!("feature {} is blocked: {reason}", record.feature.unwrap_or_default()),
            Event::Landed { branch, waiting: Some(why), .. } if !std::mem::replace(&mut has_told_of_waiting, true) => {
                format!("work waits on branch {branch}: {why}")
            }
            _ => return,
        };
        // Chat services read `<…>` as a link or a mention.
        let summary = text::line(&format!("harness in {project}: {news}"), 500).replace('<', "‹");
        let (message, notify) =
            (json!({ "text": summary, "project": project, "event": record }).to_string(), notify.clone());
        tracker.spawn(async move {
            let delivery =
                async { tokio::join!(run(&notify.command, &message), post(notify.webhook.as_deref(), &message)) };
            let results = tokio::time::timeout(PATIENCE, delivery)
                .await
                .context("it took too long")
                .and_then(|(run, post)| run.and(post));
            results.unwrap_or_else(|error| crate::views::stderr::complain(&format!("`notify` failed: {error:#}")));
        });
    }
}

async fn run(argv: &[String], message: &str) -> anyhow::Result<()> {
    let Some((program, args)) = argv.split_first() else { return Ok(()) };
    let mut command = tokio::process::Command::new(program);
    // Not in the project, where it could pick up what an agent wrote; and without the model's key.
    command.args(args).current_dir("/").stdin(Stdio::piped()).stdout(Stdio::null()).kill_on_drop(true);
    for name in crate::model::SECRET_VARIABLES {
        command.env_remove(name);
    }
    let mut child = command.spawn().with_context(|| program.clone())?;
    let _ = child.stdin.take().context("it has no input")?.write_all(message.as_bytes()).await;
    ensure!(child.wait().await?.success(), "{program} did not succeed");
    Ok(())
}

async fn post(url: Option<&str>, message: &str) -> anyhow::Result<()> {
    let Some(url) = url else { return Ok(()) };
    let request = reqwest::Client::builder()
        .build()?
        .post(url)
        .header("content-type", "application/json")
        .body(message.to_owned());
    // A webhook's URL is its secret.
    request.send().await.and_then(reqwest::Response::error_for_status).map_err(reqwest::Error::without_url)?;
    Ok(())
}
