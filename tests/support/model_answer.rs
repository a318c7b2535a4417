//! What the model server answers, and how each protocol spells it.

use std::{io, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use harness::model::Usage;
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::{Response, body::Frame, header::HeaderName};
use serde_json::{Value, json};

use super::{
    ledger::{self, Ledger, Prompt},
    request::{Protocol, Request},
};

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

/// Start from a constructor, and adjust with the other methods: `Answer::calls(..).cut_midway()`.
#[derive(Clone, Default)]
pub struct Answer {
    thinking: String,
    text: String,
    /// Names, and arguments as text.
    calls: Vec<(String, String)>,
    stop: Option<String>,
    usage: Option<Usage>,
    delivery: Delivery,
    headers: Vec<(String, String)>,
    delay: Duration,
}

#[derive(Clone, Default)]
enum Delivery {
    #[default]
    Whole,
    Cut,
    Stall,
    Slow(Duration),
    Error(String),
    Raw(u16, String, Bytes),
}

impl Answer {
    pub fn text(text: impl Into<String>) -> Answer {
        Answer { text: text.into(), ..Answer::default() }
    }

    pub fn calls(calls: Vec<(&str, Value)>) -> Answer {
        let calls = calls.into_iter().map(|(name, input)| (name.to_owned(), input.to_string())).collect();
        Answer { calls, ..Answer::default() }
    }

    /// A call whose arguments need not be JSON.
    pub fn raw_call(name: &str, arguments: &str) -> Answer {
        Answer { calls: vec![(name.into(), arguments.into())], ..Answer::default() }
    }

    /// An HTTP error whose body has this `error.type` and `error.message`.
    pub fn error(status: u16, kind: &str, message: &str) -> Answer {
        Answer::raw(status, "application/json", error_body(kind, message).to_string())
    }

    pub fn raw(status: u16, content_type: &str, body: impl Into<Bytes>) -> Answer {
        Answer { delivery: Delivery::Raw(status, content_type.into(), body.into()), ..Answer::default() }
    }

    /// Half of a reply, then a broken connection.
    pub fn cut() -> Answer {
        Answer::text("This reply is never finished.").cut_midway()
    }

    /// Half of a reply, then silence.
    pub fn stall() -> Answer {
        Answer::text("This reply is never finished.").stall_midway()
    }

    /// Half of a reply, then an error event of this type.
    pub fn stream_error(kind: &str) -> Answer {
        Answer { delivery: Delivery::Error(kind.into()), ..Answer::text("This reply is never finished.") }
    }

    /// A short text that stops for this reason.
    pub fn stop(reason: &str) -> Answer {
        Answer::text("So far").with_stop(reason)
    }

    pub fn cut_midway(self) -> Answer {
        Answer { delivery: Delivery::Cut, ..self }
    }

    pub fn stall_midway(self) -> Answer {
        Answer { delivery: Delivery::Stall, ..self }
    }

    /// Sends nothing but pings, 20 ms apart, for this long in the middle of the reply.
    pub fn slow(self, duration: Duration) -> Answer {
        Answer { delivery: Delivery::Slow(duration), ..self }
    }

    /// Waits before sending the headers, without holding up other requests.
    pub fn after(self, delay: Duration) -> Answer {
        Answer { delay, ..self }
    }

    /// In Anthropic's words, which are translated for chat completions where those have their own.
    pub fn with_stop(self, reason: &str) -> Answer {
        Answer { stop: Some(reason.into()), ..self }
    }

    pub fn with_text(self, text: impl Into<String>) -> Answer {
        Answer { text: text.into(), ..self }
    }

    pub fn with_thinking(self, thinking: impl Into<String>) -> Answer {
        Answer { thinking: thinking.into(), ..self }
    }

    pub fn with_usage(self, usage: Usage) -> Answer {
        Answer { usage: Some(usage), ..self }
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Answer {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub(super) fn render(self, request: &Request, prompt: &Prompt, ledger: &mut Ledger) -> (Duration, Response<Body>) {
        let mut response = match &self.delivery {
            Delivery::Raw(status, content_type, body) => {
                ledger.signed.remove(&prompt.hash());
                respond(*status, content_type, vec![Step::Send(body.clone())])
            }
            _ => respond(200, "text/event-stream", self.steps(request.protocol, prompt, ledger)),
        };
        for (name, value) in self.headers {
            let name: HeaderName = name.parse().expect("a header's name");
            response.headers_mut().insert(name, value.parse().expect("a header's value"));
        }
        (self.delay, response)
    }

    fn steps(&self, protocol: Protocol, prompt: &Prompt, ledger: &mut Ledger) -> Vec<Step> {
        let written = self.text.len() + self.calls.iter().map(|(_, arguments)| arguments.len()).sum::<usize>();
        let usage = Usage { output: 1 + written as u64 / 4, ..ledger.bill(prompt, protocol) };
        let turn = Turn {
            answer: self,
            stop: self.stop.as_deref().unwrap_or(if self.calls.is_empty() { "end_turn" } else { "tool_use" }),
            signature: ledger::signature(prompt.hash(), &self.thinking),
            first_call: ledger.calls,
            usage: self.usage.unwrap_or(usage),
        };
        ledger.calls += self.calls.len();
        ledger.signed.insert(prompt.hash());
        if turn.stop == "pause_turn" {
            ledger.paused.insert(prompt.hash());
        }
        let (events, ping) = match protocol {
            Protocol::Anthropic => (turn.anthropic(), event(json!({"type": "ping"}))),
            Protocol::OpenAi => (turn.openai(), ": keep-alive\n\n".into()),
        };
        let send = |events: &[String]| Step::Send(events.concat().into());
        let (first, second) = events.split_at(events.len() / 2);
        let gap = Duration::from_millis(20);
        match &self.delivery {
            // The pause lets the first half leave before the connection is broken.
            Delivery::Cut => vec![send(first), Step::Wait(gap), Step::Break],
            Delivery::Stall => vec![send(first), Step::Wait(Duration::from_secs(86_400))],
            Delivery::Error(kind) => vec![send(first), send(&[event(error_body(kind, kind))])],
            Delivery::Slow(duration) => {
                let count = duration.as_millis() / gap.as_millis();
                let pings = (0..count).flat_map(|_| [Step::Wait(gap), Step::Send(ping.clone().into())]);
                [send(first)].into_iter().chain(pings).chain([send(second)]).collect()
            }
            Delivery::Whole | Delivery::Raw(..) => vec![send(&events)],
        }
    }
}

struct Turn<'a> {
    answer: &'a Answer,
    stop: &'a str,
    signature: String,
    first_call: usize,
    usage: Usage,
}

impl Turn<'_> {
    fn anthropic(&self) -> Vec<String> {
        let Answer { thinking, text, calls, .. } = self.answer;
        let mut blocks = vec![(
            json!({"type": "thinking", "thinking": "", "signature": ""}),
            [
                json!({"type": "thinking_delta", "thinking": thinking}),
                json!({"type": "signature_delta", "signature": self.signature}),
            ],
        )];
        if !text.is_empty() {
            let deltas = halves(text).map(|half| json!({"type": "text_delta", "text": half}));
            blocks.push((json!({"type": "text", "text": ""}), deltas));
        }
        for (number, (name, arguments)) in (self.first_call..).zip(calls) {
            let deltas = halves(arguments).map(|half| json!({"type": "input_json_delta", "partial_json": half}));
            blocks.push((
                json!({"type": "tool_use", "id": format!("toolu_{number}"), "name": name, "input": {}}),
                deltas,
            ));
        }

        let Usage { input, output, cache_read, cache_write } = self.usage;
        let usage = json!({
            "input_tokens": input, "output_tokens": output.min(1),
            "cache_read_input_tokens": cache_read, "cache_creation_input_tokens": cache_write,
        });
        let mut events = vec![json!({"type": "message_start", "message": {"role": "assistant", "usage": usage}})];
        for (index, (block, deltas)) in blocks.into_iter().enumerate() {
            events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
            events.extend(deltas.map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})));
            events.push(json!({"type": "content_block_stop", "index": index}));
        }
        let details = (self.stop == "refusal").then(|| json!({"category": "cyber"}));
        let delta = json!({"stop_reason": self.stop, "stop_details": details});
        events.push(
            json!({"type": "message_delta", "delta": delta, "usage": {"input_tokens": null, "output_tokens": output}}),
        );
        events.push(json!({"type": "message_stop"}));
        events.into_iter().map(event).collect()
    }

    fn openai(&self) -> Vec<String> {
        let Answer { thinking, text, calls, .. } = self.answer;
        let details = json!([{"thinking": thinking, "signature": self.signature}]);
        let mut deltas =
            vec![json!({"role": "assistant", "content": null, "reasoning": thinking, "reasoning_details": details})];
        deltas.extend(halves(text).map(|half| json!({"content": half})));
        for (index, (name, arguments)) in calls.iter().enumerate() {
            let [first, second] = halves(arguments);
            let (id, function) =
                (format!("call_{}", self.first_call + index), json!({"name": name, "arguments": first}));
            deltas.push(json!({"tool_calls": [{"index": index, "id": id, "type": "function", "function": function}]}));
            deltas.push(json!({"tool_calls": [{"index": index, "function": {"arguments": second}}]}));
        }
        let reason = match self.stop {
            "end_turn" | "stop_sequence" => "stop",
            "tool_use" => "tool_calls",
            "max_tokens" => "length",
            "refusal" => "content_filter",
            "model_context_window_exceeded" => "model_length",
            other => other,
        };
        let usage = json!({
            "prompt_tokens": self.usage.prompt(), "completion_tokens": self.usage.output,
            "prompt_tokens_details": {"cached_tokens": self.usage.cache_read, "cache_write_tokens": self.usage.cache_write},
        });
        let chunks = deltas.into_iter().map(|delta| json!({"choices": [{"delta": delta, "finish_reason": null}]}));
        let ending =
            [json!({"choices": [{"delta": {}, "finish_reason": reason}]}), json!({"choices": [], "usage": usage})];
        chunks.chain(ending).map(event).chain(["data: [DONE]\n\n".into()]).collect()
    }
}

fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

fn event(data: Value) -> String {
    let name = data["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
    format!("{name}data: {data}\n\n")
}

fn error_body(kind: &str, message: &str) -> Value {
    json!({"type": "error", "error": {"type": kind, "message": message}})
}

pub fn error(status: u16, kind: &str, message: &str) -> Response<Body> {
    json(status, &error_body(kind, message))
}

pub fn json(status: u16, body: &Value) -> Response<Body> {
    respond(status, "application/json", vec![Step::Send(body.to_string().into())])
}

enum Step {
    Send(Bytes),
    Wait(Duration),
    Break,
}

fn respond(status: u16, content_type: &str, steps: Vec<Step>) -> Response<Body> {
    let frames = stream::iter(steps).filter_map(|step| async move {
        match step {
            Step::Send(bytes) => Some(Ok(Frame::data(bytes))),
            Step::Wait(duration) => {
                tokio::time::sleep(duration).await;
                None
            }
            Step::Break => Some(Err(io::ErrorKind::ConnectionReset.into())),
        }
    });
    let response = Response::builder().status(status).header("content-type", content_type);
    response.body(StreamBody::new(frames).boxed_unsync()).expect("a valid response")
}
