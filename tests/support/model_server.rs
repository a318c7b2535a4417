//! A strict stand-in for a model's API, on loopback, for both protocols. A test's function scripts the answers.
#![allow(dead_code, reason = "each test program uses its own part")]

#[path = "model_answer.rs"]
mod answer;
#[path = "model_ledger.rs"]
mod ledger;
#[path = "model_request.rs"]
mod request;
#[path = "model_rules.rs"]
mod rules;

use std::{
    convert::Infallible,
    net::TcpListener,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread::{self, JoinHandle},
};

pub use answer::Answer;
use answer::Body;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{HeaderMap, Method, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use ledger::{Ledger, Prompt};
use parking_lot::Mutex;
pub use request::{Protocol, Request};
use serde_json::{Value, json};
use tokio::sync::oneshot;

/// The only key that the server accepts.
pub const KEY: &str = "dummy-key-for-tests";

/// Stops when dropped.
pub struct ModelServer {
    url: String,
    shared: Arc<Shared>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

type Handler = Box<dyn FnMut(&Request) -> Answer + Send>;

struct Shared {
    handler: Mutex<Handler>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Kept as bytes, which take a fraction of the memory of parsed bodies.
    received: Vec<(Protocol, HeaderMap, Bytes)>,
    rejections: Vec<String>,
    ledger: Ledger,
    pages: Vec<(String, Value)>,
    lookups: usize,
}

impl ModelServer {
    /// `handler` sees only requests that the real API would accept, one at a time.
    pub fn start(handler: impl FnMut(&Request) -> Answer + Send + 'static) -> ModelServer {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        listener.set_nonblocking(true).expect("a non-blocking listener");
        let url = format!("http://{}", listener.local_addr().expect("the listener's address"));
        let shared = Arc::new(Shared { handler: Mutex::new(Box::new(handler)), state: Mutex::default() });
        let (stop, stopped) = oneshot::channel();
        let serving = accept(listener, shared.clone());
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
            runtime.spawn(serving);
            let _ = runtime.block_on(stopped);
        });
        ModelServer { url, shared, running: Some((stop, thread)) }
    }

    /// Without `/v1`. It serves as either protocol's base URL.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// The variables that point both clients here, with a short backoff.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        vec![
            ("ANTHROPIC_BASE_URL", self.url()),
            ("ANTHROPIC_API_KEY", KEY.into()),
            ("OPENAI_BASE_URL", format!("{}/v1", self.url)),
            ("OPENAI_API_KEY", KEY.into()),
            ("HARNESS_BACKOFF_SECONDS", "0.005".into()),
        ]
    }

    /// Answers `GET path` with `page`. Any other `GET` gets a 404.
    pub fn publish(&self, path: &str, page: Value) {
        self.shared.state.lock().pages.push((path.to_owned(), page));
    }

    /// How many `GET` requests came.
    pub fn lookups(&self) -> usize {
        self.shared.state.lock().lookups
    }

    /// Every request for a reply, rejected ones too, in order.
    pub fn requests(&self) -> Vec<Request> {
        let received = self.shared.state.lock().received.clone();
        received.into_iter().map(|(protocol, headers, body)| Request::parse(protocol, headers, &body)).collect()
    }

    /// Cheaper than `requests().len()`.
    pub fn request_count(&self) -> usize {
        self.shared.state.lock().received.len()
    }

    /// Why the server turned requests away of its own accord. A panic in the handler shows here too.
    pub fn rejections(&self) -> Vec<String> {
        self.shared.state.lock().rejections.clone()
    }

    /// The share of input that repeats a prefix which an earlier request marked, over the requests that got a
    /// reply. Chat completions have no markers: there, each request's end counts as marked.
    pub fn cached_share(&self) -> f64 {
        self.shared.state.lock().ledger.cached_share()
    }
}

impl Drop for ModelServer {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let listener = tokio::net::TcpListener::from_std(listener).expect("a listener");
    while let Ok((connection, _)) = listener.accept().await {
        let _ = connection.set_nodelay(true);
        let shared = shared.clone();
        let service = service_fn(move |request| serve(request, shared.clone()));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(connection), service));
    }
}

async fn serve(request: hyper::Request<Incoming>, shared: Arc<Shared>) -> Result<Response<Body>, Infallible> {
    let (head, body) = request.into_parts();
    let not_found = || answer::error(404, "not_found_error", "no such path");
    let protocol = match (head.method, head.uri.path()) {
        (Method::POST, "/v1/messages") => Protocol::Anthropic,
        (Method::POST, "/v1/chat/completions") => Protocol::OpenAi,
        (Method::GET, path) => {
            let mut state = shared.state.lock();
            state.lookups += 1;
            let page = state.pages.iter().find(|(published, _)| published == path);
            return Ok(page.map_or_else(not_found, |(_, page)| answer::json(200, page)));
        }
        _ => return Ok(not_found()),
    };
    // A client that was killed while sending has made no request.
    let Ok(body) = body.collect().await else { return Ok(answer::json(400, &json!({}))) };
    let (delay, response) = shared.respond(protocol, head.headers, body.to_bytes());
    if !delay.is_zero() {
        tokio::time::sleep(delay).await;
    }
    Ok(response)
}

impl Shared {
    fn respond(&self, protocol: Protocol, headers: HeaderMap, body: Bytes) -> (std::time::Duration, Response<Body>) {
        let request = Request::parse(protocol, headers.clone(), &body);
        let size = body.len();
        self.state.lock().received.push((protocol, headers, body));
        let reject = |status, kind, why: String| {
            let response = answer::error(status, kind, &why);
            self.state.lock().rejections.push(why);
            (Default::default(), response)
        };
        if !rules::has_key(&request, KEY) {
            return reject(401, "authentication_error", "invalid key".into());
        }
        if size > rules::REQUEST_BYTES {
            return reject(413, "request_too_large", "the request exceeds 32 MB".into());
        }
        let prompt = Prompt::of(&request);
        let checked = rules::check(&request, &prompt, &mut self.state.lock().ledger);
        if let Err(why) = checked {
            return reject(400, "invalid_request_error", why);
        }
        match catch_unwind(AssertUnwindSafe(|| (self.handler.lock())(&request))) {
            Ok(answer) => answer.render(&request, &prompt, &mut self.state.lock().ledger),
            Err(_) => reject(400, "invalid_request_error", "the test's handler panicked".into()),
        }
    }
}
