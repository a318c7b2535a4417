//! Turns the sandbox's questions into permits or denials, by asking whoever is there.

use futures_util::future::BoxFuture;
use sandbox::{Call, Caller, Decision, Denial, Permit, Policy, Question, Sandbox};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU32, Ordering};

/// A question, as a person is shown it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inquiry {
    pub call: String,
    pub grants: String,
    pub rule: String,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    Once,
    /// The same call, for the rest of this run.
    Always,
    No(String),
    Absent,
    /// The call will be made again once there is an answer.
    Pending,
}

impl Answer {
    /// Anything but a plain yes is a no, and its words are the reason.
    pub fn from_line(line: &str) -> Answer {
        let (first, rest) = line.split_once([' ', ',', ':']).unwrap_or((line, ""));
        match (first.to_lowercase().as_str(), rest.trim()) {
            ("y" | "yes", "") => Answer::Once,
            ("a" | "always", "") => Answer::Always,
            ("n" | "no", reason) => Answer::No(reason.into()),
            _ => Answer::No(line.into()),
        }
    }
}

pub trait Approver: Send + Sync {
    fn ask<'a>(&'a self, inquiry: &'a Inquiry) -> BoxFuture<'a, Answer>;
}

#[derive(Default)]
pub struct Approvals {
    approver: Option<Box<dyn Approver>>,
    /// Held while a question is open, so that there is one at a time.
    approved: tokio::sync::Mutex<HashSet<Call>>,
    check_in_after: Option<NonZeroU32>,
    unasked: AtomicU32,
}

impl Approvals {
    pub fn by(approver: Option<impl Approver + 'static>) -> Approvals {
        Approvals { approver: approver.map(|approver| Box::new(approver) as Box<dyn Approver>), ..Approvals::default() }
    }

    /// For a supervised job: asks about a call after this many that nobody was asked about.
    pub fn checking_in(self, after: Option<NonZeroU32>) -> Approvals {
        Approvals { check_in_after: after, ..self }
    }

    pub async fn authorize(
        &self,
        sandbox: &Sandbox,
        policy: &Policy,
        call: Call,
        caller: Caller,
    ) -> Result<Permit, Denial> {
        let question = match sandbox.decide(policy, call, caller).await {
            Decision::Deny(denial) => return Err(denial),
            Decision::Ask(question) => question,
            Decision::Permit(permit) => match self.check_in_after {
                Some(most) if self.unasked.fetch_add(1, Ordering::Relaxed) >= most.get() => {
                    permit.question(format!("{most} calls have run since the last question (`max_approvals`)"))
                }
                _ => return Ok(permit),
            },
        };
        self.settle(sandbox, question).await
    }

    async fn settle(&self, sandbox: &Sandbox, question: Question) -> Result<Permit, Denial> {
        let (subject, mut approved) = (question.subject(), self.approved.lock().await);
        if approved.contains(subject.call) {
            return Ok(question.approve());
        }
        let (call, rule) = (subject.call.to_string(), subject.rule.to_string());
        let inquiry = Inquiry { call, grants: subject.powers, rule, reason: question.reason.clone() };
        let answer = match &self.approver {
            Some(approver) => approver.ask(&inquiry).await,
            None => Answer::Absent,
        };
        if answer != Answer::Absent {
            self.unasked.store(0, Ordering::Relaxed);
        }
        match answer {
            Answer::Once => Ok(question.approve()),
            Answer::Always => {
                approved.insert(subject.call.clone());
                Ok(question.approve())
            }
            Answer::No(reason) if reason.is_empty() => Err(sandbox.refuse(question, "the user said no")),
            Answer::No(reason) => Err(sandbox.refuse(question, &format!("the user said no: {reason}"))),
            Answer::Pending => Err(Denial {
                call: subject.call.clone(),
                rule: subject.rule.clone(),
                reason: "it awaits approval".into(),
            }),
            Answer::Absent => Err(sandbox.refuse(question, "there is nobody to ask")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_yes_approves() {
        assert_eq!(Answer::from_line("Y"), Answer::Once);
        assert_eq!(Answer::from_line("a"), Answer::Always);
        assert_eq!(Answer::from_line(""), Answer::No(String::new()));
        assert_eq!(Answer::from_line("no, use the mock"), Answer::No("use the mock".into()));
        assert_eq!(Answer::from_line("a mock would do"), Answer::No("a mock would do".into()));
    }
}
