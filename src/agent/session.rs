//! The agent loop: ask the model, run its calls, give it the results, until it stops calling.

use super::budget::{Budget, Caps};
use super::stall::{Stall, Stalls};
use super::tools::{Response, Tools};
use crate::events::{Event, Events, Verdict, milliseconds};
use crate::model::{Conversation, Model, Opening, Part, Progress, Reply, Stop, ToolCall, ToolResult};
use crate::text;
use parking_lot::Mutex;
use serde_json::Value;
use std::time::Instant;
use tokio_util::sync::CancellationToken;

const MAX_TURNS: u32 = 500;
const MAX_FRESH_STARTS: u32 = 5;
/// The share of the context at which the agent hands over.
const HAND_OVER_AT: f64 = 0.85;
/// How much of a call's output the log keeps.
const LOGGED_BYTES: usize = 4000;

const HAND_OVER: &str = "Your context is nearly full, and you will go on in a fresh one. Call no tool now. Write a hand-over \
    for yourself: what is done, what you were about to do, the files and commands that matter, and what has not worked.";
const WRAP_UP: &str =
    "This run is about to stop. Start nothing new: leave the code working, and write down where you are.";
const CUT: &str = "Your reply reached the output limit, and its calls did not run. Go on in smaller steps.";
const LOST: &str = "An earlier conversation on this job ended without a hand-over. Its work is in the project: look at \
    `git status`, `git diff` and the notes before you go on.";
const REPEATING: &str = "\n[harness: you have made this same call several times with nothing changed. Try another way; \
    the session ends if it goes on.]";

/// Tools that a role has beyond the common ones.
#[allow(async_fn_in_trait, reason = "sessions run on one thread")]
pub trait Extra {
    /// `None` if the tool is not one of these.
    async fn call(&mut self, tool: &str, input: &Value) -> Option<anyhow::Result<Response>>;

    /// Whether the job is done, whatever more the model would say.
    fn is_done(&self) -> bool {
        false
    }
}

impl Extra for () {
    async fn call(&mut self, _: &str, _: &Value) -> Option<anyhow::Result<Response>> {
        None
    }
}

/// What all the sessions of a run answer to.
pub struct Supervision {
    pub budget: Budget,
    pub stop: CancellationToken,
    /// Takes the messages that the user has left.
    pub inbox: Box<dyn Fn() -> Vec<String>>,
    /// Fails when what the next request costs could not be recorded.
    pub can_record: Box<dyn Fn() -> anyhow::Result<()>>,
}

