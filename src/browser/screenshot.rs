//! Screenshots that fit a model's limits.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use super::{
    connection::text,
    limits::MAX_SCREENSHOT_SIDE,
    page::{Fault, Page},
};
use crate::picture::Picture;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Extent {
    Viewport,
    FullPage,
}

pub async fn capture(page: &Page, extent: Extent) -> Result<Picture, Fault> {
    let mut params = json!({"format": "png"});
    if extent == Extent::FullPage {
        let content = &page.call("Page.getLayoutMetrics", json!({})).await?["cssContentSize"];
        let side = |name: &str, least: u64| {
            (content[name].as_f64().unwrap_or_default() as u64).max(least).min(MAX_SCREENSHOT_SIDE)
        };
        let (width, height) = (side("width", page.viewport().0), side("height", page.viewport().1));
        params["clip"] = json!({"x": 0, "y": 0, "width": width, "height": height, "scale": 1});
        params["captureBeyondViewport"] = true.into();
    }
    let answer = page.call("Page.captureScreenshot", params).await?;
    let decoded = Picture::decode(BASE64_STANDARD.decode(text(&answer["data"])).unwrap_or_default()).await;
    decoded.map_err(|error| Fault::Step(format!("the screenshot is unusable: {error}")))
}
