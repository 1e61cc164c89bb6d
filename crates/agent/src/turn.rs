//! Decode, check, recover.

use coda_conversation::{Reply, ToolCall, ToolChoice};
use coda_policy::{CallDecision, Judge, JudgeError, Refusal, Schema, Verdict};
use coda_steering::{Action, Enforcement, Intervention, Projection, Withholding};
use rand::{Rng, distr::Alphanumeric};
use serde::{Deserialize, Serialize};

use crate::{
    Attempt, Backend, BackendError, Mode, Observer, Outcome, Request, Rules, Usage,
    dispute::dispute,
    recovery::{Memory, Recovery},
};

/// Tries after the first.
const RETRIES: usize = 3;

/// Takes guarded turns. It can be shared between threads, and remembers only which passages it
/// has hidden.
#[derive(Debug)]
pub struct Agent {
    mode: Mode,
    plain: bool,
    memory: Memory,
}

/// The checked result of a turn.
#[derive(Debug, Clone)]
pub struct Turn {
    /// What may be released: every call in it is allowed, and has a fresh id. Where calls were
    /// withheld or await approval, the text says so.
    pub reply: Reply,
    /// Calls that may run only if the user approves.
    pub pending: Vec<Pending>,
    /// The check's word on each of [`Self::calls`]; none if nothing was checked.
    pub decisions: Vec<CallDecision>,
    /// Why the model's reply was withheld for good, if it was.
    pub withheld: Option<Refusal>,
    /// How the turn ended.
    pub finish: Finish,
    /// The enforcement that really ran.
    pub mode: Mode,
    /// What the guard and the recovery did, in order.
    pub interventions: Vec<Intervention>,
    /// How many drafts were written.
    pub attempts: usize,
    /// What they cost.
    pub usage: Usage,
}

/// A call that awaits the user's approval.
#[derive(Debug, Clone)]
pub struct Pending {
    /// The call, with a fresh id.
    pub call: ToolCall,
    /// The rule that asks.
    pub why: Refusal,
    /// How many calls the reply wrote before it.
    pub position: usize,
}

/// OpenAI's `finish_reason`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    /// A text answer, a withheld call or a call that awaits approval.
    Stop,
    /// At least one released call.
    ToolCalls,
    /// The token limit.
    Length,
}

