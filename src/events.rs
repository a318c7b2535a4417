//! The one event stream. The terminal, `--json`, the log, the report and telemetry all read it.

use crate::model::{Role, Usage};
use jiff::Timestamp;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// One line of `harness run --json` and of `harness log --json`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Record {
    #[schemars(with = "String")]
    pub time: Timestamp,
    /// The session's number, which counts up over all of a project's runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub feature: Option<usize>,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    RunStarted {
        project: String,
        policy: String,
        model: String,
        limits: String,
        workers: usize,
        reviewed: bool,
    },
    /// The state of the feature list, whenever it changes.
    Progress {
        passing: usize,
        total: usize,
        blocked: usize,
        cost_usd: f64,
        forecast_usd: Option<f64>,
    },
    SessionStarted {
        worker: usize,
        #[schemars(with = "String")]
        role: Role,
        title: String,
        attempt: u32,
    },
    /// What the harness or the user told the model.
    Told {
        text: String,
    },
    Thought {
        text: String,
    },
    Said {
        text: String,
    },
    /// One attempt at a model request.
    Billed {
        #[schemars(with = "std::collections::BTreeMap<String, u64>")]
        usage: Usage,
        cost_usd: f64,
        ms: u64,
    },
    Waiting {
        reason: String,
        seconds: f64,
    },
    CallStarted {
        tool: String,
        subject: String,
    },
    Called {
        tool: String,
        subject: String,
        grants: String,
        result: Verdict,
        output: String,
        ms: u64,
    },
    SessionEnded {
        reason: String,
        failed: bool,
        ms: u64,
    },
    /// The checks were replayed on new work. `trouble` is why it did not pass.
    Gated {
        checks: usize,
        trouble: Option<String>,
        ms: u64,
    },
    /// Work is on `branch`. `waiting` is why that is not the user's own.
    Landed {
        commit: String,
        features: Vec<usize>,
        branch: String,
        waiting: Option<String>,
    },
    Blocked {
        reason: String,
    },
    Flaky {
        failure: String,
    },
    /// Changes to protected files were kept from landing.
    HeldBack {
        paths: Vec<String>,
    },
    Notice {
        text: String,
    },
    RunEnded {
        reason: String,
        code: u8,
        passing: usize,
        total: usize,
        cost_usd: f64,
        next: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    Failed,
    /// The policy refused the call, or something that it tried.
    Denied,
}

type Reader = Box<dyn FnMut(&Record) + Send>;

/// Clones share their readers.
#[derive(Clone, Default)]
pub struct Events {
    readers: Arc<Mutex<Vec<Reader>>>,
    session: Option<u64>,
    feature: Option<usize>,
}

impl Events {
    /// A reader must not emit.
    pub fn read_with(&self, reader: impl FnMut(&Record) + Send + 'static) {
        self.readers.lock().push(Box::new(reader));
    }

    pub fn in_session(&self, session: u64) -> Events {
        Events { session: Some(session), ..self.clone() }
    }

    pub fn about(&self, feature: Option<usize>) -> Events {
        Events { feature, ..self.clone() }
    }

    pub fn emit(&self, event: Event) {
        let record = Record { time: Timestamp::now(), session: self.session, feature: self.feature, event };
        self.readers.lock().iter_mut().for_each(|reader| reader(&record));
    }

    pub fn notice(&self, text: impl Into<String>) {
        self.emit(Event::Notice { text: text.into() });
    }
}

pub fn milliseconds(since: std::time::Instant) -> u64 {
    since.elapsed().as_millis() as u64
}
