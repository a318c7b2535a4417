//! The messages exchanged with a remote model, in its protocol's own form.
//!
//! Thinking is signed over everything before it, so the history only ever grows, and only by a whole exchange.

use std::collections::HashSet;

use serde_json::Value;

use super::{
    Effort, ModelError, Opening, Progress, Reply, Stop, Usage, anthropic, bounds,
    catalog::Profile,
    draft::{Draft, Weight},
    fault::{Fault, Kind},
    openai,
    remote::Remote,
    retry,
    settings::Protocol,
    stream::End,
    types::OnProgress,
};

/// One request, borrowing the history.
pub struct Request<'a> {
    pub remote: &'a Remote,
    pub profile: Profile,
    pub opening: &'a Opening,
    pub earlier: &'a [Value],
    pub new: &'a [Value],
    pub max_tokens: u64,
}

impl Request<'_> {
    pub fn effort(&self) -> Option<Effort> {
        self.remote.effort.filter(|_| self.profile.effort)
    }

    pub fn system(&self) -> Option<&str> {
        Some(self.opening.system.as_str()).filter(|system| !system.trim().is_empty())
    }
}

/// What a conversation wants asked.
pub struct Question<'a> {
    pub opening: &'a Opening,
    pub draft: &'a Draft,
    /// Of the whole request, the draft included.
    pub weight: Weight,
    pub max_tokens: u64,
}

/// A reply, and the weight of the history if the reply has joined it.
pub type Outcome = (Reply, Option<Weight>);

#[derive(Default)]
pub struct History {
    messages: Vec<Value>,
    call_ids: HashSet<String>,
}

impl History {
    pub async fn ask(
        &mut self,
        remote: &Remote,
        question: Question<'_>,
        progress: OnProgress<'_>,
    ) -> Result<Outcome, ModelError> {
        let Question { opening, draft, mut weight, max_tokens } = question;
        let profile = remote.profile().await;
        let render = |draft: &Draft| match remote.protocol {
            Protocol::Anthropic => anthropic::messages(draft),
            Protocol::OpenAi => openai::messages(draft),
        };
        let mut pictures = if profile.pictures { draft.weight().pictures } else { 0 };
        let mut new = if profile.pictures { render(draft) } else { render(&draft.without_pictures()) };
        let mut texts = Vec::new();
        let mut pauses = 0;
        loop {
            let request = Request { remote, profile, opening, earlier: &self.messages, new: &new, max_tokens };
            let body = match remote.protocol {
                Protocol::Anthropic => anthropic::body(&request),
                Protocol::OpenAi => openai::body(&request),
            };
            let body = body.map_err(|error| ModelError::Spoiled { detail: error.to_string() })?;
            let (sent_bytes, worst) =
                (body.len(), Usage { input: weight.tokens, output: max_tokens, ..Usage::default() });
            let (received, usage) = match retry::send(remote, body.into(), worst, &self.call_ids, progress).await {
                Ok(reply) => reply,
                Err(fault) if fault.kind == Kind::TooLong => return Ok((Reply::empty(Stop::ContextFull), None)),
                // Nothing is signed over the draft yet, so it can still be changed.
                Err(fault) if pictures > 0 && pauses == 0 && fault.blames_pictures() => {
                    (new, pictures) = (render(&draft.without_pictures()), 0);
                    continue;
                }
                Err(fault) => return Err(self.explain(remote, fault)),
            };

            let reply_weight = Weight::of_json(&received.message);
            let usage = usage.unwrap_or_else(|| {
                // A server that reports no usage must not escape the budget.
                let estimate = Usage { input: weight.tokens, output: reply_weight.tokens, ..Usage::default() };
                progress(Progress::Billed(estimate));
                estimate
            });
            weight.bytes = sent_bytes + reply_weight.bytes;
            weight.tokens = match usage.prompt() {
                0 => weight.tokens.saturating_add(reply_weight.tokens),
                _ => usage.total(),
            };
            new.push(received.message);
            texts.extend(Some(received.text).filter(|text| !text.is_empty()));

            let spoiled = |detail: &str| Err(ModelError::Spoiled { detail: remote.endpoint.quote(detail) });
            let stop = match received.end {
                End::Complete if received.calls.is_empty() => Stop::Finished,
                End::Complete => Stop::Calls,
                End::Cut => Stop::Cut,
                End::Paused if pauses < bounds::PAUSES => {
                    pauses += 1;
                    // It is another request, which whoever holds the budget may call off during the wait.
                    progress(Progress::Waiting { reason: "the model paused its turn".into(), delay: bounds::PAUSE });
                    tokio::time::sleep(bounds::PAUSE).await;
                    continue;
                }
                End::Paused => return spoiled("the model keeps pausing its turn"),
                End::Refused(why) => return Ok((Reply::empty(Stop::Refused(remote.endpoint.quote(&why))), None)),
                End::ContextFull => return Ok((Reply::empty(Stop::ContextFull), None)),
                End::Unknown(reason) => return spoiled(&format!("unknown stop reason `{reason}`")),
            };
            weight.pictures -= draft.weight().pictures - pictures;
            self.messages.append(&mut new);
            self.call_ids.extend(received.calls.iter().map(|call| call.id.clone()));
            return Ok((Reply { text: texts.join("\n\n"), calls: received.calls, stop }, Some(weight)));
        }
    }

    fn explain(&self, remote: &Remote, fault: Fault) -> ModelError {
        let endpoint = &remote.endpoint;
        let detail = endpoint.quote(&fault.detail);
        let variable = endpoint.base_variable;
        match fault.kind {
            Kind::Transient | Kind::RateLimit => ModelError::Outage { detail },
            Kind::Unreachable => {
                ModelError::Unreachable { origin: endpoint.base.origin().ascii_serialization(), variable, detail }
            }
            Kind::Key => ModelError::Key { variable: endpoint.key_variable, detail },
            Kind::Forbidden => ModelError::Forbidden { detail },
            Kind::Credit => ModelError::Credit { detail },
            Kind::SpendLimit => ModelError::SpendLimit { detail },
            Kind::UnknownModel => ModelError::UnknownModel { name: remote.name.clone(), variable, detail },
            Kind::Redirect => ModelError::Redirected { variable },
            // With no history to blame, a fresh conversation would fail in the same way.
            Kind::Rejected if self.messages.is_empty() => ModelError::Rejected { detail },
            Kind::Doubtful if self.messages.is_empty() => ModelError::Garbled { variable, detail },
            Kind::Rejected | Kind::Doubtful | Kind::TooLong => ModelError::Spoiled { detail },
        }
    }
}
