//! One Chromium, started on first use and again after a crash.

use std::sync::Arc;

use anyhow::Context;
use futures_util::future::BoxFuture;
use serde_json::{Value, json, value::RawValue};
use tokio::{sync::Mutex, time::timeout};

use super::{
    connection::{Connection, Pipe, ROOT, parse, text},
    limits::{LAUNCH_TIMEOUT, OPEN_TIMEOUT, VIEWPORT},
    page::Page,
    tab::Tab,
};

/// Starts one of [`PROGRAMS`] with [`flags`].
pub type Launcher = Arc<dyn Fn() -> BoxFuture<'static, anyhow::Result<Pipe>> + Send + Sync>;

/// Names to try on `PATH`, fastest first.
pub const PROGRAMS: &[&str] =
    &["chromium-headless-shell", "chrome-headless-shell", "chromium", "chromium-browser", "google-chrome"];

/// Chromium's arguments. Each call names a new profile folder, so that several can run in one container.
pub fn flags() -> Vec<String> {
    let fixed = [
        "--headless",
        "--remote-debugging-pipe",
        // The container is the sandbox; Chromium's own needs capabilities that a cell lacks.
        "--no-sandbox",
        "--disable-dev-shm-usage",
        // Fewer processes mean fewer hops for each request and frame.
        "--disable-gpu",
        "--in-process-gpu",
        "--enable-features=NetworkServiceInProcess2",
        // A navigation keeps its process and its frame, and with them the compiled scripts.
        "--disable-site-isolation-trials",
        "--disable-back-forward-cache",
        "--disable-features=RenderDocument,BackForwardCache,ProactivelySwapBrowsingInstance,PaintHolding,\
         SpareRendererForSitePerProcess,Translate,MediaRouter,OptimizationHints,HttpsUpgrades",
        // Without this, input that comes before the first frame is dropped.
        "--allow-pre-commit-input",
        "--disable-smooth-scrolling",
        "--disable-background-timer-throttling",
        "--disable-renderer-backgrounding",
        "--disable-backgrounding-occluded-windows",
        "--disable-ipc-flooding-protection",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-extensions",
        "--disable-breakpad",
        "--no-first-run",
        "--no-proxy-server",
        "--mute-audio",
        "--hide-scrollbars",
        "--force-color-profile=srgb",
        // A container has no mouse, so `@media (hover: hover)` would be false and hover styles would never apply.
        "--blink-settings=primaryHoverType=2,availableHoverTypes=2,primaryPointerType=4,availablePointerTypes=4",
    ];
    let window = format!("--window-size={},{}", VIEWPORT.0, VIEWPORT.1);
    let profile = format!("--user-data-dir=/var/tmp/chromium-{:016x}", fastrand::u64(..));
    fixed.into_iter().map(String::from).chain([window, profile]).collect()
}

/// A handle on one Chromium, which ends when the last handle and the last tab are dropped.
#[derive(Clone)]
pub struct Browser {
    launcher: Launcher,
    root: Arc<str>,
    running: Arc<Mutex<Option<Arc<Connection>>>>,
}

impl Browser {
    /// Starts nothing yet. `root` is the project's folder in the container, where `upload` looks for files.
    pub fn new(launcher: Launcher, root: String) -> Self {
        Self { launcher, root: root.into(), running: Arc::default() }
    }

    /// Starts Chromium ahead of need.
    pub async fn warm(&self) -> anyhow::Result<()> {
        self.connection().await.map(drop)
    }

    /// A blank tab that shares no state with any other.
    pub async fn tab(&self) -> anyhow::Result<Tab> {
        Ok(Tab::new(self.clone(), self.page().await?))
    }

    pub(super) fn root(&self) -> &str {
        &self.root
    }

    /// A Chromium that cannot open a page is dead or stuck, so it is replaced, once.
    pub(super) async fn page(&self) -> anyhow::Result<Page> {
        let open = async |connection: Arc<Connection>| {
            let opened = timeout(OPEN_TIMEOUT, Page::open(connection.clone())).await;
            opened.context("no answer").and_then(|page| Ok(page?)).inspect_err(|_| connection.close())
        };
        match open(self.connection().await?).await {
            Ok(page) => Ok(page),
            Err(_) => open(self.connection().await?).await.context("Chromium cannot open a page"),
        }
    }

    async fn connection(&self) -> anyhow::Result<Arc<Connection>> {
        let mut running = self.running.lock().await;
        if let Some(connection) = running.as_ref().filter(|connection| !connection.is_closed()) {
            return Ok(connection.clone());
        }
        let launched = timeout(LAUNCH_TIMEOUT, self.launch()).await;
        let connection = launched.context("no answer").flatten().context("cannot start Chromium")?;
        Ok(running.insert(Arc::new(connection)).clone())
    }

    async fn launch(&self) -> anyhow::Result<Connection> {
        let connection = Connection::new((self.launcher)().await?);
        connection.listen(ROOT, Box::new(close_popup));
        let pages = json!({"discover": true, "filter": [{"type": "page"}]});
        connection.call(ROOT, "Target.setDiscoverTargets", pages).await?;
        Ok(connection)
    }
}

/// A popup shares its opener's process, where one unanswered dialog would freeze both.
fn close_popup(event: &str, params: &RawValue) -> Option<(&'static str, Value)> {
    if event != "Target.targetCreated" {
        return None;
    }
    let target = &parse(params)["targetInfo"];
    (!text(&target["openerId"]).is_empty()).then(|| ("Target.closeTarget", json!({"targetId": target["targetId"]})))
}
