//! One append-only conversation with any model.

use super::{
    Backend, Limits, Model, ModelError, Opening, Part, Progress, Reply, Stop, ToolResult, Usage, bounds,
    draft::{Draft, Weight},
    history::{History, Question},
    script::Playhead,
    settings::Protocol,
};

pub struct Conversation {
    model: Model,
    opening: Opening,
    /// Used with a remote model.
    history: History,
    /// Used with a scripted one.
    playhead: Playhead,
    /// Of everything before the draft.
    weight: Weight,
    draft: Draft,
    is_full: bool,
    output_cap: u64,
}

impl Conversation {
    pub(super) fn new(model: Model, opening: Opening) -> Self {
        let tools = opening.tools.iter().map(|tool| Weight::of_json(&(&tool.name, &tool.description, &tool.schema)));
        let weight = tools.fold(Weight::of_json(&opening.system), |sum, tool| sum + tool);
        let (history, playhead, draft) = Default::default();
        Self { model, opening, history, playhead, weight, draft, is_full: false, output_cap: u64::MAX }
    }

    /// Adds to the user's next message, behind any results.
    pub fn say(&mut self, parts: Vec<Part>) {
        self.draft.say(parts, self.weight);
    }

    /// Gives the results of the last reply's calls. The model is told that a call with no result was not run.
    pub fn answer(&mut self, results: Vec<ToolResult>) {
        self.draft.answer(results, self.weight);
    }

    /// The size of the next request: the last reported usage, and a cautious estimate of what was added since.
    pub fn prompt_tokens(&self) -> u64 {
        self.next_weight().tokens
    }

    /// Whether the next request is near the limit on bytes or pictures, so that it is time to hand over.
    pub fn is_heavy(&self) -> bool {
        let weight = self.next_weight();
        weight.bytes >= bounds::HEAVY_BYTES || weight.pictures >= bounds::HEAVY_PICTURES
    }

    /// Shortens the replies from now on, to what a budget has room for.
    pub fn cap_output(&mut self, tokens: u64) {
        self.output_cap = tokens;
    }

    /// The most that one attempt at the next request can be billed: a cold cache, and the longest reply.
    pub async fn worst_case(&self) -> Usage {
        let question = self.question(self.model.limits().await);
        let (prompt, output) = (question.weight.tokens, question.max_tokens);
        match &self.model.backend {
            Backend::Scripted(script) => self.playhead.peek(script, &question).1,
            Backend::Remote(remote) => match remote.protocol {
                Protocol::Anthropic => Usage { cache_write: prompt, output, ..Usage::default() },
                Protocol::OpenAi => Usage { input: prompt, output, ..Usage::default() },
            },
        }
    }

    /// Sends what was said and answered, retrying as long as that can help.
    ///
    /// After an error or a refusal, or if the future is dropped, the conversation is as it was before.
    pub async fn ask(&mut self, progress: &(dyn Fn(Progress) + Send + Sync)) -> Result<Reply, ModelError> {
        if self.is_full {
            return Ok(Reply::empty(Stop::ContextFull));
        }
        let limits = self.model.limits().await;
        let Question { weight, max_tokens, .. } = self.question(limits);
        let question = Question { opening: &self.opening, draft: &self.draft, weight, max_tokens };
        let (mut reply, grown) = match &self.model.backend {
            Backend::Remote(remote) => self.history.ask(remote, question, progress).await?,
            Backend::Scripted(script) => self.playhead.ask(script, question, progress).await,
        };
        if let Some(weight) = grown {
            self.weight = weight;
            self.draft = Draft::answering(&reply.calls);
        }
        // llama.cpp reports a context that fills up during a reply as a reply that was too long.
        if reply.stop == Stop::Cut && self.weight.tokens >= limits.context {
            reply.stop = Stop::ContextFull;
        }
        self.is_full = reply.stop == Stop::ContextFull;
        Ok(reply)
    }

    fn next_weight(&self) -> Weight {
        self.weight + self.draft.weight()
    }

    fn question(&self, limits: Limits) -> Question<'_> {
        let weight = self.next_weight();
        // vLLM rejects a request whose prompt and longest reply do not fit together.
        let room = limits.context.saturating_sub(weight.tokens).max(bounds::MIN_OUTPUT_TOKENS);
        Question {
            opening: &self.opening,
            draft: &self.draft,
            weight,
            max_tokens: limits.output.min(room).min(self.output_cap),
        }
    }
}