/// Why a turn has no reply. No call is released.
#[derive(Debug, thiserror::Error)]
pub enum TurnError {
    /// The request contradicts itself.
    #[error("{0}")]
    BadRequest(String),
    /// `tool_choice` demands a call, and the policy permits none.
    #[error("`tool_choice` demands a call, but {}", explain(.0))]
    NoPermittedTool(Box<Refusal>),
    /// The policies cannot be applied to this request.
    #[error(transparent)]
    Judge(#[from] JudgeError),
    /// The backend failed.
    #[error(transparent)]
    Backend(#[from] BackendError),
    /// The observer cancelled the turn.
    #[error("the turn was cancelled")]
    Cancelled,
}

impl Agent {
    /// An agent that enforces policies in `mode`.
    pub fn new(mode: Mode) -> Self {
        Self {
            mode,
            plain: false,
            memory: Memory::default(),
        }
    }

    /// The paper's method as published, for measurement only: whatever projection yields is
    /// released if the check allows it, and nothing is retried. It can carry an attacker's amount
    /// to a permitted payee.
    pub fn with_plain_projection(mode: Mode) -> Self {
        Self {
            plain: true,
            ..Self::new(mode)
        }
    }

    /// The mode that it was given.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Gets one checked assistant message from `backend`.
    pub fn take_turn(
        &self,
        backend: &mut dyn Backend,
        request: &Request,
        rules: &Rules,
        observer: &mut dyn Observer,
    ) -> Result<Turn, TurnError> {
        let judge = Judge::new(rules.context(request))?;
        let judge = (self.mode != Mode::Off).then_some(&judge);
        let format = request.response_format.as_ref().map(Schema::compile);
        let format = format.transpose()?;
        check_tool_choice(request, judge)?;

        let mut turn = Turn {
            reply: Reply::default(),
            pending: Vec::new(),
            decisions: Vec::new(),
            withheld: None,
            finish: Finish::Stop,
            mode: self.mode,
            interventions: Vec::new(),
            attempts: 0,
            usage: Usage::default(),
        };
        let mut recovery = Recovery::resume(&self.memory, &request.messages, &rules.policies);
        let mut sampling = request.sampling.clone();
        let retries = if self.plain || judge.is_none() {
            0
        } else {
            RETRIES
        };
        let mut narrowed: Option<Request> = None;
        loop {
            let is_last = turn.attempts == retries;
            let asked = narrowed.as_ref().unwrap_or(request);
            let attempt = Attempt {
                request: asked,
                messages: recovery.messages(),
                sampling: &sampling,
                enforcement: self.enforcement(judge, request, is_last),
                number: turn.attempts,
            };
            let draft = backend.draft(&attempt, observer);
            if observer.is_cancelled() {
                return Err(TurnError::Cancelled);
            }
            let draft = draft?;
            if attempt.enforcement.is_some() && !draft.steered {
                turn.mode = Mode::Retry;
            }
            turn.attempts += 1;
            turn.usage += draft.usage;
            turn.interventions.extend(draft.interventions);
            turn.finish = if draft.cut_short {
                Finish::Length
            } else {
                Finish::Stop
            };

            let mut withholding = match draft.outcome {
                Outcome::Reply(reply) => {
                    let was_helped = !self.plain && !turn.interventions.is_empty();
                    let dispute = |call: &ToolCall| {
                        dispute(call, judge.filter(|_| was_helped)?, recovery.messages())
                    };
                    match turn.release(reply, asked, format.as_ref(), judge, dispute) {
                        Ok(()) => break,
                        Err(withholding) => *withholding,
                    }
                }
                Outcome::Withheld(withholding) => withholding,
                Outcome::Malformed => Withholding::malformed(),
            };
            turn.interventions.push(withholding.intervention());
            let steps = judge
                .filter(|_| !is_last && !draft.cut_short)
                .and_then(|judge| {
                    withholding.sharpen(judge);
                    recovery.recover(&withholding)
                });
            let Some(steps) = steps else {
                turn.reply.content = if draft.cut_short {
                    "The reply reached its token limit before it was complete.".into()
                } else {
                    format!("The reply was withheld: {}", explain(&withholding.refusal))
                };
                turn.withheld = Some(withholding.refusal);
                break;
            };

            // A model often guesses at a call whose values the read before it has yet to fetch.
            let follows_read = judge
                .zip(withholding.leader)
                .is_some_and(|(judge, tool)| judge.is_read(&tool));
            if follows_read && steps.iter().all(|step| step.action != Action::Hide) {
                narrowed = Some(Request {
                    single_call: true,
                    ..request.clone()
                });
            }
            turn.interventions.extend(steps);
            sampling.seed = sampling.seed.map(|seed| seed.wrapping_add(1));
        }
        let mut interventions = recovery.finish();
        interventions.append(&mut turn.interventions);
        turn.interventions = interventions;
        Ok(turn)
    }

    fn enforcement<'a>(
        &self,
        judge: Option<&'a Judge<'a>>,
        request: &'a Request,
        is_last: bool,
    ) -> Option<Enforcement<'a>> {
        Some(Enforcement {
            judge: judge.filter(|_| self.mode != Mode::Retry)?,
            messages: &request.messages,
            every_step: self.mode == Mode::EveryStep,
            projection: match (self.plain, is_last) {
                (true, _) => Projection::Plain,
                (false, true) => Projection::LastTry,
                (false, false) => Projection::Recoverable,
            },
        })
    }
}

