//! A page or a browser that crashes, hangs or talks nonsense.

use std::sync::Arc;

use harness::browser::{Detail, Launcher, Pipe, Tab};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::{SITE, browser, fails, passes, run, site, tab_with};

/// Slips in Chromium's own crash command when it sees a step with the text `crash with <method>`.
fn crashable(launcher: Launcher) -> Launcher {
    Arc::new(move || {
        let launched = launcher();
        Box::pin(async move {
            let Pipe { input, mut output } = launched.await?;
            let (ours, theirs) = tokio::io::duplex(1 << 16);
            tokio::spawn(async move {
                let mut commands = BufReader::new(theirs).split(0);
                while let Ok(Some(command)) = commands.next_segment().await {
                    let mut text = String::from_utf8(command).unwrap();
                    let session = serde_json::from_str::<Value>(&text).unwrap()["sessionId"].take();
                    if text.contains("crash with Page.crash") {
                        text += &format!("\0{}", json!({"id": 0, "method": "Page.crash", "sessionId": session}));
                    } else if text.contains("crash with Browser.crash") {
                        text += &format!("\0{}", json!({"id": 0, "method": "Browser.crash"}));
                    }
                    let _ = output.write_all(format!("{text}\0").as_bytes()).await;
                }
            });
            Ok(Pipe { input, output: Box::new(ours) })
        })
    })
}

async fn assert_restarts(tab: &mut Tab, reason: &str) {
    let steps = json!([{"goto": SITE}, {"expect_text": "At /"}]);
    let report = passes(tab, steps.clone()).await.to_string();
    assert!(report.starts_with(&format!("Note: {reason}")) && report.contains("restarted"), "{report}");
    assert!(passes(tab, steps).await.notes.is_empty());
}

#[tokio::test]
async fn a_crash_fails_the_step_and_the_next_run_restarts() {
    let browser = browser(crashable(site().await));
    let (mut tab, mut bystander) = (browser.tab().await.unwrap(), browser.tab().await.unwrap());
    passes(&mut tab, json!([{"goto": SITE}])).await;
    passes(&mut bystander, json!([{"goto": SITE}])).await;

    fails(&mut tab, json!({"expect_text": "crash with Page.crash", "timeout_ms": 30000}), "the page crashed").await;
    assert_restarts(&mut tab, "the page crashed").await;
    assert!(passes(&mut bystander, json!([{"expect_text": "At /"}])).await.notes.is_empty());

    let step = json!({"expect_text": "crash with Browser.crash", "timeout_ms": 30000});
    fails(&mut tab, step, "the browser crashed").await;
    assert_restarts(&mut tab, "the browser crashed").await;
    bystander.reset().await;
    assert_restarts(&mut bystander, "the browser crashed").await;
}

#[tokio::test]
async fn an_endless_loop_fails_the_step_and_the_next_run_restarts() {
    let mut tab = tab_with("<button onclick='for (;;);'>Spin</button>").await;
    let report = run(&mut tab, json!([{"click": "button", "timeout_ms": 100}]), Detail::Full).await;
    assert!(report.failure.unwrap().message.contains("stopped responding"));
    assert_restarts(&mut tab, "the page stopped responding").await;
}

#[tokio::test]
async fn a_browser_that_cannot_start_is_an_error() {
    let missing: Launcher = Arc::new(|| Box::pin(async { anyhow::bail!("no such program") }));
    let error = browser(missing).warm().await.unwrap_err();
    assert_eq!(format!("{error:#}"), "cannot start Chromium: no such program");
}

#[tokio::test]
async fn nonsense_or_an_endless_message_ends_the_connection() {
    for start in [&b"not json\0"[..], b"{\"id\": 1, \"result\": \""] {
        let launcher: Launcher = Arc::new(move || {
            let input = Box::new(start.chain(tokio::io::repeat(b'a')));
            Box::pin(async { Ok(Pipe { input, output: Box::new(tokio::io::sink()) }) })
        });
        let error = browser(launcher).warm().await.unwrap_err();
        assert_eq!(format!("{error:#}"), "cannot start Chromium: the browser exited");
    }
}