impl Supervision {
    pub fn new(caps: Caps, stop: CancellationToken) -> Supervision {
        Supervision { budget: Budget::new(caps), stop, inbox: Box::new(Vec::new), can_record: Box::new(|| Ok(())) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum End {
    /// With the model's last words.
    Finished(String),
    /// It stalled, refused, or could not be given room.
    Failed(String),
    OutOfBudget(String),
    Interrupted,
}

pub struct Session<'a> {
    model: &'a Model,
    opening: Opening,
    tools: &'a Tools,
    supervision: &'a Supervision,
    events: Events,
    conversation: Conversation,
    /// What the user or the harness has asked for, which a fresh conversation starts with.
    brief: Vec<Part>,
    /// What this session may still spend.
    allowance_usd: Mutex<f64>,
}

impl<'a> Session<'a> {
    pub fn new(
        model: &'a Model,
        opening: Opening,
        tools: &'a Tools,
        supervision: &'a Supervision,
        events: Events,
    ) -> Self {
        let conversation = model.converse(opening.clone());
        Session {
            model,
            opening,
            tools,
            supervision,
            events,
            conversation,
            brief: Vec::new(),
            allowance_usd: Mutex::new(f64::INFINITY),
        }
    }

    /// What is left of the feature's cap.
    pub fn allow(&mut self, cost_usd: f64) {
        *self.allowance_usd.get_mut() = cost_usd;
    }

    /// Works on `message` until the model stops calling tools. It can be called again, to follow up.
    pub async fn work(&mut self, message: Vec<Part>, extra: &mut impl Extra) -> anyhow::Result<End> {
        let (started, supervision) = (Instant::now(), self.supervision);
        self.brief.extend(message.clone());
        self.tell(message);
        let end = tokio::select! {
            biased;
            () = supervision.stop.cancelled() => Ok(End::Interrupted),
            why = supervision.budget.time_up() => Ok(End::OutOfBudget(why)),
            end = Box::pin(self.turns(extra)) => end,
        };
        let (reason, failed) = match &end {
            Ok(End::Finished(_)) => ("finished".into(), false),
            Ok(End::Interrupted) => ("interrupted".into(), false),
            Ok(End::OutOfBudget(why)) => (why.clone(), false),
            Ok(End::Failed(why)) => (why.clone(), true),
            Err(error) => (format!("{error:#}"), true),
        };
        self.events.emit(Event::SessionEnded { reason, failed, ms: milliseconds(started) });
        end
    }

    async fn turns(&mut self, extra: &mut impl Extra) -> anyhow::Result<End> {
        let (mut stalls, mut fresh_starts, mut turns_here) = (Stalls::default(), 0, 0);
        let (limits, mut wrapping_up) = (self.model.limits().await, None);
        let room = (limits.context.saturating_sub(limits.output) as f64 * HAND_OVER_AT) as u64;
        for _ in 0..MAX_TURNS {
            if *self.allowance_usd.get_mut() <= 0.0 {
                return Ok(End::Failed("the feature has cost more than --max-feature-cost".into()));
            }
            (self.supervision.can_record)()?;
            for message in (self.supervision.inbox)() {
                let message = vec![Part::Text(format!("A message from the user: {message}"))];
                self.brief.extend(message.clone());
                self.tell(message);
            }
            let is_handing_over =
                turns_here > 0 && (self.conversation.prompt_tokens() > room || self.conversation.is_heavy());
            if is_handing_over {
                self.tell(vec![Part::Text(HAND_OVER.into())]);
            }
            let reply = match self.ask(&mut wrapping_up).await? {
                Ok(reply) => reply,
                Err(why) => return Ok(End::OutOfBudget(why)),
            };
            turns_here += 1;
            match reply.stop {
                Stop::ContextFull if fresh_starts > 0 && turns_here == 1 || fresh_starts == MAX_FRESH_STARTS => {
                    return Ok(End::Failed("the job does not fit in the model's context".into()));
                }
                Stop::Refused(why) => return Ok(End::Failed(format!("the model refused: {why}"))),
                _ if is_handing_over || reply.stop == Stop::ContextFull => {
                    (fresh_starts, turns_here) = ((fresh_starts + 1).min(MAX_FRESH_STARTS), 0);
                    self.start_afresh(&reply.text);
                }
                Stop::Finished => return Ok(wrapping_up.map_or(End::Finished(reply.text), End::OutOfBudget)),
                Stop::Cut => match stalls.observe("(cut reply)", "", true) {
                    Stall::End(_) => return Ok(End::Failed("its replies keep reaching the output limit".into())),
                    _ => self.tell(vec![Part::Text(CUT.into())]),
                },
                Stop::Calls | Stop::ContextFull => {
                    if let Some(why) = self.run_calls(reply.calls, extra, &mut stalls).await? {
                        return Ok(End::Failed(why));
                    }
                    if extra.is_done() {
                        return Ok(End::Finished(reply.text));
                    }
                }
            }
        }
        Ok(End::Failed(format!("it took {MAX_TURNS} turns")))
    }

    /// The inner error says which cap leaves no room for the request.
    async fn ask(&mut self, wrapping_up: &mut Option<String>) -> anyhow::Result<Result<Reply, String>> {
        let (budget, price) = (&self.supervision.budget, self.model.price());
        self.conversation.cap_output(u64::MAX);
        let mut worst = self.conversation.worst_case().await;
        worst.input = worst.input.saturating_add(WRAP_UP.len() as u64);
        let reservation = match budget.reserve(worst, price).await {
            Ok(reservation) => reservation,
            Err(why) => return Ok(Err(why)),
        };
        if wrapping_up.is_none() && reservation.running_out.is_some() {
            wrapping_up.clone_from(&reservation.running_out);
            self.tell(vec![Part::Text(WRAP_UP.into())]);
        }
        self.conversation.cap_output(reservation.output);
        let (events, allowance, started, overdrawn) =
            (&self.events, &self.allowance_usd, Instant::now(), CancellationToken::new());
        let progress = |progress| match progress {
            Progress::Text(text) => events.emit(Event::Said { text }),
            Progress::Thinking(text) => events.emit(Event::Thought { text: text::clip(&text, LOGGED_BYTES) }),
            Progress::Billed(usage) => {
                let cost_usd = budget.spend(usage, price);
                *allowance.lock() -= cost_usd;
                events.emit(Event::Billed { usage, cost_usd, ms: milliseconds(started) });
            }
            Progress::Waiting { .. } if reservation.overdrawn().is_some() => overdrawn.cancel(),
            Progress::Waiting { reason, delay } => events.emit(Event::Waiting { reason, seconds: delay.as_secs_f64() }),
        };
        match overdrawn.run_until_cancelled(self.conversation.ask(&progress)).await {
            None => {
                Ok(Err(reservation.overdrawn().unwrap_or_else(|| "failed requests have used up the budget".into())))
            }
            Some(Err(error)) if error.spoils_only_conversation() => {
                events.notice(error.to_string());
                Ok(Ok(Reply { text: String::new(), calls: Vec::new(), stop: Stop::ContextFull }))
            }
            Some(reply) => Ok(Ok(reply?)),
        }
    }

    /// Returns why the session must end, if it must.
    async fn run_calls(
        &mut self,
        calls: Vec<ToolCall>,
        extra: &mut impl Extra,
        stalls: &mut Stalls,
    ) -> anyhow::Result<Option<String>> {
        let (mut results, mut stalled) = (Vec::new(), None);
        for ToolCall { id, name: tool, input } in calls {
            let (subject, started) =
                (super::tools::subject(&tool, input.as_ref().unwrap_or(&Value::Null)), Instant::now());
            self.events.emit(Event::CallStarted { tool: tool.clone(), subject: subject.clone() });
            let mut response = match &input {
                Ok(_) if !self.opening.tools.iter().any(|spec| spec.name == tool) => {
                    let names: Vec<&str> = self.opening.tools.iter().map(|spec| spec.name.as_str()).collect();
                    Response::failed(format!("there is no tool `{tool}` here; there are: {}", names.join(", ")))
                }
                Ok(input) => match extra.call(&tool, input).await {
                    Some(response) => response?,
                    None => self.tools.call(&tool, input).await?,
                },
                Err(why) => Response::failed(format!("the arguments are not a JSON object: {why}")),
            };
            let is_error = response.verdict != Verdict::Ok;
            match stalls.observe(&tool, &input.map_or_else(|why| why, |input| input.to_string()), is_error) {
                Stall::None => {}
                Stall::Warn => response.text += REPEATING,
                Stall::End(why) => stalled = Some(why),
            }
            let (grants, output) = (response.grants.clone(), text::clip(&response.text, LOGGED_BYTES));
            self.events.emit(Event::Called {
                tool,
                subject,
                grants,
                result: response.verdict,
                output,
                ms: milliseconds(started),
            });
            results.push(ToolResult { id, parts: response.into_parts(), is_error });
        }
        self.conversation.answer(results);
        Ok(stalled)
    }

    fn start_afresh(&mut self, hand_over: &str) {
        self.events.notice("going on in a fresh conversation");
        self.conversation = self.model.converse(self.opening.clone());
        self.conversation.say(self.brief.clone());
        let note = format!("You have worked on this before. Your own hand-over:\n\n{hand_over}");
        self.tell(vec![Part::Text(if hand_over.trim().is_empty() { LOST.into() } else { note })]);
    }

    fn tell(&mut self, parts: Vec<Part>) {
        for part in &parts {
            if let Part::Text(text) = part {
                self.events.emit(Event::Told { text: text::clip(text, 4 * LOGGED_BYTES) });
            }
        }
        self.conversation.say(parts);
    }
}
