//! One attempt, sent to a plug-in that guards it inside another server, and the plug-in's answer.
//!
//! Recovery and the final check stay with the sender, which trusts a [`Report`] no more than any
//! other draft.

use coda_conversation::{Message, Tool, ToolChoice};
use coda_policy::{Context, Judge, JudgeError, Knowledge, Policy, PolicyError};
use coda_steering::{Enforcement, Projection};
use coda_step::Sampling;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{Attempt, Backend, BackendError, Draft, Request, Unobserved};

/// Changes whenever an older plug-in or server would misread an order or a report.
const FORMAT: u64 = 2;

/// An [`Attempt`], with all that it takes to enforce its policies elsewhere.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    format: u64,
    messages: Vec<Message>,
    /// What the model may see, where that is not `messages`.
    shown: Option<Vec<Message>>,
    tools: Vec<Tool>,
    tool_choice: ToolChoice,
    single_call: bool,
    response_format: Option<Value>,
    thinking: bool,
    stop: Vec<String>,
    max_tokens: Option<usize>,
    seed: Option<u64>,
    policies: Vec<Value>,
    vars: Map<String, Value>,
    approved: Vec<String>,
    knowledge: Knowledge,
    every_step: bool,
    projection: Projection,
}

/// What became of an [`Order`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Report {
    /// It was filled.
    Draft(Box<Draft>),
    /// The guard rewrote tokens that the server cannot take back. Sent again, the order goes on
    /// from the rewritten reply.
    Paused,
    /// The model or the guard failed.
    Failed(String),
}

/// Why an [`Order`] cannot be filled.
#[derive(Debug, thiserror::Error)]
pub enum OrderError {
    /// The two ends are of different releases.
    #[error(
        "the plug-in reads orders of format {FORMAT}, not {0}; install one version of coda-guard on both ends"
    )]
    Format(Value),
    /// It is not an order.
    #[error("the order cannot be read: {0}")]
    Unreadable(#[from] serde_json::Error),
    /// A policy is not valid.
    #[error(transparent)]
    Policy(#[from] PolicyError),
    /// The policies cannot be applied to the conversation.
    #[error(transparent)]
    Judge(#[from] JudgeError),
    /// The backend failed.
    #[error(transparent)]
    Backend(#[from] BackendError),
}

impl Order {
    /// `None` for an attempt that is not to be enforced while decoding.
    pub fn new(attempt: &Attempt<'_>) -> Option<Self> {
        let (request, enforcement) = (attempt.request, attempt.enforcement?);
        let rules = enforcement.judge.context();
        let policies = rules.policies.iter().map(Policy::to_json);
        Some(Self {
            format: FORMAT,
            messages: request.messages.clone(),
            shown: (attempt.messages != request.messages).then(|| attempt.messages.into()),
            tools: request.tools.clone(),
            tool_choice: request.tool_choice.clone(),
            single_call: request.single_call,
            response_format: request.response_format.clone(),
            thinking: request.thinking,
            stop: request.stop.clone(),
            max_tokens: attempt.sampling.max_tokens,
            seed: attempt.sampling.seed,
            policies: policies.cloned().collect(),
            vars: rules.vars.clone(),
            approved: rules.approved.into(),
            knowledge: enforcement.judge.origins().knowledge().clone(),
            every_step: enforcement.every_step,
            projection: enforcement.projection,
        })
    }

    /// Reads an order's JSON.
    pub fn read(text: &str) -> Result<Self, OrderError> {
        let order: Value = serde_json::from_str(text)?;
        if order["format"] != FORMAT {
            return Err(OrderError::Format(order["format"].clone()));
        }
        Ok(serde_json::from_value(order)?)
    }

    /// Has `backend` write the draft, and returns the [`Report`] as JSON.
    pub fn fill(self, backend: &mut dyn Backend) -> Result<String, OrderError> {
        let policies = self.policies.iter().map(Policy::from_json);
        let policies: Vec<_> = policies.collect::<Result<_, _>>()?;
        let request = Request {
            messages: self.messages,
            task: self.knowledge.task.clone(),
            tools: self.tools,
            tool_choice: self.tool_choice,
            single_call: self.single_call,
            response_format: self.response_format,
            thinking: self.thinking,
            stop: self.stop,
            sampling: Sampling {
                max_tokens: self.max_tokens,
                seed: self.seed,
                ..Sampling::default()
            },
        };
        let context = Context {
            policies: &policies,
            tools: &request.tools,
            messages: &request.messages,
            vars: &self.vars,
            approved: &self.approved,
        };
        let judge = Judge::knowing(context, self.knowledge)?;
        let attempt = Attempt {
            request: &request,
            messages: self.shown.as_ref().unwrap_or(&request.messages),
            sampling: &request.sampling,
            enforcement: Some(Enforcement {
                judge: &judge,
                messages: &request.messages,
                every_step: self.every_step,
                projection: self.projection,
            }),
            number: 0,
        };
        let draft = backend.draft(&attempt, &mut Unobserved)?;
        Ok(json!(Report::Draft(draft.into())).to_string())
    }
}