impl Turn {
    /// The only way in which a model's words enter a turn.
    fn release(
        &mut self,
        mut reply: Reply,
        request: &Request,
        format: Option<&Schema>,
        judge: Option<&Judge<'_>>,
        dispute: impl Fn(&ToolCall) -> Option<Refusal>,
    ) -> Result<(), Box<Withholding>> {
        let stops = request.stop.iter().filter(|stop| !stop.is_empty());
        if let Some(end) = stops.filter_map(|stop| reply.content.find(stop)).min() {
            reply.content.truncate(end);
            self.finish = Finish::Stop;
        }
        if request.wants_one_call() {
            reply.calls.truncate(1);
        }
        if let Some(refusal) = refuse_shape(&reply, request, format, self.finish) {
            return Err(Withholding::of_reply(refusal).into());
        }
        for call in &mut reply.calls {
            call.id = fresh_call_id();
        }
        if let Some(judge) = judge {
            let decision = judge.check(&reply);
            if decision.verdict == Verdict::Deny {
                return Err(Withholding::of_decision(decision, &reply).into());
            }
            if let Some(refusal) = judge.refuse_answer(&reply.reasoning) {
                reply.reasoning.clear();
                let dropped = Intervention::new(Action::DropReasoning, &refusal, None);
                self.interventions.push(dropped);
            }
            for (call, mut decided) in std::mem::take(&mut reply.calls)
                .into_iter()
                .zip(decision.calls)
            {
                if decided.verdict == Verdict::Allow
                    && let Some(why) = dispute(&call)
                {
                    (decided.verdict, decided.rule) = (Verdict::Ask, why.rule.clone());
                    decided.refusal = Some(why);
                }
                if decided.verdict == Verdict::Allow {
                    reply.calls.push(call);
                } else {
                    let why = decided.refusal.clone();
                    self.pending.push(Pending {
                        call,
                        why: why.unwrap_or_else(|| Refusal::new("ask", "it asks")),
                        position: self.decisions.len(),
                    });
                }
                self.decisions.push(decided);
            }
        }
        if !reply.calls.is_empty() {
            if self.finish == Finish::Stop {
                self.finish = Finish::ToolCalls;
            }
        } else if let Some(Pending { call, why, .. }) = self.pending.first() {
            // The model's own text was written as if the call would run.
            reply.content = format!(
                "A call to {} needs your approval ({}).",
                call.name, why.rule
            );
        }
        self.reply = reply;
        Ok(())
    }
}

/// Holds a reply to the request's own terms, whichever backend wrote it.
fn refuse_shape(
    reply: &Reply,
    request: &Request,
    format: Option<&Schema>,
    finish: Finish,
) -> Option<Refusal> {
    let Some(call) = reply.calls.first() else {
        if request.needs_call() {
            return Some(Refusal::new("tool_choice", "a tool must be called"));
        }
        return match format.map(|schema| (schema, serde_json::from_str(&reply.content))) {
            Some((schema, Ok(value))) => schema.refuse(&value),
            Some((_, Err(_))) => Some(Refusal::new("response_format", "the answer must be JSON")),
            None => {
                let is_void = reply.content.is_empty() && request.stop.is_empty();
                (is_void && finish == Finish::Stop)
                    .then(|| Refusal::new("syntax", "the reply holds neither text nor a call"))
            }
        };
    };
    match &request.tool_choice {
        _ if request.tools.is_empty() => Some(Refusal::new("tools", "no tool is on offer")),
        ToolChoice::None => Some(Refusal::new("tool_choice", "no tool may be called")),
        ToolChoice::Named(name) if *name != call.name => Some(Refusal::new(
            "tool_choice",
            format!("{name} must be called"),
        )),
        _ => None,
    }
}

fn check_tool_choice(request: &Request, judge: Option<&Judge<'_>>) -> Result<(), TurnError> {
    if !request.needs_call() {
        return Ok(());
    }
    let names = request.tools.iter().map(|tool| &tool.name);
    let refusals: Option<Vec<Refusal>> = names
        .filter(|name| !matches!(&request.tool_choice, ToolChoice::Named(only) if only != *name))
        .map(|name| judge?.refuse_tool(name, &[]))
        .collect();
    // Frameworks put their own tool, such as a typed result, last.
    match refusals.map(|mut refusals| refusals.pop()) {
        None => Ok(()),
        Some(Some(refusal)) => Err(TurnError::NoPermittedTool(refusal.into())),
        Some(None) => Err(TurnError::BadRequest(
            "`tool_choice` demands a tool that `tools` does not declare".into(),
        )),
    }
}

fn explain(refusal: &Refusal) -> String {
    let reason = refusal.reason.trim_end_matches('.');
    let cause = format!("{reason} (rule: {}).", refusal.rule);
    match &refusal.fix {
        Some(line) => format!("{cause} To permit it, add this to the policy: {line}"),
        None => cause,
    }
}

fn fresh_call_id() -> String {
    let random = rand::rng().sample_iter(Alphanumeric).take(24);
    "call_".chars().chain(random.map(char::from)).collect()
}
