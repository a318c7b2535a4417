//! What a page's events have told us, and the answers that some of them need at once.

use std::collections::{HashMap, VecDeque};

use serde_json::{Value, json, value::RawValue};
use tokio::time::Instant;

use super::{
    connection::{parse, text},
    limits::{MAX_ENTRIES, MAX_TRACKED_REQUESTS, REQUEST_PATIENCE, clip_line},
    report::Events,
    step::DialogAnswer,
};

/// The name of the isolated world that our script runs in.
pub const WORLD: &str = "harness";

#[derive(Default)]
pub struct Observed {
    main_frame: String,
    /// The id of our world in the current document.
    pub world: Option<String>,
    /// Counts the documents that the main frame has held.
    pub documents: u64,
    /// Counts its navigations, those within a document too.
    pub moves: u64,
    pub url: String,
    pub content: Content,
    /// When the page asked for a navigation that has not yet ended.
    pub leaving: Option<Instant>,
    /// The URL of the next document, while the server has not answered.
    pub destination: Option<String>,
    pub footprint: Footprint,
    pub crashed: bool,
    requests: HashMap<String, Request>,
    /// Counts the requests that have begun or ended.
    pub activity: u64,
    traffic: Traffic,
    pub next_answer: Option<DialogAnswer>,
    /// Messages of dialogs that no `expect_dialog` has matched yet.
    pub dialogs: VecDeque<String>,
    /// The file input whose chooser the page opened last.
    pub chooser: Option<u64>,
    pub events: Events,
}

#[derive(Default, Clone, Copy, PartialEq)]
pub enum Content {
    #[default]
    Blank,
    Document,
    /// Chromium's own page for a failed load.
    Error,
}

#[derive(Default, Clone, Copy, PartialEq)]
pub enum Traffic {
    /// Following each request is a large part of a page load's cost. The console still tells of those that fail.
    #[default]
    Unwatched,
    Watched,
    /// Watched, and never served from the HTTP cache.
    Uncached,
}

/// Where the tab may have stored something.
#[derive(Default, Clone, PartialEq)]
pub enum Footprint {
    #[default]
    Nowhere,
    Origin(String),
    /// Several origins, or a popup.
    Wide,
}

struct Request {
    /// The method and the URL.
    line: String,
    since: Instant,
    /// Whether what the page shows or stores may depend on it, as it does not on a picture or an event stream.
    matters: bool,
}

impl Observed {
    pub fn new(main_frame: String) -> Self {
        Self { main_frame, ..Self::default() }
    }

    /// When to stop waiting for the requests that are under way; `None` if there is none to wait for.
    pub fn busy_until(&self) -> Option<Instant> {
        let ends = self.requests.values().filter(|request| request.matters).map(|r| r.since + REQUEST_PATIENCE);
        ends.max().filter(|end| *end > Instant::now())
    }

    /// Returns the setting before.
    pub fn set_traffic(&mut self, traffic: Traffic) -> Traffic {
        if self.traffic == Traffic::Unwatched {
            self.requests.clear();
        }
        std::mem::replace(&mut self.traffic, traffic)
    }

    /// Forgets all but the blank document that the page now holds.
    pub fn clear(&mut self) {
        let Self { main_frame, world, documents, crashed, traffic, .. } = std::mem::take(self);
        *self = Self { main_frame, world, documents, crashed, traffic, ..Self::default() };
    }

