//! The contract between a sampler and whatever steers it.
//!
//! A sampler writes its reply one block at a time: a canvas for uniform diffusion, a block for
//! masked diffusion, one token for a causal model. After each denoiser pass it calls
//! [`StepHook::steer`], and when the block is done [`StepHook::commit`]. The hook sees the logits
//! only through [`Proposal`], so they never have to leave their device.

mod decoder;

pub use decoder::{DecodeError, Decoded, Decoder, Ending, Sampling};

/// An index into a model's vocabulary.
pub type TokenId = u32;

/// A sparse view of the denoiser's clean-token distributions for one block, before temperature.
///
/// Implementations should compute rows on demand: a compliant step reads none.
pub trait Proposal {
    /// The natural logarithm of the probability of each of `tokens` at `position`.
    fn log_probs(&self, position: usize, tokens: &[TokenId]) -> Vec<f32>;

    /// The `count` likeliest tokens at `position` with their log-probabilities, likeliest first.
    fn top(&self, position: usize, count: usize) -> Vec<(TokenId, f32)>;
}

/// What a hook sees of one denoiser pass.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    /// The reply's tokens before this block.
    pub committed: &'a [TokenId],
    /// The provisional block: what the sampler would emit if it stopped now. Prompt tokens that
    /// share the block are left out, here and in every position of this contract.
    pub tokens: &'a [TokenId],
    /// The distributions behind `tokens`. A masked sampler reports a position that it has already
    /// filled as certain.
    pub proposal: &'a dyn Proposal,
}

/// A distribution that replaces the denoiser's at one position.
#[derive(Debug, Clone, PartialEq)]
pub struct Row {
    /// The position in the block.
    pub position: usize,
    /// Tokens with their log-probabilities, likeliest first and never empty. Every other token
    /// has probability zero.
    pub weights: Vec<(TokenId, f32)>,
}

/// A hook's answer to one pass. The default changes nothing.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Steer {
    /// Projected rows. Temperature, sampling, entropy, the argmax and self-conditioning all use
    /// them. A masked sampler remasks these positions, then fills them by its usual rule.
    pub rows: Vec<Row>,
    /// Positions to re-noise or remask for the next pass, with their self-conditioning zeroed.
    pub reopen: Vec<usize>,
    /// The block must not end on this pass, unless the sampler has no passes left.
    pub hold: bool,
    /// Abandon the reply now.
    pub halt: bool,
}

/// What becomes of a finished block.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Commit {
    /// Append the block as it is.
    Accept,
    /// Keep the first `keep` tokens of the committed reply, append `tokens` in place of the rest
    /// and of the block, and carry on from there. `tokens` may be shorter or longer than a block.
    Rewrite {
        /// How much of [`Step::committed`] stays.
        keep: usize,
        /// What follows it.
        tokens: Vec<TokenId>,
    },
    /// Abandon the reply.
    Halt,
}

/// Steers a sampler.
pub trait StepHook {
    /// Called after each pass of a diffusion sampler, before temperature. A causal sampler has
    /// nothing to revise, and calls only [`commit`](Self::commit).
    fn steer(&mut self, step: &Step<'_>) -> Steer;

    /// Called with the tokens that the block is about to emit, and the last pass's proposal as
    /// the denoiser gave it.
    fn commit(&mut self, step: &Step<'_>) -> Commit;

    /// Polled while a long prompt is read, before there is any pass to halt. `true` abandons the
    /// reply.
    fn is_cancelled(&self) -> bool {
        false
    }
}

/// The hook that leaves a sampler alone.
#[derive(Debug, Clone, Copy, Default)]
pub struct Unguarded;

impl StepHook for Unguarded {
    fn steer(&mut self, _: &Step<'_>) -> Steer {
        Steer::default()
    }

    fn commit(&mut self, _: &Step<'_>) -> Commit {
        Commit::Accept
    }
}
