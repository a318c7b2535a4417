//! Sorts what went wrong with one attempt by what to do about it. Both protocols share this.

use std::{error::Error, iter, time::Duration};

use reqwest::header::HeaderMap;
use serde_json::Value;

#[derive(Debug, thiserror::Error)]
#[error("{detail}")]
pub struct Fault {
    pub kind: Kind,
    /// May hold anything that the server said: pass it through `Endpoint::quote` before showing it.
    pub detail: String,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Passes with time.
    Transient,
    /// Passes with time, if every conversation waits.
    RateLimit,
    /// No connection was made.
    Unreachable,
    /// Worth a few more attempts, but time will not cure it.
    Doubtful,
    TooLong,
    Key,
    Forbidden,
    Credit,
    SpendLimit,
    UnknownModel,
    Redirect,
    Rejected,
}

/// How Anthropic, Bedrock, OpenAI, vLLM and llama.cpp say that a prompt does not fit.
const TOO_LONG: [&str; 8] = [
    "prompt is too long",
    "input is too long",
    "exceed context limit",
    "maximum context length",
    "exceeds the available context size",
    "context_length_exceeded",
    "exceed_context_size_error",
    "request_too_large",
];

impl Fault {
    pub fn new(kind: Kind, detail: impl Into<String>) -> Fault {
        Fault { kind, detail: detail.into(), retry_after: None }
    }

    pub fn transient(detail: impl Into<String>) -> Fault {
        Fault::new(Kind::Transient, detail)
    }

    pub fn doubtful(detail: impl Into<String>) -> Fault {
        Fault::new(Kind::Doubtful, detail)
    }

    pub fn from_transport(error: reqwest::Error) -> Fault {
        let kind = if error.is_connect() { Kind::Unreachable } else { Kind::Transient };
        // The URL may hold a password, and the innermost cause is the one that says what happened.
        let error = error.without_url();
        let cause = iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
        Fault::new(kind, format!("connection failed: {}", cause.unwrap_or(&error)))
    }

    pub fn from_response(status: u16, headers: &HeaderMap, body: &[u8]) -> Fault {
        let body = serde_json::from_slice(body).unwrap_or_else(|_| String::from_utf8_lossy(body).into());
        let said = Said::read(&body);
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let kind = match (said.sort(status), header("x-should-retry")) {
            (Kind::Transient | Kind::RateLimit | Kind::Doubtful, Some("false")) => Kind::Rejected,
            (Kind::Rejected | Kind::Key | Kind::Forbidden | Kind::UnknownModel, Some("true")) => Kind::Transient,
            (kind, _) => kind,
        };
        let mut detail = format!("status {status}");
        if let Some(id) = header("request-id").or(header("x-request-id")) {
            detail += &format!(", request {id}");
        }
        if !said.words().is_empty() {
            detail += &format!(": {}", said.words());
        }
        let retry_after = header("retry-after-ms")
            .and_then(|millis| delay(millis.parse::<f64>().ok()? / 1000.0))
            .or_else(|| header("retry-after").and_then(seconds_or_date));
        Fault { kind, detail, retry_after }
    }

    /// An error that follows a status of 200, and so has only its type or code to go by.
    pub fn from_event(event: &Value) -> Fault {
        let said = Said::read(event);
        let status = said.status.unwrap_or(match said.kind {
            "invalid_request_error" => 400,
            "authentication_error" => 401,
            "billing_error" => 402,
            "permission_error" => 403,
            "not_found_error" => 404,
            "rate_limit_error" => 429,
            _ => 500,
        });
        Fault::new(said.sort(status), format!("error in the reply: {}", said.words()))
    }

    /// Whether the request may have failed only for holding a picture.
    pub fn blames_pictures(&self) -> bool {
        let detail = self.detail.to_lowercase();
        matches!(self.kind, Kind::Rejected | Kind::Doubtful | Kind::UnknownModel)
            && ["image", "vision", "multimodal"].iter().any(|word| detail.contains(word))
    }
}

/// An error body, in any server's shape.
struct Said<'a> {
    kind: &'a str,
    code: &'a str,
    status: Option<u16>,
    message: &'a str,
}

impl<'a> Said<'a> {
    fn read(body: &'a Value) -> Self {
        let error = body.get("error").unwrap_or(body);
        Said {
            kind: error["type"].as_str().unwrap_or_default(),
            code: error["details"]["error_code"].as_str().or(error["code"].as_str()).unwrap_or_default(),
            status: error["code"].as_u64().filter(|code| (400..600).contains(code)).map(|code| code as u16),
            message: error["message"].as_str().or(error["detail"].as_str()).or(error.as_str()).unwrap_or_default(),
        }
    }

    fn words(&self) -> &str {
        [self.message, self.code, self.kind].into_iter().find(|words| !words.is_empty()).unwrap_or_default()
    }

    fn sort(&self, status: u16) -> Kind {
        let all = format!("{} {} {}", self.kind, self.code, self.message).to_lowercase();
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| all.contains(phrase));
        match status {
            300..=399 => Kind::Redirect,
            // Money comes first: it hides behind 400 and 429, and no wait brings it back.
            _ if mentions(&["spend_limit_reached", "reached your specified"]) => Kind::SpendLimit,
            _ if status == 402 || mentions(&["billing_error", "insufficient_quota", "credit balance is too low"]) => {
                Kind::Credit
            }
            429 => Kind::RateLimit,
            _ if status == 413 || mentions(&TOO_LONG) => Kind::TooLong,
            401 => Kind::Key,
            403 => Kind::Forbidden,
            404 | 410 => Kind::UnknownModel,
            // llama.cpp, known by its numeric code, answers so to a request that it can never serve.
            500 if self.kind == "server_error" && self.status == Some(500) => Kind::Doubtful,
            501 => Kind::Rejected,
            408 | 409 | 500.. => Kind::Transient,
            _ => Kind::Rejected,
        }
    }
}

fn seconds_or_date(value: &str) -> Option<Duration> {
    delay(value.parse().ok().or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(value).ok()?;
        Some(date.duration_since(jiff::Timestamp::now()).as_secs_f64())
    })?)
}

/// Capped far above any patience, so that adding it to the clock cannot overflow.
fn delay(seconds: f64) -> Option<Duration> {
    (seconds > 0.0).then(|| Duration::from_secs_f64(seconds.min(1e9)))
}
