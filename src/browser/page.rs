//! One page in a browser context of its own: commands to it, calls into our script, and its return to a clean state.

use std::{sync::Arc, time::Duration};

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{
    connection::{CallError, Connection, ROOT, text},
    limits::{LEAVE_PATIENCE, REQUEST_PATIENCE, VIEWPORT},
    observed::{Content, Footprint, Observed, Traffic, WORLD, describe_exception},
};

const SCRIPT: &str = concat!(
    "if (window === top) (() => { 'use strict';\n",
    include_str!("tree.js"),
    include_str!("roles.js"),
    include_str!("find.js"),
    include_str!("outline.js"),
    include_str!("wait.js"),
    include_str!("act.js"),
    include_str!("expect.js"),
    include_str!("entry.js"),
    "})()"
);

/// Why a step did not succeed.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The page is not as the step needs it.
    #[error("{0}")]
    Step(String),
    #[error("the browser refused: {0}")]
    Refused(String),
    #[error("the page crashed")]
    PageCrashed,
    #[error("the browser crashed")]
    BrowserCrashed,
}

impl From<CallError> for Fault {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Closed => Self::BrowserCrashed,
            CallError::Refused(message) => Self::Refused(message),
        }
    }
}

/// Disposes of the context when dropped, with its pages, its storage and its processes.
struct Context {
    connection: Arc<Connection>,
    id: Value,
}

impl Drop for Context {
    fn drop(&mut self) {
        self.connection.tell(ROOT, "Target.disposeBrowserContext", json!({"browserContextId": self.id}));
    }
}

/// No method here has a deadline for the browser's answer: [`super::Tab`] sets one around each step.
pub struct Page {
    context: Context,
    session: String,
    observed: watch::Sender<Observed>,
    viewport: (u64, u64),
    mouse_moved: bool,
}

impl Drop for Page {
    fn drop(&mut self) {
        self.context.connection.forget(&self.session);
    }
}

impl Page {
    pub async fn open(connection: Arc<Connection>) -> Result<Page, Fault> {
        let id = connection.call(ROOT, "Target.createBrowserContext", json!({})).await?["browserContextId"].clone();
        let context = Context { connection: connection.clone(), id: id.clone() };
        connection.tell(ROOT, "Browser.setDownloadBehavior", json!({"behavior": "deny", "browserContextId": id}));
        let clipboard = ["clipboardReadWrite", "clipboardSanitizedWrite"];
        connection.tell(ROOT, "Browser.grantPermissions", json!({"permissions": clipboard, "browserContextId": id}));
        let blank = json!({"url": "about:blank", "browserContextId": id});
        let target = connection.call(ROOT, "Target.createTarget", blank).await?["targetId"].clone();
        let attach = json!({"targetId": target, "flatten": true});
        let session = text(&connection.call(ROOT, "Target.attachToTarget", attach).await?["sessionId"]).to_owned();

        // A page's main frame has the id of its target.
        let observed = watch::Sender::new(Observed::new(text(&target).to_owned()));
        let page = Page { context, session, observed: observed.clone(), viewport: VIEWPORT, mouse_moved: false };
        connection.listen(
            &page.session,
            Box::new(move |event, params| {
                let mut reply = None;
                observed.send_modify(|observed| reply = observed.apply(event, params));
                reply
            }),
        );
        page.call_all([
            ("Page.enable", json!({})),
            ("Runtime.enable", json!({})),
            // Otherwise V8 walks the stack for each request and each `new Error`, which React makes by the thousand.
            ("Runtime.setMaxCallStackSizeToCapture", json!({"size": 0})),
            ("Log.enable", json!({})),
            ("Page.addScriptToEvaluateOnNewDocument", json!({"source": SCRIPT, "worldName": WORLD})),
            ("Page.setInterceptFileChooserDialog", json!({"enabled": true})),
            ("Emulation.setFocusEmulationEnabled", json!({"enabled": true})),
            metrics(VIEWPORT),
        ])
        .await?;
        Ok(page)
    }

    pub async fn call(&self, method: &str, params: Value) -> Result<Value, Fault> {
        self.unless_crashed(self.context.connection.call(&self.session, method, params)).await?.map_err(Fault::from)
    }

