//! Real mouse and keyboard events, aimed by our script in the page.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{
    keys::Chord,
    page::{Fault, Page},
    selector::Selector,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Button {
    #[default]
    Left,
    Middle,
    Right,
}

pub async fn click(page: &mut Page, target: &Selector, button: Button, count: u64, end: Instant) -> Result<(), Fault> {
    page.note_mouse();
    loop {
        let point = page.ask("aim", &json!({"target": target, "purpose": "click"}), end).await?;
        // Sent together: a move alone would wait for the next frame, but a press behind it flushes it.
        let mut events = vec![mouse("mouseMoved", &point, json!({}))];
        for number in 1..=count {
            let press = json!({"button": button, "clickCount": number});
            events.extend([mouse("mousePressed", &point, press.clone()), mouse("mouseReleased", &point, press)]);
        }
        match dispatch(page, events).await?.as_str() {
            None => return Ok(()),
            Some(other) if Instant::now() >= end => {
                return Err(Fault::Step(format!("{other} came under the pointer each time, in its place")));
            }
            Some(_) => {}
        }
    }
}

pub async fn hover(page: &mut Page, target: &Selector, deadline: Instant) -> Result<(), Fault> {
    page.note_mouse();
    let point = page.ask("aim", &json!({"target": target, "purpose": "hover"}), deadline).await?;
    dispatch(page, vec![mouse("mouseMoved", &point, json!({}))]).await.map(drop)
}

pub async fn wheel(page: &mut Page, pixels: i32, target: Option<&Selector>, deadline: Instant) -> Result<(), Fault> {
    page.note_mouse();
    let point = match target {
        Some(target) => page.ask("aim", &json!({"target": target, "purpose": "hover"}), deadline).await?,
        None => json!({"x": page.viewport().0 / 2, "y": page.viewport().1 / 2}),
    };
    // The compositor does the scrolling. It knows the page only after a frame, and tells the page with a later one.
    page.ask("frame", &Value::Null, deadline).await?;
    page.call_all([mouse("mouseWheel", &point, json!({"deltaX": 0, "deltaY": pixels}))]).await?;
    page.ask("frame", &Value::Null, deadline).await.map(drop)
}

pub async fn fill(page: &Page, target: &Selector, value: &str, deadline: Instant) -> Result<(), Fault> {
    if page.ask("prepareFill", &json!({"target": target, "value": value}), deadline).await? != "type" {
        return Ok(());
    }
    match value {
        "" => page.call_all(Chord::delete().events()).await,
        _ => page.call_all([("Input.insertText", json!({"text": value}))]).await,
    }
}

pub async fn press(page: &Page, chord: &Chord, target: Option<&Selector>, deadline: Instant) -> Result<(), Fault> {
    match target {
        Some(target) => page.ask("focus", &json!({"target": target}), deadline).await?,
        None => page.ask("load", &Value::Null, deadline).await?,
    };
    dispatch(page, chord.events()).await.map(drop)
}

pub async fn upload(
    page: &mut Page,
    target: &Selector,
    root: &str,
    paths: &[String],
    end: Instant,
) -> Result<(), Fault> {
    let absolute = |path: &String| if path.starts_with('/') { path.clone() } else { format!("{root}/{path}") };
    let files: Vec<String> = paths.iter().map(absolute).collect();
    let route = page.ask("prepareUpload", &json!({"target": target, "count": files.len()}), end).await?;

    // Chromium accepts a path with no file behind it, so try the files on an input that the page cannot see.
    set_files(page, "probe", &files).await?;
    if let Some(path) = page.ask("unreadable", &Value::Null, end).await?.as_u64().and_then(|i| files.get(i as usize)) {
        return Err(Fault::Step(format!("there is no readable file at {path}")));
    }
    if route == "input" {
        return set_files(page, "input", &files).await;
    }
    page.update(|observed| observed.chooser = None);
    click(page, target, Button::Left, 1, end).await?;
    let Ok(input) = timeout_at(end, page.until(|observed| observed.chooser)).await else {
        return Err(Fault::Step("it is no file input, and a click on it opened no file chooser".into()));
    };
    page.call("DOM.setFileInputFiles", json!({"files": files, "backendNodeId": input?})).await.map(drop)
}

/// `which` names a field of `uploads` in `act.js`.
async fn set_files(page: &Page, which: &str, files: &[String]) -> Result<(), Fault> {
    let world = page.read(|observed| observed.world.clone());
    let params = json!({"expression": format!("uploads.{which}"), "uniqueContextId": world});
    let input = page.call("Runtime.evaluate", params).await?;
    page.call("DOM.setFileInputFiles", json!({"files": files, "objectId": input["result"]["objectId"]})).await.map(drop)
}

/// Sends the events, then asks the page whether a click missed. Input is acknowledged on a channel of its own, so the
/// question also ensures that we have heard of any navigation or request that the events caused.
async fn dispatch(page: &Page, events: Vec<(&'static str, Value)>) -> Result<Value, Fault> {
    let world = page.read(|observed| observed.world.clone()).unwrap_or_default();
    page.call_all(events).await?;
    match page.ask_in(&world, "missed", &Value::Null, Duration::ZERO).await {
        // The document is gone, so the events took effect.
        Err(Fault::Refused(_)) => Ok(Value::Null),
        other => other,
    }
}

fn mouse(kind: &str, point: &Value, mut params: Value) -> (&'static str, Value) {
    params["type"] = kind.into();
    params["x"] = point["x"].clone();
    params["y"] = point["y"].clone();
    ("Input.dispatchMouseEvent", params)
}
