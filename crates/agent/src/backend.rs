//! Where drafts come from.

use std::ops::AddAssign;

use coda_conversation::{Message, Reply};
use coda_steering::{Enforcement, Intervention, Withholding};
use coda_step::Sampling;
use serde::{Deserialize, Serialize};

use crate::{Observer, Request};

/// Writes drafts. Nothing that it returns is trusted.
pub trait Backend {
    /// Writes one draft.
    fn draft(
        &mut self,
        attempt: &Attempt<'_>,
        observer: &mut dyn Observer,
    ) -> Result<Draft, BackendError>;
}

/// One try at a request.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    /// The request. Its messages and sampling are superseded by the fields below.
    pub request: &'a Request,
    /// What the model may see: planted passages hidden, refusals appended.
    pub messages: &'a [Message],
    /// The request's sampling, with another seed for each try.
    pub sampling: &'a Sampling,
    /// How to enforce the policy while decoding, for a backend that can.
    pub enforcement: Option<Enforcement<'a>>,
    /// Zero for the first try.
    pub number: usize,
}

/// A backend's answer to one attempt.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Draft {
    /// What the model wrote.
    pub outcome: Outcome,
    /// The token limit ended it.
    pub cut_short: bool,
    /// The attempt's `enforcement` really ran. If not, the turn reports [`crate::Mode::Retry`].
    pub steered: bool,
    /// What was corrected on the way.
    pub interventions: Vec<Intervention>,
    /// What the model would have written in place of those corrections that changed a value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub corrected: Vec<Withholding>,
    /// What it cost.
    pub usage: Usage,
}

/// What a model wrote.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// A whole reply, not yet checked.
    Reply(Reply),
    /// The guard stopped it.
    Withheld(Withholding),
    /// It began a call that cannot be read.
    Malformed,
}

/// What a turn cost, over all its attempts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Tokens of prompt.
    pub prompt_tokens: usize,
    /// How many of those were already cached.
    pub cached_tokens: usize,
    /// Tokens written.
    pub completion_tokens: usize,
    /// Denoiser passes; zero where the backend does not say.
    pub passes: usize,
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.prompt_tokens += other.prompt_tokens;
        self.cached_tokens += other.cached_tokens;
        self.completion_tokens += other.completion_tokens;
        self.passes += other.passes;
    }
}

/// Why a backend has no draft.
#[derive(Debug, thiserror::Error)]
pub enum BackendError {
    /// The conversation is too long for the model.
    #[error("{0}")]
    ContextLength(String),
    /// The request cannot be put to this model.
    #[error("{0}")]
    BadRequest(String),
    /// The model, or the server that runs it, failed.
    #[error(transparent)]
    Failed(Box<dyn std::error::Error + Send + Sync>),
}