    /// Sends the commands together, in order, for one round trip.
    pub async fn call_all(&self, commands: impl IntoIterator<Item = (&'static str, Value)>) -> Result<(), Fault> {
        let send = |(method, params)| self.context.connection.call(&self.session, method, params);
        let answers: Vec<_> = commands.into_iter().map(send).collect();
        self.unless_crashed(try_join_all(answers)).await??;
        Ok(())
    }

    pub fn tell(&self, method: &str, params: Value) {
        self.context.connection.tell(&self.session, method, params);
    }

    /// A crashed renderer never answers the commands that it had.
    async fn unless_crashed<T>(&self, work: impl Future<Output = T>) -> Result<T, Fault> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            Err(crash) = self.until(|_| None::<()>) => Err(crash),
        }
    }

    pub fn crash(&self) -> Option<Fault> {
        if self.context.connection.is_closed() {
            return Some(Fault::BrowserCrashed);
        }
        self.read(|observed| observed.crashed).then_some(Fault::PageCrashed)
    }

    pub fn read<T>(&self, look: impl FnOnce(&Observed) -> T) -> T {
        look(&self.observed.borrow())
    }

    pub fn update<T: Default>(&self, change: impl FnOnce(&mut Observed) -> T) -> T {
        let mut result = T::default();
        self.observed.send_modify(|observed| result = change(observed));
        result
    }

    /// Waits for the events after which `look` finds something.
    pub async fn until<T>(&self, look: impl Fn(&Observed) -> Option<T>) -> Result<T, Fault> {
        let mut changes = self.observed.subscribe();
        loop {
            if let Some(crash) = self.crash() {
                return Err(crash);
            }
            if let Some(found) = self.read(&look) {
                return Ok(found);
            }
            tokio::select! {
                _ = changes.changed() => {}
                () = self.context.connection.closed() => {}
            }
        }
    }

    /// Runs one of the operations in `entry.js`, which waits in the page until it succeeds or the deadline passes.
    /// If the document goes away meanwhile, it runs again in the next one.
    pub async fn ask(&self, operation: &str, arguments: &Value, deadline: Instant) -> Result<Value, Fault> {
        let mut gone = None;
        loop {
            if let Some(since) = self.read(|observed| observed.leaving) {
                let left = self.until(|observed| observed.leaving.is_none().then_some(()));
                let _ = timeout_at(since + LEAVE_PATIENCE, left).await;
            }
            self.require_document()?;
            let world = self.until(|observed| observed.world.clone().filter(|id| Some(id) != gone.as_ref())).await?;
            self.require_document()?;
            let time_left = deadline.saturating_duration_since(Instant::now());
            match self.ask_in(&world, operation, arguments, time_left).await {
                Err(Fault::Refused(why)) if means_document_gone(&why) => gone = Some(world),
                other => return other,
            }
        }
    }

    /// Runs an operation once, in the document that `world` belongs to.
    pub async fn ask_in(&self, world: &str, operation: &str, input: &Value, wait: Duration) -> Result<Value, Fault> {
        let expression = format!("harness({operation:?}, {input}, {})", wait.as_millis());
        let params =
            json!({"expression": expression, "uniqueContextId": world, "awaitPromise": true, "returnByValue": true});
        let answer = self.call("Runtime.evaluate", params).await?;
        if let Some(details) = answer.get("exceptionDetails") {
            return Err(Fault::Step(describe_exception(details)));
        }
        match &answer["result"]["value"] {
            outcome if outcome.get("done").is_some() => Ok(outcome["done"].clone()),
            outcome => Err(Fault::Step(text(&outcome["unmet"]).to_owned())),
        }
    }

    /// An absence would be trivially true of a blank page or of Chromium's error page.
    pub fn require_document(&self) -> Result<(), Fault> {
        self.read(|observed| match observed.content {
            Content::Document => Ok(()),
            Content::Blank => Err(Fault::Step("no page is open; begin with `goto`".into())),
            Content::Error => Err(Fault::Step(format!("{} did not load", observed.url))),
        })
    }

    /// Waits, for a bounded time, until the page has no request under way and has acted on the answers.
    /// Otherwise a reload could cancel a save, and an absence could be true only because the data has not come.
    pub async fn settle(&self, deadline: Instant) -> Result<(), Fault> {
        let deadline = deadline.min(Instant::now() + REQUEST_PATIENCE);
        while self.require_document().is_ok() && Instant::now() < deadline {
            if let Some(end) = self.read(Observed::busy_until) {
                let quiet = self.until(|observed| observed.busy_until().is_none().then_some(()));
                timeout_at(end.min(deadline), quiet).await.unwrap_or(Ok(()))?;
            }
            let before = self.read(|observed| observed.activity);
            match self.ask("drain", &Value::Null, deadline).await {
                Ok(_) | Err(Fault::Step(_)) => {}
                Err(fault) => return Err(fault),
            }
            if self.read(|observed| observed.activity == before && observed.busy_until().is_none()) {
                break;
            }
        }
        Ok(())
    }

    /// Takes effect before any later command.
    pub fn set_traffic(&self, traffic: Traffic) {
        if self.update(|observed| observed.set_traffic(traffic)) == traffic {
            return;
        }
        if traffic == Traffic::Unwatched {
            return self.tell("Network.disable", json!({}));
        }
        self.tell("Network.enable", json!({"maxTotalBufferSize": 0, "maxResourceBufferSize": 0, "maxPostDataSize": 1}));
        self.tell("Network.setCacheDisabled", json!({"cacheDisabled": traffic == Traffic::Uncached}));
    }

    pub fn viewport(&self) -> (u64, u64) {
        self.viewport
    }

    pub async fn resize(&mut self, size: (u64, u64)) -> Result<(), Fault> {
        self.viewport = size;
        self.call_all([metrics(size)]).await
    }

    pub fn note_mouse(&mut self) {
        self.mouse_moved = true;
    }

    /// Returns the page to its first state but for the HTTP cache, keeping its warm process.
    /// On an error the page must be dropped: only a new context is then sure to be clean.
    pub async fn scrub(&mut self) -> Result<(), Fault> {
        let too_wide = || Fault::Step("the tab's state is not all in one origin".into());
        let (footprint, content, world, documents) =
            self.read(|seen| (seen.footprint.clone(), seen.content, seen.world.clone(), seen.documents));
        match (&footprint, content, world) {
            (Footprint::Nowhere, Content::Blank, _) => {}
            (Footprint::Origin(origin), Content::Document, Some(world)) => {
                // Leave first, or the page's timers and unload handlers would store things again. A blank document
                // that the page itself goes to keeps its origin, and so can reach the session storage.
                self.tell(
                    "Runtime.evaluate",
                    json!({"expression": "location.replace('about:blank')", "uniqueContextId": world}),
                );
                let arrived = |seen: &Observed| seen.documents > documents && seen.content == Content::Blank;
                let blank = self.until(|seen| seen.world.clone().filter(|id| *id != world && arrived(seen))).await?;
                let commands = [
                    ("Storage.clearDataForOrigin", json!({"origin": origin, "storageTypes": STORAGE})),
                    ("Network.clearBrowserCookies", json!({})),
                    ("Page.resetNavigationHistory", json!({})),
                ];
                if std::mem::take(&mut self.mouse_moved) {
                    // Chromium would hover whatever the next page puts under the pointer.
                    self.tell("Input.dispatchMouseEvent", json!({"type": "mouseMoved", "x": -1, "y": -1}));
                }
                tokio::try_join!(self.ask_in(&blank, "forget", &Value::Null, Duration::ZERO), self.call_all(commands))?;
            }
            _ => return Err(too_wide()),
        }
        if self.read(|seen| seen.footprint != footprint || seen.destination.is_some()) {
            return Err(too_wide());
        }
        if self.viewport != VIEWPORT {
            self.resize(VIEWPORT).await?;
        }
        self.update(Observed::clear);
        Ok(())
    }
}

/// The protocol has one error code for all refusals, so only the wording tells.
fn means_document_gone(refusal: &str) -> bool {
    let refusal = refusal.to_lowercase();
    ["context", "navigated", "promise was collected"].iter().any(|sign| refusal.contains(sign))
}

/// All that an origin can store, but for cookies and session storage, which are cleared by other means.
const STORAGE: &str = "local_storage,indexeddb,file_systems,cache_storage,service_workers,storage_buckets";

fn metrics((width, height): (u64, u64)) -> (&'static str, Value) {
    let params = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
    ("Emulation.setDeviceMetricsOverride", params)
}
