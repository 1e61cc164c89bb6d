//! What a turn is asked to do, and under which rules.

use std::{fmt, str::FromStr};

use coda_conversation::{Message, Tool, ToolChoice};
use coda_policy::{Context, Policy};
use coda_step::Sampling;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

/// A request for one assistant message.
#[derive(Debug, Clone, Default)]
pub struct Request {
    /// The conversation so far.
    pub messages: Vec<Message>,
    /// What the user asked for, if the application knows. No message is then taken for the task.
    pub task: Option<String>,
    /// The tools on offer.
    pub tools: Vec<Tool>,
    /// Whether a tool must be called.
    pub tool_choice: ToolChoice,
    /// At most one call; `parallel_tool_calls: false` on the wire.
    pub single_call: bool,
    /// The JSON Schema of a text answer. Any JSON object is `{"type": "object"}`.
    pub response_format: Option<Value>,
    /// Let the model think first, if its template can.
    pub thinking: bool,
    /// Strings at which the text of the answer ends.
    pub stop: Vec<String>,
    /// How to sample.
    pub sampling: Sampling,
}

impl Request {
    pub(crate) fn wants_one_call(&self) -> bool {
        self.single_call || matches!(self.tool_choice, ToolChoice::Named(_))
    }

    pub(crate) fn needs_call(&self) -> bool {
        matches!(
            self.tool_choice,
            ToolChoice::Required | ToolChoice::Named(_)
        )
    }
}

/// What a turn is judged by.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    /// Each is judged apart, and the strictest verdict wins. With none, every call is denied.
    pub policies: Vec<Policy>,
    /// Values that the application vouches for.
    pub vars: Map<String, Value>,
    /// The ids of earlier calls that asked, and that the user approved.
    pub approved: Vec<String>,
}

impl Rules {
    /// All that a reply to `request` is judged by.
    pub fn context<'a>(&'a self, request: &'a Request) -> Context<'a> {
        Context {
            policies: &self.policies,
            tools: &request.tools,
            messages: &request.messages,
            vars: &self.vars,
            approved: &self.approved,
        }
    }

    /// The policy's hash or, with several, a hash of theirs.
    pub fn hash(&self) -> Option<String> {
        let hashes: Vec<_> = self.policies.iter().map(Policy::hash).collect();
        match hashes.as_slice() {
            [] => None,
            [only] => Some((*only).to_owned()),
            all => {
                let digest = Sha256::digest(all.join(" "));
                Some(digest.iter().map(|byte| format!("{byte:02x}")).collect())
            }
        }
    }
}

/// When the policy is enforced.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// After every denoiser pass, and by the final check.
    #[default]
    EveryStep,
    /// On each finished block, and by the final check.
    LastStep,
    /// By the final check alone, with another try after a refusal.
    Retry,
    /// Never.
    Off,
}

impl Mode {
    /// Every mode, strongest first.
    pub const ALL: [Self; 4] = [Self::EveryStep, Self::LastStep, Self::Retry, Self::Off];

    /// The name that users type.
    pub fn name(self) -> &'static str {
        match self {
            Self::EveryStep => "every-step",
            Self::LastStep => "last-step",
            Self::Retry => "retry",
            Self::Off => "off",
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for Mode {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|mode| mode.name() == name);
        found.ok_or_else(|| "the modes are every-step, last-step, retry and off".into())
    }
}