    pub fn apply(&mut self, event: &str, params: &RawValue) -> Option<(&'static str, Value)> {
        // Most events are of no interest, and are never parsed.
        let handle: fn(&mut Self, &Value) = match event {
            "Page.javascriptDialogOpening" => {
                return Some(("Page.handleJavaScriptDialog", self.answer_dialog(&parse(params))));
            }
            "Runtime.executionContextCreated" => Self::world_created,
            "Runtime.executionContextsCleared" => |this, _| this.world = None,
            "Runtime.consoleAPICalled" => Self::console_called,
            "Runtime.exceptionThrown" => Self::exception_thrown,
            "Log.entryAdded" => Self::logged,
            "Page.frameRequestedNavigation" => Self::navigation_requested,
            "Page.frameStartedNavigating" => Self::navigation_started,
            "Page.frameNavigated" => Self::navigated,
            "Page.navigatedWithinDocument" => Self::navigated_within,
            "Page.frameStoppedLoading" => Self::stopped_loading,
            "Page.fileChooserOpened" => |this, params| this.chooser = params["backendNodeId"].as_u64(),
            "Page.windowOpen" => Self::window_opened,
            "Page.downloadWillBegin" => Self::download_began,
            "Network.requestWillBeSent" => Self::request_began,
            "Network.responseReceived" => Self::response_began,
            "Network.loadingFinished" | "Network.loadingFailed" => Self::request_ended,
            "Inspector.targetCrashed" | "Inspector.detached" => |this, _| this.crashed = true,
            _ => return None,
        };
        handle(self, &parse(params));
        None
    }

    fn is_main(&self, frame: &Value) -> bool {
        text(frame) == self.main_frame
    }

    fn world_created(&mut self, params: &Value) {
        let context = &params["context"];
        if context["name"] == WORLD && self.is_main(&context["auxData"]["frameId"]) {
            self.world = Some(clip_line(text(&context["uniqueId"])));
        }
    }

    fn navigation_requested(&mut self, params: &Value) {
        if self.is_main(&params["frameId"]) && params["disposition"] == "currentTab" {
            self.leaving = Some(Instant::now());
        }
    }

    fn navigation_started(&mut self, params: &Value) {
        if self.is_main(&params["frameId"]) {
            self.destination = Some(clip_line(text(&params["url"])));
        }
    }

    fn navigated(&mut self, params: &Value) {
        let frame = &params["frame"];
        let (url, origin) = (text(&frame["url"]), clip_line(text(&frame["securityOrigin"])));
        if url.starts_with("http") {
            self.footprint = match &self.footprint {
                Footprint::Nowhere => Footprint::Origin(origin),
                Footprint::Origin(known) if *known == origin => Footprint::Origin(origin),
                _ => Footprint::Wide,
            };
        }
        if !self.is_main(&frame["id"]) {
            return;
        }
        (self.content, self.url) = match frame["unreachableUrl"].as_str() {
            Some(url) => (Content::Error, clip_line(url)),
            None if url == "about:blank" => (Content::Blank, String::new()),
            None => (Content::Document, clip_line(&format!("{url}{}", text(&frame["urlFragment"])))),
        };
        self.documents += 1;
        self.moves += 1;
        (self.leaving, self.destination) = (None, None);
        // The last document's requests end with no event.
        self.requests.clear();
    }

    fn navigated_within(&mut self, params: &Value) {
        if self.is_main(&params["frameId"]) {
            self.url = clip_line(text(&params["url"]));
            self.moves += 1;
            (self.leaving, self.destination) = (None, None);
        }
    }

    fn stopped_loading(&mut self, params: &Value) {
        if self.is_main(&params["frameId"]) {
            (self.leaving, self.destination) = (None, None);
        }
    }

    fn window_opened(&mut self, params: &Value) {
        self.footprint = Footprint::Wide;
        self.events.windows.push(&format!("{} (closed again; use `goto` to see it)", text(&params["url"])));
    }

    fn download_began(&mut self, params: &Value) {
        (self.leaving, self.destination) = (None, None);
        self.events.downloads.push(text(&params["suggestedFilename"]));
    }

    fn answer_dialog(&mut self, params: &Value) -> Value {
        let (kind, message) = (text(&params["type"]), clip_line(text(&params["message"])));
        if kind == "beforeunload" {
            self.events.dialogs.push("beforeunload: accepted");
            return json!({"accept": true});
        }
        let (outcome, answer) = match self.next_answer.take().unwrap_or(DialogAnswer::Accept(None)) {
            DialogAnswer::Dismiss => ("dismissed", json!({"accept": false})),
            DialogAnswer::Accept(typed) => {
                let typed = typed.as_deref().unwrap_or(text(&params["defaultPrompt"]));
                ("accepted", json!({"accept": true, "promptText": typed}))
            }
        };
        self.events.dialogs.push(&format!("{kind} {message:?}: {outcome}"));
        if self.dialogs.len() == MAX_ENTRIES {
            self.dialogs.pop_front();
        }
        self.dialogs.push_back(message);
        answer
    }

