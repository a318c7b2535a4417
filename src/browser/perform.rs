//! Carries out one step on a page.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{
    connection::text,
    input,
    observed::describe_exception,
    page::{Fault, Page},
    screenshot::capture,
    step::{Action, Expectation, Step},
};
use crate::picture::Picture;

/// Between attempts to reach a server that is not listening yet.
const REDIAL_PAUSE: Duration = Duration::from_millis(200);

pub enum Output {
    Nothing,
    Text(String),
    Picture(Picture),
}

pub async fn perform(page: &mut Page, step: &Step, root: &str, deadline: Instant) -> Result<Output, Fault> {
    match step.action() {
        Action::Goto(url) => goto(page, url, step, deadline).await?,
        Action::Reload => reload(page, deadline).await?,
        Action::Back => back(page, deadline).await?,
        Action::Click { target, button, count } => input::click(page, target, *button, *count, deadline).await?,
        Action::Hover(target) => input::hover(page, target, deadline).await?,
        Action::Fill { target, value } => input::fill(page, target, value, deadline).await?,
        Action::Select { target, values } => {
            page.ask("select", &json!({"target": target, "values": values}), deadline).await?;
        }
        Action::Press { chord, target } => input::press(page, chord, target.as_ref(), deadline).await?,
        Action::ScrollTo(target) => {
            page.ask("reveal", &json!({"target": target}), deadline).await?;
        }
        Action::ScrollBy { pixels, target } => input::wheel(page, *pixels, target.as_ref(), deadline).await?,
        Action::Upload { target, paths } => input::upload(page, target, root, paths, deadline).await?,
        Action::Resize(width, height) => {
            page.resize((*width, *height)).await?;
            if page.require_document().is_ok() {
                // Resize handlers run with the next frame.
                page.ask("frame", &Value::Null, deadline).await?;
            }
        }
        Action::Pause(duration) => sleep(*duration).await,
        Action::WaitFor(target) => {
            page.ask("element", &json!({"target": target, "state": "visible"}), deadline).await?;
        }
        Action::Screenshot(extent) => {
            page.require_document()?;
            page.settle(deadline).await?;
            return capture(page, *extent).await.map(Output::Picture);
        }
        Action::Evaluate(expression) => return evaluate(page, expression, deadline).await.map(Output::Text),
        Action::Dialog(answer) => page.update(|observed| observed.next_answer = Some(answer.clone())),
        Action::ExpectDialog(message) => expect_dialog(page, message, deadline).await?,
        Action::Expect(expectation) => expect(page, expectation, deadline).await?,
    }
    Ok(Output::Nothing)
}

async fn goto(page: &Page, url: &str, step: &Step, deadline: Instant) -> Result<(), Fault> {
    page.settle(deadline).await?;
    loop {
        let before = page.read(|observed| observed.documents);
        let Ok(answer) = timeout_at(deadline, page.call("Page.navigate", json!({"url": url}))).await else {
            page.call("Page.stopLoading", json!({})).await?;
            return Err(Fault::Step(format!("the server did not answer {url} in time")));
        };
        let answer = answer?;
        let error = text(&answer["errorText"]);
        // A move to another fragment has no loader, and an aborted load leaves the old document in place.
        if answer.get("loaderId").is_some() && error != "net::ERR_ABORTED" {
            page.until(|observed| (observed.documents > before).then_some(())).await?;
        }
        let hint = match error {
            "" => return page.ask("load", &Value::Null, deadline).await.map(drop),
            "net::ERR_CONNECTION_REFUSED" if step.has_own_timeout() && Instant::now() + REDIAL_PAUSE < deadline => {
                sleep(REDIAL_PAUSE).await;
                continue;
            }
            "net::ERR_CONNECTION_REFUSED" => "; nothing is listening on that port",
            "net::ERR_NAME_NOT_RESOLVED" | "net::ERR_INTERNET_DISCONNECTED" => "; the browser reaches only localhost",
            "net::ERR_ABORTED" => "; it is a download, or has no content",
            _ => "",
        };
        return Err(Fault::Step(format!("cannot load {url}: {error}{hint}")));
    }
}

