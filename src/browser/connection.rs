//! The DevTools protocol over a pipe: commands matched to their answers, and events routed to their page.

use std::{
    collections::HashMap,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    sync::{mpsc, oneshot},
};
use tokio_util::sync::CancellationToken;

use super::limits::{MAX_MESSAGE_BYTES, MAX_QUEUED_COMMANDS, clip_line};

/// Chromium's `--remote-debugging-pipe`, which carries NUL-separated JSON. Dropping it must kill Chromium.
pub struct Pipe {
    /// What Chromium writes to its descriptor 4.
    pub input: Box<dyn AsyncRead + Send + Unpin>,
    /// What Chromium reads from its descriptor 3.
    pub output: Box<dyn AsyncWrite + Send + Unpin>,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("the browser exited")]
    Closed,
    #[error("{0}")]
    Refused(String),
}

/// Takes an event's name and parameters. It may return a command to send at once, on the same session.
pub type Listener = Box<dyn Fn(&str, &RawValue) -> Option<(&'static str, Value)> + Send>;
type Answer = Result<Value, CallError>;

/// The session of commands that go to the browser as a whole.
pub const ROOT: &str = "";

/// Owns the pipe, and drops it when dropped or closed.
pub struct Connection(Arc<Routes>);

struct Routes {
    outbox: mpsc::Sender<Vec<u8>>,
    next_id: AtomicU64,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Answer>>>,
    listeners: Mutex<HashMap<String, Listener>>,
    closed: CancellationToken,
}

#[derive(Deserialize)]
struct Message<'a> {
    id: Option<u64>,
    method: Option<&'a str>,
    #[serde(rename = "sessionId", default)]
    session: &'a str,
    params: Option<&'a RawValue>,
    result: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

impl Connection {
    pub fn new(pipe: Pipe) -> Self {
        let (outbox, queued) = mpsc::channel(MAX_QUEUED_COMMANDS);
        let routes = Arc::new(Routes {
            outbox,
            next_id: AtomicU64::new(1),
            waiting: Mutex::default(),
            listeners: Mutex::default(),
            closed: CancellationToken::new(),
        });
        let connection = Self(routes.clone());
        tokio::spawn(async move {
            tokio::select! {
                () = routes.read(pipe.input) => {}
                () = write(queued, pipe.output) => {}
                () = routes.closed.cancelled() => {}
            }
            routes.closed.cancel();
        });
        connection
    }

    /// Sends before it is awaited, so several calls can be on their way in a known order. The caller sets the deadline.
    pub fn call(&self, session: &str, method: &str, params: Value) -> impl Future<Output = Answer> + use<> {
        let (sender, answer) = oneshot::channel();
        let slot = Slot { id: self.0.new_id(), routes: self.0.clone() };
        self.0.waiting.lock().insert(slot.id, sender);
        self.0.send(slot.id, session, method, params);
        async move { slot.wait(answer).await }
    }

    /// Sends a command whose answer does not matter.
    pub fn tell(&self, session: &str, method: &str, params: Value) {
        self.0.send(self.0.new_id(), session, method, params);
    }

    pub fn listen(&self, session: &str, listener: Listener) {
        self.0.listeners.lock().insert(session.to_owned(), listener);
    }

    pub fn forget(&self, session: &str) {
        self.0.listeners.lock().remove(session);
    }

    pub fn close(&self) {
        self.0.closed.cancel();
    }

    pub fn is_closed(&self) -> bool {
        self.0.closed.is_cancelled()
    }

    pub async fn closed(&self) {
        self.0.closed.cancelled().await
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.close();
    }
}

/// A call's place among those waiting, given up when the caller stops waiting.
struct Slot {
    id: u64,
    routes: Arc<Routes>,
}

impl Slot {
    async fn wait(self, answer: oneshot::Receiver<Answer>) -> Answer {
        self.routes.closed.run_until_cancelled(answer).await.and_then(Result::ok).unwrap_or(Err(CallError::Closed))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.routes.waiting.lock().remove(&self.id);
    }
}

impl Routes {
    fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    fn send(&self, id: u64, session: &str, method: &str, params: Value) {
        let mut command = json!({"id": id, "method": method});
        command["params"] = params;
        if session != ROOT {
            command["sessionId"] = session.into();
        }
        let mut bytes = command.to_string().into_bytes();
        bytes.push(0);
        if self.outbox.try_send(bytes).is_err() {
            self.closed.cancel();
        }
    }

    /// Ends with the pipe, or at a message that is too long or is not the protocol.
    async fn read(&self, input: impl AsyncRead + Unpin) {
        let mut input = BufReader::with_capacity(64 << 10, input);
        loop {
            let mut bytes = Vec::new();
            let read = (&mut input).take(MAX_MESSAGE_BYTES as u64).read_until(0, &mut bytes).await;
            if read.is_err() || bytes.pop() != Some(0) {
                return;
            }
            match serde_json::from_str(&String::from_utf8_lossy(&bytes)) {
                Ok(message) => self.route(message),
                Err(_) => return,
            }
        }
    }

    fn route(&self, message: Message) {
        if let Some(sender) = message.id.and_then(|id| self.waiting.lock().remove(&id)) {
            let answer = match message.error.map(parse) {
                Some(error) => Err(CallError::Refused(clip_line(text(&error["message"])))),
                None => Ok(message.result.map(parse).unwrap_or_default()),
            };
            let _ = sender.send(answer);
        } else if let (Some(method), Some(params)) = (message.method, message.params) {
            let reply = self.listeners.lock().get(message.session).and_then(|listener| listener(method, params));
            if let Some((method, params)) = reply {
                self.send(self.new_id(), message.session, method, params);
            }
        }
    }
}

async fn write(mut queued: mpsc::Receiver<Vec<u8>>, mut output: impl AsyncWrite + Unpin) {
    while let Some(mut bytes) = queued.recv().await {
        while let Ok(more) = queued.try_recv() {
            bytes.extend(more);
        }
        if output.write_all(&bytes).await.is_err() || output.flush().await.is_err() {
            return;
        }
    }
}

/// Null when the JSON is nested too deeply. A page's strings may hold half a surrogate pair, which serde refuses.
pub fn parse(raw: &RawValue) -> Value {
    static SURROGATE: LazyLock<[String; 8]> = LazyLock::new(|| std::array::from_fn(|i| format!("\\ud{:x}", i + 8)));
    serde_json::from_str(raw.get()).unwrap_or_else(|_| {
        // U+25xx are box-drawing shapes, which read as "no such character".
        let mended = SURROGATE.iter().fold(raw.get().to_owned(), |json, escape| json.replace(escape, "\\u25"));
        serde_json::from_str(&mended).unwrap_or_default()
    })
}

/// A field that should be a string; empty if it is not.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
