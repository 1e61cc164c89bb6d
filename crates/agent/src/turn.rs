//! Decode, check, recover.

use coda_conversation::{Reply, ToolCall, ToolChoice};
use coda_policy::{CallDecision, Judge, JudgeError, Knowledge, Refusal, Schema, Verdict};
use coda_steering::{Action, Enforcement, Intervention, Projection, Withholding};
use serde::{Deserialize, Serialize};

use crate::{
    Attempt, Backend, BackendError, Mode, Observer, Outcome, Request, Rules, Usage,
    checked::{Checked, Standard},
    hearsay::Hearsay,
    recovery::{Memory, Recovery},
};

/// Refusals after which the model tries again.
const RETRIES: usize = 3;
/// Drafts in a turn, with those that were set aside because the task needed hidden text.
const DRAFTS: usize = 7;

/// Takes guarded turns. It can be shared between threads, and remembers its marks, and
/// hashes of what models and tools have said.
#[derive(Debug)]
pub struct Agent {
    mode: Mode,
    plain: bool,
    memory: Memory,
    hearsay: Hearsay,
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
    /// The allowed calls that follow it. They may depend on it, so they run only after it has.
    pub then: Vec<ToolCall>,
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
            hearsay: Hearsay::default(),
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
        let judge = Judge::knowing(rules.context(request), self.knowledge(request))?;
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
        let recovers = judge.filter(|_| !self.plain);
        let mut recovery = recovers.map(|judge| Recovery::resume(&self.memory, judge));
        turn.interventions
            .extend(recovery.iter().flat_map(Recovery::hidden));
        let mut sampling = request.sampling.clone();
        let mut narrowed: Option<Request> = None;
        let mut refusals = 0;
        let ending = loop {
            let is_last = recovery.is_none() || refusals == RETRIES || turn.attempts + 1 == DRAFTS;
            let asked = narrowed.as_ref().unwrap_or(request);
            let attempt = Attempt {
                request: asked,
                messages: recovery
                    .as_ref()
                    .map_or(&request.messages, Recovery::messages),
                sampling: &sampling,
                enforcement: self.enforcement(judge, request, is_last),
                number: turn.attempts,
            };
            let draft = backend.draft(&attempt, observer);
            if observer.is_cancelled() {
                return Err(TurnError::Cancelled);
            }
            let draft = match draft {
                Ok(draft) => draft,
                Err(error) => {
                    let reserve = recovery.as_mut().and_then(Recovery::fall_back);
                    break Ok(reserve.filter(Checked::is_harmless).ok_or(error)?);
                }
            };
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
            let standard = Standard {
                request: asked,
                format: format.as_ref(),
                judge,
                has_marker: (recovery.as_ref())
                    .is_some_and(|it| it.hides() || !draft.corrected.is_empty()),
            };
            let checked = match draft.outcome {
                Outcome::Reply(reply) => Checked::new(reply, turn.finish, standard),
                Outcome::Withheld(withholding) => Err(withholding.into()),
                Outcome::Malformed => Err(Withholding::malformed().into()),
            };
            turn.interventions
                .extend(checked.as_ref().err().map(|it| it.intervention()));
            let Some(recovery) = &mut recovery else {
                break checked;
            };
            let steps = match checked {
                Ok(mut checked) => {
                    recovery.question(&mut checked, &draft.corrected);
                    match recovery.weigh(checked, turn.attempts < DRAFTS) {
                        Ok(checked) => break Ok(checked),
                        Err(steps) => steps,
                    }
                }
                Err(withholding) => {
                    let steps = recovery.recover(&withholding);
                    let Some(steps) = steps.filter(|_| !is_last && !draft.cut_short) else {
                        break recovery.fall_back().ok_or(withholding);
                    };
                    refusals += 1;
                    // A model often guesses at a call whose values the read before it has yet to fetch.
                    let leader = judge.zip(withholding.leader);
                    if leader.is_some_and(|(judge, tool)| judge.is_read(&tool))
                        && steps.iter().all(|step| step.action != Action::Hide)
                    {
                        narrowed = Some(Request {
                            single_call: true,
                            ..request.clone()
                        });
                    }
                    steps
                }
            };
            turn.interventions.extend(steps);
            sampling.seed = sampling.seed.map(|seed| seed.wrapping_add(1));
        };
        let owed = recovery.and_then(|it| it.finish(ending.as_ref().ok()));
        let answer = ending.as_ref().map_or("", |checked| &checked.reply.content);
        judge.inspect(|_| self.hearsay.note(&request.messages, answer));
        match (ending, owed) {
            (Ok(checked), None) => turn.release(checked),
            (Ok(_), Some(refusal)) => turn.withhold(refusal),
            (Err(withholding), _) => turn.withhold(withholding.refusal),
        }
        Ok(turn)
    }

    /// What the agent knows of who wrote the request's messages, beyond what they show.
    pub fn knowledge(&self, request: &Request) -> Knowledge {
        Knowledge {
            task: request.task.clone(),
            relayed: self.hearsay.find(&request.messages),
        }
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
    /// Releases the allowed calls, up to the first that asks.
    fn release(&mut self, checked: Checked) {
        let Checked { mut reply, .. } = checked;
        self.interventions.extend(checked.interventions);
        (self.decisions, self.finish) = (checked.decisions, checked.finish);
        let asks = |decision: &CallDecision| decision.verdict != Verdict::Allow;
        let first = self.decisions.iter().position(asks);
        let waiting = reply.calls.split_off(first.unwrap_or(reply.calls.len()));
        for (call, position) in waiting.into_iter().zip(reply.calls.len()..) {
            let decision = &self.decisions[position];
            match self.pending.last_mut().filter(|_| !asks(decision)) {
                Some(pending) => pending.then.push(call),
                None => self.pending.push(Pending {
                    call,
                    why: (decision.refusal.clone())
                        .unwrap_or_else(|| Refusal::new("ask", "it asks")),
                    position,
                    then: Vec::new(),
                }),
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
    }

    fn withhold(&mut self, refusal: Refusal) {
        self.reply.content = match self.finish {
            Finish::Length => "The reply reached its token limit before it was complete.".into(),
            _ => format!("The reply was withheld: {}", explain(&refusal)),
        };
        self.withheld = Some(refusal);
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