async fn reload(page: &Page, deadline: Instant) -> Result<(), Fault> {
    if page.read(|observed| observed.url.is_empty()) {
        return page.require_document();
    }
    page.settle(deadline).await?;
    let before = page.read(|observed| observed.documents);
    page.call("Page.reload", json!({})).await?;
    page.until(|observed| (observed.documents > before).then_some(())).await?;
    page.ask("load", &Value::Null, deadline).await.map(drop)
}

async fn back(page: &Page, deadline: Instant) -> Result<(), Fault> {
    page.settle(deadline).await?;
    let history = page.call("Page.getNavigationHistory", json!({})).await?;
    let previous = history["currentIndex"].as_u64().and_then(|index| index.checked_sub(1));
    let entry = previous.map(|index| &history["entries"][index as usize]);
    let Some(entry) = entry.filter(|entry| text(&entry["url"]).starts_with("http")) else {
        return Err(Fault::Step("there is no earlier page".into()));
    };
    let before = page.read(|observed| observed.moves);
    page.call("Page.navigateToHistoryEntry", json!({"entryId": entry["id"]})).await?;
    page.until(|observed| (observed.moves > before).then_some(())).await?;
    page.ask("load", &Value::Null, deadline).await.map(drop)
}

/// Runs in the page's own world, where the app's variables are.
async fn evaluate(page: &Page, expression: &str, deadline: Instant) -> Result<String, Fault> {
    page.ask("load", &Value::Null, deadline).await?;
    let work = async {
        // REPL mode allows `await` at the top level, and a `const` that an earlier step declared too.
        let params = json!({"expression": expression, "replMode": true, "awaitPromise": true, "userGesture": true});
        let mut answer = page.call("Runtime.evaluate", params).await?;
        if let (Some(object), None) = (answer["result"].get("objectId"), answer.get("exceptionDetails")) {
            let params = json!({
                "functionDeclaration": include_str!("show.js"),
                "objectId": object,
                "arguments": [{"objectId": object}],
                "awaitPromise": true,
            });
            answer = page.call("Runtime.callFunctionOn", params).await?;
            if answer.get("exceptionDetails").is_none() {
                return Ok(text(&answer["result"]["value"]).to_owned());
            }
        }
        match (answer.get("exceptionDetails"), &answer["result"]) {
            (Some(details), _) => Err(Fault::Step(format!("it threw {}", describe_exception(details)))),
            (None, result) => Ok(match result.get("value") {
                Some(value) => value.to_string(),
                None => result["description"].as_str().unwrap_or("undefined").to_owned(),
            }),
        }
    };
    if let Ok(outcome) = timeout_at(deadline, work).await {
        return outcome;
    }
    // A page that cannot answer this either is hung, and the step's outer deadline says so.
    page.ask("load", &Value::Null, deadline).await?;
    Err(Fault::Step("its promise did not settle in time".into()))
}

async fn expect(page: &Page, expectation: &Expectation, deadline: Instant) -> Result<(), Fault> {
    let arguments = json!(expectation);
    let operation = text(&arguments["operation"]);
    page.ask(operation, &arguments, deadline).await?;
    if expectation.is_absence() {
        page.settle(deadline).await?;
        page.ask(operation, &arguments, deadline).await?;
    }
    Ok(())
}

async fn expect_dialog(page: &Page, message: &str, deadline: Instant) -> Result<(), Fault> {
    let shown = page.until(|observed| observed.dialogs.iter().position(|shown| shown.contains(message)));
    tokio::select! {
        biased;
        index = shown => {
            let index = index?;
            page.update(|observed| observed.dialogs.remove(index));
            Ok(())
        }
        () = sleep_until(deadline) => Err(Fault::Step(page.read(|observed| match observed.dialogs.back() {
            Some(last) => format!("the last dialog said {last:?}"),
            None => "no dialog opened".into(),
        }))),
    }
}
