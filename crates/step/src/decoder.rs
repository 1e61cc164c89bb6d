//! A model with its sampler, seen from outside.

use crate::{StepHook, TokenId};

/// Turns a prompt into a reply under a hook.
pub trait Decoder {
    /// Decodes blocks until the reply holds a stop token or `max_tokens` tokens, or the hook halts.
    ///
    /// An implementation should reuse whatever it has cached of a prefix of `prompt`.
    fn decode(
        &mut self,
        prompt: &[TokenId],
        sampling: &Sampling,
        hook: &mut dyn StepHook,
    ) -> Result<Decoded, DecodeError>;

    /// The tokens that end a reply.
    fn stop_tokens(&self) -> &[TokenId];
}

/// A caller's choices for one reply. What is `None` follows the checkpoint.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Sampling {
    /// The most tokens to write.
    pub max_tokens: Option<usize>,
    /// Zero is greedy. A sampler with a temperature schedule of its own keeps that.
    pub temperature: Option<f32>,
    /// Nucleus sampling, for causal models.
    pub top_p: Option<f32>,
    /// Seeds all noise; random when `None`.
    pub seed: Option<u64>,
}

/// A decoded reply.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decoded {
    /// The committed tokens, through the first stop token if there is one.
    pub tokens: Vec<TokenId>,
    /// Why decoding ended.
    pub ending: Ending,
    /// Denoiser passes, not counting those that only fill the cache.
    pub passes: usize,
    /// How many prompt tokens were already in the cache.
    pub cached_tokens: usize,
}

/// Why decoding ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// The reply reached a stop token.
    Stop,
    /// The reply reached its token limit.
    Length,
    /// The hook abandoned it.
    Halt,
}

/// Why there is no reply.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The prompt and the reply, rounded up to whole blocks, do not fit.
    #[error("the prompt and the reply need {needed} positions, but the model's context is {limit}")]
    ContextLength {
        /// Positions asked for.
        needed: usize,
        /// Positions that the model has.
        limit: usize,
    },
    /// The [`Sampling`] is out of range.
    #[error("temperature must be at least 0, and top_p between 0 and 1")]
    Sampling,
    /// The model's output is not a distribution.
    #[error("the model produced NaN or infinite logits at block position {position}")]
    NotFinite {
        /// The first bad row.
        position: usize,
    },
    /// The model could not be run.
    #[error("the model failed: {0}")]
    Model(Box<dyn std::error::Error + Send + Sync>),
}