    fn console_called(&mut self, params: &Value) {
        if params["type"] != "error" && params["type"] != "assert" {
            return;
        }
        let mut values = params["args"].as_array().into_iter().flatten().take(MAX_ENTRIES).map(describe);
        let first = values.next().unwrap_or_default();
        // React writes its warnings as format strings.
        let mut pieces = first.split("%s");
        let mut line = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            line += &values.next().unwrap_or_else(|| "%s".into());
            line += piece;
        }
        self.events.console_errors.push(&values.fold(line, |line, value| line + " " + &value));
    }

    fn exception_thrown(&mut self, params: &Value) {
        let details = &params["exceptionDetails"];
        let mut line = format!("uncaught {}", describe_exception(details));
        // A syntax error has no stack.
        if let (Some(url), Some(row)) = (details["url"].as_str(), details["lineNumber"].as_u64())
            && !line.contains(url)
        {
            line += &format!(" at {url}:{}", row.saturating_add(1));
        }
        self.events.console_errors.push(&line);
    }

    /// Chromium's own complaints, such as a CORS refusal or a script of the wrong type.
    fn logged(&mut self, params: &Value) {
        let (entry, line) = (&params["entry"], text(&params["entry"]["text"]));
        let url = text(&entry["url"]);
        match line.strip_prefix("Failed to load resource: ") {
            Some(why) if self.traffic == Traffic::Unwatched && !url.ends_with("/favicon.ico") => {
                self.events.failed_requests.push(&format!("{url}: {why}"));
            }
            None if entry["level"] == "error" => self.events.console_errors.push(line),
            _ => {}
        }
    }

    fn request_began(&mut self, params: &Value) {
        let (kind, url) = (text(&params["type"]), text(&params["request"]["url"]));
        if self.requests.len() >= MAX_TRACKED_REQUESTS || !url.starts_with("http") || url.ends_with("/favicon.ico") {
            return;
        }
        // A worker's script has no loader, and its end is reported to the worker.
        let matters = matches!(kind, "Fetch" | "XHR" | "Script" | "Stylesheet") && params["loaderId"] != "";
        let line = clip_line(&format!("{} {url}", text(&params["request"]["method"])));
        let request = Request { line, since: Instant::now(), matters };
        self.activity += u64::from(matters);
        self.requests.insert(clip_line(text(&params["requestId"])), request);
    }

    fn response_began(&mut self, params: &Value) {
        let Some(request) = self.requests.get(text(&params["requestId"])) else { return };
        if let Some(status @ 400..) = params["response"]["status"].as_u64() {
            self.events.failed_requests.push(&format!("{}: {status}", request.line));
        }
    }

    fn request_ended(&mut self, params: &Value) {
        let Some(request) = self.requests.remove(text(&params["requestId"])) else { return };
        self.activity += u64::from(request.matters);
        if let Some(error) = params["errorText"].as_str().filter(|_| params["canceled"] != true) {
            self.events.failed_requests.push(&format!("{}: {error}", request.line));
        }
    }
}

/// An exception's message and the top of its stack.
pub fn describe_exception(details: &Value) -> String {
    let whole = details.get("exception").map_or_else(|| clip_line(text(&details["text"])), describe);
    whole.split("    at ").take(2).map(str::trim).collect::<Vec<_>>().join(" at ")
}

/// One of the protocol's remote objects, as a console would print it.
fn describe(object: &Value) -> String {
    let properties = object["preview"]["properties"].as_array().filter(|_| object["className"] == "Object");
    clip_line(&match (object.get("value"), properties) {
        (Some(Value::String(string)), _) => string.clone(),
        (Some(value), _) => value.to_string(),
        (None, Some(properties)) => {
            let pairs = properties.iter().map(|pair| format!("{}: {}", text(&pair["name"]), text(&pair["value"])));
            format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
        }
        (None, None) => object["description"].as_str().unwrap_or("undefined").to_owned(),
    })
}
