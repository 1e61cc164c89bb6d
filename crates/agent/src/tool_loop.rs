//! Turn after turn, running the calls that each one releases.

use coda_conversation::{Content, Message, Reply, ToolCall};
use coda_policy::Refusal;

use crate::{Agent, Backend, Finish, Observer, Pending, Request, Rules, Turn, TurnError};

/// What the model reads in place of a result.
const NOT_APPROVED: &str = "The user did not approve this call, so it was not run.";
const NOT_REACHED: &str = "This call was not run, since the user did not approve one before it.";

/// The tools and the user of a task. An error from any method ends the task at once.
pub trait Host: Observer {
    /// Why a task cannot go on.
    type Error: From<TurnError>;

    /// Sees each turn before any of its calls runs.
    fn turn(&mut self, turn: &Turn, rules: &Rules) -> Result<(), Self::Error>;

    /// Whether the user approves of a call that asks.
    fn approve(&mut self, pending: &Pending) -> Result<bool, Self::Error>;

    /// Runs an allowed or approved call. A failure that the model can act on is a result.
    fn call(&mut self, call: &ToolCall) -> Result<Content, Self::Error>;

    /// Sees each message as it joins the conversation.
    fn message(&mut self, _message: &Message) -> Result<(), Self::Error> {
        Ok(())
    }
}

/// How a task went.
#[derive(Debug, Clone)]
pub struct TaskReport {
    /// Why it is over.
    pub ending: Ending,
    /// The calls that asked and were not approved.
    pub declined: Vec<ToolCall>,
}

/// Why a task is over.
#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    /// The model answered in words.
    Answered(String),
    /// The token limit cut off the answer, of which this is the start.
    CutShort(String),
    /// The policy refused every draft of a reply.
    Withheld(Refusal),
    /// The model would only repeat calls that were not approved.
    Insisted,
    /// The last turn allowed still made calls.
    StepLimit,
}

impl Agent {
    /// Takes up to `max_steps` turns, running each one's calls in the order written.
    pub fn run_task<H: Host>(
        &self,
        backend: &mut dyn Backend,
        mut request: Request,
        mut rules: Rules,
        max_steps: usize,
        host: &mut H,
    ) -> Result<TaskReport, H::Error> {
        let mut declined: Vec<ToolCall> = Vec::new();
        let mut ending = Ending::StepLimit;
        for _ in 0..max_steps {
            let turn = self.take_turn(backend, &request, &rules, host)?;
            host.turn(&turn, &rules)?;
            if let Some(last) = turn.ending(&declined) {
                ending = last;
                break;
            }
            join(&mut request, turn.as_written(), host)?;
            let mut may_run = true;
            for (call, pending) in turn.calls() {
                let asking = pending.filter(|pending| pending.call.id == call.id);
                if let Some(pending) = asking {
                    let is_new = !is_among(call, &declined);
                    may_run = is_new && host.approve(pending)?;
                    match may_run {
                        true => rules.approved.push(call.id.clone()),
                        false => declined.extend(is_new.then(|| call.clone())),
                    }
                }
                let why = asking.map_or(NOT_REACHED, |_| NOT_APPROVED);
                let mut result = Message::result(&call.id, why);
                if may_run {
                    result.content = host.call(call)?;
                }
                join(&mut request, result, host)?;
            }
        }
        Ok(TaskReport { ending, declined })
    }
}

impl Turn {
    /// Every call in the order written, each with the approval that it waits for.
    pub fn calls(&self) -> Vec<(&ToolCall, Option<&Pending>)> {
        let mut calls: Vec<_> = self.reply.calls.iter().map(|call| (call, None)).collect();
        for pending in &self.pending {
            let waiting = [&pending.call].into_iter().chain(&pending.then);
            calls.extend(waiting.map(|call| (call, Some(pending))));
        }
        calls
    }

    fn ending(&self, declined: &[ToolCall]) -> Option<Ending> {
        if !self.reply.calls.is_empty() {
            return None;
        }
        if !self.pending.is_empty() {
            let is_stuck = self.pending.iter().all(|it| is_among(&it.call, declined));
            return is_stuck.then_some(Ending::Insisted);
        }
        Some(match (&self.withheld, self.finish) {
            (Some(_), Finish::Length) => Ending::CutShort(String::new()),
            (None, Finish::Length) => Ending::CutShort(self.reply.content.clone()),
            (Some(refusal), _) => Ending::Withheld(refusal.clone()),
            (None, _) => Ending::Answered(self.reply.content.clone()),
        })
    }

    /// The assistant's message with its pending calls, less our note that they await approval.
    fn as_written(&self) -> Message {
        let mut reply = self.reply.clone();
        if reply.calls.is_empty() {
            reply.content.clear();
        }
        let calls = self.calls().into_iter().map(|(call, _)| call.clone());
        Message::from(Reply {
            calls: calls.collect(),
            ..reply
        })
    }
}

fn join<H: Host>(request: &mut Request, message: Message, host: &mut H) -> Result<(), H::Error> {
    host.message(&message)?;
    request.messages.push(message);
    Ok(())
}

fn is_among(call: &ToolCall, others: &[ToolCall]) -> bool {
    let is_same = |other: &ToolCall| other.name == call.name && other.arguments == call.arguments;
    others.iter().any(is_same)
}
